"""The tutorial and the examples for extending lazyhlo, followed as a reader would."""

import doctest
import re
import shlex
from pathlib import Path

import pytest
from commands import shell, write

from lazyhlo.cli import reduce

ROOT = Path(__file__).parents[2]
SQUARE = "lazy.graph @main(%x: tensor<64xf32>) {\n  %y = lazy.square %x\n  lazy.return %y\n}"


@pytest.fixture
def reduce_in_this_process(cli, monkeypatch):
    """Runs a `lazyhlo-reduce` whose test is `! lazyhlo-run ...` without importing JAX again for each candidate."""

    def test_candidate(test, text):
        negation, command, *flags = shlex.split(test.command)
        assert (negation, command) == ("!", "lazyhlo-run")
        test.count += 1
        (test.folder / "log").touch()
        return int(cli("run", *flags, write("candidate.mlir", text)).status == 0)

    def run(command):
        status, out, err = cli("reduce", *shlex.split(command)[1:])
        return status, out + err, ""

    monkeypatch.setattr(reduce._Test, "_run", test_candidate)
    return run


def test_the_tutorial(reduce_in_this_process):
    text = (ROOT / "docs/tutorial.md").read_text()
    Path("tests").mkdir()
    files = re.findall(r"^\[`(\S+)`\]\(\S+\):\n\n```\w+\n(.*?)^```", text, re.M | re.S)
    for name, content in files:
        assert (ROOT / "examples/tutorial" / name).read_text() == content
        write(name, content)
    sessions = "".join(re.findall(r"^```console\n(.*?)^```", text, re.M | re.S))
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", sessions, re.M)
    assert (len(files), len(steps)) == (4, 12)
    for command, expected in steps:
        if command.startswith("lazyhlo-reduce"):
            status, out, _ = reduce_in_this_process(command)
        else:
            status, out, _ = shell(f"({command}) 2>&1", PYTHONDONTWRITEBYTECODE="")
        assert status == ("--reproducer" in command), out
        # A line of dots also stands for no line.
        expected = re.sub(r"^\.\.\.\n", "...", expected, flags=re.M)
        assert doctest.OutputChecker().check_output(expected, out, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE), out


def test_the_examples_for_extending(cli):
    for content, name in re.findall(
        r"^```python\n(# (\S+)\n.*?)^```", (ROOT / "docs/extending.md").read_text(), re.M | re.S
    ):
        write(name, content)
    write("a.mlir", SQUARE)
    assert "lazy.multiply %x, %x" in cli("opt", "a.mlir", "--load", "powers.py", "-p", "with-squares").out
    assert "lazy.square" in cli("opt", "a.mlir", "-p", "expand-squares{least_size=65}").out
    cubed = SQUARE.replace("%y = lazy.square %x", "%c = lazy.constant dense<3.0> : tensor<f32>\n%y = lazy.power %x, %c")
    assert cli("opt", write("b.mlir", cubed), "--load", "short.py", "-p", "cube").out.count("lazy.multiply") == 2
    assert len(Path("qkv.py").read_text().splitlines()) <= 20
    counted = cli("run", "a.mlir", "--load", "figures.py", "-p", "count-figures,default", "--statistics").err
    assert "512  peak bytes on the cpu" in counted and "microseconds" in counted
    status, _, err = cli("opt", "a.mlir", "--load", "analyse.py")
    assert status == 0 and err.startswith(str(2 * 2 * 32 * 64 * 64 + 2 * 32 * 64 + 2 * 64 * 64)), err
