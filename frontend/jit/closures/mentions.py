"""Which names the user's code mentions. An attribute or a key that it never names, it does not read."""

import dis
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterable, Sequence
from types import CodeType
from typing import Any, NamedTuple

from lazyhlo.ir.caches import memoised

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})
# What Python, JAX's wrappers and Flax look up on the user's behalf.
_IMPLICIT = ("__call__", "__getitem__", "__getattr__", "__wrapped__", "fwd", "bwd", "jvp", "setup")
_MEASURES = frozenset({"shape", "dtype", "ndim", "size"})
_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST"})


class _Summary(NamedTuple):
    loads: Counter[str]
    measures: Counter[str]
    """The loads that only serve `len`, `.shape` and their like."""
    globals: tuple[str, ...]
    texts: frozenset[str]


class Mentions:
    def __init__(self, own_module: str) -> None:
        """The package of `own_module` is the user's, even if it is installed like a library."""
        self.codes: set[CodeType] = set()
        self._package = own_module.partition(".")[0]
        self._loads, self._measures, self._texts = Counter(_IMPLICIT), Counter[str](), set[str]()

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
            self._texts |= summary.texts
        return summary.globals

    def count(self, name: Any) -> int:
        """How often it is loaded: as a variable, an attribute or a string."""
        return self._loads[name]

    def only_measures(self, name: Any) -> bool:
        return 0 < self._measures[name] == self._loads[name]

    def names_any(self, keys: Iterable[Any]) -> bool:
        return not self._texts.isdisjoint(keys)

    def may_build(self, key: Any) -> bool:
        """Whether the code can come by this key: as it stands, by joining strings, or because it is no string."""
        if not isinstance(key, str):
            return True
        return any(key[:end] in self._texts for end in range(1, len(key) + 1))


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
    loads, measures, texts = Counter[str](), Counter[str](), set[str]()
    names = [one.argval for one in instructions if one.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME")]
    for index, one in enumerate(instructions):
        if one.opname in _LOADS:
            found = [each for each in (one.argval if type(one.argval) is tuple else [one.argval]) if type(each) is str]
            loads.update(found)
            texts.update(found if one.opname == "LOAD_CONST" else ())
            measures.update(found if one.opname != "LOAD_CONST" and _is_measured(instructions, index) else ())
    for inner in (_summary(constant) for constant in code.co_consts if isinstance(constant, CodeType)):
        loads, measures, texts = loads + inner.loads, measures + inner.measures, texts | inner.texts
        names += inner.globals
    return _Summary(loads, measures, tuple(dict.fromkeys(names)), frozenset(texts))


def _is_measured(instructions: Sequence[dis.Instruction], index: int) -> bool:
    after = instructions[index + 1]
    if after.opname == "LOAD_ATTR":
        return after.argval in _MEASURES
    while instructions[index].opname == "LOAD_ATTR":
        index -= 1
    before = instructions[index - 1]
    return (before.opname, before.argval) == ("LOAD_GLOBAL", "len") and after.opname in ("PRECALL", "CALL")
