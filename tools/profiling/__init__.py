"""`--profile`: where a compiled program spends its time, in the terms of the program that was written."""
