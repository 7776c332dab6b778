"""Completing the ops that an outside pass made: xDSL's rewriter gives them no location, and `create` no attributes."""

import dataclasses

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult, SSAValue

from lazyhlo.ir.attrs import Attrs, AttrsAttr
from lazyhlo.ir.errors import Error
from lazyhlo.ir.module import walk
from lazyhlo.ir.op import LazyOp
from lazyhlo.ir.xdsl_adapter import operands_of, position_at, position_of

Wiring = dict[Operation, tuple[SSAValue, ...]]

_XDSL_FIELDS = {field.name for field in dataclasses.fields(Operation)}
_READ_BY_XLA = ("mhlo.", "sdy.", "stablehlo.")


def wiring_of(module: ModuleOp) -> Wiring:
    return {op: operands_of(op) for op in walk(module)}


def adopt_new_ops(module: ModuleOp, before: Wiring) -> None:
    """A new op gets the location of the op whose place it took, or else that of its user or its neighbour."""
    replaced: dict[Operation, Operation] = {}
    # Users come first, so that a chain of new ops is traced from the old op that reads it.
    for op in reversed(walk(module)):
        if op in before:
            continue
        if old := _replaced_op(op, before, replaced):
            replaced[op] = old
        if position_at(op.location) is None:
            users = [use.operation for result in op.results for use in result.uses]
            for source in (old, *users, op.next_op, op.prev_op):
                if source is not None and position_at(source.location):
                    op.location = source.location
                    break


def adopt_attributes(module: ModuleOp) -> None:
    for op in walk(module):
        if isinstance(op, LazyOp):
            try:
                _refuse_stray_attributes(op)
                _own_attributes(op)
            except Error as error:
                error.position = error.position or position_of(op)
                raise


def drop_stray_uses(module: ModuleOp) -> None:
    """An op that was built and never inserted still counts as a user, which would keep dead values alive."""
    present = set(walk(module))
    values = [value for op in present for value in op.results]
    values += [value for op in present for region in op.regions for value in region.block.args]
    for stray in {use.operation for value in values for use in value.uses} - present:
        stray.drop_all_references()


def _replaced_op(op: Operation, before: Wiring, replaced: dict[Operation, Operation]) -> Operation | None:
    for result in op.results:
        for use in result.uses:
            old_operands = before.get(replaced.get(use.operation, use.operation), ())
            old = old_operands[use.index] if use.index < len(old_operands) else None
            if isinstance(old, OpResult) and (use.operation in before or old.op.parent is None):
                return old.op
    return None


def _refuse_stray_attributes(op: LazyOp) -> None:
    """Only `attrs` is lowered, so a value set in one of xDSL's usual places would be ignored in silence."""
    held = {*op.attributes, *op.properties}
    for field in op.fields:
        if field.name in held or (field.name in vars(op) and field.name not in _XDSL_FIELDS):
            how = f"op.attrs = op.attrs.replace({field.name}=...)"
            raise Error(f"'{field.name}' is set on {op.name} where nothing reads it; write {how}")
    for name in held:
        if name.startswith(_READ_BY_XLA):
            how = f'build(..., extra=[("{name}", MLIR_TEXT)])'
            raise Error(f"'{name}' is set on {op.name} where nothing reads it; make the op with {how}")


def _own_attributes(op: LazyOp) -> None:
    """Attributes that were copied from an op of another kind would lower as that kind."""
    held = op.properties.get("attrs")
    if held is None:
        op.attrs = Attrs.of(type(op), {})
    elif isinstance(held, AttrsAttr) and held.data.record is not type(op):
        shared = {field.name for field in op.fields} & {field.name for field in held.data.record.fields}
        op.attrs = Attrs.of(type(op), {name: getattr(held.data, name) for name in shared}, held.data.extra)
