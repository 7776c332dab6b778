"""From a step's graph to its executable: out of memory, off the disk, or through the compiler."""

import contextlib
import hashlib
import os
import platform
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jaxlib
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

import lazyhlo
from lazyhlo import ir, lowering, passes, runtime
from lazyhlo.ir.caches import Cache, memoised
from lazyhlo.ir.errors import Error
from lazyhlo.ir.partitioning import partition_count
from lazyhlo.passes.framework.dumps import Dumper, DumpOptions
from lazyhlo.passes.framework.manager import Observer
from lazyhlo.passes.optimize import Parting, with_parting
from lazyhlo.passes.place_callbacks import PlaceCallbacks
from lazyhlo.runtime import jax_adapter
from lazyhlo.runtime.budgets import budget_in_bytes
from lazyhlo.runtime.compiler import Compiler, compile_in_place
from lazyhlo.runtime.executable import Executable
from lazyhlo.runtime.lazy import disk_cache
from lazyhlo.runtime.lazy.callbacks import Callbacks
from lazyhlo.runtime.lazy.configuration import DEFAULTS, Settings
from lazyhlo.runtime.lazy.metrics import TOTALS
from lazyhlo.runtime.lazy.replays import Replay, ReplayRecorder, digest_of, outside_spans
from lazyhlo.runtime.serializing import deserialize, serialize
from lazyhlo.runtime.targets import Target


class CachedExecutable(NamedTuple):
    executable: Executable
    callbacks: Callbacks
    replays: Sequence[Replay] = ()
    """The executable is right for the graph only while these hold."""


_EXECUTABLES = Cache[CachedExecutable](DEFAULTS.cache_size)


def executable_for(
    module: ModuleOp,
    functions: Sequence[Callable[..., Any]],
    keepalives: Sequence[object],
    target: Target,
    settings: Settings,
    first: Sequence[ModulePass] = (),
    parting: Parting | None = None,
) -> tuple[CachedExecutable, bool]:
    """The executable for `module`, which is used up, and whether it had to be compiled.

    `functions` are those that the graph calls back, and `keepalives` the objects whose addresses it holds.
    The passes in `first` run before those of the settings. Without `parting` the graph stays whole.
    Outside passes run first, so that the key is made of what they gave, and need not know why they gave it.
    """
    passes, dumps = settings.pipeline.passes, settings.dumps
    early, late = (ReplayRecorder(passes, span) for span in outside_spans(passes))
    if parting:
        passes = with_parting(passes, parting)
    done = max(early.indices, default=-1) + 1
    budget = budget_in_bytes(settings.memory_budget, module, target, has_arguments=True)
    callbacks = Callbacks(functions)
    is_dumped = dumps != DumpOptions()
    placing = [PlaceCallbacks()] if functions and partition_count(module) > 1 else []

    def run_early(some: Sequence[ModulePass], *observers: Observer) -> None:
        Compiler(target, observers, callbacks.entry_points, keepalives).run_passes(module, some, later=passes[done:])

    def compiled(remaining: Sequence[ModulePass]) -> Executable:
        dumper = Dumper(replace(dumps, dump_dir=dumps.dump_dir and new_dump_folder(dumps.dump_dir)))
        run_early(remaining, early, dumper)
        compiler = Compiler(target, [late, dumper], callbacks.entry_points, keepalives)
        executable = compile_in_place(module, passes[done:], compiler, budget)
        dumper.finish(module, executable)
        late.replays = {graph: replay for graph, replay in late.replays.items() if graph is executable.graph}
        # The graph is ten times the size of its text, and no step looks at it again.
        executable.graph = None
        TOTALS["compiles"] += 1
        return executable

    # A pass after `fit-memory` has no input until a plan is compiled, and a dump has to show one whole compilation.
    leading = [*first, *placing, *passes[:done]]
    if late.indices or (leading and is_dumped):
        return CachedExecutable(compiled(leading), callbacks, [*early.replays.values(), *late.replays.values()]), True
    run_early(leading, early)
    replays = [*early.replays.values()]
    options = jax_adapter.compile_options(target.devices[:1], False, (), {}).SerializeAsString()
    source = (replays[0].digest if replays else digest_of(module), repr(passes[done:]), settings.memory_budget, options)
    key = (source, tuple(functions), target, settings.cache_dir, dumps)
    if cached := _EXECUTABLES.get(key):
        TOTALS["cache_hits"] += 1
        return cached._replace(replays=replays), False
    # Addresses and a TPU's callbacks mean nothing to another process. A dump shows the passes, so they must run.
    is_of_this_process = keepalives or (functions and target.platform == "tpu")
    folder = None if is_of_this_process or is_dumped or target.is_compile_only else settings.cache_dir
    name = _file_name(source, target) if folder else ""
    executable = _load(folder, name, target, callbacks) if folder else None
    if executable and budget is not None and executable.memory.peak_bytes > budget:
        # It was stored when more memory was free.
        executable = None
    is_new = executable is None
    if executable is None:
        executable = compiled(())
        if folder:
            # jaxlib cannot serialise every executable. Such a one is compiled again by the next process.
            with contextlib.suppress(Error):
                disk_cache.store(folder, name, serialize(executable), settings.cache_dir_size)
    else:
        TOTALS["cache_hits"] += 1
    _EXECUTABLES.limit = settings.cache_size
    _EXECUTABLES.put(key, CachedExecutable(executable, callbacks))
    return CachedExecutable(executable, callbacks, replays), is_new


def new_dump_folder(parent: str) -> str:
    """Make a folder for one compilation's dumps, of its own also when several processes share `parent`."""
    try:
        os.makedirs(parent, exist_ok=True)
        for number in count(len(os.listdir(parent))):
            with contextlib.suppress(FileExistsError):
                os.mkdir(folder := os.path.join(parent, f"graph-{number:03}"))
                break
    except OSError as error:
        raise Error(f"cannot write a dump into {parent}: {error.strerror}") from None
    return folder


def _load(folder: str, name: str, target: Target, callbacks: Callbacks) -> Executable | None:
    data = disk_cache.load(folder, name)
    try:
        return deserialize(data, target, callbacks.entry_points) if data else None
    except Error:
        return None


def _file_name(source: Hashable, target: Target) -> str:
    """The key of an executable on disk. A device's `repr` says where in the topology it is."""
    devices = [(device, device.device_kind, device.client.platform_version) for device in target.devices]
    topology = jax_adapter.topology_fingerprint(target.devices), target.devices[0].client.process_index()
    parts = (source, target.name, devices, topology, _installation())
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()


def compiler_sources() -> list[Path]:
    return sorted(path for layer in (ir, passes, lowering, runtime) for path in Path(layer.__path__[0]).rglob("*.py"))


@memoised(1)
def _installation() -> str:
    """All else that an executable depends on. XLA compiles for the instructions that this very CPU has."""
    digest = hashlib.sha256()
    for path in compiler_sources():
        digest.update(path.read_bytes())
    try:
        features = re.findall(r"(?m)^(?:flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text())[:1]
    except OSError:
        features = [platform.processor()]
    flags = [os.environ.get(name) for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")]
    versions = (lazyhlo.__version__, jax.__version__, jaxlib.__version__)
    return repr((digest.hexdigest(), versions, platform.system(), platform.machine(), features, flags))
