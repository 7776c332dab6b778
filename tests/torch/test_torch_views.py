"""Views and in-place ops, against the same program on CPU."""

import copy
import random
import struct

import pytest
import torch

import lazyhlo
from lazyhlo.torch import sync

pytestmark = pytest.mark.usefixtures("no_fallback")


def random_view(rng, x):
    """A function that takes some view of tensors shaped like `x`."""
    if x.dim() == 0 or x.numel() == 0:
        return lambda t: t[None]
    a, b = rng.randrange(x.dim()), rng.randrange(x.dim())
    start, step = rng.randrange(x.shape[a]), rng.randint(1, 3)
    choices = [
        lambda t: t.transpose(a, b),
        lambda t: t.select(a, start),
        lambda t: t[(slice(None),) * a + (slice(start, None, step),)],
        lambda t: t.narrow(a, 0, start + 1),
        lambda t: t.unsqueeze(a),
        lambda t: t.reshape(-1),
        lambda t: t.chunk(2, a)[-1],
        lambda t: t.unfold(a, 1 + start // 2, 1 + start // 2),
        lambda t: t.diagonal(0, a, b) if a != b else t.detach(),
    ]
    return rng.choice(choices)


@pytest.mark.parametrize("seed", range(6))
def test_random_programs_of_views_writes_and_barriers(device, seed):
    rng = random.Random(seed)
    base = torch.randn(4, 6, 5).permute(*rng.sample(range(3), 3))
    pairs = [(base, base.to(device))]
    for number in range(30):
        cpu, lazy = rng.choice(pairs)
        action = rng.random()
        if action < 0.55:
            view = random_view(rng, cpu)
            pairs.append((view(cpu), view(lazy)))
        elif action < 0.85:
            values = torch.randn(cpu.shape)
            write = rng.choice([torch.Tensor.add_, torch.Tensor.copy_, lambda t, _, number=number: t.fill_(number)])
            write(cpu, values)
            write(lazy, values.to(device))
        elif action < 0.95:
            pairs.append((cpu.clone(), lazy.clone()))
        else:
            sync()
    sync()
    for cpu, lazy in pairs:
        torch.testing.assert_close(lazy.cpu(), cpu)


def reinterpret(x):
    x.view(torch.int32)[0] += 1
    x.view(torch.uint8)[1, 3] ^= 0x80
    torch.view_as_complex(x.view(-1, 2)).conj()[3].mul_(1j)
    return x, x.view(torch.float64), torch.view_as_complex(x.view(-1, 2)).conj().imag


def overlapping(x):
    return x.as_strided((3, 3), (1, 2), 2) + 1, x[0].expand(2, 4) * 2, x.flatten().unfold(0, 3, 1).sum(1)


def metadata_in_place(x):
    alias = x.detach()
    x.t_().unsqueeze_(0)[0, 1].zero_()
    return x, alias


def resize_and_set(x):
    alias, other = x[1], x.new_empty(0)
    x.resize_(5, 4)[3:] = 7
    x[1] = -1
    other.set_(x.untyped_storage(), 2, (2, 2), (4, 1)).add_(100)
    return x, alias, other


def out_arguments(x):
    grown = x.new_empty(0)
    torch.add(x[0], x[1], out=x[2])
    torch.cat([x, x], out=grown)
    return x, grown


def assign_data(x):
    alias = x.view(-1)
    x.data = x.data + 1
    x.data.mul_(2)
    return x, alias


def deep_copy(x):
    whole, row = copy.deepcopy([x, x[1]])
    row.zero_()
    return x, whole


def masks(x):
    x[x > 5] = 0
    x[torch.tensor([0, 2]), 1:3] += 1
    x[:, x[0] > 1] = -1.0
    return (x,)


@pytest.mark.parametrize(
    "program",
    [reinterpret, overlapping, metadata_in_place, resize_and_set, out_arguments, assign_data, deep_copy, masks],
)
def test_agrees_with_cpu(device, program):
    x = torch.arange(12.0).reshape(3, 4)
    actual = program(x.to(device))
    sync()
    torch.testing.assert_close([y.cpu() for y in actual], list(program(x)), rtol=0, atol=0)


def test_gradients_flow_through_writes_to_views(device):
    def gradient(x):
        y = x.requires_grad_() * 2
        y[1:, ::2].mul_(x[:-1, 1::2])
        y.t()[0].sin_()
        return torch.autograd.grad(y.square().sum(), x)[0]

    x = torch.randn(3, 4)
    torch.testing.assert_close(gradient(x.to(device)).cpu(), gradient(x))


def test_autograd_notices_a_saved_tensor_being_overwritten(device):
    y = torch.ones(3, device=device, requires_grad=True).exp()
    y[0] = 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_host_and_device_copies_are_independent(device):
    host = torch.zeros(64)
    x = host.to(device)
    back = x.cpu()
    host += 1
    back += 2
    assert x.sum().item() == 0


def test_slices_at_ever_new_offsets_stop_compiling(device):
    data = torch.arange(160.0).reshape(40, 4)
    source, target = data.to(device), torch.zeros(40, 4, device=device)
    compiles = []
    for start in range(0, 40, 2):
        target[start : start + 2] = source[start : start + 2] * 2
        sync()
        compiles.append(lazyhlo.metrics()["compiles"])
    assert compiles[-1] == compiles[6]
    torch.testing.assert_close(target.cpu(), data * 2)


WINDOWS = {
    "tokens as a batch": lambda x, i: x.view(-1)[5 * i : 5 * i + 6].view(2, 3),
    "a step that does not divide the length": lambda x, i: x[i : i + 6 : 2],
    "a box at every third offset": lambda x, i: x.view(-1)[i : i + 6].view(2, 3),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_windows_of_any_shape_stop_compiling(device, name):
    expected, compiles = torch.arange(123.0).reshape(41, 3), []
    x = expected.to(device)
    for i in range(24):
        for tensor in (x, expected):
            WINDOWS[name](tensor, i).mul_(-2)
        sync()
        compiles.append(lazyhlo.metrics()["compiles"])
    assert compiles[-1] == compiles[15]
    torch.testing.assert_close(x.cpu(), expected)


def test_storages_can_be_made_and_moved_but_not_cut(device):
    assert torch.UntypedStorage([1, 2], device=device).tolist() == [1, 2]
    storage = torch.arange(3.0).untyped_storage().to(device=device)
    assert torch.empty(0, device=device).set_(storage).tolist() == [0, 1, 2]
    assert storage.new().device == device
    storage.byteswap(torch.float32)
    assert storage.tolist()[4:8] == list(struct.pack(">f", 1))
    for cut in (lambda: storage[4:], lambda: storage.resize_(0)):
        with pytest.raises(lazyhlo.Error, match="its tensor"):
            cut()
