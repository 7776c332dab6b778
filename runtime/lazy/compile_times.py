"""How long a step takes to compile, by estimate. The figures are those of small transformers on two CPU cores."""

_SECONDS_FOR_NOTHING, _SECONDS_IN_THE_PASSES, _SECONDS_IN_XLA = 0.04, 2e-4, 1e-3


def seconds_to_compile(assembled_ops: int, lowered_ops: int) -> float:
    """XLA gets far fewer ops than the passes do where layers or loops repeat."""
    return _SECONDS_FOR_NOTHING + assembled_ops * _SECONDS_IN_THE_PASSES + lowered_ops * _SECONDS_IN_XLA
