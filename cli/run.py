"""Compile a program, run it, and report its results, its memory and which buffers it reuses."""

import argparse
import math
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from functools import partial
from typing import TYPE_CHECKING

import lazyhlo
from lazyhlo.cli import options
from lazyhlo.cli.archives import write_archive
from lazyhlo.cli.command import Parser, handling, run_command
from lazyhlo.cli.diagnostics import Sources
from lazyhlo.cli.execution import Job, add_execution_flags, check_execution_flags
from lazyhlo.cli.outputs import STDOUT, Content, check_outputs, is_stdout, write_outputs
from lazyhlo.cli.report import json_report, text_report
from lazyhlo.ir.errors import Error, UsageError
from lazyhlo.ir.xdsl_adapter import paused_gc
from lazyhlo.passes.framework.dumps import Dumper
from lazyhlo.passes.framework.manager import Observer
from lazyhlo.passes.framework.reproducer import reproducers_at
from lazyhlo.passes.optimize import with_tuning
from lazyhlo.passes.pipeline import as_pipeline
from lazyhlo.runtime.programs import display_name
from lazyhlo.tools.page.document import render_page
from lazyhlo.tools.page.history import History
from lazyhlo.tools.page.libraries import require_page_libraries

if TYPE_CHECKING:
    from lazyhlo.tools.numerics.checker import NumericsChecker


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("lazyhlo-run", __doc__)
    parser.add_argument(
        "-p", "--passes", action=options.Once, metavar="PIPELINE", help="run these in place of the default pipeline"
    )
    parser.add_argument("-o", "--output", metavar="OUT.npz", help="write the results as arr_0, arr_1, ...")
    add_execution_flags(parser)
    parser.add_argument("--profile", action="store_true", help="report the time by op, source line and scope")
    parser.add_argument("--tune", action="store_true", help="choose among optimize's rewrites by measuring them")
    group = parser.add_argument_group("checking passes")
    group.add_argument("--verify-numerics", action="store_true", help="check that no pass, nor XLA, changes a result")
    group.add_argument(
        "--tolerance", type=_share, metavar="T", help="allow T times a result's largest element, in place of rounding"
    )
    group.add_argument(
        "--no-special-values", action="store_true", help="do not also try other signs, -0.0, NaN and inf"
    )
    options.add_dump_flags(parser)
    return run_command(parser, _run, argv)


def _run(arguments: argparse.Namespace, sources: Sources) -> None:
    _check_usage(arguments)
    if arguments.html:
        require_page_libraries()
    options.load_plugins(arguments)
    pipeline = with_tuning(as_pipeline(arguments.passes).passes, arguments.tune)
    dumper = Dumper(options.dump_options(arguments))
    is_json = arguments.report == "json"
    check_outputs(STDOUT if is_json else None, arguments.output, arguments.html, arguments.reproducer)
    with paused_gc():
        job = Job.read(arguments, sources)
    # Bad usage and bad files are reported before JAX takes its seconds to load.
    from lazyhlo.runtime.compiler import Compiler, compile_in_place

    history = History(display_name(arguments.file)) if arguments.html else None
    checker = _numerics_checker(job) if arguments.verify_numerics else None
    observers: list[Observer] = [observer for observer in (dumper, history, checker) if observer]
    # Python would see Ctrl-C only when XLA returns, and nothing needs cleaning up yet.
    with handling(signal.SIGINT, signal.SIG_DFL), redirect_stdout(sys.stderr), reproducers_at(arguments.reproducer):
        executable = compile_in_place(job.module, pipeline, Compiler(job.target, observers), arguments.memory_budget)
        dumper.finish(job.module, executable)
        results = None if arguments.compile_only or job.target.is_compile_only else job.run(executable)
        if checker:
            checker.check_executable(executable)
        profile = lazyhlo.profile(executable, *job.inputs) if arguments.profile else None
    report = json_report(executable, profile) if is_json else text_report(executable, results, profile)
    contents: dict[str, Content] = {}
    if arguments.output is not None:
        contents[arguments.output] = partial(write_archive, arrays=results or [])
    if history:
        contents[arguments.html] = render_page(
            history, executable.graph or job.module, executable.memory.to_json(), profile, executable.hlo
        )
    if any(map(is_stdout, contents)):
        print(report, end="", file=sys.stderr)
    else:
        contents[STDOUT] = report
    write_outputs(contents)


def _check_usage(arguments: argparse.Namespace) -> None:
    check_execution_flags(arguments)
    if arguments.compile_only and arguments.output is not None:
        raise UsageError("--compile-only runs nothing, so there are no results for --output")
    if ":" in arguments.target and arguments.output is not None:
        raise Error(f"{arguments.target} is a compile-only target, so there are no results for --output")
    for flag, is_given in (("--verify-numerics", arguments.verify_numerics), ("--profile", arguments.profile)):
        if is_given and (arguments.compile_only or ":" in arguments.target):
            raise UsageError(f"{flag} runs the program, so it cannot go with compiling only")
    if not arguments.verify_numerics and (arguments.tolerance is not None or arguments.no_special_values):
        raise UsageError("--tolerance and --no-special-values are options of --verify-numerics")


def _numerics_checker(job: Job) -> "NumericsChecker":
    from lazyhlo.tools.numerics.checker import NumericsChecker, NumericsOptions

    arguments = job.arguments
    valued = {
        "--inputs": arguments.inputs and os.path.abspath(arguments.inputs),
        "--seed": arguments.seed or None,
        "--target": None if arguments.target == "cpu" else arguments.target,
        "--devices": arguments.devices,
        "--tolerance": arguments.tolerance,
    }
    flags = [word for flag, value in valued.items() if value is not None for word in (flag, str(value))]
    flags += ["--verify-numerics", *(["--no-special-values"] if arguments.no_special_values else [])]
    numerics = NumericsOptions(arguments.tolerance, not arguments.no_special_values, flags)
    return NumericsChecker(job.inputs, "the given inputs" if job.archive else "random inputs", job.target, numerics)


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"needs a number that is not negative, such as 1e-3, not '{text}'")


if __name__ == "__main__":
    sys.exit(main())
