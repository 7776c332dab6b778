import re
from pathlib import Path

import pytest


@pytest.mark.parametrize("page", ["array-api.md", "from-jax-and-torch-xla.md", "lazy-tensors.md"])
def test_the_code_in_a_page_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs" / page).read_text("utf-8"), re.S)
    assert any("assert" in block for block in blocks)
    exec("\n".join(blocks), {})
