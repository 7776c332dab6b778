"""Evaluating a graph without XLA: by NumPy, or by StableHLO's reference interpreter for an op that has no rule here.

The reference interpreter alone would do, but it is too slow for the sizes at which XLA turns to its libraries.
"""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Region, SSAValue

from lazyhlo.ir import dtypes
from lazyhlo.ir.module import copy_module
from lazyhlo.ir.op import LazyOp, tensor_of
from lazyhlo.ir.verifier import ensure_types
from lazyhlo.ir.xdsl_adapter import operands_of
from lazyhlo.lowering import mlir
from lazyhlo.lowering.emitter import lower
from lazyhlo.tools.fuzzing.numpy_ops import ELEMENTWISE, RULES, Body
from lazyhlo.tools.numerics.interpreter import Array, Interpreter
from lazyhlo.tools.numerics.runners import OpByOp
from lazyhlo.tools.numerics.single_ops import Step, Value, program_of

MOST_STEPS_IN_LOOPS = 1_000_000


class Oracle:
    """Gives the interpreter a way to run each op."""

    def step(self, op: LazyOp, module: ModuleOp) -> Step:
        name = op.name.removeprefix("lazy.")
        if name not in RULES and name not in ELEMENTWISE:
            return lambda values: by_reference(op, module, [values[operand] for operand in operands_of(op)])

        def run(values: dict[SSAValue, Value]) -> list[Value]:
            operands = [np.asarray(values[operand]) for operand in operands_of(op)]
            with np.errstate(all="ignore"):
                if name in ELEMENTWISE:
                    results = [ELEMENTWISE[name](*operands)]
                else:
                    bodies = [self._body(region, module, values) for region in op.regions]
                    results = RULES[name](op.attrs, *bodies, *operands)
                pairs = zip(results if isinstance(results, list) else [results], op.results, strict=True)
                return [np.asarray(array).astype(dtypes.NUMPY[tensor_of(value).dtype]) for array, value in pairs]

        return run

    def _body(self, region: Region, module: ModuleOp, outer: dict[SSAValue, Value]) -> Body:
        """A region on scalars holds elementwise ops, so NumPy can run it on whole arrays."""
        interpreter = Interpreter(module, self)
        return lambda *arrays: interpreter.run_block(region.block, arrays, dict(outer))


def by_reference(op: LazyOp, module: ModuleOp, operands: Sequence[Array]) -> list[Array]:
    """The results of one op, by StableHLO's reference interpreter."""
    return mlir.interpret(lower(program_of(op, [False] * len(operands), module)), operands)


def oracle_for(graph: ModuleOp) -> OpByOp:
    module = copy_module(graph)
    ensure_types(module)
    return OpByOp(module, Oracle())


def evaluate(graph: ModuleOp, inputs: Sequence[Array]) -> list[Array]:
    return oracle_for(graph).run(inputs, MOST_STEPS_IN_LOOPS)
