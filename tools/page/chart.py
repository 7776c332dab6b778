"""Live memory over the run of a program, drawn by matplotlib."""

import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

from lazyhlo.ir.sizes import show_size

_COLOURS = ("#2563eb", "#9ca3af")
# Inside a page an SVG needs no namespaces, and without them the page names no address.
_NAMESPACE = re.compile(r' xmlns(:\w+)?="[^"]*"')


def memory_chart(curves: Mapping[str, Sequence[int]], fixed_bytes: int) -> str:
    """Draw curves of live bytes as an SVG element. The first is the one that matters, and has its peak marked."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator

    main = next(iter(curves.values()))
    peak = max(main)
    style: Any = {
        "svg.fonttype": "none",
        "svg.hashsalt": "lazyhlo",
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    with matplotlib.rc_context(style):
        figure = Figure(figsize=(12, 3.2), layout="constrained")
        axes = figure.add_subplot()
        for order, ((label, curve), colour) in enumerate(zip(curves.items(), _COLOURS, strict=False)):
            # Versions of different lengths are stretched to start and end together.
            steps = [index * len(main) / len(curve) for index in range(len(curve) + 1)]
            axes.step(
                steps, [*curve, curve[-1]], where="post", label=label, color=colour, linewidth=1.2, zorder=3 - order
            )
        axes.axhline(fixed_bytes, color="#b45309", linestyle="--", linewidth=1, label="parameters and results")
        axes.plot(main.index(peak) + 0.5, peak, "o", color="#dc2626", label=f"peak, {show_size(peak)}", zorder=4)
        axes.set(
            xlabel="op of the graph, in order", xlim=(0, len(main)), ylim=(0, 1.08 * max(1, *map(max, curves.values())))
        )
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(EngFormatter("B"))
        axes.grid(axis="y", color="#e5e7eb")
        figure.legend(loc="outside upper center", ncols=4, frameon=False)
        stream = io.StringIO()
        figure.savefig(stream, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = stream.getvalue()
    return _NAMESPACE.sub("", svg[svg.index("<svg") :])
