"""Work whose shapes change, from a cold start, beside eager PyTorch, Inductor and PyTorch/XLA.

    python benchmarks/changing_shapes.py [--systems lazyhlo,inductor] [--xla-python PYTHON] [--limit S] [WORK ...]

`lengths-*` is 200 training steps of 8 sequences, in 97 lengths from 32 to 128. `generate-llama` is 128 tokens from one
prompt, then from another. Each system has a process of its own, and its losses or tokens are set against eager's.
They take turns of five steps or one prompt, so that a slow spell of the machine falls on all of them.
"""

import argparse
import contextlib
import json
import sys
import tempfile
import time
from typing import Any

from side_by_side import answer, start_worker

WORKS = ("lengths-llama", "lengths-bert", "generate-llama")
SIZES = {"vocab_size": 4096, "hidden_size": 384, "intermediate_size": 1024, "num_hidden_layers": 4}
STEPS, STEPS_IN_TURN, TOKENS, PROMPTS = 200, 5, 128, (12, 9)


def serve(work: str, system: str, limit: float) -> None:
    """For each number that it reads, take that turn."""
    import torch
    import transformers
    from torch_workloads import load_system

    device, sync, _ = load_system("eager" if system == "inductor" else system)
    torch.manual_seed(0)
    if work.endswith("bert"):
        model: Any = transformers.BertForMaskedLM(transformers.BertConfig(**SIZES, num_attention_heads=6))
    else:
        heads = {"num_attention_heads": 6, "num_key_value_heads": 2}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, **heads, eos_token_id=None))
    model.to(device).eval()
    if system == "xla":
        model.tie_weights()  # Moving the model has untied them.
    if system == "inductor":
        model.forward = torch.compile(model.forward)
    if system == "xla" and work.startswith("generate"):
        # It would make one graph of all the tokens, and take many minutes to compile that.
        model.register_forward_hook(lambda *_: sync())
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)

    def tokens(*shape: int) -> torch.Tensor:
        return torch.randint(1, SIZES["vocab_size"], shape).to(device)

    def train(step: int) -> float:
        batch = tokens(8, 32 + step * 37 % 97)
        loss = model(input_ids=batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        sync(wait=False)
        return float(loss.item())

    def generate(length: int) -> list[float]:
        counts = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
        return list(model.generate(tokens(1, length), **counts, max_time=limit, pad_token_id=0)[0].tolist()[length:])

    print("{}", flush=True)
    for turn in map(int, sys.stdin):
        start = time.perf_counter()
        if work.startswith("lengths"):
            values = [train(turn * STEPS_IN_TURN + step) for step in range(STEPS_IN_TURN)]
        else:
            values = generate(PROMPTS[turn])
        sync()  # Nothing may run on into the next system's turn.
        seconds = time.perf_counter() - start
        compiles = sys.modules["lazyhlo"].metrics()["compiles"] if system == "lazyhlo" else 0
        print(json.dumps({"seconds": seconds, "values": values, "compiles": compiles}), flush=True)


def measure(pythons: dict[str, str], work: str, limit: float) -> None:
    """Print a row for each system and each part of the work."""
    is_training = work.startswith("lengths")
    prompts = {f"{work}, prompt {turn + 1}": range(turn, turn + 1) for turn in range(len(PROMPTS))}
    with contextlib.ExitStack() as running:
        cache, workers = running.enter_context(tempfile.TemporaryDirectory()), {}
        for system, python in pythons.items():
            command = [python, __file__, f"--limit={limit}", "--worker", system, work]
            workers[system] = running.enter_context(start_worker(command, TORCHINDUCTOR_CACHE_DIR=cache))
            answer(workers[system])
        for part, turns in ({work: range(STEPS // STEPS_IN_TURN)} if is_training else prompts).items():
            rows: dict[str, dict[str, Any]] = {system: {"seconds": 0, "values": []} for system in workers}
            for turn in turns:
                for system, row in rows.items():
                    if row["seconds"] < limit or system == "eager":
                        new = answer(workers[system], f"{turn}\n")
                        row.update(new, seconds=row["seconds"] + new["seconds"], values=row["values"] + new["values"])
            for system, row in rows.items():
                print("|", " | ".join([part, system, *cells(row, rows["eager"])]), "|", flush=True)


def cells(row: dict[str, Any], eager: dict[str, Any]) -> list[str]:
    done, wanted = len(row["values"]), len(eager["values"])
    stopped = f", stopped after {done} of {wanted}" if done < wanted else ""
    ratio = f"{'over ' if stopped else ''}{row['seconds'] / eager['seconds']:.2f}"
    difference = max(abs(ours - theirs) for ours, theirs in zip(row["values"], eager["values"], strict=False))
    return [f"{row['seconds']:.2f}{stopped}", ratio, str(row["compiles"] or ""), f"{difference:.1g}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"of {', '.join(WORKS)} (default: all)")
    parser.add_argument("--systems", default="lazyhlo,inductor", help="those to set beside eager PyTorch")
    parser.add_argument("--xla-python", metavar="PYTHON", help="an interpreter that has PyTorch/XLA")
    parser.add_argument("--limit", type=float, default=600, help="seconds after which to stop a system (default: 600)")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.works) - set(WORKS):
        parser.error(f"unknown work {min(unknown)}")
    if options.worker:
        return serve(options.works[0], options.worker, options.limit)
    pythons = dict.fromkeys(["eager", *options.systems.split(",")], sys.executable) | {"xla": options.xla_python}
    print("| work | system | seconds | × eager | compilations so far | largest difference from eager |")
    print("|---" * 6 + "|")
    for work in options.works or WORKS:
        measure({system: python for system, python in pythons.items() if python}, work, options.limit)


if __name__ == "__main__":
    main()
