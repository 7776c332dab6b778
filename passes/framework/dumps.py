"""The dump flags: the IR around each pass, whether it is valid, the time that each took, and what each counted."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from lazyhlo.ir.errors import Error
from lazyhlo.ir.module import walk
from lazyhlo.ir.text.printer import Numbering, print_module
from lazyhlo.ir.verifier import verify
from lazyhlo.passes.framework.manager import Observer, PassRun
from lazyhlo.passes.framework.reproducer import write_reproducer
from lazyhlo.passes.framework.saved_module import SavedModule


@dataclass(frozen=True)
class DumpOptions:
    print_ir_before: tuple[str, ...] = ()
    print_ir_after: tuple[str, ...] = ()
    print_ir_before_all: bool = False
    print_ir_after_all: bool = False
    print_ir_after_change: bool = False
    """Print only after a pass that changed the IR. On its own, it applies to every pass."""
    dump_dir: str | None = None
    timing: bool = False
    statistics: bool = False
    locations: bool = False
    verify_each: bool = False


class _Start(NamedTuple):
    """What the options ask to keep of the IR before a pass."""

    text: str | None
    ops: int
    module: SavedModule | None


class Dumper(Observer):
    """Call `finish` after the last pass, for the timing, the statistics and what XLA made of the program."""

    def __init__(self, options: DumpOptions) -> None:
        self.options = options
        self.starts: dict[PassRun, _Start] = {}
        self.finished: list[tuple[PassRun, int, int]] = []
        """Each run, with the number of ops before it and after it."""
        self.files_written = 0
        self.numberings: dict[Operation, Numbering] = {}

    def text_of(self, run: PassRun) -> str:
        """The IR now. A value keeps its number from dump to dump, so that a diff of two shows only what changed."""
        return run.stablehlo or print_module(run.module, locations=self.options.locations, numberings=self.numberings)

    def before(self, run: PassRun) -> None:
        options = self.options
        if options.print_ir_before_all or run.name in options.print_ir_before:
            _print_ir("Before", run.name, self.text_of(run))
        if options.dump_dir is not None and not self.files_written:
            self.write_file("input", self.text_of(run))
        self.starts[run] = _Start(
            self.text_of(run) if options.print_ir_after_change else None,
            len(walk(run.module)) if options.statistics else 0,
            SavedModule(run.module) if options.verify_each else None,
        )

    def after(self, run: PassRun) -> None:
        options, start = self.options, self.starts.pop(run)
        if start.module and run.pass_:
            _verify(run.module, run.pass_, start.module)
        every_pass = options.print_ir_after_all or (options.print_ir_after_change and not options.print_ir_after)
        if (every_pass or run.name in options.print_ir_after) and (text := self.text_of(run)) != start.text:
            _print_ir("After", run.name, text)
        if options.dump_dir is not None:
            self.write_file(run.name, self.text_of(run))
        if options.timing or options.statistics:
            self.finished.append((run, start.ops, len(walk(run.module))))

    def write_file(self, name: str, text: str, suffix: str = "mlir") -> None:
        folder = Path(self.options.dump_dir or ".")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / f"{self.files_written:02}-{re.sub(r'[^A-Za-z0-9_-]', '_', name)}.{suffix}"
            path.write_text(text, encoding="utf-8", errors="backslashreplace")
        except OSError as error:
            raise Error(f"cannot write a dump into {folder}: {error.strerror}") from None
        self.files_written += 1

    def finish(self, module: ModuleOp, executable: Any = None) -> None:
        if self.options.dump_dir is not None and not self.files_written:
            self.write_file("input", print_module(module, locations=self.options.locations))
        if self.options.dump_dir is not None and executable is not None:
            self.write_file("xla", executable.hlo, "hlo")
        lines = []
        if self.options.timing:
            total = sum(run.seconds for run, _, _ in self.finished)
            lines.append("===== Pass execution timing report =====")
            for name, seconds in [*((run.name, run.seconds) for run, _, _ in self.finished), ("Total", total)]:
                lines.append(f"{seconds:10.4f} s ({seconds / (total or 1):6.1%})  {name}")
        if self.options.statistics:
            lines.append("===== Pass statistics report =====")
            for run, ops_before, ops_after in self.finished:
                lines.append(f"{run.name}: {ops_before} -> {ops_after} ops")
                lines += [f"{amount:10}  {what}" for what, amount in run.counters.items()]
        if lines:
            print("\n".join(lines), file=sys.stderr)
        self.finished.clear()


def _verify(module: ModuleOp, pass_: ModulePass, before: SavedModule) -> None:
    try:
        verify(module)
    except Error as error:
        replay = write_reproducer(before.restore(), pass_, flags=["--verify-each"])
        raise Error(f"the pass {pass_.name} left invalid IR: {error.message}{replay}", error.position) from None


def _print_ir(when: str, name: str, text: str) -> None:
    print(f"// -----// IR Dump {when} {name} //----- //\n{text}", file=sys.stderr)
