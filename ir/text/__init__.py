"""Lazy text: reading it and writing it."""
