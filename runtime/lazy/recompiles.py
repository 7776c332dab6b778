"""Why a step was compiled: the first difference between it and the most similar step before it."""

import sys
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from lazyhlo.ir.caches import Cache
from lazyhlo.ir.errors import Position, plural
from lazyhlo.ir.signature import DEVICE
from lazyhlo.ir.types import show_types
from lazyhlo.runtime.jax_adapter import COMPILE_SETTINGS
from lazyhlo.runtime.lazy.assembly import Boundary
from lazyhlo.runtime.lazy.configuration import Settings
from lazyhlo.runtime.lazy.fragments import Fragment
from lazyhlo.runtime.lazy.nodes import Buffer, Result
from lazyhlo.runtime.lazy.structure import Structure
from lazyhlo.runtime.targets import Target

_SETTINGS = ("aliasing", "passes", "target", "memory_budget", "cache_dir", "dumps")


class Sketch(NamedTuple):
    structure: Structure
    boundary: Boundary
    positions: Sequence[Position | None]
    settings: Settings
    digests: Sequence[str]
    """Of what the outside passes gave."""
    jax_settings: Sequence[Any]
    target: Target
    bounds: Sequence[int]
    """What its changing sizes are padded to."""
    why_exact: str | None
    """Why they are not padded, if that is known. None if they are, or have stopped changing."""
    may_be_in_parts: bool


class _Op(NamedTuple):
    fragment: Fragment
    position: Position | None
    types: str
    sources: list[str]
    kept: list[int]
    donated: list[bool]


_EARLIER: deque[Sketch] = deque(maxlen=16)
_latest: tuple[Sketch, list[Sketch]] | None = None
_COMPILES = Cache[int](1024)
_TOO_MANY_COMPILES = 10
_SIZES_REMEDY = "Pad or crop the inputs to a few sizes."
_GENERAL_REMEDY = "Record the same ops in every step, and end each with lazyhlo.mark_step() or lazyhlo.torch.sync()."
_REMEDIES = {
    ", but took (": _SIZES_REMEDY,
    ", but gave (": _SIZES_REMEDY,
    "other static arguments": "Pass what changes as a tensor or a number, and make each jitted function once.",
    "cache_size sets": "Raise cache_size with lazyhlo.configure.",
    "the setting ": "Call lazyhlo.configure once, before the loop.",
}


def note(sketch: Sketch, was_compiled: bool) -> None:
    global _latest
    if was_compiled:
        _latest = (sketch, list(_EARLIER))
        if sketch.why_exact is not None:
            _count_for_line(sketch)
        if sketch.settings.log_recompiles and _EARLIER:
            print(f"lazyhlo compiled again: {why_recompiled()}", file=sys.stderr)
    _EARLIER.append(sketch)


def _count_for_line(sketch: Sketch) -> None:
    """Warn, once, when steps that end at one line have been compiled again and again."""
    line = next(filter(None, reversed(sketch.positions)), None)
    count = _COMPILES.put(line, (_COMPILES.get(line) or 0) + 1)
    if line is None or count != _TOO_MANY_COMPILES or not (cause := why_recompiled()):
        return
    remedy = next((remedy for sign, remedy in _REMEDIES.items() if sign in cause), _GENERAL_REMEDY)
    if remedy is _SIZES_REMEDY and (reason := sketch.why_exact or _changing_op(sketch)):
        remedy = f"It is not padded to a bucket because {reason}. {remedy}"
    message = f"lazyhlo has compiled the step that ends here {count} times. The latest cause: {cause}. {remedy}"
    warnings.warn_explicit(message, RuntimeWarning, line.file, line.line)


def _changing_op(sketch: Sketch) -> str:
    """The first op that is new but for its sizes, as a reason."""
    platform = sketch.target.platform
    known = {origin.outline(platform)[0] for earlier in _EARLIER for origin in set(earlier.structure.origins)}
    op = next((op for op in _ops(sketch) if op.fragment.outline(platform)[0] not in known), None)
    return f"{op.fragment.name}, from {op.position}, cannot be padded: it is other work at each size" if op else ""


def why_recompiled() -> str | None:
    """The reason for the latest compilation: the first op that differs, how, and its Python line.

    None until there has been a second one.
    """
    if _latest is None or not _latest[1]:
        return None
    new, earlier = _latest
    old = max(reversed(earlier), key=lambda sketch: _similarity(sketch, new))
    return next(_differences(old, new))


def _similarity(old: Sketch, new: Sketch) -> tuple[float, bool, float]:
    def overlap(first: set[Any], second: set[Any]) -> float:
        return len(first & second) / len(first | second)

    names = [{origin.name for origin in sketch.structure.origins} for sketch in (old, new)]
    is_same_kind = old.boundary.is_barrier == new.boundary.is_barrier
    return overlap(set(old.positions), set(new.positions)), is_same_kind, overlap(*names)


