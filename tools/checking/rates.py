"""The rates that the cost models need, named as the fields of `TargetDescription`."""

from typing import Any

import lazyhlo
from lazyhlo.runtime.timing import fastest_run
from lazyhlo.tools.checking.outcomes import Outcome, Setup

_PRODUCT = """lazy.graph @main(%a: {type}, %b: {type}) {{
  %c = lazy.matmul %a, %b
  lazy.return %c
}}"""
_IN_PLACE = """lazy.graph @main(%x: {type}) {{
  %y = lazy.negate %x
  lazy.return %y
}}"""
_ROUND_TRIP = """lazy.graph @main(%x: {type} {{memory = pinned_host}}) -> (? {{memory = pinned_host}}) {{
  %y = lazy.negate %x
  lazy.return %y
}}"""


def rates(setup: Setup) -> Outcome:
    def seconds(program: str, *shape: int) -> float:
        graph = lazyhlo.parse(program.format(type=f"tensor<{'x'.join(map(str, shape))}xf32>"))
        return fastest_run(lazyhlo.compile(graph, "plain", setup.target, donate="all" if program is _IN_PLACE else ()))

    side, count = setup.size((1024, 2**24), (2048, 2**26), (8192, 2**28))
    flops = 2 * side**3 / seconds(_PRODUCT, side, side)
    # Each of the float32 numbers is read and written.
    memory = 8 * count / seconds(_IN_PLACE, count)
    fields: dict[str, Any] = {"flops_per_second": flops, "bytes_per_second": memory}
    # On the CPU a transfer moves nothing, and `flops_per_byte` is fitted to step times, which caches decide.
    if setup.target != "cpu":
        host = 8 * (count // 4) / seconds(_ROUND_TRIP, count // 4)
        fields |= {"flops_per_byte": flops / memory, "flops_per_host_byte": flops / host}
    shown = {name: f"{rate:.2g}" for name, rate in fields.items()}
    summary = ", ".join(f"{name}={rate}" for name, rate in shown.items())
    return Outcome(f"{summary}, is_measured=True", {name: float(rate) for name, rate in shown.items()})
