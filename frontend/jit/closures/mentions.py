"""Which names the user's code mentions. An attribute or a key that it never names, it does not read."""

import dis
import sys
import sysconfig
from collections import Counter
from collections.abc import Sequence
from types import CodeType
from typing import Any, NamedTuple

from lazyhlo.ir.caches import memoised

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})
# What Python, JAX's wrappers and Flax look up on the user's behalf.
_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
_PROTOCOLS = "array bool call contains float getattr getitem index int iter jax_array len neg next wrapped"
_IMPLICIT = (
    *(f"__{name}__" for name in (*_PROTOCOLS.split(), *_OPERATORS, *(f"r{name}" for name in _OPERATORS))),
    *("fwd", "bwd", "jvp", "setup"),
)
# With these, code can read an attribute that it does not name.
_REFLECTION = frozenset({"getattr", "hasattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"})
_MEASURES = frozenset({"shape", "dtype", "ndim", "size"})
_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST"})


class _Summary(NamedTuple):
    loads: Counter[str]
    measures: Counter[str]
    """The loads that only serve `len`, `.shape` and their like."""
    globals: tuple[str, ...]
    look_ups: Counter[str]
    """The loads that only serve to look up a constant key, as in `state["w"]`."""


class Mentions:
    def __init__(self, own_module: str) -> None:
        """The package of `own_module` is the user's, even if it is installed like a library."""
        self.codes: set[CodeType] = set()
        self._package = own_module.partition(".")[0]
        self._loads, self._measures, self._look_ups = Counter(_IMPLICIT), Counter[str](), Counter[str]()

    def is_users(self, module: Any) -> bool:
        package = str(module).partition(".")[0]
        return package == self._package or not _is_installed(package)

    def add(self, code: CodeType) -> Sequence[str]:
        """Counts the names in `code`, and returns those that it takes for globals."""
        summary = _summary(code)
        if code not in self.codes:
            self.codes.add(code)
            self._loads += summary.loads
            self._measures += summary.measures
            self._look_ups += summary.look_ups
        return summary.globals

    def count(self, name: Any) -> int:
        """How often it is loaded: as a variable, an attribute or a string."""
        return self._loads[name]

    def only_measures(self, name: Any) -> bool:
        return 0 < self._measures[name] == self._loads[name]

    def names_its_keys(self, name: Any) -> bool:
        """Whether the dict of this name is only ever asked for constant keys, so that its others are never read."""
        return 0 < self._look_ups[name] == self._loads[name]

    @property
    def reflects(self) -> bool:
        return not self._loads.keys().isdisjoint(_REFLECTION)


@memoised(1024)
def _is_installed(package: str) -> bool:
    if package == "lazyhlo" or package in sys.builtin_module_names:
        return True
    module = sys.modules.get(package)
    paths = [getattr(module, "__file__", None) or "", *getattr(module, "__path__", ())]
    return any(path.startswith(_INSTALLED) or "-packages" in path for path in paths)


@memoised(4096)
def _summary(code: CodeType) -> _Summary:
    instructions = [one for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG"]
    loads, measures, look_ups = Counter[str](), Counter[str](), Counter[str]()
    names = [one.argval for one in instructions if one.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME")]
    for index, one in enumerate(instructions):
        if one.opname in _LOADS:
            found = [each for each in (one.argval if type(one.argval) is tuple else [one.argval]) if type(each) is str]
            loads.update(found)
            look_ups.update(found if _is_looked_into(instructions, index) else ())
            measures.update(found if one.opname != "LOAD_CONST" and _is_measured(instructions, index) else ())
    for inner in (_summary(constant) for constant in code.co_consts if isinstance(constant, CodeType)):
        loads, measures, look_ups = loads + inner.loads, measures + inner.measures, look_ups + inner.look_ups
        names += inner.globals
    return _Summary(loads, measures, tuple(dict.fromkeys(names)), look_ups)


def _is_looked_into(instructions: Sequence[dis.Instruction], index: int) -> bool:
    after = [one.opname for one in instructions[index + 1 : index + 4]]
    if instructions[index].opname == "LOAD_CONST":  # It is itself the key that gives the container.
        return after == ["BINARY_SUBSCR", "LOAD_CONST", "BINARY_SUBSCR"]
    return after[:2] == ["LOAD_CONST", "BINARY_SUBSCR"]


def _is_measured(instructions: Sequence[dis.Instruction], index: int) -> bool:
    after = instructions[index + 1]
    if after.opname == "LOAD_ATTR":
        return after.argval in _MEASURES
    while instructions[index].opname == "LOAD_ATTR":
        index -= 1
    before = instructions[index - 1]
    return (before.opname, before.argval) == ("LOAD_GLOBAL", "len") and after.opname in ("PRECALL", "CALL")