def _differences(old: Sketch, new: Sketch) -> Iterator[str]:
    pairs = list(enumerate(zip_longest(_ops(old), _ops(new))))
    for number, (before, now) in pairs:
        if now is None:
            yield _at(before, number, f"is gone: the step now has {plural(number, 'op')}")
        elif before is None:
            yield _at(now, number, f"is new: the step had only {plural(number, 'op')}")
        elif now.fragment.name != before.fragment.name:
            yield _at(now, number, f"stands where {before.fragment.name} stood, from {before.position}")
        elif now.types != before.types:
            yield _at(now, number, f"takes ({now.types}), but took ({before.types})")
        elif now.fragment is not before.fragment and _text(now.fragment, new) != _text(before.fragment, old):
            causes = "has other static arguments, another function or other settings of JAX"
            yield _at(now, number, f"{causes}, {_result_change(before, now)}")
        elif now.sources != before.sources:
            index = next(index for index, source in enumerate(now.sources) if source != before.sources[index])
            yield _at(now, number, f"gets operand {index} from {now.sources[index]}, not from {before.sources[index]}")
    for name in _SETTINGS:
        if getattr(old.settings, name) != getattr(new.settings, name):
            yield f"the setting {name} is {getattr(new.settings, name)}, but was {getattr(old.settings, name)}"
    if old.target.devices[0] != new.target.devices[0]:
        yield f"the step runs on {new.target.devices[0]}, but ran on {old.target.devices[0]}"
    for name, was, value in zip(COMPILE_SETTINGS, old.jax_settings, new.jax_settings, strict=True):
        if value != was:
            yield f"JAX's setting {name} is {value}, but was {was}"
    if old.boundary.is_barrier != new.boundary.is_barrier:
        yield "the same ops are computed by " + (
            "a step, not a read" if new.boundary.is_barrier else "a read, not a step"
        )
    for number, (before, now) in pairs:
        if now.kept != before.kept:
            yield _at(now, number, f"has the live results {now.kept}, but had {before.kept}")
        elif now.donated != before.donated:
            index = next(index for index, flag in enumerate(now.donated) if flag != before.donated[index])
            state = (
                "can now be reused" if now.donated[index] else "is now still referred to, or is the user's JAX array"
            )
            yield _at(now, number, f"differs in donation: the buffer of operand {index} {state}")
    if old.boundary.scalars != new.boundary.scalars:
        yield "scalars that one line gave to many ops were all equal at first, and now differ"
    if old.bounds != new.bounds:
        yield "its sizes change, so it is padded to a bucket" if new.bounds else "its sizes have stopped changing"
    if old.may_be_in_parts and not new.may_be_in_parts:
        yield "it has run so often in parts that one executable for all its layers pays"
    if old.digests != new.digests:
        yield "the step is the same as an earlier one, but an outside pass makes something else of it"
    yield "the step is the same as an earlier one, which the cache no longer holds; cache_size sets how many it keeps"


def _at(op: _Op, number: int, difference: str) -> str:
    return f"{op.position}: op {number}, {op.fragment.name}, {difference}"


def _text(fragment: Fragment, sketch: Sketch) -> tuple[str, Any]:
    body = fragment.body(sketch.target.platform)
    return str(body.module), body.callbacks


def _result_change(before: _Op, now: _Op) -> str:
    gives, gave = show_types(now.fragment.types), show_types(before.fragment.types)
    return "with the same result types" if gives == gave else f"and gives ({gives}), but gave ({gave})"


def _ops(sketch: Sketch) -> list[_Op]:
    structure, boundary = sketch.structure, sketch.boundary
    origins: Sequence[Any] = structure.origins
    results = set(boundary.results)
    ops: dict[int, _Op] = {}
    sources: dict[int, str] = {}
    for index in structure.order:
        origin, operands = origins[index], structure.operands[index]
        if isinstance(origin, Result):
            sources[index] = f"result {origin.index} of {sources[operands[0]]}"
            ops[operands[0]].kept.extend([origin.index] * (index in results))
            continue
        for operand in operands:
            sources.setdefault(operand, f"{origins[operand].name} {len(sources)}{_place(origins[operand])}")
        types = show_types(origins[operand].type for operand in operands)
        donated = [operand in boundary.donors for operand in operands]
        kept = [0] * (index in results)
        ops[index] = _Op(origin, sketch.positions[index], types, [sources[n] for n in operands], kept, donated)
        sources[index] = f"op {len(ops) - 1}"
    return list(ops.values())


def _place(origin: Any) -> str:
    if not isinstance(origin, Buffer):
        return ""
    space = "" if origin.space == DEVICE else f" in {origin.space}"
    return space if origin.sharding.num_devices == 1 else f"{space} with the sharding {origin.sharding}"
