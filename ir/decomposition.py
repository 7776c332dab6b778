"""The ops that a record's `decompose` makes of an op."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl.ir import SSAValue

from lazyhlo.ir.errors import Error
from lazyhlo.ir.op import LazyOp, UndeclaredTypesError
from lazyhlo.ir.types import show_types, types_of
from lazyhlo.ir.xdsl_adapter import operands_of, position_of


@contextmanager
def decomposed(op: LazyOp) -> Iterator[tuple[list[LazyOp], Sequence[SSAValue] | None]]:
    """Give the ops that `op` lowers to, and the values that stand for its results, or None if it has no such parts.

    The parts are in no block, and last only as long as the `with` statement.
    """
    parts: list[LazyOp] = []
    op_types = types_of(op.results)

    def emit(record: type[LazyOp], *operands: SSAValue, **options: Any) -> Sequence[SSAValue]:
        try:
            parts.append(record.build(*operands, location=op.location, **options))
        except UndeclaredTypesError:
            # A part that cannot derive its types stands for the whole op.
            parts.append(record.build(*operands, location=op.location, result_types=op_types, **options))
        return parts[-1].results

    try:
        results = op.decompose(emit, operands_of(op), op.attrs)
        if results is not None and types_of(results) != op_types:
            raise Error(f"{op.name} lowers to ({show_types(types_of(results))}), not ({show_types(op_types)})")
        yield parts, results
    except Error as error:
        error.position = error.position or position_of(op)
        raise
    finally:
        # They must not go on counting as users of the op's operands.
        for part in parts:
            part.drop_all_references()
