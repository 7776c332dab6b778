"""A warm PyTorch training step on lazyhlo, beside PyTorch/XLA and eager PyTorch.

    python benchmarks/torch_step.py [--xla-python PYTHON] [WORKLOAD ...]

PYTHON is an interpreter that has torch_xla and transformers. Without it that peer is left out.
"""

import argparse
import contextlib
import statistics
import sys
from pathlib import Path

from side_by_side import answer, start_worker

WORKER = Path(__file__).with_name("torch_workloads.py")
SYSTEMS = {
    "eager": "eager PyTorch",
    "xla": "PyTorch/XLA",
    "lazyhlo": "lazyhlo",
    "compiled-model": "lazyhlo, torch.compile of the model",
    "compiled-step": "lazyhlo, torch.compile of the step",
}
WORKLOADS = ["mlp-64", "mlp-1024", "distilgpt2", "resnet-50"]
ROUNDS = 10


def measure(pythons: dict[str, str], workload: str, seconds: float) -> dict[str, dict[str, float]]:
    """The systems take turns, so that a slow spell of the machine falls on all of them."""
    workers, rows = {}, {}
    times: dict[str, list[float]] = {system: [] for system in pythons}
    with contextlib.ExitStack() as running:
        for system, python in pythons.items():
            worker = workers[system] = running.enter_context(start_worker([python, str(WORKER), system, workload]))
            rows[system] = answer(worker)
        for _ in range(ROUNDS):
            for system, worker in workers.items():
                rows[system] |= answer(worker, f"{seconds / ROUNDS}\n")
                times[system].append(rows[system]["ms"])
    return {system: row | {"ms": statistics.mean(times[system])} for system, row in rows.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--xla-python", metavar="PYTHON")
    parser.add_argument("--seconds", type=float, default=3, help="how long to time each (default: 3)")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload {min(unknown)}")
    print("| workload | system | ms | × eager | × PyTorch/XLA | peak RSS, MiB | first 3 steps, s | third loss |")
    print("|---|---|---|---|---|---|---|---|")
    for workload in options.workloads or WORKLOADS:
        pythons = dict.fromkeys(SYSTEMS, sys.executable) | {"xla": options.xla_python}
        if workload != "mlp-64":  # Only there does recording take much of the time.
            del pythons["compiled-model"], pythons["compiled-step"]
        rows = measure({name: python for name, python in pythons.items() if python}, workload, options.seconds)
        for name, row in rows.items():
            ratios = [f"{row['ms'] / rows[peer]['ms']:.2f}" if peer in rows else "" for peer in ("eager", "xla")]
            figures = f"{row['peak_mib']:.0f}", f"{row['warm_up_s']:.1f}", f"{row['loss']:.4f}"
            print("|", " | ".join([workload, SYSTEMS[name], f"{row['ms']:.2f}", *ratios, *figures]), "|", flush=True)


if __name__ == "__main__":
    main()
