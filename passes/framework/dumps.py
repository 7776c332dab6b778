"""The dump flags: the IR around each pass, the time that each took, and what each counted."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir.errors import Error
from lazyhlo.ir.module import walk
from lazyhlo.ir.text.printer import print_module
from lazyhlo.passes.framework.manager import Observer, Stage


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


class Dumper(Observer):
    """Call `finish` after the last stage, for the timing and the statistics."""

    def __init__(self, options: DumpOptions) -> None:
        self.options = options
        self.stages: list[tuple[Stage, int, int]] = []
        self.text_before = ""
        self.ops_before = 0
        self.files_written = 0

    def before(self, stage: Stage) -> None:
        options = self.options
        if options.print_ir_before_all or stage.name in options.print_ir_before:
            _print_ir("Before", stage.name, stage.text(options.locations))
        if options.print_ir_after_change:
            self.text_before = stage.text(options.locations)
        if options.statistics:
            self.ops_before = len(walk(stage.module))
        if options.dump_dir is not None and not self.files_written:
            self.write_file("input", stage.text(options.locations))

    def after(self, stage: Stage) -> None:
        options = self.options
        every_pass = options.print_ir_after_all or (options.print_ir_after_change and not options.print_ir_after)
        if every_pass or stage.name in options.print_ir_after:
            text = stage.text(options.locations)
            if not options.print_ir_after_change or text != self.text_before:
                _print_ir("After", stage.name, text)
        if options.dump_dir is not None:
            self.write_file(stage.name, stage.text(options.locations))
        if options.timing or options.statistics:
            self.stages.append((stage, self.ops_before, len(walk(stage.module))))

    def write_file(self, name: str, text: str) -> None:
        folder = Path(self.options.dump_dir or ".")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / f"{self.files_written:02}-{re.sub(r'[^A-Za-z0-9_-]', '_', name)}.mlir"
            path.write_text(text, encoding="utf-8", errors="backslashreplace")
        except OSError as error:
            raise Error(f"cannot write a dump into {folder}: {error.strerror}") from None
        self.files_written += 1

    def finish(self, module: ModuleOp) -> None:
        if self.options.dump_dir is not None and not self.files_written:
            self.write_file("input", print_module(module, locations=self.options.locations))
        lines = []
        if self.options.timing:
            total = sum(stage.seconds for stage, _, _ in self.stages)
            lines.append("===== Pass execution timing report =====")
            for name, seconds in [*((stage.name, stage.seconds) for stage, _, _ in self.stages), ("Total", total)]:
                lines.append(f"{seconds:10.4f} s ({seconds / (total or 1):6.1%})  {name}")
        if self.options.statistics:
            lines.append("===== Pass statistics report =====")
            for stage, ops_before, ops_after in self.stages:
                lines.append(f"{stage.name}: {ops_before} -> {ops_after} ops")
                lines += [f"{amount:10}  {what}" for what, amount in stage.counters.items()]
        if lines:
            print("\n".join(lines), file=sys.stderr)
        self.stages.clear()


def _print_ir(when: str, name: str, text: str) -> None:
    print(f"// -----// IR Dump {when} {name} //----- //\n{text}", file=sys.stderr)
