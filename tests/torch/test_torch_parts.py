"""A deep model on the device, whose layers are compiled once."""

import copy

import torch

import lazyhlo
import lazyhlo.torch
from lazyhlo.runtime.lazy import steps
from lazyhlo.runtime.parts import ExecutableInParts


def trained(model, device, passes=None):
    """The weights after two steps, and whether the last step on the device ran in parts."""
    torch.manual_seed(1)
    model, x = copy.deepcopy(model).to(device), torch.randn(2, 5, 8).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    with lazyhlo.configure(passes=passes):
        for _ in range(2):
            model(x).sin().mean().backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad()
            lazyhlo.torch.sync()
    is_in_parts = device != "cpu" and isinstance([*steps._STEPS.entries.values()][-1].executable, ExecutableInParts)
    return [weight.detach().cpu() for weight in model.parameters()], is_in_parts


def encoder(dropout):
    torch.manual_seed(0)
    return torch.nn.Sequential(*(torch.nn.TransformerEncoderLayer(8, 2, 12, dropout) for _ in range(7)))


def test_a_deep_model_trains_in_parts_as_on_cpu():
    model = encoder(dropout=0.0)
    weights, is_in_parts = trained(model, lazyhlo.torch.device())
    assert is_in_parts
    torch.testing.assert_close(weights, trained(model, "cpu")[0])


def test_each_layer_keeps_its_own_dropout_mask():
    model = torch.nn.Sequential(*(torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(0.3)) for _ in range(24)))
    weights, is_in_parts = trained(model, lazyhlo.torch.device(), "canonicalize,cse,dce,optimize{calls=200}")
    assert is_in_parts
    torch.testing.assert_close(weights, trained(model, lazyhlo.torch.device(), "plain")[0])
