"""Tools that work on whole programs, above the runtime."""
