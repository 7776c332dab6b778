"""The time that `lazyhlo-opt` takes on a small lazy file, beside that of importing NumPy and xDSL.

Each figure is the best of several fresh processes, run in turn.
"""

import argparse
import os
import subprocess
import sys
import time

PROGRAM = """\
lazy.graph @main(%w: tensor<64x8xf32> {donatable}, %x: tensor<32x64xf32>) sync = step {
  %rate = lazy.constant dense<0.01> : tensor<f32>
  %y = lazy.matmul %x, %w
  %t = lazy.transpose %x {permutation = [1, 0]}
  %g = lazy.matmul %t, %y
  %d = lazy.multiply %rate, %g
  %n = lazy.subtract %w, %d
  lazy.return %n
}
"""
OPT = ["-c", "from lazyhlo.cli.opt import main; raise SystemExit(main())"]
COMMANDS = {
    "import NumPy and xDSL": ["-c", "import numpy, xdsl.dialects.builtin"],
    "lazyhlo-opt": OPT,
    "lazyhlo-opt -p default": [*OPT, "-p", "default"],
}


def seconds(arguments: list[str]) -> tuple[float, float]:
    """The wall-clock time and the CPU time of one process."""
    before, start = os.times(), time.perf_counter()
    subprocess.run([sys.executable, *arguments], input=PROGRAM, text=True, stdout=subprocess.DEVNULL, check=True)
    wall, after = time.perf_counter() - start, os.times()
    return wall, after.children_user + after.children_system - before.children_user - before.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    rounds = [[*map(seconds, COMMANDS.values())] for _ in range(parser.parse_args().repeats)]
    best = [[*map(min, zip(*runs, strict=True))] for runs in zip(*rounds, strict=True)]
    for name, (wall, cpu) in zip(COMMANDS, best, strict=True):
        print(f"{name:24} {wall:5.2f} s {wall / best[0][0]:5.2f}×   CPU {cpu:5.2f} s {cpu / best[0][1]:5.2f}×")


if __name__ == "__main__":
    main()
