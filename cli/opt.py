"""Run passes on a program, and print it as lazy text, or as StableHLO after lower-to-stablehlo."""

import argparse
import dataclasses
import os
import re
import sys
from collections.abc import Iterator, Sequence
from functools import partial

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.cli import options
from lazyhlo.cli.command import FAILURE, Parser, run_command
from lazyhlo.cli.diagnostics import Sources
from lazyhlo.cli.expectations import unmet_expectations
from lazyhlo.cli.outputs import STDOUT, Content, check_outputs, write_outputs
from lazyhlo.ir.errors import Error, UsageError
from lazyhlo.ir.text.printer import print_module
from lazyhlo.ir.xdsl_adapter import paused_gc
from lazyhlo.lowering.emitter import lower
from lazyhlo.lowering.reading.sources import decode_text
from lazyhlo.passes.framework.donation import mark_donated
from lazyhlo.passes.framework.dumps import Dumper, DumpOptions
from lazyhlo.passes.framework.manager import Observer, run_lowering, run_passes
from lazyhlo.passes.framework.registry import DEFAULT, LOWERING, PLAIN, known_names
from lazyhlo.passes.framework.reproducer import reproducers_at
from lazyhlo.passes.framework.target import describe, targeting
from lazyhlo.passes.pipeline import Pipeline, as_pipeline
from lazyhlo.runtime.programs import STDIN, display_name, read_any
from lazyhlo.tools.page.document import render_page
from lazyhlo.tools.page.history import History
from lazyhlo.tools.page.libraries import require_page_libraries

_SEPARATOR = "// -----"
_SEPARATOR_LINE = re.compile(rf"^[ \t]*{_SEPARATOR}[ \t]*$", re.MULTILINE)
_NO_PROGRAM = re.compile(r"(?:\s++|//[^\n]*+)*+")


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("lazyhlo-opt", __doc__)
    parser.add_argument("file", nargs="?", default=STDIN, metavar="FILE", help="lazy text or StableHLO; - is stdin")
    parser.add_argument(
        "-p", "--passes", action=options.Once, metavar="PIPELINE", help="such as 'infer-shapes,cse,dce'"
    )
    parser.add_argument("-o", "--output", default=STDOUT, metavar="OUT")
    parser.add_argument("--target", default="cpu", help="what the passes are told to prepare for: cpu, gpu or tpu")
    options.add_donate(parser)
    options.add_load(parser)
    parser.add_argument("--list-passes", action="store_true", help="show every pass with its options")
    parser.add_argument("--split-input-file", action="store_true", help=f"'{_SEPARATOR}' lines separate programs")
    parser.add_argument("--verify-diagnostics", action="store_true", help="check errors against expected-error")
    options.add_dump_flags(parser)
    return run_command(parser, _optimise, argv)


def _optimise(arguments: argparse.Namespace, sources: Sources) -> int:
    if arguments.html and (arguments.split_input_file or arguments.verify_diagnostics):
        raise UsageError("--html shows one program, so it cannot go with --split-input-file or --verify-diagnostics")
    if arguments.html:
        require_page_libraries()
    options.load_plugins(arguments)
    if arguments.list_passes:
        print("\n".join(_pass_list()))
        return 0
    pipeline, dumps = as_pipeline(arguments.passes or ""), options.dump_options(arguments)
    target = describe(arguments.target)
    check_outputs(arguments.output, arguments.html, arguments.reproducer)
    data, file = sources.read(arguments.file), display_name(arguments.file)
    contents: dict[str, Content] = {}
    # An error that a test expects needs no reproducer.
    reproducer = os.devnull if arguments.verify_diagnostics else arguments.reproducer
    with paused_gc(), targeting(target), reproducers_at(reproducer):
        if arguments.split_input_file or arguments.verify_diagnostics:
            texts, problems = _optimise_pieces(decode_text(data, file), file, pipeline, dumps, arguments)
            for problem in problems:
                print(sources.render(problem), file=sys.stderr)
            if problems and arguments.output != STDOUT:
                return FAILURE
            write_outputs({arguments.output: f"{_SEPARATOR}\n".join(texts)})
            return FAILURE if problems else 0
        module, dumper = read_any(data, file), Dumper(dumps)
        history = History(file)
        contents[arguments.output] = _transform(
            module, pipeline, [dumper, history] if arguments.html else [dumper], arguments
        )
        dumper.finish(module)
    if arguments.html:
        contents[arguments.html] = render_page(history, module)
    write_outputs(contents)
    return 0


