"""Compile one program with several pipelines, and show their time, memory and flops side by side."""

import argparse
import json
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

import numpy as np

from lazyhlo.cli import options
from lazyhlo.cli.archives import Array
from lazyhlo.cli.command import Parser, handling, run_command
from lazyhlo.cli.diagnostics import Sources
from lazyhlo.cli.execution import Job, add_execution_flags, check_execution_flags, wait_for
from lazyhlo.ir.errors import Error, plural
from lazyhlo.ir.module import copy_module, walk
from lazyhlo.ir.sizes import show_size
from lazyhlo.passes.analysis.dataflow import flops
from lazyhlo.passes.framework.manager import Observer, PassRun
from lazyhlo.passes.framework.registry import DEFAULT
from lazyhlo.passes.pipeline import Pipeline, as_pipeline
from lazyhlo.tools.tables import show_seconds, text_table

if TYPE_CHECKING:
    from lazyhlo.runtime.executable import Executable

_SECONDS_OF_RUNS, _FEWEST_RUNS, _MOST_RUNS = 2.0, 8, 1000
# Two compilations of one program differ by about this share, through where their code and buffers lie.
_LEAST_DIFFERENCE = 0.02

_ROWS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "ops": ("ops", "{:,}".format),
    "flops": ("flops (XLA)", "{:,}".format),
    "graph_flops": ("flops (graph)", "{:,}".format),
    "peak_bytes": ("peak memory", show_size),
    "temp_bytes": ("temporaries", show_size),
    "alias_bytes": ("aliased", show_size),
    "passes_seconds": ("passes", show_seconds),
    "compile_seconds": ("compilation", show_seconds),
    "run_seconds": ("run time, median", show_seconds),
    "fastest_run_seconds": ("run time, fastest", show_seconds),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("lazyhlo-compare", __doc__)
    parser.add_argument(
        "-p",
        "--passes",
        action="append",
        required=True,
        metavar="PIPELINE",
        help="once for each; a single one is compared with the default pipeline",
    )
    add_execution_flags(parser)
    parser.add_argument(
        "--repeat", type=options.whole_number(1, 10**6), metavar="N", help="timed runs of each; by default for 2 s"
    )
    return run_command(parser, _compare, argv)


def _compare(arguments: argparse.Namespace, sources: Sources) -> None:
    check_execution_flags(arguments)
    options.load_plugins(arguments)
    texts = arguments.passes if len(arguments.passes) > 1 else [DEFAULT, *arguments.passes]
    pipelines = [as_pipeline(text) for text in texts]
    job = Job.read(arguments, sources)
    with handling(signal.SIGINT, signal.SIG_DFL), redirect_stdout(sys.stderr):
        compiled = [_naming(text, _compile, job, pipeline) for text, pipeline in zip(texts, pipelines, strict=True)]
        executables, columns = zip(*compiled, strict=True)
        if not (arguments.compile_only or job.target.is_compile_only):
            _measure_runs(job, texts, executables, columns)
    columns = tuple({"pipeline": text} | column for text, column in zip(texts, columns, strict=True))
    if arguments.report == "json":
        print(json.dumps({"target": job.target.name, "pipelines": columns}, indent=2))
        return
    letters = [chr(ord("A") + index) for index in range(len(columns))]
    legend = [f"{letter}: {text or '(no pass)'}" for letter, text in zip(letters, texts, strict=True)]
    rows = text_table(_rows(columns, letters), numeric=range(1, 2 * len(columns)))
    verdicts = [_verdict(*each, columns[0]) for each in zip(letters, columns, strict=True) if "is_noise" in each[1]]
    print("\n\n".join("\n".join(lines) for lines in (legend, rows, verdicts) if lines))


def _naming(pipeline: str, work: Callable[..., Any], *arguments: Any) -> Any:
    """Do the work for one pipeline, and name that in an error."""
    try:
        return work(*arguments)
    except Error as error:
        error.message = f"with the pipeline '{pipeline}': {error.message}"
        raise


def _verdict(letter: str, column: dict[str, Any], first: dict[str, Any]) -> str:
    if column["is_noise"]:
        return (
            f"The difference in run time between {letter} and A is within the noise of {plural(column['runs'], 'run')}."
        )
    ratio = column["run_seconds"] / first["run_seconds"]
    return f"{letter} runs {max(ratio, 1 / ratio):.2f} times {'slower' if ratio > 1 else 'faster'} than A."


class _Stopwatch(Observer):
    seconds = 0.0

    def after(self, run: PassRun) -> None:
        self.seconds += run.seconds


