import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import lazyhlo

pytestmark = pytest.mark.usefixtures("no_fallback")
COUNT = 20_000
DRAWS = {
    "rand": lambda x: torch.rand_like(x),
    "randn": lambda x: torch.randn(COUNT, device=x.device),
    "uniform": lambda x: x.uniform_(-3, 5),
    "normal": lambda x: x.normal_(2, 3),
    "trunc_normal": lambda x: torch.nn.init.trunc_normal_(x),
    "exponential": lambda x: x.exponential_(2),
    "cauchy": lambda x: x.cauchy_(1, 2),
    "geometric": lambda x: x.geometric_(0.3),
    "log_normal": lambda x: x.log_normal_(),
    "bernoulli": lambda x: torch.bernoulli(x * 0.2),
    "randint": lambda x: torch.randint(-4, 9, (COUNT,), device=x.device),
    "randperm": lambda x: torch.randperm(COUNT, device=x.device),
    "dropout": lambda x: F.dropout(x, 0.25),
    "multinomial": lambda x: torch.multinomial(x.new_tensor([1, 0, 3, 6]), COUNT, replacement=True),
    "multinomial_second": lambda x: torch.multinomial(x[:, None] * x.new_tensor([1, 0, 3, 6]), 2)[:, 1],
}


@pytest.mark.parametrize("name", DRAWS)
def test_distribution_matches_cpu(device, name):
    actual, expected = (DRAWS[name](torch.ones(COUNT, device=on)).cpu().sort().values for on in (device, "cpu"))
    # The two-sample Kolmogorov-Smirnov distance, at about the 0.1% level.
    points = torch.cat([actual, expected])
    gap = torch.searchsorted(actual, points, right=True) - torch.searchsorted(expected, points, right=True)
    assert gap.abs().max() / COUNT < 0.02


def test_seeds_repeat_and_new_numbers_compile_nothing(device):
    def draws(seed):
        torch.manual_seed(seed)
        return [F.dropout(torch.ones(256, device=device), 0.5).cpu() for _ in range(3)]

    first = draws(1)
    compiles = lazyhlo.metrics()["compiles"]
    assert not torch.equal(first[0], first[1])
    torch.testing.assert_close(draws(1), first)
    assert not torch.equal(draws(2)[0], first[0])
    assert lazyhlo.metrics()["compiles"] == compiles


def test_neighbours_and_successive_draws_are_uncorrelated(device):
    a, b = (torch.rand(COUNT, device=device).cpu() for _ in range(2))
    assert (torch.corrcoef(torch.stack([a, b, a.roll(1), b.roll(1)])) - torch.eye(4)).abs().max() < 0.03


def test_a_generator_gives_the_seed(device):
    a, b = (torch.randn(8, device=device, generator=torch.Generator().manual_seed(5)) for _ in range(2))
    assert torch.equal(a, b)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint_replays_the_same_mask(device, reentrant):
    x = torch.ones(64, device=device, requires_grad=True)
    y = checkpoint(lambda x: F.dropout(x, 0.5), x, use_reentrant=reentrant)
    y.sum().backward()
    assert torch.equal(x.grad, y)


def test_checkpoint_replays_the_mask_however_the_tensor_arrives(device):
    x = torch.ones(64, device=device, requires_grad=True)
    y = checkpoint(lambda h: F.dropout(h, 0.5) * x, h=x, use_reentrant=False)
    y.sum().backward()
    assert torch.equal(x.grad, 2 * y)


BOUNDED = {
    "randint": lambda x, n: torch.randint(-n, n + 1, x.shape, device=x.device) / n,
    "random": lambda x, n: x.random_(2 * n + 1) / n - 1,
    "uniform": lambda x, n: x.uniform_(-n, n) / n,
    "normal": lambda x, n: (x.normal_(n, 0.3 * n) - n) / n,
}


@pytest.mark.parametrize("name", BOUNDED)
def test_new_bounds_compile_nothing(device, name):
    compiles = []
    for n in (2, 3, 50):
        values = BOUNDED[name](torch.ones(2000).to(device), n).cpu()
        compiles.append(lazyhlo.metrics()["compiles"])
        assert -1.5 < values.min() < -0.7 and 0.7 < values.max() < 1.5
    assert compiles[0] == compiles[-1]


@pytest.mark.parametrize("draw", [lambda x, n: x.random_(n), lambda x, n: x.uniform_(0, n), torch.Tensor.normal_])
def test_bad_bounds_raise_after_good_ones(device, draw):
    arguments = (0,) if draw is torch.Tensor.normal_ else ()
    x = draw(torch.ones(4, device=device), *arguments, 3)
    with pytest.raises(RuntimeError, match="expects"):
        draw(x, *arguments, -1).cpu()


def test_bounds_must_fit_the_dtype(device):
    assert torch.randint(255, 256, (1,), dtype=torch.uint8, device=device).item() == 255
    with pytest.raises(RuntimeError, match="out of bounds"):
        torch.randint(257, (1,), dtype=torch.uint8, device=device).item()
