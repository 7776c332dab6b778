"""Bounds on the values of an integer tensor, found without running anything.

An index has to be checked, and reading a pending one would split the step in two. Most pending indices come from
`arange`, `argmax`, `argsort`, random integers and a little arithmetic, whose bounds follow from their operands'.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from lazyhlo.frontend.array_api.recording import RECIPES, Recipe
from lazyhlo.ir import dtypes
from lazyhlo.runtime.lazy import steps
from lazyhlo.runtime.lazy.inputs import integer_range
from lazyhlo.runtime.lazy.nodes import Node, Scalar

Bounds = tuple[int, int]

_MAX_NODES = 32
_MAX_ELEMENTS_TO_READ = 1 << 16


class _Op:
    """What a rule can ask about a pending op."""

    def __init__(self, node: Node, recipe: Recipe, operands: tuple[Node, ...], visited: list[Node]) -> None:
        self.type, self.recipe, self.operands, self._visited = node.type, recipe, operands, visited

    def __getitem__(self, index: int) -> Bounds:
        return _bounds(self.operands[index], self._visited)

    def word(self, index: int) -> int:
        """A scalar operand that holds a signed number modulo 2**64."""
        return (self[index][0] + 2**63) % 2**64 - 2**63


def bounds_of(node: Node) -> Bounds:
    """A lower and an upper bound on the values of `node`. They need not be tight."""
    return _bounds(node, [])


def _bounds(node: Node, visited: list[Node]) -> Bounds:
    if isinstance(node.origin, Scalar) and node.origin.type.dtype in dtypes.INTEGER:
        return int(node.value), int(node.value)
    if isinstance(node.origin, Scalar) or node.type.dtype not in dtypes.INTEGER:
        return -(2**128), 2**128
    possible = integer_range(node.type.dtype)
    anything = low, high = possible.start, possible.stop - 1
    visited.append(node)
    origin, operands = node.origin, node.operands
    if len(visited) > _MAX_NODES or not node.type.size:
        return anything
    if node.value is not None:
        if node.type.size <= _MAX_ELEMENTS_TO_READ:
            values = steps.read(node)
            low, high = int(np.min(values)), int(np.max(values))
    elif (recipe := RECIPES.get(origin)) and recipe.name in _RULES and operands:
        low, high = _RULES[recipe.name](_Op(node, recipe, operands, visited)) or anything
    # Bounds that the dtype cannot hold mean that the values may have wrapped around.
    return (low, high) if possible.start <= low <= high < possible.stop else anything


def _hull(*values: int) -> Bounds:
    return min(values), max(values)


def _argsort(op: _Op) -> Bounds:
    axis: Any = op.recipe.args[0] if op.recipe.args else op.recipe.kwargs.get("axis", -1)
    return 0, (op.type.size if axis is None else op.type.shape[axis]) - 1


def _remainder(op: _Op) -> Bounds | None:
    low, high = op[1]
    return (0, high - 1) if low > 0 else None


_KEEP_VALUES = (
    *("astype", "broadcast_to", "expand_dims", "flip", "full", "index", "matrix_transpose", "moveaxis"),
    *("permute_dims", "repeat", "reshape", "roll", "sort", "squeeze", "swapaxes", "take_along_axis", "tile"),
)
_RULES: dict[str, Callable[[_Op], Bounds | None]] = {
    **dict.fromkeys(_KEEP_VALUES, lambda op: op[0]),
    **dict.fromkeys(("permutation", "choice"), lambda op: op[1]),
    **dict.fromkeys(("argmax", "argmin"), lambda op: (0, op.operands[0].type.size // op.type.size - 1)),
    "argsort": _argsort,
    "arange": lambda op: _hull(op.word(0), op.word(0) + (op.type.size - 1) * op.word(1)),
    "integers": lambda op: (op.word(1), op.word(1) + op[2][0] - 1),
    "add": lambda op: _hull(*(sum(ends) for ends in zip(op[0], op[1], strict=True))),
    "subtract": lambda op: _hull(*(x - y for x, y in itertools.product(op[0], op[1]))),
    "multiply": lambda op: _hull(*(x * y for x, y in itertools.product(op[0], op[1]))),
    "remainder": _remainder,
    "maximum": lambda op: _hull(*map(max, op[0], op[1])),
    "minimum": lambda op: _hull(*map(min, op[0], op[1])),
    "where": lambda op: _hull(*op[1], *op[2]),
}
