"""Shrink a program for as long as it stays valid and `COMMAND CANDIDATE_FILE` exits with status 0."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from tqdm import tqdm

from lazyhlo.cli import options
from lazyhlo.cli.command import INTERRUPTED, Parser, handling, run_command
from lazyhlo.cli.diagnostics import Sources
from lazyhlo.cli.outputs import STDOUT, check_outputs, write_outputs
from lazyhlo.ir.errors import Error, UsageError, excerpt, plural
from lazyhlo.ir.module import Module
from lazyhlo.lowering.emitter import lower
from lazyhlo.runtime.programs import display_name, read_any
from lazyhlo.tools.lit_support import tool_environment
from lazyhlo.tools.reduction.search import Reducer, Size


def _as_stablehlo(module: Module) -> str:
    from lazyhlo.lowering import mlir

    return mlir.pretty_text(lower(module))


_FORMS: dict[str, Callable[[Module], str]] = {"lazy": str, "stablehlo": _as_stablehlo}


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("lazyhlo-reduce", __doc__)
    parser.add_argument("file", metavar="FILE", help="lazy text or StableHLO; - is stdin")
    parser.add_argument("--test", required=True, metavar="COMMAND", help="a shell command that exits 0 on the fault")
    parser.add_argument("-o", "--output", default=STDOUT, metavar="OUT")
    parser.add_argument("--form", choices=_FORMS, help="of the candidates and OUT; by default the first that passes")
    parser.add_argument(
        "--timeout",
        type=options.whole_number(1, 10**6),
        metavar="SECONDS",
        help="for each test; by default ten more than five times what the first took",
    )
    options.add_load(parser)
    return run_command(parser, _reduce, argv)


def _reduce(arguments: argparse.Namespace, sources: Sources) -> int:
    if not arguments.test.strip():
        raise UsageError("--test needs a command")
    options.load_plugins(arguments)
    check_outputs(arguments.output)
    file = display_name(arguments.file)
    module, status = read_any(sources.read(arguments.file), file), 0
    with handling(signal.SIGTERM, signal.default_int_handler), tempfile.TemporaryDirectory(prefix="lazyhlo-") as folder:
        test = _Test(arguments.test.strip(), Path(folder), arguments.timeout)
        reducer = Reducer(module, test.shows_fault)
        test.start(module, [arguments.form] if arguments.form else list(_FORMS), file)
        try:
            reducer.run()
        except KeyboardInterrupt:
            status = INTERRUPTED
        finally:
            test.bar.close()
    write_outputs({arguments.output: test.show(reducer.best)})
    outcome = "stopped at" if status else "reduced to"
    print(f"{outcome} {Size.of(reducer.best)} after {plural(test.count, 'test')}", file=sys.stderr)
    if not any(Size.of(reducer.best)):
        print(f"warning: the test accepts an empty program, so it may be broken{test.said}", file=sys.stderr)
    return status


class _Test:
    def __init__(self, command: str, folder: Path, timeout: float | None) -> None:
        self.command, self.folder, self.timeout = command, folder, timeout
        self.show = _FORMS["lazy"]
        self.count = 0
        self.said = ""
        """The end of what the test printed for the smallest program."""

    def start(self, module: Module, forms: Sequence[str], file: str) -> None:
        """Find the form in which the whole program passes the test."""
        complaints = []
        for form in forms:
            self.show, started = _FORMS[form], time.monotonic()
            with suppress(Error):
                if (status := self._run(self.show(module))) == 0:
                    break
                ending = "does not end in time" if status is None else f"exits with status {status}"
                complaints.append(ending + self._last_lines())
        else:
            reason = complaints[0] if complaints else "cannot be given it as StableHLO"
            raise Error(f"the test must exit with status 0 for {file} itself, but it {reason}")
        self.timeout = self.timeout or 10 + 5 * (time.monotonic() - started)
        self.smallest = Size.of(module)
        print(f"starting from {self.smallest}", file=sys.stderr)
        self.bar = tqdm(desc="reducing", unit=" tests", leave=False, disable=None)

    def shows_fault(self, candidate: Module) -> bool:
        try:
            passes = self._run(self.show(candidate)) == 0
        except Error:
            return False
        self.bar.update()
        if passes and Size.of(candidate) < self.smallest:
            self.smallest, self.said = Size.of(candidate), self._last_lines()
            tqdm.write(f"test {self.count}: {self.smallest}", file=sys.stderr)
        return passes

    def _last_lines(self) -> str:
        lines = (self.folder / "log").read_text(errors="replace").splitlines()[-5:]
        return "".join(f"\n  {excerpt(line, 200)}" for line in lines)

    def _run(self, text: str) -> int | None:
        """Run the test on a candidate, and give its exit status, or None if the time ran out."""
        self.count += 1
        candidate = self.folder / "candidate.mlir"
        candidate.write_text(text, encoding="utf-8", errors="backslashreplace")
        # What the test leaves among the temporary files, such as reproducers, goes away with the folder.
        environment = os.environ | tool_environment() | {"TMPDIR": str(self.folder)}
        with open(self.folder / "log", "wb") as log:
            process = subprocess.Popen(
                ["sh", "-c", f'{self.command} "$1"', "sh", str(candidate)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,
            )
        try:
            return process.wait(self.timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


if __name__ == "__main__":
    sys.exit(main())
