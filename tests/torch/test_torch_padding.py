"""Models whose shapes change compile a few times, and agree with CPU."""

import copy

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import lazyhlo
import lazyhlo.torch


@pytest.fixture(autouse=True)
def nothing_compiled():
    lazyhlo.torch.sync()
    lazyhlo.clear_caches()


def compiles():
    return lazyhlo.metrics()["compiles"]


def llama():
    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=2, num_key_value_heads=1, eos_token_id=None)
    return transformers.LlamaForCausalLM(config).eval()


def compilations_in_training(model, device, batches, loss_of):
    """Train on CPU and on the device, and check that they agree."""
    models, before = {"cpu": model, device: copy.deepcopy(model).to(device)}, compiles()
    optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in models.values()]
    for batch in batches:
        losses = []
        for (place, each), optimizer in zip(models.items(), optimizers, strict=True):
            loss = loss_of(each, batch.to(place))
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            lazyhlo.torch.sync()
            losses.append(loss.item())
        assert losses[1] == pytest.approx(losses[0], rel=1e-4)
    count = compiles() - before
    for ours, theirs in zip(models[device].state_dict().values(), model.state_dict().values(), strict=True):
        torch.testing.assert_close(ours.cpu(), theirs, rtol=1e-3, atol=1e-4)
    return count


def test_a_language_model_trains_on_many_lengths(device):
    batches = [torch.randint(50, (3, length)) for length in (5, 11, 8, 16, 3, 13)]
    assert compilations_in_training(llama(), device, batches, lambda model, x: model(x, labels=x).loss) == 2


def test_images_of_changing_size_and_a_short_batch(device):
    layers = nn.Conv2d(2, 3, 3, 2, 1), nn.BatchNorm2d(3), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)
    shapes = [(4, 12, 12), (3, 17, 20), (4, 15, 13), (2, 14, 19), (4, 16, 18)]
    batches = [torch.randn(size, 2, height, width) for size, height, width in shapes]
    assert compilations_in_training(nn.Sequential(*layers), device, batches, lambda m, x: m(x).square().mean()) <= 3


@pytest.mark.parametrize("pool", [nn.AdaptiveMaxPool1d(1), nn.AdaptiveMaxPool1d(3)], ids=str)
def test_adaptive_pooling_follows_the_length(device, pool):
    model, batches = nn.Sequential(nn.Conv1d(2, 3, 1), pool), [torch.randn(4, 2, n) for n in (7, 16, 12, 20)]
    assert compilations_in_training(model, device, batches, lambda m, x: m(x).square().mean()) == 2


RESIZINGS = {
    "nearest": lambda x: F.interpolate(F.avg_pool2d(x, 2), x.shape[2:]),
    "bilinear": lambda x: F.interpolate(x, (9, 12), mode="bilinear"),
    "average": lambda x: F.adaptive_avg_pool2d(x, 3),
}


@pytest.mark.parametrize("name", RESIZINGS)
def test_sides_that_have_a_quicker_way_to_be_resized_need_no_executable_of_their_own(device, name):
    def loss_of(model, x):
        return RESIZINGS[name](model(x)).square().mean()

    batches = [torch.randn(2, 2, *sides) for sides in [(23, 16), (6, 11), (9, 12), (8, 15), (9, 13), (10, 12)]]
    assert compilations_in_training(nn.Conv2d(2, 2, 3, padding=1), device, batches, loss_of) == 2


@pytest.mark.parametrize("name", RESIZINGS)
def test_at_a_fixed_size_only_the_quicker_way_is_compiled(device, name, capsys):
    x = torch.randn(2, 2, *((9, 12) if name == "bilinear" else (6, 12))).to(device).requires_grad_()
    with lazyhlo.configure(print_ir_after="optimize"):
        RESIZINGS[name](x).square().sum().backward()
        lazyhlo.torch.sync()
    text = capsys.readouterr().err
    assert "lazy.multiply" in text and "gather" not in text and "scatter" not in text


def test_running_extremes_and_pairwise_distances_follow_the_length(device):
    def results(x):
        return x.cummax(0), x.cummin(0), (x > 0).cummax(0), x.nan_to_num().int().cummin(0), F.pdist(x)

    before = compiles()
    for length in (5, 12, 7, 16, 9):
        x = torch.randn(length, 3).round()
        x[2::4, 0] = torch.nan
        actual = results(x.to(device))
        lazyhlo.torch.sync()
        torch.testing.assert_close(actual, results(x), check_device=False, equal_nan=True)
    assert compiles() - before == 2


def test_rows_that_a_mask_picks(device):
    def loss_of(model, x):
        picked = x[:, 0] > 0
        return model(x[picked]).square().mean() + model(x[~picked]).abs().sum() / 50

    assert compilations_in_training(nn.Linear(4, 3), device, torch.randn(9, 40, 4), loss_of) <= 6


