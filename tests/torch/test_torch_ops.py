"""Promotion, edge values, errors and fallbacks. test_torch_opinfo.py covers ordinary values."""

import itertools
import operator

import pytest
import torch
import torch.nn.functional as F

import lazyhlo
from lazyhlo.torch import fallbacks, sync

NAN, INF = float("nan"), float("inf")
DTYPES = [torch.bool, torch.uint8, torch.int32, torch.int64, torch.bfloat16, torch.float32, torch.float64]


def on_both(device, function, *inputs, **tolerances):
    actual = function(*(x.to(device) for x in inputs))
    sync()
    torch.testing.assert_close(actual, function(*inputs), check_device=False, equal_nan=True, **tolerances)


@pytest.mark.parametrize("op", [operator.mul, operator.truediv, operator.lt])
def test_promotion(device, no_fallback, op):
    def combinations(x):
        vectors = [x.to(dtype) for dtype in DTYPES]
        others = [*vectors[::2], vectors[3][1], vectors[6][1], torch.tensor(2.5, dtype=torch.float64), True, 3, 2.5]
        return [op(a, b) for a, b in itertools.product(vectors, others)]

    on_both(device, combinations, torch.tensor([1, 2, 7]))


def test_default_dtype_is_part_of_the_signature(device):
    x = torch.arange(3, device=device)
    assert (x / 2).dtype == torch.float32
    torch.set_default_dtype(torch.float64)
    try:
        assert (x / 2).dtype == torch.ones(2, device=device).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_results_have_the_strides_that_they_have_on_cpu(device):
    def strides(x):
        last = x.contiguous(memory_format=torch.channels_last)
        views = [x, last, x.permute(3, 0, 2, 1), x[:, :1].mT, last[:, :, ::2], x[:1].expand(7, -1, -1, -1)]
        return [y.stride() for view in views for y in (view + 1, view * view[:1], view.sum(1), view.clone())]

    x = torch.ones(2, 9, 10, 5)
    assert strides(x.to(device)) == strides(x)


def test_nan_and_infinity(device, no_fallback):
    def ops(x):
        column, image = x[:, None], x.repeat(4).reshape(1, 4, 8)
        return [
            *(f(x) for f in (torch.relu, torch.sign, torch.sigmoid, torch.tanh, torch.max, torch.argmin, torch.median)),
            *(f(column, x) for f in (torch.maximum, torch.fmin, torch.floor_divide, torch.remainder, torch.xlogy)),
            *(torch.pow(x, exponent) for exponent in (2, 0.5, -1, 0, 1.5)),
            *(x.sort(descending=True), x.topk(3), x.cummax(0), x.clamp(-1, 1), x.nan_to_num(), x.logsumexp(0)),
            *(F.max_pool2d(image, 2, return_indices=True), x.repeat(4096).amax(), x[1:].softmax(0)),
        ]

    on_both(device, ops, torch.tensor([-NAN, INF, -INF, 0.0, -0.0, 1.5, -2.0, 3.0]))


def test_half_types_accumulate_in_float32(device):
    on_both(device, lambda x: (x.sum(), x.mean(), x @ x, x.var(), x.softmax(0)), torch.rand(4096).bfloat16())


def test_integers_are_exact(device):
    def ops(x):
        return x + 1, x * x, x // 7, x % -7, x.div(-7, rounding_mode="trunc"), 3 ** x.abs().clamp(max=70), x.sum()

    on_both(device, ops, torch.tensor([2**62 + 1, -(2**53) - 1, 70, -3]))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x @ x, "shapes cannot be multiplied"),
        (lambda x: x + x.t(), "must match the size"),
        (lambda x: x + torch.ones(3), "same device"),
        (lambda x: x.long().add_(0.5), "can't be cast"),
        (lambda x: x[0].add_(x), "doesn't match the broadcast shape"),
        (lambda x: x[:1].expand(2, 3).add_(1), "single memory location"),
        (lambda x: x.t().view(-1), "view size is not compatible"),
        (lambda x: x.as_strided((7,), (1,)), "out of bounds"),
        (lambda x: x.to("lazyhlo:1"), "no device"),
    ],
)
def test_a_mistake_raises_at_once_and_runs_nothing(device, mistake, message):
    x = torch.ones(2, 3, device=device)
    before = lazyhlo.metrics()["executions"]
    with pytest.raises(RuntimeError, match=message):
        mistake(x)
    assert lazyhlo.metrics()["executions"] == before


WITH_A_NUMBER = {
    "fill": lambda x, n: x.fill_(n),
    "full": lambda x, n: torch.full((9,), n, dtype=x.dtype, device=x.device),
    "masked_fill": lambda x, n: x.masked_fill(x > 1, n),
    "masked_fill with a tensor": lambda x, n: x.masked_fill(x > 1, torch.tensor(n).to(x.device)),
    "index_fill": lambda x, n: x.index_fill(0, torch.tensor([1], device=x.device), n),
    "clamp": lambda x, n: x.clamp(max=n),
    "pad": lambda x, n: F.pad(x, (1, 1), value=n),
    "alpha": lambda x, n: x.add(x, alpha=n),
    "less": operator.lt,
    "times": operator.mul,
}


@pytest.mark.parametrize("name", WITH_A_NUMBER)
@pytest.mark.parametrize(("dtype", "numbers"), [(torch.uint8, [2, -3, 255, 256, -256]), (torch.half, [2.0, 1e5, -INF])])
def test_a_number_that_overflows_does_what_it_does_on_cpu(device, no_fallback, name, dtype, numbers):
    op, x = WITH_A_NUMBER[name], torch.tensor([0.25, 2, 200]).to(dtype)
    for number in numbers:
        try:
            expected = op(x.clone(), number)
        except RuntimeError:
            with pytest.raises(RuntimeError, match="without overflow"):
                op(x.to(device), number)
        else:
            torch.testing.assert_close(op(x.to(device), number).cpu(), expected, equal_nan=True)


