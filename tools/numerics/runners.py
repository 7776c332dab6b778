"""The two ways to run a version of the program. With a seed, they move the last bit of what is rounded."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from lazyhlo.ir.errors import Error
from lazyhlo.ir.module import copy_module
from lazyhlo.ir.op import LazyOp
from lazyhlo.runtime.executable import Executable
from lazyhlo.tools.numerics.interpreter import Array, Evaluator, Interpreter
from lazyhlo.tools.numerics.rounding import jitter, rounds
from lazyhlo.tools.numerics.single_ops import OpCompiler, Value

_JITTERED_RUNS = 3


class OpByOp:
    def __init__(self, module: ModuleOp, compiler: Evaluator) -> None:
        self.interpreter = Interpreter(module, compiler)
        self.steps_in_loops = 0

    def run(self, inputs: Sequence[Array], limit: int, seed: int | None = None) -> list[Array]:
        def watch(op: LazyOp, operands: list[Value], results: list[Value]) -> list[Value]:
            return [jitter(result, seed or 0) for result in results] if rounds(op) else results

        results = self.interpreter.run(inputs, limit, None if seed is None else watch)
        self.steps_in_loops = self.interpreter.steps_in_loops
        return results


class WholeProgram:
    """Runs a program as one executable, where its loops are very long or XLA cannot compile its ops alone."""

    steps_in_loops = 0

    def __init__(self, module: ModuleOp, compiler: OpCompiler) -> None:
        self.executable = compiler.compiler.build(copy_module(module))

    def run(self, inputs: Sequence[Array], limit: int, seed: int | None = None) -> list[Array]:
        return run_whole(self.executable, inputs)


Runner = OpByOp | WholeProgram


def run_whole(executable: Executable, inputs: Sequence[Array]) -> list[Array]:
    try:
        return [np.asarray(result) for result in executable(*inputs)]
    except RuntimeError as error:
        raise Error(f"the program failed to run: {error}") from None


def jittered_runs(runner: Runner, inputs: Sequence[Array], limit: int) -> list[list[Array]]:
    runs = []
    for seed in range(_JITTERED_RUNS):
        with suppress(Error):
            runs.append(runner.run([jitter(array, seed) for array in inputs], limit, seed))
    return runs
