"""The examples in the docs are real."""

import re
import shlex
import sys
from pathlib import Path

import pytest
from commands import shell
from programs import after

import lazyhlo

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
NOT_RUN = "# Needs "
LIT_CONFIG = """
import types
config = types.SimpleNamespace(name="<unnamed>", environment={}, substitutions=[])
"""
# What a page's text leaves to the reader, or to the program that loads the example.
GIVEN = {
    "docs/extending.md": LIT_CONFIG,
    "docs/tutorial.md": LIT_CONFIG,
    "docs/pytorch.md": """
import jax.numpy as jnp
from lazyhlo.frontend.torch.aten import table
def rule(name):
    table.RULES.pop(name, None)
    return table.rule(name)
""",
    "docs/memory-budget.md": """
import jax, numpy as np, lazyhlo
graph = lazyhlo.parse(jax.jit(lambda *state: [w * 2 for w in state]).lower(*np.ones((451, 2), np.float32)).as_text())
""",
}
PIPELINES = [
    "infer-shapes",
    "erase-shapes",
    "place-memory",
    "alias-buffers",
    "tuplify-params{threshold=2}",
    "canonicalize,cse,dce",
]


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    assert found
    return found


def test_each_pass_does_what_its_page_shows():
    texts = blocks("docs/passes.md", "mlir")
    for pipeline, before, shown in zip(PIPELINES, texts[::2], texts[1::2], strict=True):
        assert str(after(pipeline, before)) == shown


@pytest.mark.parametrize("page", ["docs/dialect.md", "docs/sharding.md"])
def test_lazy_text_goes_through_the_default_pipeline(page):
    for text in blocks(page, "mlir"):
        printed = str(after(None, text))
        assert str(lazyhlo.parse(printed)) == printed


def script_of(page):
    """The Python blocks of a page as one program, with the page's line numbers.

    A block that starts with `# NAME.py` is written to that file and imported. One with `# Needs` is left out.
    """
    text, script = (ROOT / page).read_text(), ""
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        code = block[1]
        if file := re.match(r"# (\w+)\.py\n", code):
            Path(f"{file[1]}.py").write_text(code)
            code = f"import {file[1]}\n"
        if not code.startswith(NOT_RUN):
            script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + code
    return script


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if "```python" in (ROOT / page).read_text()])
def test_python_examples_run_and_hold_their_assertions(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = f"exec(compile({script_of(page)!r}, {str(ROOT / page)!r}, 'exec'))"
    Path("page.py").write_text(f"{GIVEN.get(page, '')}\n{run}\n")
    status, _, err = shell(f"{shlex.quote(sys.executable)} page.py", JAX_NUM_CPU_DEVICES="8")
    assert status == 0, err


def test_few_examples_are_left_out():
    assert sum((ROOT / page).read_text().count(f"```python\n{NOT_RUN}") for page in PAGES) <= 3


def test_links_between_pages_exist():
    for page in map(ROOT.joinpath, PAGES):
        for target in re.findall(r"\]\(([\w./-]+\.(?:md|png|svg))", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_architecture_names_files_that_exist():
    paths = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", (ROOT / "docs/architecture.md").read_text())
    assert len(paths) > 20 and [path for path in paths if not (ROOT / path).exists()] == []
