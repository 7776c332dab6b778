import re
import runpy
import sys
from pathlib import Path

import pytest

import lazyhlo

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "train_transformer.py")


def run(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [EXAMPLE, *arguments])
    runpy.run_path(EXAMPLE, run_name="__main__")


def test_the_loss_falls(monkeypatch, capsys):
    before = lazyhlo.metrics()
    run(monkeypatch, "--steps", "40")
    output = capsys.readouterr()
    first, last = map(float, re.search(r"loss: (\S+) at first, (\S+) at the end", output.out).groups())
    assert last < first - 1
    assert "40/40" in output.err
    assert lazyhlo.metrics()["compiles"] - before["compiles"] <= 6
    assert lazyhlo.metrics()["aliased_bytes"] > before["aliased_bytes"]


def test_a_file_that_is_missing_or_short_is_refused(monkeypatch, tmp_path):
    with pytest.raises(SystemExit, match="cannot read"):
        run(monkeypatch, str(tmp_path / "book.txt"))
    (tmp_path / "book.txt").write_text("too short")
    with pytest.raises(SystemExit, match="has 9 characters"):
        run(monkeypatch, str(tmp_path / "book.txt"))
