"""The passes and pipelines by name: lazyhlo's own, those of loaded files, and those of installed packages."""

import importlib
import importlib.util
import inspect
import os
import re
import sys
import warnings
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from xdsl.passes import ModulePass

from lazyhlo.ir import ops  # noqa: F401  It fills RECORDS.
from lazyhlo.ir.errors import Error
from lazyhlo.ir.op import RECORDS
from lazyhlo.ir.user_code import is_library
from lazyhlo.passes.framework.built_in import BUILT_IN, built_in_pass, is_built_in
from lazyhlo.passes.framework.outside_code import describe_failure, source_file
from lazyhlo.passes.framework.short_passes import ShortPass

ENTRY_POINT_GROUP = "lazyhlo.plugins"
LOWERING = "lower-to-stablehlo"
DEFAULT, PLAIN = "default", "plain"

_NAME = re.compile(r"[A-Za-z0-9_-]*[A-Za-z_][A-Za-z0-9_-]*")
_BUILT_IN_RECORDS = {name: record for name, record in RECORDS.items() if is_library(record.__module__)}
# A name stands for a pass class or for a pipeline, and comes with the file that defines it.
_outside: dict[str, tuple[Any, str]] = {}
_loaded_sources: dict[str, bytes] = {}
_installed_packages: set[str] = set()


def find(name: str) -> Any:
    """What `name` stands for: a pass class, the text or list of a pipeline, or None."""
    if name in BUILT_IN:
        return built_in_pass(name)
    if name not in _outside:
        load_installed()
    return _outside.get(name, (None,))[0]


def known_names() -> dict[str, Any]:
    load_installed()
    return {name: built_in_pass(name) for name in BUILT_IN} | {name: value for name, (value, _) in _outside.items()}


def files_to_load(pass_: ModulePass) -> list[str]:
    """What another process must `--load` to know this pass, and the outside ops that this one knows."""
    records = [record for record in RECORDS.values() if not is_library(record.__module__)]
    classes = [*records, *([] if is_built_in(pass_) else [type(pass_)])]
    files = [
        source_file(class_) for class_ in classes if class_.__module__.partition(".")[0] not in _installed_packages
    ]
    return list(dict.fromkeys([*_loaded_sources, *filter(None, files)]))


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Run a Python file, and register the passes, the ops and the `PIPELINES` that it defines."""
    file = os.fspath(path)
    try:
        source = Path(file).read_bytes()
    except (OSError, ValueError) as error:
        raise Error(f"cannot load {file}: {getattr(error, 'strerror', None) or error}") from None
    absolute = os.path.abspath(file)
    if _loaded_sources.get(absolute) == source:
        return
    try:
        module = _execute(Path(absolute), source)
    except (Exception, SystemExit) as error:
        reason, position = describe_failure(error)
        raise Error(f"cannot load {file}: {reason}", position) from error
    finally:
        replaced = [name for name, record in _BUILT_IN_RECORDS.items() if RECORDS[name] is not record]
        RECORDS.update(_BUILT_IN_RECORDS)
    if replaced:
        raise Error(f"{file} defines the op {replaced[0]}, which lazyhlo has; give it another name")
    _register(vars(module).values(), getattr(module, "PIPELINES", {}), absolute)
    _loaded_sources[absolute] = source


@cache
def load_installed() -> None:
    """Register the plug-ins of installed packages. Only an unknown name asks for this, so an unused one is free."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT_GROUP):
        try:
            target = entry.load()
            values = vars(target).values() if isinstance(target, ModuleType) else [target]
            _register(values, getattr(target, "PIPELINES", {}), source_file(target) or entry.value)
            _installed_packages.add(entry.module.partition(".")[0])
        except (Exception, SystemExit) as error:
            warnings.warn(f"the plug-in '{entry.name}' is left out: {describe_failure(error)[0]}", stacklevel=1)


def _execute(path: Path, source: bytes) -> ModuleType:
    root, parts = path.parent, [] if path.name == "__init__.py" else [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    if str(root) not in sys.path:
        sys.path.append(str(root))
    importlib.invalidate_caches()
    name = ".".join(parts)
    if not _imports_as(name, path):
        name = f"lazyhlo_plugin_{len(_loaded_sources)}"
    # Running a file again that another has imported would define each of its ops twice.
    if name in sys.modules and str(path) not in _loaded_sources:
        return sys.modules[name]
    module = ModuleType(name)
    module.__file__, module.__package__ = str(path), name.rpartition(".")[0]
    if path.name == "__init__.py":
        module.__package__, module.__path__ = name, [str(path.parent)]
    sys.modules[name] = module
    try:
        # Python's bytecode cache misses an edit of the same length within the same second.
        exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _imports_as(name: str, path: Path) -> bool:
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None)
    else:
        try:
            origin = getattr(importlib.util.find_spec(name), "origin", None)
        except (ImportError, ValueError):
            return False
    return bool(origin) and os.path.realpath(str(origin)) == os.path.realpath(path)


def _register(values: Iterable[Any], pipelines: Any, file: str) -> None:
    if not isinstance(pipelines, Mapping):
        raise Error(f"PIPELINES in {file} must be a dict from a name to a pipeline")
    values = [type(value) if isinstance(value, ShortPass) else value for value in values]
    found = [(value.name, value, source_file(value) or file) for value in values if _is_outside_pass(value)]
    found += [(name, pipeline, file) for name, pipeline in pipelines.items()]
    added: dict[str, tuple[Any, str]] = {}
    for name, value, origin in found:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise Error(f"{origin} uses the name {name!r}, but a pipeline can spell only letters, digits, - and _")
        if name in (*BUILT_IN, LOWERING, DEFAULT, PLAIN):
            raise Error(f"{origin} defines '{name}', which lazyhlo has; give it another name")
        earlier, earlier_origin = added.get(name) or _outside.get(name) or (value, origin)
        if earlier is not value and (name in added or earlier_origin != origin):
            raise Error(f"'{name}' is defined twice, in {earlier_origin} and in {origin}")
        added[name] = (value, origin)
    _outside.update(added)


def _is_outside_pass(value: Any) -> bool:
    if not (inspect.isclass(value) and issubclass(value, ModulePass)):
        return False
    # An abstract class that is no base has a misspelt method, which is better said than that its name is unknown.
    if inspect.isabstract(value) and value.__subclasses__():
        return False
    return "name" in vars(value) and not is_library(value.__module__)
