"""ATen operators as JAX functions, one family a file. `table.py` says what a rule is."""
