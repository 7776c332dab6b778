"""Shrinking a program for as long as it stays valid and still shows a fault."""
