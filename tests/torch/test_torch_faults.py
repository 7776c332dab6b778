"""Faults in values: they are raised at their line, lose nothing, and cost a healthy step no execution."""

import contextlib
import copy
import random
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import lazyhlo
from lazyhlo.frontend.torch.dispatch.checking.bounds import BOUNDS
from lazyhlo.frontend.torch.dispatch.checking.evaluation import Evaluation, Unknown
from lazyhlo.frontend.torch.dispatch.checking.values import VALUES
from lazyhlo.torch import sync

FAULTS = {
    "index": lambda x, i: x[i],
    "negative index": lambda x, i: x[-i - 1],
    "index_select": lambda x, i: x.index_select(0, i),
    "gather": lambda x, i: x.gather(1, i[None]),
    "scatter": lambda x, i: x.scatter_(1, i[None], 2.0),
    "index_put": lambda x, i: x.index_put_((i,), x[0] * 2),
    "index_add": lambda x, i: x.index_add_(0, i, x[:2] * 2),
    "embedding": lambda x, i: F.embedding(i, x),
    "embedding past int32": lambda x, i: F.embedding(i // 3 * 2**32, x),
    "cross_entropy": lambda x, i: F.cross_entropy(x[:2], i),
    "one_hot": lambda x, i: F.one_hot(i, 3),
    "an index that the device computes": lambda x, i: x[(x @ x).sum(0).sqrt().long()],
}


@pytest.mark.parametrize("name", FAULTS)
def test_an_index_out_of_range_raises_at_its_line_and_writes_nothing(device, name):
    x = torch.ones(3, 3, device=device)
    with pytest.raises(IndexError, match=rf"test_torch_faults.py:{FAULTS[name].__code__.co_firstlineno}:.* size 3"):
        FAULTS[name](x, torch.tensor([0, 3], device=device))
    assert x.sum().item() == 9


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x: x.long().floor_divide_(0), "ZeroDivisionError"),
        (lambda x: 7 % (x.long() - 1), "ZeroDivisionError"),
        (lambda x: x.bernoulli_(x.exp()), "probability"),
        (lambda x: torch.multinomial(x.log(), 1), "multinomial"),
        (lambda x: F.binary_cross_entropy((-x).sqrt().sigmoid(), x), "between 0 and 1"),
    ],
)
def test_other_faults_raise_at_once(device, fault, message):
    x = torch.ones(3, device=device)
    with pytest.raises(RuntimeError, match=message):
        fault(x)
    assert x.tolist() == [1, 1, 1]