def _compile(job: Job, pipeline: Pipeline) -> tuple["Executable", dict[str, Any]]:
    from lazyhlo.runtime.compiler import Compiler, compile_in_place

    module, stopwatch = copy_module(job.module), _Stopwatch()
    compiler, start = Compiler(job.target, [stopwatch]), time.perf_counter()
    executable = compile_in_place(module, pipeline, compiler, job.arguments.memory_budget)
    seconds, graph = time.perf_counter() - start, executable.graph or module
    return executable, {
        "ops": len(walk(graph)),
        "flops": executable.flops,
        "graph_flops": flops(graph),
        "memory": executable.memory.to_json(),
        "passes_seconds": stopwatch.seconds,
        "compile_seconds": seconds - stopwatch.seconds,
    }


def _measure_runs(
    job: Job, texts: Sequence[str], executables: Sequence["Executable"], columns: Sequence[dict[str, Any]]
) -> None:
    job.inputs  # noqa: B018  Bad inputs are no pipeline's fault.
    first = _naming(texts[0], job.run, executables[0])
    for text, executable, column in zip(texts[1:], executables[1:], columns[1:], strict=True):
        column["largest_difference"] = _largest_difference(first, _naming(text, job.run, executable))
    times: list[list[float]] = [[] for _ in executables]
    repeat, deadline = job.arguments.repeat, time.perf_counter() + _SECONDS_OF_RUNS
    for round_ in range(repeat or _MOST_RUNS):
        if not repeat and round_ >= _FEWEST_RUNS and time.perf_counter() > deadline:
            break
        # They take turns, in alternating order, so that a busy machine slows all alike.
        for executable, seconds in list(zip(executables, times, strict=True))[:: -1 if round_ % 2 else 1]:
            buffers = wait_for(executable.admit(job.inputs))
            start = time.perf_counter()
            wait_for(executable.run_unchecked(buffers))
            seconds.append(time.perf_counter() - start)
    for column, seconds in zip(columns, times, strict=True):
        column |= {"runs": len(seconds), "run_seconds": statistics.median(seconds), "fastest_run_seconds": min(seconds)}
        column["run_seconds_quartiles"] = np.quantile(seconds, [0.25, 0.75]).tolist()
        if seconds is not times[0]:
            column["is_noise"] = is_noise(times[0], seconds)


def is_noise(first: Sequence[float], other: Sequence[float]) -> bool:
    """Whether chance explains the difference between two lists of timings that were taken in turns.

    This is the sign test: if neither were faster, one would win so many more rounds once in a hundred times.
    """
    lead = sum(np.sign(np.subtract(other, first)))
    change = statistics.median(other) / statistics.median(first) - 1
    return bool(lead * np.sign(change) <= 2.7 * len(first) ** 0.5 or abs(change) < _LEAST_DIFFERENCE)


def _largest_difference(first: Sequence[Array], other: Sequence[Array]) -> float | str:
    """The largest gap between two lists of results, or "inf", which JSON has no number for."""
    if [array.shape for array in first] != [array.shape for array in other]:
        raise Error("the pipelines give results of different shapes, so they cannot be compared")
    largest = 0.0
    with np.errstate(all="ignore"):
        for left, right in zip(first, other, strict=True):
            differ = (left != right) & ((left == left) | (right == right))
            left, right = left[differ], right[differ]
            if left.dtype == right.dtype and left.dtype.kind in "iu":
                # A float has too few bits to tell large integers apart. The unsigned difference cannot overflow.
                gaps = np.maximum(left, right).astype(np.uint64) - np.minimum(left, right).astype(np.uint64)
            else:
                gaps = abs(left.astype(np.complex128) - right.astype(np.complex128))
            largest = max(largest, float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0)))
    return largest if np.isfinite(largest) else "inf"


def _rows(columns: Sequence[dict[str, Any]], letters: Sequence[str]) -> Iterator[Sequence[str]]:
    yield "", *letters, *(f"{letter}/A" for letter in letters[1:])
    for key, (label, show) in _ROWS.items():
        values = [(column | column["memory"]).get(key) for column in columns]
        if values[0] is not None:
            yield label, *map(show, values), *(f"{value / values[0]:.3f}" if values[0] else "" for value in values[1:])
    if "runs" in columns[0]:
        spreads = [" to ".join(map(show_seconds, column["run_seconds_quartiles"])) for column in columns]
        yield "run time, middle half", *spreads, *[""] * len(letters[1:])
        gaps = [f"{float(column['largest_difference']):.3g}" for column in columns[1:]]
        yield "results differ by", "", *gaps, *[""] * len(gaps)


if __name__ == "__main__":
    sys.exit(main())
