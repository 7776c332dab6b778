"""Compiling a model's layers once: `towers` finds them, `columns` matches their ops, `units` and `cutting` rebuild."""