def test_an_error_stays_in_its_thread(device):
    x, outcomes = torch.arange(3.0).to(device), {}

    def pick(position):
        try:
            outcomes[position] = x[torch.tensor([position]).to(device)]
        except IndexError:
            outcomes[position] = None

    threads = [threading.Thread(target=pick, args=(position,)) for position in (7, 2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    sync()
    assert (outcomes[7], outcomes[2].item()) == (None, 2)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.head = nn.Embedding(9, 4), nn.BatchNorm1d(4), nn.Linear(4, 3)

    def forward(self, tokens, labels):
        return F.cross_entropy(self.head(self.norm(self.embed(tokens))), labels)


# The second has a bad token, and the fourth a bad label, which is met after batch norm has moved its statistics.
BATCHES = [
    ([1, 2, 3], [0, -100, 2]),
    ([1, 9, 3], [0, 1, 2]),
    ([4, 5, 0], [1, 1, 0]),
    ([8, 7, 6], [0, 3, 2]),
    ([2, 4, 6], [2, 0, -100]),
    ([3, 5, 7], [1, 2, 0]),
    ([0, 8, 1], [0, 0, 1]),
]


@pytest.mark.parametrize("how", ["sync in try", "sync after try", "no sync", "compiled", "compiled on cpu"])
def test_a_loop_that_skips_bad_batches_matches_eager(device, how):
    def train(model, forward, place):
        optimizer, skipped = torch.optim.Adam(model.parameters(), 0.05), []
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        for number, batch in enumerate(BATCHES):
            try:
                forward(*(torch.tensor(part).to(place) for part in batch)).backward()
                if (number + 1 - len(skipped)) % 2 == 0:
                    optimizer.step()
                    optimizer.zero_grad()
                    schedule.step()
                if how == "sync in try":
                    sync()
            except IndexError:
                skipped.append(number)
            if how not in ("sync in try", "no sync"):
                sync()
        gradients = [parameter.grad for parameter in model.parameters()]
        return skipped, model.state_dict(), optimizer.state_dict()["state"], gradients, schedule.get_last_lr()

    torch.compiler.reset()
    reference, place = Tagger(), "cpu" if how == "compiled on cpu" else device
    model = copy.deepcopy(reference).to(place)
    actual = train(model, torch.compile(model, backend="lazyhlo") if "compiled" in how else model, place)
    assert actual[0] == [1, 3]
    torch.testing.assert_close(actual, train(reference, reference, "cpu"), check_device=False, rtol=1e-3, atol=1e-4)


def test_a_compiled_function_that_fails_leaves_its_with_blocks(device):
    @torch.compile(backend="lazyhlo", fullgraph=True)
    def pick(x, i):
        with torch.no_grad(), torch.autocast("lazyhlo"):
            return x[i]

    with pytest.raises(IndexError):
        pick(torch.ones(3, device=device), torch.tensor([3], device=device))
    assert (torch.is_grad_enabled(), torch.is_autocast_enabled("lazyhlo")) == (True, False)


def masked_labels(ids):
    labels = ids.clone()
    labels[:, :2] = -100
    return F.pad(labels.masked_fill(ids == 1, -100), (0, 1), value=-100)[:, 1:]


HEALTHY = {
    "shifted labels": lambda x, ids: F.cross_entropy(x[ids].flatten(0, 1), masked_labels(ids).flatten()),
    "an ignored class": lambda x, ids: F.cross_entropy(x[:4], ids[0].where(ids[0] > 2, 255), ignore_index=255),
    "positions": lambda x, ids: x[((ids > 0).cumsum(1) - 1).masked_fill(ids == 0, 1)],
    "argmax": lambda x, ids: x[(x @ x).argmax(1)],
    "routing": lambda x, ids: x.gather(1, (x @ x).topk(2).indices) * x[x.sum(1).argsort(), :2],
    "random": lambda x, ids: x[torch.randperm(6, device=x.device)] + x[torch.randint(6, (6,), device=x.device)],
    "hashed": lambda x, ids: x[(ids * 7919 - 40) % 6] * (ids // (ids + 1))[..., None],
    "binned": lambda x, ids: x[(x * 9).clamp(0, 5).long()] + F.one_hot(torch.bucketize(x, x[0, :4].sort().values), 6),
    "noise": lambda x, ids: x * torch.empty_like(x).bernoulli_(0.9) + torch.empty_like(x).uniform_(-1, 1).normal_(0, 2),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_step_is_one_execution(device, no_fallback, name):
    x, ids = torch.randn(6, 6).to(device).requires_grad_(), torch.tensor([[3, 1, 5, 4], [0, 0, 2, 5]]).to(device)
    sync()
    before = lazyhlo.metrics()["executions"]
    HEALTHY[name](x, ids).sum().backward()
    sync()
    assert lazyhlo.metrics()["executions"] == before + 1
    assert x.grad.cpu().isfinite().all()


def test_a_step_that_a_check_splits_runs_its_forward_pass_once_and_updates_in_place(device):
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1), nn.Sigmoid()).to(device)
    optimizer, x = torch.optim.SGD(model.parameters(), 0.1), torch.rand(4, 8).to(device)
    probabilities = torch.compile(model, backend="lazyhlo")(x)
    before = lazyhlo.metrics()
    loss = F.binary_cross_entropy(probabilities, x[:, :1])
    assert all(saved.untyped_storage().node.value is not None for saved in probabilities.grad_fn.saved_tensors)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    sync()
    after = lazyhlo.metrics()
    assert after["executions"] == before["executions"] + 2
    assert after["aliased_bytes"] - before["aliased_bytes"] >= sum(p.nbytes for p in model.parameters())


STEPS = [
    *(torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum, torch.bitwise_and, torch.bitwise_or),
    lambda a, b: a % (b.abs() + 1),
    lambda a, b: a.fmod(5),
    lambda a, b: a // 3,
    lambda a, b: a.div(b.clamp(min=1), rounding_mode="trunc"),
    lambda a, b: -a.abs(),
    lambda a, b: a.cumsum(1),
    lambda a, b: a.sum(0) + b.amax(1, keepdim=True),
    lambda a, b: (a * 50).to(torch.int8).long(),
    lambda a, b: a.float().clamp(-2.5, 3.5).long(),
    lambda a, b: torch.where((a < b) | ~(a != 2), a, b),
    lambda a, b: a.bool().long() + (a >= b).all(0),
    lambda a, b: F.pad(a, (1, -1), value=-100).flip(0).t(),
    lambda a, b: torch.cat([a[1:], b[::4]]).roll(1, 1),
    lambda a, b: a.sort(0).values + b.argsort(1) - a.argmin(0),
    lambda a, b: a[b[0] % 4],
    lambda a, b: a.scatter_add(0, b % 4, b),
    lambda a, b: a.slice_scatter(b[:2], 0, 1, 3),
]


def test_what_the_host_derives_is_true_of_cpu(device):
    generator, exact = random.Random(0), 0
    for _ in range(60):
        starts = [generator.randrange(-9, 9) for _ in range(2)]
        on_cpu = [torch.randint(low, low + generator.randrange(1, 9), (4, 4)) for low in starts]
        on_device = [x.to(device) for x in on_cpu]
        for step in generator.choices(STEPS, k=4):
            picks = generator.choices(range(len(on_cpu)), k=2)
            for made in (on_cpu, on_device):
                made.append(step(*(made[pick] for pick in picks)).contiguous())
            node, expected = on_device[-1].untyped_storage().node, on_cpu[-1].numpy()
            low, high = Evaluation(BOUNDS).of_node(node)
            assert low <= expected.min() <= expected.max() <= high
            try:
                np.testing.assert_array_equal(Evaluation(VALUES).of_node(node).ravel(), expected.ravel())
                exact += 1
            except Unknown:
                pass
    assert exact > 120


def test_weights_keep_their_last_good_values_when_the_final_step_cannot_be_allocated(device):
    model = torch.nn.Linear(2, 2).to(device)
    optimizer, history = torch.optim.AdamW(model.parameters(), 0.1), []
    for size in 3, 3, 2**40:
        with contextlib.suppress(MemoryError):
            optimizer.zero_grad()
            (model.bias.sum() * torch.arange(size, device=device).flip(0).sort()[0][1]).backward()
            optimizer.step()
            lazyhlo.torch.sync()
        history.append(model.bias.tolist())
    assert history[0] != history[1] == history[2]