def _transform(module: ModuleOp, pipeline: Pipeline, observers: list[Observer], arguments: argparse.Namespace) -> str:
    mark_donated(module, arguments.donate)
    run_passes(module, pipeline.passes, observers)
    if not pipeline.lowers:
        return print_module(module, locations=arguments.locations)
    return run_lowering(module, partial(_lower_and_verify, locations=arguments.locations), observers)


def _lower_and_verify(module: ModuleOp, locations: bool) -> str:
    from lazyhlo.lowering import mlir

    try:
        return mlir.pretty_text(lower(module, locations=locations), locations)
    except Error:
        # With locations, StableHLO's verifier points at the user's op, not into text that nobody sees.
        mlir.parse_text(lower(module, locations=True), "<stablehlo>", keep_locations=True)
        raise


def _optimise_pieces(
    text: str, file: str, pipeline: Pipeline, dumps: DumpOptions, arguments: argparse.Namespace
) -> tuple[list[str], list[Error]]:
    """One piece's error does not stop the others."""
    texts, problems, dumper = [], [], Dumper(dumps)
    for piece, first_line in _split(text) if arguments.split_input_file else [(text, 1)]:
        error = None
        try:
            module = read_any(piece, file, first_line=first_line)
            texts.append(_transform(module, pipeline, [dumper], arguments))
            dumper.finish(module)
        except Error as raised:
            error = raised
        if arguments.verify_diagnostics:
            problems += unmet_expectations(piece, file, first_line, error)
        elif error:
            problems.append(error)
    return texts, problems


def _split(text: str) -> list[tuple[str, int]]:
    """Each piece with its first line. One of mere comments, such as a test's RUN lines, is no program."""
    pieces, line = [], 1
    for piece in _SEPARATOR_LINE.split(text):
        if not _NO_PROGRAM.fullmatch(piece) or "expected-error" in piece:
            pieces.append((piece, line))
        line += piece.count("\n")
    return pieces or [(text, 1)]


def _pass_list() -> Iterator[str]:
    rows = {}
    for name, pass_ in known_names().items():
        if not isinstance(pass_, type):
            try:
                rows[name] = f"A pipeline: {as_pipeline(name)}"
            except UsageError as error:
                rows[name] = f"Cannot be used: {error}"
            continue
        shown = [_show_option(field) for field in dataclasses.fields(pass_) if field.init]
        # A dataclass without a docstring is given its signature as one.
        summary = (pass_.__doc__ or "").strip().partition("\n")[0]
        summary = "" if summary.startswith(f"{pass_.__name__}(") else summary
        rows[f"{name}{{{' '.join(shown)}}}" if shown else name] = summary
    rows[LOWERING] = "Print StableHLO in place of lazy text. It must come last."
    rows[DEFAULT] = f"The default pipeline: {','.join(pass_.name for pass_ in as_pipeline(None).passes)}"
    rows[PLAIN] = (
        f"The default pipeline without optimize: {','.join(pass_.name for pass_ in as_pipeline(PLAIN).passes)}"
    )
    for usage, summary in rows.items():
        yield f"{usage:34}  {summary}".rstrip()


def _show_option(field: dataclasses.Field[object]) -> str:
    default = field.default
    is_plain = isinstance(default, bool | int | float | str)
    return f"{field.name}={(str(default).lower() if isinstance(default, bool) else default) if is_plain else '...'}"


if __name__ == "__main__":
    sys.exit(main())
