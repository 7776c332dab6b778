"""What `lazyhlo-run` says about a program, as JSON and as text."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lazyhlo.ir import dtypes
from lazyhlo.ir.errors import plural
from lazyhlo.ir.signature import DEVICE, Port
from lazyhlo.ir.sizes import show_size
from lazyhlo.ir.types import Tensor
from lazyhlo.tools.tables import text_table

if TYPE_CHECKING:
    from lazyhlo.runtime.executable import Executable
    from lazyhlo.tools.profiling.results import Profile

Array = np.ndarray[Any, Any]

_SHOWN_ELEMENTS = 8
_NO_ALIAS_PASS = "the pipeline has no alias-buffers"
_MEMORY_ROWS = {"argument": "arguments", "output": "outputs", "alias": "aliased", "temp": "temporaries"}


def json_report(executable: Executable, profile: Profile | None) -> str:
    interface = executable.interface
    shardings = _result_shardings(executable)
    results = zip(interface.result_types, interface.results, shardings, strict=True)
    parameters = zip(interface.parameter_types, interface.parameters, strict=True)
    report = {
        "target": executable.target.name,
        "devices": interface.device_count,
        "tupled": executable.tupled,
        "flops": executable.flops,
        "memory": executable.memory.to_json(),
        "parameters": [_port_json(type_, port, port.sharding) for type_, port in parameters],
        "results": [_port_json(*result) for result in results],
        "donations": [
            {"parameter": index, "output": port.alias, "reason": _reason(port)} for index, port in _donors(executable)
        ],
        "plan": executable.plan and executable.plan.to_json(),
    }
    return json.dumps(report | ({"profile": profile.to_json()} if profile else {}), indent=2) + "\n"


def text_report(executable: Executable, results: Sequence[Array] | None, profile: Profile | None) -> str:
    interface = executable.interface
    passing = " as one tuple" if executable.tupled else ""
    heading = (
        f"compiled for {executable.target.name}, {plural(interface.device_count, 'device')}: "
        f"{plural(len(interface.parameters), 'parameter')}{passing}, {executable.flops:,} flops"
    )
    sections = {
        "results" if results is not None else "results (not run)": text_table(_result_rows(executable, results)),
        "memory per device": text_table(_memory_rows(executable), numeric=(1, 2)),
        "donated parameters": text_table(_donation_rows(executable)),
        "memory plan": str(executable.plan or "").splitlines(),
    }
    lines = [heading]
    for title, rows in sections.items():
        lines += ["", f"{title}:", *(f"  {row}" for row in rows)] if rows else []
    return "\n".join([*lines, *(["", str(profile)] if profile else []), ""])


def _result_rows(executable: Executable, results: Sequence[Array] | None) -> Iterator[Sequence[str]]:
    interface, shardings = executable.interface, _result_shardings(executable)
    for index, (type_, port) in enumerate(zip(interface.result_types, interface.results, strict=True)):
        values = "" if results is None else _show_values(results[index], type_)
        yield f"arr_{index}", type_.text, port.memory or DEVICE, shardings[index] or "", values


def _result_shardings(executable: Executable) -> list[str | None]:
    """The results' shardings as the program states them, or else as the partitioner chose."""
    stated = [port.sharding for port in executable.interface.results]
    if executable.interface.device_count == 1 or executable.target.is_compile_only:
        return stated
    is_free = executable.interface.free_results()
    return [
        text if text and not free else str(getattr(chosen, "spec", chosen))
        for text, free, chosen in zip(stated, is_free, executable.result_shardings, strict=True)
    ]


def _show_values(array: Array, type_: Tensor) -> str:
    is_whole = array.size <= _SHOWN_ELEMENTS
    shown = array if is_whole else array.flat[: _SHOWN_ELEMENTS // 2]
    number = "{:.6g}".format if type_.dtype in dtypes.FLOAT | dtypes.COMPLEX else str
    with np.errstate(all="ignore"):
        formatter: Any = {"all": lambda element: number(element.item() if hasattr(element, "item") else element)}
        text = " ".join(np.array2string(shown, sys.maxsize, separator=", ", formatter=formatter).split())
        not_finite = 0 if number is str else array.size - np.count_nonzero(np.isfinite(array))
    if is_whole:
        return text
    return f"{text[:-1]}, ...]" + (f"  ({not_finite:,} NaN or inf)" if not_finite else "")


def _memory_rows(executable: Executable) -> Iterator[Sequence[str]]:
    figures = executable.memory.to_json()
    rows = {label: figures[f"{name}_bytes"] for name, label in _MEMORY_ROWS.items()} | {"peak": figures["peak_bytes"]}
    on_host = {f"host {label}": figures[f"host_{name}_bytes"] for name, label in _MEMORY_ROWS.items()}
    for label, size in (rows | on_host if any(on_host.values()) else rows).items():
        yield label, f"{size:,} bytes", show_size(size) if size >= 1000 else ""


def _donation_rows(executable: Executable) -> Iterator[Sequence[str]]:
    for index, port in _donors(executable):
        fate = f"not reused: {_reason(port)}" if port.alias is None else f"reused by output {port.alias}"
        yield f"parameter {index}", executable.interface.parameter_types[index].text, fate


def _donors(executable: Executable) -> list[tuple[int, Port]]:
    return [(index, port) for index, port in enumerate(executable.interface.parameters) if port.donatable]


def _reason(port: Port) -> str | None:
    return (port.unaliased or _NO_ALIAS_PASS) if port.alias is None else None


def _port_json(type_: Tensor, port: Port, sharding: str | None) -> dict[str, Any]:
    return {"shape": list(type_.shape), "dtype": type_.dtype, "memory": port.memory or DEVICE, "sharding": sharding}