def test_a_negative_integer_exponent_is_refused_after_a_positive_one(device):
    x = torch.arange(3, device=device)
    assert (x**5).tolist() == [0, 1, 32]
    with pytest.raises(RuntimeError, match="negative integer powers"):
        x**-5


def test_asking_cpu_about_a_number_draws_no_random_numbers(device):
    """The first call asks, and the second knows the answer. Each takes only its seed from CPU's generator."""
    states = []
    for _ in range(2):
        torch.manual_seed(0)
        torch.empty(7, dtype=torch.int16, device=device).random_(-5, 5)
        states.append(torch.get_rng_state())
    assert torch.equal(*states)


def test_results_that_one_rounding_would_change_by_a_whole_number(device, no_fallback):
    def ops(x):
        halves, powers = x.bfloat16(), x[:9].double()
        quotients = halves.div(halves.flip(0) / 9, rounding_mode="trunc")
        return (
            quotients,
            halves % 0.3,
            (2**powers).log2().floor(),
            (10**powers).log10().ceil(),
            (x * 1e3).half().float(),
        )

    on_both(device, ops, torch.arange(300.0), rtol=0, atol=0)


def test_an_infinite_replacement_is_not_replaced_again(device):
    on_both(device, lambda x: x.nan_to_num(INF, -INF, 5), torch.tensor([NAN, INF, -INF]))


def test_indices_after_the_last_offset_are_in_no_bag(device):
    def bags(indices, weight, offsets):
        return F.embedding_bag(indices, weight, offsets, mode="sum", include_last_offset=True)

    on_both(device, bags, torch.arange(3), torch.randn(3, 2), torch.arange(3))


def test_running_statistics_that_share_a_storage_are_both_written(device):
    def statistics(x):
        both = x.new_ones(2, 3)
        F.batch_norm(x, both[0], both[1], training=True)
        return both

    on_both(device, statistics, torch.randn(4, 3))


def test_recording_allocates_nothing(device):
    huge = torch.ones(2**20, 1, device=device) * torch.ones(2**18, device=device)
    assert (huge.t() @ huge).softmax(-1).shape == (2**18, 2**18)
    assert huge.untyped_storage().nbytes() == 2**40


def test_shapes_that_depend_on_data_fall_back_and_are_named(device):
    before, total = fallbacks().get("aten::nonzero", 0), lazyhlo.metrics().get("fallbacks", 0)
    on_both(device, lambda x: (x.nonzero(), x[x > 0], x.unique()), torch.tensor([[0.0, 2.0], [-1.0, 2.0]]))
    assert fallbacks()["aten::nonzero"] == before + 1
    assert lazyhlo.metrics()["fallbacks"] == total + 2


def test_a_fallback_writes_through_views(device):
    def assign(x):
        x[1][x[1] > 3] = x.new_tensor([10.0, 20.0])
        return x.clone()

    on_both(device, assign, torch.arange(6.0).reshape(2, 3))


def test_custom_ops_fall_back(device):
    @torch.library.custom_op("lazyhlo_test::twice", mutates_args=(), device_types="cpu")
    def twice(x: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(x.numpy() * 2)

    on_both(device, twice, torch.arange(3.0))
    assert fallbacks()["lazyhlo_test::twice"] == 1


def test_printing_compiles_nothing_of_its_own(device, no_fallback):
    x = torch.tensor([1.5, -2.0]).to(device)
    before = lazyhlo.metrics()["compiles"]
    assert (repr(x), f"{x[1]:.1f}") == ("tensor([ 1.5000, -2.0000], device='lazyhlo:0')", "-2.0")
    assert lazyhlo.metrics()["compiles"] == before


@pytest.mark.parametrize(
    "op",
    [
        lambda x, n: torch.arange(n, n + 5, device=x.device),
        lambda x, n: torch.arange(n / 4, n / 4 - 1, -0.25, device=x.device),
        lambda x, n: x.tril(n) + x.triu(-n),
        lambda x, n: x.log().nan_to_num(n, neginf=-n),
    ],
)
def test_new_positions_and_fillers_compile_nothing(device, no_fallback, op):
    x, compiles = torch.arange(-8.0, 28).reshape(6, 6), []
    for n in (2, 3, 4):
        torch.testing.assert_close(op(x.to(device), n).cpu(), op(x, n))
        compiles.append(lazyhlo.metrics()["compiles"])
    assert compiles[0] == compiles[-1]


def test_sparse_gradients_are_refused_in_plain_words(device):
    rows = torch.nn.Embedding(4, 2, sparse=True).to(device)(torch.tensor([1], device=device))
    with pytest.raises(lazyhlo.Error, match="no sparse tensors"):
        rows.sum().backward()


def test_a_fallback_sees_its_own_writes_through_other_arguments(device):
    @torch.library.custom_op("lazyhlo_test::both", mutates_args=("a", "b"), device_types="cpu")
    def both(a: torch.Tensor, b: torch.Tensor) -> None:
        a.add_(1)
        b.mul_(2)

    x = torch.arange(4.0, device=device)
    both(x[:3], x[1:])
    assert x.tolist() == [1, 4, 6, 6]


def test_float8_saturates(device):
    x = torch.tensor([1e9, -torch.inf, torch.nan, 470, 0.3])
    actual = x.to(device).to(torch.float8_e4m3fn).cpu()
    torch.testing.assert_close(actual.float(), x.to(torch.float8_e4m3fn).float(), equal_nan=True)
