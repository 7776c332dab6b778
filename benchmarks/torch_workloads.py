"""The training steps that the PyTorch benchmarks time.

    python benchmarks/torch_workloads.py SYSTEM WORKLOAD

Run as a program, it warms one up. Then for each number that it reads it steps for that many seconds, and prints JSON.
Each system has a process of its own, because peak RSS belongs to a process and PyTorch/XLA needs another version of
PyTorch.
"""

import importlib
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

Step = Callable[[], float]
MLP_LAYERS = 8


class System(NamedTuple):
    device: Any
    # It waits for the step, unless it is told `wait=False`.
    sync: Callable[..., None]
    # What goes through torch.compile: nothing, the "model" and the update, or the whole "step" as one graph.
    compiles: str = ""

    def compiled(self, part: str) -> Callable[[Any], Any]:
        return torch.compile(backend="lazyhlo", fullgraph=True) if part == self.compiles else lambda function: function


def load_system(name: str) -> System:
    if name == "eager":
        return System("cpu", lambda wait=True: None)
    if name == "xla":
        import torch_xla

        return System(torch_xla.device(), partial(torch_xla.sync, wait=True))
    import lazyhlo.torch

    if name == "compiled-step":
        importlib.import_module("torch._dynamo").config.trace_autograd_ops = True
    return System(lazyhlo.torch.device(), partial(lazyhlo.torch.sync, wait=True), name.partition("compiled-")[2])


def mlp(system: System, width: int, batch: int) -> Step:
    """Square layers with ReLU between them, mean squared error and plain SGD."""
    x, target = (torch.randn(batch, width).to(system.device) for _ in range(2))
    weights = [(torch.randn(width, width) * (2 / width) ** 0.5).to(system.device) for _ in range(MLP_LAYERS)]
    biases = [torch.zeros(width).to(system.device) for _ in range(MLP_LAYERS)]
    parameters = [parameter.requires_grad_() for parameter in weights + biases]

    @system.compiled("model")
    def loss_of(x: Tensor) -> Tensor:
        for layer in range(MLP_LAYERS):
            x = (x.relu() if layer else x) @ weights[layer] + biases[layer]
        error = x - target
        return (error * error).mean()

    @system.compiled("model")
    def update(gradients: Sequence[Tensor]) -> None:
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.add_(gradient, alpha=-0.01)

    @system.compiled("step")
    def train() -> Tensor:
        loss = loss_of(x)
        gradients = torch.autograd.grad(loss, parameters)
        with torch.no_grad():
            update(gradients)
        return loss.detach()

    def step() -> float:
        loss = train()
        system.sync()
        return float(loss.item())

    return step


def fine_tune(system: System, model: Any, batch: dict[str, Tensor]) -> Step:
    model.to(system.device).train()
    if hasattr(model, "lm_head"):
        model.tie_weights()  # Moving a model to PyTorch/XLA unties them.
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step() -> float:
        loss = model(**{name: value.to(system.device) for name, value in batch.items()}).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        system.sync()
        return float(loss.item())

    return step


def distilgpt2(system: System, batch: int = 4, length: int = 128) -> Step:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_kernels=False)
    tokens = torch.randint(model.config.vocab_size, (batch, length))
    return fine_tune(system, model, {"input_ids": tokens, "labels": tokens})


def resnet50(system: System, batch: int = 4) -> Step:
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50", use_kernels=False)
    images, labels = torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,))
    return fine_tune(system, model, {"pixel_values": images, "labels": labels})


WORKLOADS: dict[str, Callable[[System], Step]] = {
    "mlp-64": lambda system: mlp(system, 64, 32),
    "mlp-1024": lambda system: mlp(system, 1024, 256),
    "distilgpt2": distilgpt2,
    "resnet-50": resnet50,
}


def serve(system: str, workload: str) -> None:
    torch.manual_seed(0)
    step = WORKLOADS[workload](load_system(system))
    start = time.perf_counter()
    losses = [step() for _ in range(3)]
    print(json.dumps({"warm_up_s": time.perf_counter() - start, "loss": losses[-1]}), flush=True)
    for seconds in map(float, sys.stdin):
        times: list[float] = []
        while sum(times) < seconds:
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        print(json.dumps({"ms": statistics.median(times) * 1e3, "peak_mib": peak}), flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
