"""The differential fuzzer: random programs, run through lazyhlo and through an oracle that is not XLA."""
