"""Training on the PyTorch device, beside eager PyTorch."""

import copy
import importlib.util
from collections.abc import Callable
from itertools import chain
from typing import Any

import lazyhlo
from lazyhlo.tools.checking.outcomes import NOT_APPLICABLE, Outcome, Setup, Verdict, require_close
from lazyhlo.tools.checking.step_times import step_seconds
from lazyhlo.tools.tables import show_seconds

# Products in TF32 would be off by about ten times this.
_TOLERANCE = 5e-5


def training(setup: Setup) -> Outcome:
    if importlib.util.find_spec("torch") is None:
        raise Verdict("PyTorch is not installed", NOT_APPLICABLE)
    import torch

    torch.manual_seed(0)
    width, batch = setup.size((64, 64), (512, 512), (2048, 8192))
    layers = [[torch.nn.Linear(width, width), torch.nn.LayerNorm(width), torch.nn.GELU()] for _ in range(3)]
    original, inputs = torch.nn.Sequential(*chain(*layers)), torch.randn(batch, width)

    def train(device: Any, end_step: Callable[[], object]) -> tuple[list[Any], float]:
        """The first step's outputs and gradients, and the time of a step."""
        model, x = copy.deepcopy(original).to(device), inputs.to(device)
        optimiser = torch.optim.AdamW(model.parameters())

        def step(earlier: Any) -> Any:
            optimiser.zero_grad()
            outputs = model(x)
            (outputs - x).square().mean().backward()
            optimiser.step()
            outputs = outputs.detach()
            end_step()
            return outputs

        outputs = step(None)
        first = [each.cpu().numpy().copy() for each in (outputs, *(weight.grad for weight in model.parameters()))]
        return first, step_seconds(step, outputs, lambda outputs: model[0].bias.detach().cpu())

    # Eager runs come first, because registering the device changes what PyTorch takes for the accelerator.
    peer = "cuda" if setup.target == "gpu" and torch.cuda.is_available() else "cpu"
    right, eager = train(peer, tuple)
    device = importlib.import_module("lazyhlo.torch")
    lazyhlo.configure(target=setup.target)
    results, lazy = train(device.device(), device.sync)
    error = require_close(f"beside eager PyTorch on {peer}", results, right, _TOLERANCE)
    summary = f"eager on {peer} takes {show_seconds(eager)}; the device {lazy / eager:.2f}x, and is off by {error:.0e}"
    return Outcome(summary, {"seconds": {f"eager on {peer}": eager, "device": lazy}, "error": error})
