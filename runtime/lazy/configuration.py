"""`configure`: the settings under which lazy tensors are compiled and run."""

from __future__ import annotations

import dataclasses
import os
import shlex
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from xdsl.passes import ModulePass

from lazyhlo.ir.errors import UsageError, did_you_mean, excerpt
from lazyhlo.ir.sizes import parse_budget, parse_size
from lazyhlo.passes.alias_buffers import AliasBuffers
from lazyhlo.passes.framework.built_in import is_built_in
from lazyhlo.passes.framework.dumps import DumpOptions
from lazyhlo.passes.framework.registry import LOWERING, known_names
from lazyhlo.passes.optimize import with_tuning
from lazyhlo.passes.pipeline import Pipeline, as_pipeline
from lazyhlo.runtime.jax_adapter import DEFAULT_DEVICE_SETTING, compile_settings
from lazyhlo.runtime.lazy.replays import outside_spans
from lazyhlo.runtime.lazy.tape import TAPES
from lazyhlo.runtime.targets import Target, as_target, check_target_name, with_default_device

ENVIRONMENT_VARIABLE = "LAZYHLO_FLAGS"


@dataclass(frozen=True, eq=False)
class Settings:
    aliasing: bool = True
    passes: Pipeline = field(default_factory=lambda: as_pipeline(None))
    target: str | None = None
    """None follows JAX's default device."""
    memory_budget: int | str | None = None
    tune: bool = False
    pad_shapes: bool = True
    auto_step: bool = False
    cache_dir: str | None = None
    cache_dir_size: int = 2**31
    cache_size: int = 128
    log_recompiles: bool = False
    dumps: DumpOptions = field(default_factory=DumpOptions)

    @property
    def target_in_force(self) -> Target:
        """What a step of this thread is compiled for. `jax.default_device` chooses among the devices."""
        return self._place()[0]

    @property
    def platform(self) -> str:
        return self._place()[0].platform

    @property
    def device(self) -> Any:
        """Where new data goes. A compile-only target has no memory, so its data stays on the CPU."""
        return self._place()[1]

    def _place(self) -> tuple[Target, Any]:
        chosen = DEFAULT_DEVICE_SETTING.value
        if (place := self._places.get(chosen)) is None:
            target = with_default_device(self.target)
            (device,) = (as_target("cpu") if target.is_compile_only else target).first(1)
            self._places[chosen] = place = target, device
        return place

    @cached_property
    def _places(self) -> dict[Any, tuple[Target, Any]]:
        return {}

    @cached_property
    def pipeline(self) -> Pipeline:
        passes = with_tuning(self.passes.passes, self.tune)
        if not self.aliasing:
            passes = tuple(replace(p, enabled=False) if isinstance(p, AliasBuffers) else p for p in passes)
        return self.passes._replace(passes=passes)

    @cached_property
    def has_outside_pass(self) -> bool:
        return any(outside_spans(self.pipeline.passes))

    @property
    def key(self) -> Hashable:
        """Equal while these settings and JAX's give the same executables, but for what outside passes read."""
        return self._own_key, self._place()[1], compile_settings()

    @property
    def are_defaults(self) -> bool:
        """Whether they give the executables that a program gets which never calls `configure`."""
        return self._own_key == DEFAULTS._own_key

    @cached_property
    def _own_key(self) -> Hashable:
        """The part of `key` that these settings give. It is a frozenset because one remembers its hash."""
        passes = tuple(map(_identity, self.pipeline.passes))
        return frozenset([(self.aliasing, passes, self.target, self.memory_budget, self.cache_dir, self.dumps)])


def _identity(pass_: ModulePass) -> Hashable:
    """The class and options of a pass, or its address if the options are not plain. A replay confirms a match."""
    options = tuple(vars(pass_).items())
    is_plain = is_built_in(pass_) or all(isinstance(value, bool | int | float | str | None) for _, value in options)
    return type(pass_), repr(options) if is_plain else id(pass_)


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{name} must be True or False, not {excerpt(repr(value))}")
    return value


def _count(name: str, value: Any) -> int:
    value = int(value) if isinstance(value, str) and value.isdecimal() else value
    if type(value) is not int or value < 1:
        raise UsageError(f"{name} must be a positive integer, not {excerpt(repr(value))}")
    return value


