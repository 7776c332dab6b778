import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MAY_IMPORT = {
    "ir": set(),
    "passes": {"ir"},
    "lowering": {"ir", "jaxlib"},
    "runtime": {"ir", "passes", "lowering", "jax", "jaxlib"},
    "frontend": {"ir", "passes", "lowering", "runtime", "jax", "jaxlib", "torch"},
    "tools": {"ir", "passes", "lowering", "runtime", "frontend", "jax", "jaxlib"},
    "cli": {"ir", "passes", "lowering", "runtime", "frontend", "tools", "jax", "jaxlib"},
}
GUARDED = {*MAY_IMPORT, "jax", "jaxlib", "torch"}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_point_one_way(layer):
    for path in (ROOT / layer).rglob("*.py"):
        used = {name.removeprefix("lazyhlo.").partition(".")[0] for name in imports(path)}
        assert used & GUARDED <= MAY_IMPORT[layer] | {layer}, path


def test_private_jax_names_stay_in_the_adapters():
    files = [path for layer in MAY_IMPORT for path in (ROOT / layer).rglob("*.py")]
    private = {path for path in files if any(re.match(r"jax(lib)?\.(.*\.)?_", name) for name in imports(path))}
    assert {str(path.relative_to(ROOT)) for path in private} <= {
        "lowering/mlir.py",
        "runtime/jax_adapter.py",
        "frontend/jax_adapter.py",
    }


def test_the_disk_cache_sees_every_source_of_the_compiler():
    from lazyhlo.runtime.lazy.cache import compiler_sources

    layers = ("ir", "passes", "lowering", "runtime")
    assert set(compiler_sources()) == {path for layer in layers for path in (ROOT / layer).rglob("*.py")}


def test_the_recorder_takes_no_frame_of_its_own_for_the_users():
    from lazyhlo.runtime.lazy.recording import IS_LIBRARY

    assert all(IS_LIBRARY[str(path)] for layer in ("runtime", "frontend") for path in (ROOT / layer).rglob("*.py"))
    assert not IS_LIBRARY[__file__]
