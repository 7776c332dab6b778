"""Names for an op's operands: a record that says `lhs = Operand()` lets a pass read `op.lhs`."""

from collections.abc import Sequence
from typing import Any, Self, overload

from xdsl.ir import Operation, SSAValue

from lazyhlo.ir.xdsl_adapter import operands_of


class NamedOperands:
    """A place in an op's list of operands. A record declares its places in order."""

    name: str

    def __set_name__(self, record: type, name: str) -> None:
        self.name = name

    def place(self, places: Sequence["NamedOperands"]) -> None:
        """Learn where this place lies among all those of its record."""
        before = places[: places.index(self)]
        self._groups = sum(isinstance(place, OperandGroup) for place in places)
        self._singles = len(places) - self._groups
        self._groups_before = sum(isinstance(place, OperandGroup) for place in before)
        self._singles_before = len(before) - self._groups_before

    def _span(self, count: int) -> tuple[int, int]:
        """Where this place starts among `count` operands, and how many each group has."""
        width = self._groups and (count - self._singles) // self._groups
        return self._singles_before + self._groups_before * width, width


class Operand(NamedOperands):
    """One operand."""

    @overload
    def __get__(self, op: None, record: type) -> Self: ...
    @overload
    def __get__(self, op: Operation, record: type) -> SSAValue: ...
    def __get__(self, op: Any, record: type) -> Any:
        if op is None:
            return self
        operands = operands_of(op)
        return operands[self._span(len(operands))[0] if self._groups_before else self._singles_before]

    def __set__(self, op: Operation, value: SSAValue) -> None:
        op.operands[self._span(len(op.operands))[0]] = value


class OperandGroup(NamedOperands):
    """Any number of operands. The groups of one op are equally long, like a reduction's inputs and initial values."""

    @overload
    def __get__(self, op: None, record: type) -> Self: ...
    @overload
    def __get__(self, op: Operation, record: type) -> tuple[SSAValue, ...]: ...
    def __get__(self, op: Any, record: type) -> Any:
        if op is None:
            return self
        operands = tuple(operands_of(op))
        start, width = self._span(len(operands))
        return operands[start : start + width]

    def __set__(self, op: Operation, values: Sequence[SSAValue]) -> None:
        operands = list(operands_of(op))
        start, width = self._span(len(operands))
        op.operands = [*operands[:start], *values, *operands[start + width :]]
