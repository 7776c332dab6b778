"""Running the commands, in this process for speed or in a new one where that matters."""

import importlib
import os
import re
import subprocess
import sys
import tempfile
from typing import NamedTuple

import pytest

from lazyhlo.ir.op import RECORDS
from lazyhlo.passes.framework import registry
from lazyhlo.tools.lit_support import tool_environment

STEP = """\
lazy.graph @main(%w: tensor<4xf32>, %g: tensor<4xf32>, %rate: tensor<f32>) {
  %d = lazy.multiply %rate, %g
  %again = lazy.multiply %rate, %g
  %n = lazy.subtract %w, %d
  %m = lazy.tanh %again
  lazy.return %n, %m
}
"""

PASS_FILE = '''\
from dataclasses import dataclass, replace

import numpy as np
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriteWalker, RewritePattern

from lazyhlo.extend import *


class Pattern(RewritePattern):
    def match_and_rewrite(self, op, rewriter):
{body}


@dataclass(frozen=True)
class Mine(ModulePass):
    """A pass from outside."""

    name = "{name}"

    def apply(self, ctx, op):
        PatternRewriteWalker(Pattern(), apply_recursively=False).rewrite_module(op)
'''

SUBTRACT_TO_ADD = """
if isinstance(op, ops.SubtractOp):
    rewriter.replace(op, ops.AddOp.build(*op.operands))
"""


class Done(NamedTuple):
    status: int
    out: str
    err: str


def write(name, text):
    with open(name, "w", encoding="utf-8", newline="") as stream:
        stream.write(text)
    return name


def write_pass(body, name="mine"):
    """A file with one pass, whose pattern is `body`."""
    indented = "\n".join(f"        {line}" for line in body.strip("\n").split("\n"))
    return write(f"{name}.py", PASS_FILE.format(body=indented, name=name))


def shell(command, **environment):
    environment = os.environ | tool_environment() | environment
    done = subprocess.run(["bash", "-c", command], capture_output=True, text=True, env=environment, timeout=600)
    return Done(done.returncode, done.stdout, done.stderr)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """`cli("opt", ...)` runs `lazyhlo-opt` in an empty folder. What a test loads is forgotten after it."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.syspath_prepend(tmp_path / "work")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(registry, "_outside", {})
    monkeypatch.setattr(registry, "_loaded_sources", {})
    records = dict(RECORDS)

    def run(command, *arguments):
        status = importlib.import_module(f"lazyhlo.cli.{command}").main([str(word) for word in arguments])
        done = Done(status, *capsys.readouterr())
        assert "Traceback" not in done.err and not re.search("unexpected [A-Z]", done.err), done.err
        return done

    yield run
    RECORDS.clear()
    RECORDS.update(records)
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
