"""Write a lit test's CHECK lines from what its RUN lines print now. Read them before you commit them."""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence

from lazyhlo.cli.command import Parser, run_command
from lazyhlo.cli.diagnostics import Sources
from lazyhlo.cli.outputs import Content, check_outputs, write_outputs
from lazyhlo.ir.errors import Error, Position, excerpt
from lazyhlo.lowering.reading.sources import decode_text
from lazyhlo.tools.lit_support import OUTSIDE_QUOTES, tool_environment

_RUN = re.compile(r"//\s*RUN:\s*(.*?)\s*$")
_CHECKED = re.compile(r"(?P<command>.*)\|\s*(?:filecheck|FileCheck)\b(?P<flags>[^|]*)")
_PREFIX = re.compile(r"--?check-prefix(?:es)?[= ]([\w-]+)")
_PLACE = re.compile(rf"(%python|%[%sSpt])(?P<is_bare>{OUTSIDE_QUOTES})?")
_SEPARATOR = "// -----"
_FUNCTION_START = re.compile(r"\s*(lazy\.graph|lazy\.func|func\.func) ")
# A numbered value, or brackets that FileCheck would take for its own.
_SPECIAL = re.compile(r"%(?P<number>[0-9]+)\b|\[(?=\[|%[0-9])|\{(?=\{)")


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("lazyhlo-update-checks", __doc__)
    parser.add_argument("files", nargs="+", metavar="TEST.mlir", help="changed in place")
    return run_command(parser, _update, argv)


def _update(arguments: argparse.Namespace, sources: Sources) -> None:
    contents: dict[str, Content] = {}
    for file in dict.fromkeys(arguments.files):
        data = sources.read(file)
        check_outputs(file)
        text = _with_new_checks(decode_text(data, file), file)
        contents[file] = text.replace("\n", "\r\n") if b"\r\n" in data else text
    write_outputs(contents)


def _with_new_checks(text: str, file: str) -> str:
    outputs = _checked_outputs(text, file)
    if not outputs:
        raise Error(f"{file} has no line such as: // RUN: lazyhlo-opt %s -p cse | filecheck %s")
    old_check = re.compile(rf"\s*//\s*({'|'.join(map(re.escape, outputs))})(-[A-Z]+(-[0-9]+)?)?(\{{LITERAL\}})?:.*")
    inputs = _pieces([old_check.sub("", line) for line in text.split("\n") if not old_check.fullmatch(line)])
    programs = [piece for piece in inputs if any(line.strip() and not line.lstrip().startswith("//") for line in piece)]
    for prefix, output in outputs.items():
        parts = _pieces(output.split("\n"))
        # Each part of the output follows its own program, if they pair up.
        pairs = zip(programs, parts, strict=True) if len(parts) == len(programs) else [(inputs[-1], output.split("\n"))]
        for piece, part in pairs:
            while piece and not piece[-1].strip():
                piece.pop()
            piece += ["", *_check_lines(part, prefix, os.path.abspath(file)), ""]
    return f"\n{_SEPARATOR}\n".join("\n".join(piece) for piece in inputs).rstrip("\n") + "\n"


def _checked_outputs(text: str, file: str) -> dict[str, str]:
    """Run a test's RUN lines, and give the outputs that go to FileCheck.

    Every RUN line runs, in order, because one may write a file for the next.
    """
    outputs: dict[str, str] = {}
    with tempfile.TemporaryDirectory(prefix="lazyhlo-") as scratch:
        path = os.path.abspath(file)
        folder = os.path.dirname(path)
        places = {"%s": path, "%S": folder, "%p": folder, "%t": os.path.join(scratch, "t"), "%python": sys.executable}

        def expand(match: re.Match[str]) -> str:
            word = places.get(match[1], "%")
            return word if match["is_bare"] is None else shlex.quote(word)

        for position, line in _run_lines(text, file):
            checked = _CHECKED.fullmatch(line)
            command = _PLACE.sub(expand, checked["command"] if checked else line)
            output = _output_of(command, scratch, position)
            if checked:
                prefix = (_PREFIX.search(checked["flags"]) or ["", "CHECK"])[1]
                if outputs.setdefault(prefix, output) != output:
                    raise Error(f"another RUN line checks other output with {prefix}; add --check-prefix", position)
                if not output.strip():
                    raise Error("this command prints nothing to check", position)
    return outputs


def _run_lines(text: str, file: str) -> Iterator[tuple[Position, str]]:
    pending = ""
    for number, line in enumerate(text.split("\n"), 1):
        if match := _RUN.search(line):
            pending += match[1].removesuffix("\\")
            if not match[1].endswith("\\"):
                yield Position(file, number, match.start(1) + 1), pending
                pending = ""


def _output_of(command: str, scratch: str, position: Position) -> str:
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", f'not() {{ ! "$@"; }}; {command}'],
        cwd=scratch,
        env=os.environ | tool_environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        lines = "".join(f"\n  {excerpt(line, 300)}" for line in (done.stderr or done.stdout).splitlines()[-5:])
        raise Error(f"this command exits with status {done.returncode}{lines}", position)
    return done.stdout


def _pieces(lines: Sequence[str]) -> list[list[str]]:
    pieces: list[list[str]] = [[]]
    for line in lines:
        if line.strip() == _SEPARATOR:
            pieces.append([])
        else:
            pieces[-1].append(line)
    return pieces


def _check_lines(lines: Sequence[str], prefix: str, path: str) -> Iterator[str]:
    """Turn output into CHECK lines.

    Numbered values become variables, so that one op more or less changes only its own line.
    """
    defined: set[str] = set()

    def pattern(match: re.Match[str]) -> str:
        if not (number := match["number"]):
            return f"{{{{\\{match[0]}}}}}"
        is_new = number not in defined
        defined.add(number)
        return f"[[V{number}:%[0-9]+]]" if is_new else f"[[V{number}]]"

    follows = False
    for line in lines:
        if _FUNCTION_START.match(line):
            defined.clear()
        if line.strip():
            shown = _SPECIAL.sub(pattern, line.rstrip()).replace(os.path.dirname(path), "{{.*}}")
            yield f"// {prefix}-NEXT: {shown}" if follows else f"// {prefix}:      {shown}"
        follows = bool(line.strip())


if __name__ == "__main__":
    sys.exit(main())
