"""`--verify-numerics`: run the program around each pass, and find the first pass and the first value that go wrong."""
