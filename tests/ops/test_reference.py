from pathlib import Path

import lazyhlo
from lazyhlo.ir.op import RECORDS
from lazyhlo.tools.op_reference import render

PAGE = Path(__file__).parents[2] / "docs" / "ops.md"


def test_page_is_current():
    assert PAGE.read_text(encoding="utf-8") == render(), "run: python -m lazyhlo.tools.op_reference > docs/ops.md"


def test_every_record_is_described():
    page = render()
    for name, record in RECORDS.items():
        if record.__module__.startswith("lazyhlo."):
            assert record.__doc__, name
            assert page.count(f"| `{name}` |") == 1


def test_example_parses():
    example = render().split("```")[1].removeprefix("mlir")
    assert "lazy.reduce" in str(lazyhlo.parse(example))
