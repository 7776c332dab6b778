"""Training steps of `transformers` models, through lazyhlo and through plain jaxlib, from the same StableHLO.

python benchmarks/zoo.py [NAME ...] [-p PIPELINE] [--tune] [--keep FOLDER]

Each step is recorded once on the PyTorch device, with SGD and random weights. `--keep` stores the programs there, and
reuses those that it finds, so that a Python without PyTorch can run them too.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
from jax.extend.backend import get_backend, get_compile_options
from xdsl.passes import ModulePass

import lazyhlo
from lazyhlo.lowering.emitter import lower
from lazyhlo.runtime.lazy.compiled_steps import CompiledStep

_ATTENTION = {"hidden_size": 192, "intermediate_size": 768, "num_hidden_layers": 2, "num_attention_heads": 3}
_IMAGES, _TOKENS = ("pixel_values", (8, 3, 96, 96)), ("input_ids", (4, 128))
# The classes of the model and of its configuration, the configuration's arguments, and the input.
MODELS: dict[str, tuple[str, str, dict[str, Any], tuple[str, tuple[int, ...]]]] = {
    "convnext": (
        "ConvNextModel",
        "ConvNextConfig",
        {"depths": [1, 1, 2, 1], "hidden_sizes": [48, 96, 192, 384]},
        _IMAGES,
    ),
    "regnet": (
        "RegNetModel",
        "RegNetConfig",
        {"depths": [1, 1, 1], "hidden_sizes": [48, 96, 192], "groups_width": 8},
        _IMAGES,
    ),
    "mobilenet": ("MobileNetV1Model", "MobileNetV1Config", {"depth_multiplier": 0.5}, _IMAGES),
    "poolformer": (
        "PoolFormerModel",
        "PoolFormerConfig",
        {"depths": [1] * 4, "hidden_sizes": [32, 64, 128, 256]},
        _IMAGES,
    ),
    "segformer": ("SegformerModel", "SegformerConfig", {"depths": [1] * 4}, _IMAGES),
    "vit": ("ViTModel", "ViTConfig", {**_ATTENTION, "image_size": 96, "patch_size": 8}, _IMAGES),
    "wav2vec2": (
        "Wav2Vec2Model",
        "Wav2Vec2Config",
        {**_ATTENTION, "conv_dim": [128] * 7, "layerdrop": 0.0, "mask_time_prob": 0.0},
        ("input_values", (2, 16_000)),
    ),
    "gpt2": (
        "GPT2Model",
        "GPT2Config",
        {"n_embd": 192, "n_layer": 2, "n_head": 3, "vocab_size": 4096},
        _TOKENS,
    ),
}


@dataclass(frozen=True)
class _Write(ModulePass):
    name = "write"
    path: Path

    def apply(self, ctx: Any, op: Any) -> None:
        self.path.write_text(lower(op).replace("jax.buffer_donor = true", ""), encoding="utf-8")


def record_step(name: str, path: Path) -> None:
    """Write the step's StableHLO before any pass to `path`, and its inputs beside it."""
    import torch
    import transformers

    import lazyhlo.torch

    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    model_class, config_class, options, (argument, shape) = MODELS[name]
    model = getattr(transformers, model_class)(getattr(transformers, config_class)(**options))
    model.to(device := lazyhlo.torch.device()).train()
    batch = (torch.randint(8, shape) if argument == "input_ids" else torch.randn(shape)).to(device)
    lazyhlo.torch.sync()
    features = model(**{argument: batch}).last_hidden_state
    (features * features).mean().backward()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    optimizer.step()
    optimizer.zero_grad()
    launching = mock.patch.object(CompiledStep, "_launch", side_effect=CompiledStep._launch)
    with lazyhlo.configure(passes=[_Write(path), "plain"], aliasing=False), launching as launch:
        lazyhlo.torch.sync()
    np.savez(path.with_suffix(".npz"), *map(np.asarray, launch.call_args.args[1]))


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return time.perf_counter() - start, result


def race(path: Path, passes: str | None, tune: bool) -> dict[str, float]:
    cpu, text = get_backend("cpu"), path.read_text(encoding="utf-8")
    with jax.enable_x64(True):
        inputs = list(map(jax.numpy.array, np.load(path.with_suffix(".npz")).values()))
    plain_seconds, plain = timed(lambda: cpu.compile_and_load(text, cpu.devices()[:1], get_compile_options(1, 1)))
    our_seconds, ours = timed(lambda: lazyhlo.compile(lazyhlo.parse(text), passes, tune=tune))
    runs = [lambda: plain.execute(inputs), lambda: ours(*inputs)]
    theirs, mine = map(min, zip(*([timed(run)[0] for run in runs] for _ in range(5)), strict=True))
    right, given = (np.concatenate([np.ravel(x).astype(np.float64) for x in map(np.asarray, run())]) for run in runs)
    return {
        "plain ms": 1e3 * theirs,
        "speed-up": theirs / mine,
        "compiling": our_seconds / plain_seconds,
        "temporaries": ours.memory.temp_bytes / plain.get_compiled_memory_stats().temp_size_in_bytes,
        "difference": float(np.linalg.norm(given - right) / np.linalg.norm(right)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS), metavar="NAME")
    parser.add_argument("-p", "--passes")
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    arguments, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.names:
            path = (arguments.keep or Path(scratch)) / f"{name}.mlir"
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                record_step(name, path)
            rows.append(race(path, arguments.passes, arguments.tune))
            print(f"{name:12}", *(f"{key} {value:<8.3g}" for key, value in rows[-1].items()), flush=True)
    means = {key: statistics.geometric_mean(row[key] for row in rows) for key in ("speed-up", "compiling")}
    print("geometric means:", ", ".join(f"{key} {value:.2f}" for key, value in means.items()))


if __name__ == "__main__":
    main()
