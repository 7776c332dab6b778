"""What the recorder's benchmarks share: timing systems in turns, and running a peer in another interpreter."""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Work = Callable[[], Any]
ROUNDS = 10
_PEER_SETTINGS = {"PJRT_DEVICE": "CPU", "TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


def options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--xla-python", metavar="PYTHON", help="an interpreter that has PyTorch/XLA")
    parser.add_argument("--seconds", type=float, default=2.0, help="the time to give each system in each table")
    parser.add_argument("--worker", nargs="+", help=argparse.SUPPRESS)
    return parser.parse_args()


def installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def median_seconds(systems: Mapping[str, Work], seconds: float) -> dict[str, float]:
    """The systems take turns, so that a busy moment of the machine falls on all of them."""
    samples: dict[str, list[float]] = {name: [] for name in systems}
    for work in [*systems.values()] * 3:
        work()
    for _ in range(ROUNDS):
        for name, work in systems.items():
            deadline = time.perf_counter() + seconds / ROUNDS
            while True:
                start = time.perf_counter()
                result = work()
                samples[name].append(time.perf_counter() - start)
                del result
                if time.perf_counter() > deadline:
                    break
    return {name: statistics.median(times) for name, times in samples.items()}


def in_process(python: str | None, seconds: float, *arguments: object) -> Any:
    """What this script prints as a worker under `python`, or None without that interpreter."""
    if python is None:
        return None
    command = [python, sys.argv[0], f"--seconds={seconds}", "--worker", *map(str, arguments)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | _PEER_SETTINGS)
    except OSError as error:
        sys.exit(f"cannot run {python}: {error.strerror}")
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed: {done.stderr.strip().rpartition(os.linesep)[2]}")
    return json.loads(done.stdout.splitlines()[-1])


def start_worker(command: Sequence[str], **settings: str) -> subprocess.Popen[str]:
    """A process that prints a line of JSON when it is ready, and another for each line that it reads."""
    environment = os.environ | _PEER_SETTINGS | settings
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)


def answer(worker: subprocess.Popen[str], request: str = "") -> dict[str, Any]:
    assert worker.stdin and worker.stdout
    print(request, end="", file=worker.stdin, flush=True)
    for line in worker.stdout:
        if line.startswith("{"):
            return dict(json.loads(line))
    sys.exit(f"{worker.args!r} failed")


def print_table(title: str, unit: str, figures: Mapping[str, float | None], ours: Sequence[str]) -> None:
    """Each of our figures as a multiple of every system's. A peer that is missing has None."""
    print(f"\n{title}\n{unit:>38}" + "".join(f"{name} / it".rjust(26) for name in ours))
    for name, figure in figures.items():
        if figure is None:
            print(f"{name:28}{'skipped':>10}")
        else:
            print(f"{name:28}{figure:10.3f}" + "".join(f"{(figures[own] or 0) / figure:26.2f}" for own in ours))