def _folder(name: str, value: Any) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in os.fsdecode(value):
        raise UsageError(f"{name} must be a path or None, not {excerpt(repr(value))}")
    path = os.path.abspath(os.path.expanduser(os.fsdecode(value)))
    if os.path.exists(path) and not os.path.isdir(path):
        raise UsageError(f"{name} must be a directory, but {path} is a file")
    return path


def _names(name: str, value: Any) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else value or ()
    if not isinstance(names, list | tuple | set) or not all(isinstance(item, str) for item in names):
        raise UsageError(f"{name} must be the name of a pass or a list of them, not {excerpt(repr(value))}")
    return tuple(item.strip() for item in names)


def _target(name: str, value: Any) -> str | None:
    if value is None:
        return None
    check_target_name(value)
    as_target(value)
    return str(value)


_DUMP_READERS = {
    option.name: {bool: _flag, tuple: _names}.get(type(option.default), _folder)
    for option in dataclasses.fields(DumpOptions)
}
_READERS: dict[str, Any] = {
    "aliasing": _flag,
    "passes": lambda name, value: as_pipeline(value),
    "target": _target,
    "memory_budget": lambda name, value: None if value is None else parse_budget(value),
    "tune": _flag,
    "pad_shapes": _flag,
    "auto_step": _flag,
    "cache_dir": _folder,
    "cache_dir_size": lambda name, value: parse_size(value),
    "cache_size": _count,
    "log_recompiles": _flag,
    **_DUMP_READERS,
}


def _changed(settings: Settings, options: dict[str, Any]) -> Settings:
    for name in options:
        if name not in _READERS:
            hint = did_you_mean(name, _READERS) or f"; there are: {', '.join(_READERS)}"
            raise UsageError(f"unknown setting '{excerpt(name)}'{hint}")
    values = {name: _READERS[name](name, value) for name, value in options.items()}
    named = [*values.get("print_ir_before", ()), *values.get("print_ir_after", ())]
    dumps = replace(settings.dumps, **{name: values.pop(name) for name in _DUMP_READERS if name in values})
    settings = replace(settings, dumps=dumps, **values)
    with_tuning(settings.passes.passes, settings.tune)
    for name in named:
        known = [LOWERING, *known_names(), *(pass_.name for pass_ in settings.passes.passes)]
        if name not in known:
            raise UsageError(f"cannot dump the unknown pass '{excerpt(name)}'{did_you_mean(name, known)}")
    return settings


def _from_environment() -> Settings:
    """Read the settings from flags as the commands spell them: `--print-ir-after=cse --aliasing=false`."""
    options: dict[str, Any] = {}
    try:
        words = shlex.split(os.environ.get(ENVIRONMENT_VARIABLE, ""))
        while words:
            flag, has_value, value = words.pop(0).partition("=")
            name = flag.lstrip("-").replace("-", "_")
            if _READERS.get(name, _flag) is _flag:
                options[name] = {"true": True, "1": True, "false": False, "0": False}.get(value.lower(), value or True)
            elif has_value or words:
                value = value if has_value else words.pop(0)
                options[name] = f"{options[name]},{value}" if _READERS[name] is _names and name in options else value
            else:
                raise UsageError(f"{flag} needs a value")
        return _changed(DEFAULTS, options)
    except (ValueError, UsageError) as error:
        raise UsageError(f"cannot read {ENVIRONMENT_VARIABLE}: {error}") from None


DEFAULTS = Settings()
_settings: Settings | None = None


def current_settings() -> Settings:
    return _settings or _install(_from_environment())


def _install(settings: Settings) -> Settings:
    global _settings
    _settings = settings
    for tape in TAPES:
        tape.room, tape.loop, tape.has_stepped = 0, None, False
    return settings


class _Restorer:
    def __init__(self, previous: Settings) -> None:
        self.previous = previous

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _install(self.previous)


def configure(**options: Any) -> _Restorer:
    """Change settings for the whole process. As a context manager, it restores them on the way out.

    The settings are `aliasing`, `passes`, `target`, `memory_budget`, `tune`, `pad_shapes`, `auto_step`, `cache_dir`,
    `cache_dir_size`, `cache_size`, `log_recompiles`, and the dump flags, such as `print_ir_after_all`. A step uses
    those in force when it ends.
    """
    previous = current_settings()
    _install(_changed(previous, options))
    return _Restorer(previous)
