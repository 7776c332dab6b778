"""The recorder: the tape of pending ops, steps, and the caches that serve them."""
