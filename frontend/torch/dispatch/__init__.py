"""From an ATen op to an entry on the tape."""
