"""Running totals of what lazy tensors have made the compiler and the device do."""

TOTALS = {"compiles": 0, "cache_hits": 0, "executions": 0, "aliased_bytes": 0}


def metrics() -> dict[str, int]:
    """A new dict of running totals: `compiles`, `cache_hits`, `executions` and `aliased_bytes`."""
    return dict(TOTALS)
