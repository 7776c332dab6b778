"""The Trainer script of examples/finetune_lora.py on the device, beside eager PyTorch: losses, resuming and step time.

    python benchmarks/torch_trainer.py [--model NAME] [--steps N] [--length N] [--dropout P]

With dropout the two devices draw different masks, so only the resumed run is comparable.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import transformers

import lazyhlo

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from finetune_lora import MODEL, make_trainer, write


class Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_step_begin(self, *_args: Any, **_kwargs: Any) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, *_args: Any, **_kwargs: Any) -> None:
        torch.accelerator.synchronize()
        self.seconds.append(time.perf_counter() - self.start)


def run(folder: str, options: argparse.Namespace, resume: str | None = None, **more: Any) -> tuple[Any, Any, float]:
    """The trainer, its training and evaluation losses, and the median time of the later half of its steps."""
    trainer = make_trainer(folder, options.model, options.steps, options.length, options.dropout, **more)
    trainer.add_callback(clock := Clock())
    trainer.remove_callback(transformers.ProgressCallback)
    trainer.train(resume)
    losses = [entry[name] for entry in trainer.state.log_history for name in ("loss", "eval_loss") if name in entry]
    return trainer, torch.tensor(losses), statistics.median(clock.seconds[len(clock.seconds) // 2 :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--length", type=int, default=64, help="the most tokens in a sample")
    parser.add_argument("--dropout", type=float, default=0.0)
    options = parser.parse_args()
    if options.steps < 2:
        parser.error("--steps must be at least 2")
    with tempfile.TemporaryDirectory() as folder:
        expected, eager = run(folder, options, use_cpu=True)[1:]
        losses, lazy = run(folder, options)[1:]
        compiles = lazyhlo.metrics()["compiles"]
        trainer, resumed, _ = run(folder, options, f"{folder}/checkpoint-{-(-options.steps // 2)}")
    print(f"losses: {losses[0]:.4f} at first, {losses[-1]:.4f} in the last evaluation; {compiles} compilations")
    print(f"largest difference of a loss from CPU's: {(losses - expected).abs().max():.1e}")
    print(f"largest difference of a resumed run's: {(losses - resumed).abs().max():.1e}")
    print(f"later steps: {lazy:.2f} s, {lazy / eager:.2f}× eager's {eager:.2f} s")
    print(write(trainer, "A class definition"))


if __name__ == "__main__":
    main()
