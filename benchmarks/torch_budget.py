"""A distilgpt2 training step without and with a memory budget: temporaries, peak RSS, step time and compile time.

    python benchmarks/torch_budget.py [--batch N] [--length N] [--temporaries MIB ...]

Each budget leaves that many MiB beside the parameters and results. The model is unchanged. Temporaries are the
compiler's figure, and RSS is how far a warm step raises the process's resident memory. Ratios are to the first row.
"""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import jax
import torch
from depth import WHOLE
from memory_budget import resident_bytes
from torch_workloads import Step, distilgpt2, load_system

import lazyhlo
from lazyhlo.runtime.heap import release_free_memory

MIB = 2**20


class Row(NamedTuple):
    kept: int
    temporaries: int
    rss: int
    step_seconds: float
    compile_seconds: float


def seconds_of(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def measure(step: Step) -> Row:
    """The figures of the executable that the next step compiles."""
    client = jax.devices()[0].client
    known = client.live_executables()
    cold = seconds_of(step)
    new = [each.get_compiled_memory_stats() for each in client.live_executables() if each not in known]
    memory = max(new, key=lambda memory: memory.alias_size_in_bytes)
    release_free_memory()
    Path("/proc/self/clear_refs").write_text("5")
    idle, warm = resident_bytes("VmRSS"), seconds_of(step)
    kept = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return Row(kept, memory.temp_size_in_bytes, resident_bytes("VmHWM") - idle, warm, cold - warm)


def show(allowed: object, row: Row, plain: Row) -> None:
    step = f"{row.step_seconds:.1f} s, {row.step_seconds / plain.step_seconds:.2f}x"
    compiling = f"{row.compile_seconds:.1f} s, {row.compile_seconds / plain.compile_seconds:.1f}x"
    print(f"| {allowed} | {row.temporaries / MIB:.0f} | {row.rss / MIB:.0f} | {step} | {compiling} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--length", type=int, default=1024)
    parser.add_argument("--temporaries", type=int, nargs="+", default=[400, 200], metavar="MIB")
    options = parser.parse_args()
    torch.manual_seed(0)
    step = distilgpt2(load_system("lazyhlo"), options.batch, options.length)
    # The first step also creates the optimiser's state. Under another setting the next one is compiled in any case.
    with lazyhlo.configure(passes="plain"):
        step()
    print("| allowed, MiB | temporaries, MiB | RSS, MiB | step | compiling |\n|---|---|---|---|---|")
    # A budget keeps a step in one executable, so its peer is one too.
    with lazyhlo.configure(passes=WHOLE):
        show("any", plain := measure(step), plain)
    for allowed in options.temporaries:
        with lazyhlo.configure(memory_budget=plain.kept + allowed * MIB):
            show(allowed, measure(step), plain)


if __name__ == "__main__":
    main()
