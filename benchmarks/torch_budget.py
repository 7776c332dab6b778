"""The temporaries of a distilgpt2 training step, as the compiler reports them, without and with a memory budget.

    python benchmarks/torch_budget.py [--batch N] [--length N] [--temporaries MIB ...]

Each budget leaves that many MiB beside the parameters and results. The model is unchanged.
"""

import argparse
import time
from typing import Any

import jax
import torch
from torch_workloads import Step, distilgpt2, load_system

import lazyhlo

MIB = 2**20


def compile_and_run(step: Step) -> tuple[Any, float]:
    """The memory statistics of the executable that the next step compiles, and that step's seconds when warm."""
    client = jax.devices()[0].client
    known = client.live_executables()
    step()
    new = [
        executable.get_compiled_memory_stats() for executable in client.live_executables() if executable not in known
    ]
    start = time.perf_counter()
    step()
    return max(new, key=lambda memory: memory.alias_size_in_bytes), time.perf_counter() - start


def peak(memory: Any) -> int:
    kept = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return int(kept + memory.temp_size_in_bytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--length", type=int, default=1024)
    parser.add_argument("--temporaries", type=int, nargs="+", default=[1600, 400, 200], metavar="MIB")
    options = parser.parse_args()
    torch.manual_seed(0)
    step = distilgpt2(load_system("lazyhlo"), options.batch, options.length)
    step()  # The first step also creates the optimiser's state.
    print("| budget, MiB | peak, MiB | temporaries, MiB | share | step, s |\n|---|---|---|---|---|")
    plain, seconds = compile_and_run(step)
    temporaries = plain.temp_size_in_bytes
    print(f"| none | {peak(plain) / MIB:.0f} | {temporaries / MIB:.0f} | 1.00 | {seconds:.1f} |", flush=True)
    for allowed in options.temporaries:
        budget = peak(plain) - temporaries + allowed * MIB
        with lazyhlo.configure(memory_budget=budget):
            fitted, seconds = compile_and_run(step)
        sizes = (f"{size / MIB:.0f}" for size in (budget, peak(fitted), fitted.temp_size_in_bytes))
        print("|", " | ".join(sizes), f"| {fitted.temp_size_in_bytes / temporaries:.2f} | {seconds:.1f} |")


if __name__ == "__main__":
    main()
