"""Rewrite rules, one family a file. `canonicalize` runs the exact families, and `optimize` all of them."""
