"""The known faults of XLA, and what steers round each."""