@pytest.mark.parametrize("lengths", [[12] * 14, [12, 9, 15, 10, 9, 12, 14] * 2])
def test_each_sample_may_be_read_at_a_place_of_its_own(device, lengths):
    def loss_of(model, x):
        y, places = model(x), x.cpu()[..., 0].argmax(1).tolist()
        return torch.stack([y[sample, place].tanh() for sample, place in enumerate(places)]).square().mean()

    torch.manual_seed(0)
    batches = [torch.randn(7, length, 3) for length in lengths]
    assert compilations_in_training(nn.Linear(3, 5), device, batches, loss_of) <= 3


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_experts_stop_compiling_whatever_their_rows(device):
    counts, mixes = [], set()

    def loss_of(experts, x):
        choice, total = x.argmax(1), torch.zeros_like(x)
        mixes.add(tuple(choice.cpu().bincount(minlength=7).clamp(max=2).tolist()))
        counts.append(compiles())
        for number, expert in enumerate(experts):
            (rows,) = torch.where(choice == number)
            total = total.index_add(0, rows, expert(x[rows]).tanh())
        return (total - x).square().mean()

    torch.manual_seed(0)
    experts = nn.ModuleList(nn.Linear(7, 7) for _ in range(7))
    compilations_in_training(experts, device, torch.randn(45, 11, 7), loss_of)
    assert len(mixes) > 40 and counts[-1] - counts[len(counts) // 2] <= 2


def test_a_second_prompt_compiles_nothing(device):
    model = llama()
    moved, options = copy.deepcopy(model).to(device), {"min_new_tokens": 12, "max_new_tokens": 12, "pad_token_id": 0}
    for length in (7, 10):
        prompt, before = torch.randint(1, 50, (1, length)), compiles()
        assert torch.equal(moved.generate(prompt.to(device), **options).cpu(), model.generate(prompt, **options))
    assert compiles() == before


@pytest.mark.parametrize("length, cache", [(3, "static"), (4, None)])
def test_the_step_for_a_token_is_compiled_once(device, length, cache):
    model, prompt, counts = llama(), torch.randint(1, 50, (1, length)), []
    options = {"min_new_tokens": 6, "max_new_tokens": 6, "pad_token_id": 0, "cache_implementation": cache}
    expected = model.generate(prompt, **options)
    model.to(device).register_forward_pre_hook(lambda *_: counts.append(compiles()))
    assert torch.equal(model.generate(prompt.to(device), **options).cpu(), expected)
    assert counts[3] == counts[5]


def test_a_window_that_moves_along_with_a_length_keeps_its_executable(device):
    table, counts = torch.randn(40, 3), []
    moved = table.to(device)
    for start in range(2, 30):
        x = torch.randn(5 + start % 3, 3)
        total = (x.to(device) * moved[start]).sum().item()
        assert total == pytest.approx((x * table[start]).sum().item(), abs=1e-5)
        counts.append(compiles())
    assert counts[1] == counts[-1]


def test_nor_does_a_prompt_after_one_whose_text_was_never_read(device):
    sizes = {"vocab_size": 50, "n_embd": 16, "n_layer": 1, "n_head": 2, "bos_token_id": 1, "eos_token_id": None}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).eval().to(device)
    prompts = [torch.randint(1, 50, (1, length)).to(device) for length in (7, 10, 9)]
    for prompt in prompts[:2]:
        model.generate(prompt, min_new_tokens=4, max_new_tokens=4, pad_token_id=0).cpu()
    before = compiles()
    for prompt in prompts:
        model.generate(prompt, min_new_tokens=4, max_new_tokens=4, pad_token_id=0)
    assert compiles() == before


def test_nor_does_a_second_batch_of_prompts_with_padding_of_their_own(device):
    sizes = {"vocab_size": 50, "n_embd": 16, "n_layer": 1, "n_head": 2, "bos_token_id": 1, "eos_token_id": None}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).eval()
    moved, options = copy.deepcopy(model).to(device), {"min_new_tokens": 6, "max_new_tokens": 6, "pad_token_id": 0}
    # The first is as long as the weights are wide.
    for length in (16, 11):
        prompts, before = torch.randint(1, 50, (2, length)), compiles()
        prompts[0, :2] = 0
        mask = (prompts > 0).long()
        tokens = moved.generate(prompts.to(device), attention_mask=mask.to(device), **options).cpu()
        assert torch.equal(tokens, model.generate(prompts, attention_mask=mask, **options))
    assert compiles() == before


def test_dropout_does_not_depend_on_the_bucket(device):
    def masks():
        torch.manual_seed(1)
        return [nn.functional.dropout(torch.ones(3, n).to(device)).cpu() for n in (5, 9, 7)]

    padded = masks()
    with lazyhlo.configure(pad_shapes=False):
        assert all(map(torch.equal, padded, masks()))


def test_an_index_within_the_padding_is_still_out_of_range(device):
    for length in (5, 9, 7):
        x = torch.arange(length, dtype=torch.float32).to(device)
        assert x[x.long().flip(0)].sum().item() == sum(range(length))
        with pytest.raises(IndexError):
            x[(x + 1).long()].sum().item()
