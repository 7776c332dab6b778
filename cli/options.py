"""The flags that several commands have."""

import argparse
import dataclasses
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

from lazyhlo.cli.command import Parser
from lazyhlo.ir.errors import UsageError
from lazyhlo.passes.framework.donation import parse_donation
from lazyhlo.passes.framework.dumps import DumpOptions
from lazyhlo.passes.framework.registry import load_plugin
from lazyhlo.passes.pipeline import check_pass_name

_DUMP_SWITCHES = {
    "print-ir-before-all": "print the IR before every pass",
    "print-ir-after-all": "print the IR after every pass",
    "print-ir-after-change": "print the IR only after a pass that changed it",
    "verify-each": "verify the IR after every pass, and not only after outside ones",
    "timing": "show how long each pass took",
    "statistics": "show what each pass counted",
}
_MLIR_SPELLINGS = {"statistics": "--mlir-pass-statistics"}


class Once(argparse.Action):
    """For a flag that holds a list. argparse would drop all but the last in silence."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) is not None:
            raise UsageError(f"{option_string} is given twice; give it once, with commas between the parts")
        setattr(namespace, self.dest, values)


def add_load(parser: Parser) -> None:
    parser.add_argument(
        "--load", action="append", default=[], metavar="FILE.py", help="register the passes and ops that it defines"
    )


def load_plugins(arguments: argparse.Namespace) -> None:
    """What a file prints must not mix with the command's output."""
    with redirect_stdout(sys.stderr):
        for path in arguments.load:
            load_plugin(path)


def add_donate(parser: Parser) -> None:
    parser.add_argument(
        "--donate", metavar="SPEC", type=donation, action=Once, help="'all', or parameter indices such as 0,2,5-9"
    )


def add_dump_flags(parser: Parser) -> None:
    group = parser.add_argument_group("dumps", "They go to stderr. Each flag also has mlir-opt's --mlir- spelling.")

    def add(name: str, help_text: str, **options: object) -> None:
        group.add_argument(f"--{name}", help=help_text, **options)  # type: ignore[arg-type]
        spellings = [f"--mlir-{name}", *([_MLIR_SPELLINGS[name]] if name in _MLIR_SPELLINGS else [])]
        group.add_argument(*spellings, dest=name.replace("-", "_"), help=argparse.SUPPRESS, **options)  # type: ignore[arg-type]

    for when in ("before", "after"):
        add(f"print-ir-{when}", f"print the IR {when} these passes", action="extend", type=_names, metavar="PASS")
    for name, help_text in _DUMP_SWITCHES.items():
        add(name, help_text, action="store_true")
    add("dump-dir", "write the input, and the IR after each pass, as numbered files", metavar="DIR", type=_path)
    group.add_argument("--mlir-print-ir-tree-dir", dest="dump_dir", type=_path, help=argparse.SUPPRESS)
    group.add_argument(
        "--print-locations",
        "--mlir-print-debuginfo",
        dest="locations",
        action="store_true",
        help="print where each op came from",
    )
    group.add_argument(
        "--html", metavar="OUT.html", help="write a page that shows every pass, the graph and its memory"
    )
    group.add_argument("--reproducer", metavar="OUT", type=_path, help="where to write the IR that a pass failed on")


def dump_options(arguments: argparse.Namespace) -> DumpOptions:
    """The passes must have been loaded."""
    values = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(DumpOptions)}
    for flag in ("print_ir_before", "print_ir_after"):
        values[flag] = tuple(values[flag] or ())
        for name in values[flag]:
            check_pass_name(name)
    return DumpOptions(**values)


def donation(text: str) -> str:
    parse_donation(text)
    return text


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not (text.isascii() and text.isdigit() and len(text) < 20 and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"needs a whole number from {least} to {most}, not '{text}'")
        return int(text)

    return read


def _path(text: str) -> str:
    if text in ("", "-"):
        raise argparse.ArgumentTypeError(f"needs a path, not '{text}'")
    return text


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(names):
        raise UsageError(f"expected the name of a pass, or several with commas between, found '{text}'")
    return names
