"""What the commands that run a program share: its target, its inputs, and waiting for its results."""

import argparse
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lazyhlo.cli import options
from lazyhlo.cli.archives import Array, InputArchive
from lazyhlo.cli.command import Parser
from lazyhlo.cli.diagnostics import Sources
from lazyhlo.ir.errors import Error, UsageError
from lazyhlo.ir.module import Module, graph_of
from lazyhlo.ir.sizes import parse_budget
from lazyhlo.ir.types import Tensor, types_of
from lazyhlo.passes.framework.donation import mark_donated
from lazyhlo.runtime.errors import AllocationError
from lazyhlo.runtime.programs import STDIN, display_name, read_any
from lazyhlo.runtime.room import require_room, wait_for
from lazyhlo.runtime.sample_inputs import random_inputs
from lazyhlo.runtime.targets import Target, as_target, check_target_name

if TYPE_CHECKING:
    from lazyhlo.runtime.executable import Executable

_MOST_VIRTUAL_DEVICES = 1024


def add_execution_flags(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="lazy text or StableHLO; - is stdin")
    parser.add_argument("--inputs", metavar="IN.npz", help="the arguments, in the order the file stores them")
    parser.add_argument("--seed", type=options.whole_number(0, 2**32 - 1), default=0, help="of the random inputs")
    options.add_donate(parser)
    options.add_load(parser)
    parser.add_argument("--target", default="cpu", help="cpu, gpu, tpu, or a compile-only TPU such as tpu:v5e")
    parser.add_argument(
        "--devices", type=options.whole_number(1, _MOST_VIRTUAL_DEVICES), metavar="N", help="use N virtual CPU devices"
    )
    parser.add_argument("--compile-only", action="store_true", help="report, but do not run")
    parser.add_argument(
        "--memory-budget", type=parse_budget, metavar="SIZE", help="the most peak memory: 512MB, or auto"
    )
    parser.add_argument("--report", choices=("text", "json"), default="text")


def check_execution_flags(arguments: argparse.Namespace) -> None:
    check_target_name(arguments.target)
    if arguments.devices and arguments.target != "cpu":
        raise UsageError(f"--devices makes virtual CPU devices, so it cannot go with the target {arguments.target}")
    if arguments.file == arguments.inputs == STDIN:
        raise UsageError("the program and its inputs cannot both come from standard input")


@dataclass
class Job:
    """A program with its donors marked, and what it is to run on."""

    arguments: argparse.Namespace
    module: Module
    archive: InputArchive | None
    parameter_types: list[Tensor]

    @staticmethod
    def read(arguments: argparse.Namespace, sources: Sources) -> "Job":
        data = sources.read(arguments.file)
        archive = None if arguments.inputs is None else InputArchive(arguments.inputs)
        module = read_any(data, display_name(arguments.file), archive.shapes if archive else None)
        mark_donated(module, arguments.donate)
        # A token travels as an empty array.
        types = [
            type_ if isinstance(type_, Tensor) else Tensor((0,), "i1") for type_ in types_of(graph_of(module).body.args)
        ]
        if archive:
            archive.check(types)
        return Job(arguments, module, archive, types)

    @cached_property
    def target(self) -> Target:
        if self.arguments.devices:
            import jax

            # Inside a process that has used JAX the count is settled, and the target says so if it is too low.
            with suppress(RuntimeError):
                jax.config.update("jax_num_cpu_devices", self.arguments.devices)
        return as_target(self.arguments.target)

    @cached_property
    def inputs(self) -> list[Array]:
        _check_fits("the input", sum(type_.nbytes for type_ in self.parameter_types))
        if self.archive:
            return self.archive.read(self.parameter_types)
        if self.parameter_types:
            print(f"no --inputs were given: using random inputs with seed {self.arguments.seed}", file=sys.stderr)
        return random_inputs(self.parameter_types, self.arguments.seed)

    def run(self, executable: "Executable") -> list[Array]:
        if list(executable.interface.parameter_types) != self.parameter_types:
            way = "write their output to a file with lazyhlo-opt, and run that"
            raise Error(f"the passes change the program's parameters, so its inputs no longer fit; {way}")
        if self.target.name == "cpu":
            _check_fits("the program", executable.memory.peak_bytes)
        return [np.asarray(result) for result in wait_for(executable(*self.inputs))]


def _check_fits(subject: str, size: int) -> None:
    try:
        require_room(subject, size)
    except AllocationError as error:
        raise AllocationError(f"{error}; --compile-only reports on it without running it") from None
