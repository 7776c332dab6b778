"""How a cold start grows with a model's depth and a sequence's length, beside eager PyTorch and Inductor.

    python benchmarks/depth.py [--systems SYSTEM ...] [--width N] [--batch N] [--tokens N] [--runs N] [MODEL ...]

Each run is a new process with empty caches, and the two depths take turns. A cold start is the first two training steps
with AdamW, and its overhead is what they take beyond two warm steps. Each figure is the median of the runs.
The system `whole` is lazyhlo with one executable for all layers.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

SYSTEMS = ("eager", "inductor", "whole", "lazyhlo")
WHOLE = "infer-shapes,canonicalize,cse,dce,optimize{calls=0},place-memory,alias-buffers,tuplify-params"
# The two depths or lengths of each model.
SIZES = {"llama": (4, 24), "bert": (4, 24), "lstm": (50, 500), "lstm-cell": (50, 200)}
WORDS, HEADS, STATE = 4096, 6, 128


def transformer(name: str, depth: int, batch: int, tokens: int, width: int) -> tuple[Any, Callable[..., Any], Any]:
    """The model, its loss as a function of a batch, and a batch."""
    import torch
    import transformers as hf

    sizes = {
        "vocab_size": WORDS,
        "hidden_size": width,
        "intermediate_size": width * 8 // 3,
        "num_attention_heads": HEADS,
    }
    if name == "llama":
        model = hf.LlamaForCausalLM(hf.LlamaConfig(**sizes, num_hidden_layers=depth, num_key_value_heads=2))
    else:
        model = hf.BertForMaskedLM(hf.BertConfig(**sizes, num_hidden_layers=depth))
    return model, lambda x: model(input_ids=x, labels=x).loss, torch.randint(1, WORDS, (batch, tokens))


def recurrent(name: str, length: int, batch: int, *_: int) -> tuple[Any, Callable[..., Any], Any]:
    import torch

    model = (torch.nn.LSTM if name == "lstm" else torch.nn.LSTMCell)(STATE, STATE)

    def by_hand(x: torch.Tensor) -> torch.Tensor:
        state = None
        return torch.stack([(state := model(row, state))[0] for row in x])

    outputs = (lambda x: model(x)[0]) if name == "lstm" else by_hand
    return model, lambda x: outputs(x).square().mean(), torch.randn(length, batch, STATE)


def work(system: str, name: str, *sizes: int) -> dict[str, float]:
    import torch

    torch.manual_seed(0)
    model, loss_of, batch = (recurrent if name.startswith("lstm") else transformer)(name, *sizes)
    device: Any = "cpu"
    if is_lazy := system in ("lazyhlo", "whole"):
        import lazyhlo.torch

        lazyhlo.configure(passes=WHOLE if system == "whole" else None)
        device = lazyhlo.torch.device()
    loss_of = torch.compile(loss_of) if system == "inductor" else loss_of
    optimizer, seconds = torch.optim.AdamW(model.to(device).parameters(), 1e-4), []
    for _ in range(5):
        start = time.perf_counter()
        loss = loss_of(batch.to(device))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if is_lazy:
            lazyhlo.torch.sync(wait=True)
        seconds.append(time.perf_counter() - start)
    compiles = lazyhlo.metrics()["compiles"] if is_lazy else 0
    cold, warm = sum(seconds[:2]), min(seconds[2:])
    return {"cold": cold, "overhead": cold - 2 * warm, "warm": warm, "compiles": compiles}


def measure(*words: object) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache}
        command = [sys.executable, __file__, "--worker", *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed: {done.stderr.strip().rpartition(os.linesep)[2]}")
    return dict(json.loads(done.stdout.splitlines()[-1]))


def medians(runs: Sequence[dict[str, float]]) -> dict[str, float]:
    return {figure: statistics.median(run[figure] for run in runs) for figure in runs[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(SIZES)} (default: all)")
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    parser.add_argument("--width", type=int, default=384, help="a transformer's, a multiple of 12 (default: 384)")
    parser.add_argument("--batch", type=int, default=8, help="the sequences in a batch (default: 8)")
    parser.add_argument("--tokens", type=int, default=128, help="the length of a transformer's (default: 128)")
    parser.add_argument("--runs", type=int, default=3, help="of each system at each depth (default: 3)")
    parser.add_argument("--worker", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return print(json.dumps(work(options.worker[0], options.worker[1], *map(int, options.worker[2:]))))
    if unknown := set(options.models) - set(SIZES):
        parser.error(f"unknown model {min(unknown)}")
    print("| model | depth | system | cold start, s | ratio | overhead, s | ratio | warm step, s | compilations |")
    print("|---|---|---|---|---|---|---|---|---|")
    for name in options.models or SIZES:
        for system in options.systems:
            sizes = options.batch, options.tokens, options.width
            runs = [[measure(system, name, size, *sizes) for size in SIZES[name]] for _ in range(options.runs)]
            small, large = map(medians, zip(*runs, strict=True))
            cells = [name, "{}, {}".format(*SIZES[name]), system]
            for figure in ("cold", "overhead"):
                is_noise = system == "eager" and figure == "overhead"
                ratio = "" if is_noise else f"{large[figure] / small[figure]:.2f}"
                cells += [f"{small[figure]:.2f}, {large[figure]:.2f}", ratio]
            cells.append(f"{small['warm']:.3f}, {large['warm']:.3f}")
            cells.append(f"{small['compiles']}, {large['compiles']}" if small["compiles"] else "")
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
