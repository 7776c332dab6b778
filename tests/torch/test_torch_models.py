"""Whole architectures, tiny and randomly initialised, against CPU."""

import copy
import itertools

import pytest
import torch
from torch import nn

from lazyhlo.torch import sync

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.usefixtures("no_fallback")
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}


def text():
    ids, mask = torch.randint(2, 50, (2, 7)), torch.ones(2, 7, dtype=torch.long)
    mask[1, 5:] = 0
    return {"input_ids": ids, "attention_mask": mask, "labels": ids}


def images():
    return {"pixel_values": torch.randn(4, 3, 32, 32), "labels": torch.tensor([0, 1, 1, 0])}


def gpt2():
    config = transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config).eval()


MODELS = {
    "gpt2": lambda: (gpt2(), text()),
    "vit": lambda: (transformers.ViTForImageClassification(transformers.ViTConfig(image_size=32, **SMALL)), images()),
    "resnet": lambda: (
        transformers.ResNetForImageClassification(
            transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
        ),
        images(),
    ),
}


def assert_same_state(model, reference):
    def state(module):
        return module.state_dict(), {name: parameter.grad for name, parameter in module.named_parameters()}

    torch.testing.assert_close(state(model), state(reference), check_device=False, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_outputs_gradients_and_buffers(device, name):
    reference, batch = MODELS[name]()
    model = copy.deepcopy(reference).to(device)
    actual, expected = model(**{key: x.to(device) for key, x in batch.items()}), reference(**batch)
    actual.loss.backward()
    expected.loss.backward()
    sync()
    torch.testing.assert_close(actual.logits.cpu(), expected.logits, rtol=1e-4, atol=1e-4)
    assert_same_state(model, reference)


@pytest.mark.filterwarnings("ignore")
def test_a_seeded_part_of_the_sweep_over_architectures(device):
    from transformers_sweep import check, shuffled

    verdicts = ((name, *check(name)) for name in shuffled())
    compared = list(itertools.islice((each for each in verdicts if each[1] != "skipped"), 2))
    assert [verdict for _, verdict, _ in compared] == ["agrees"] * 2, compared


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_networks(device, kind):
    reference, x = kind(3, 4, bidirectional=True, batch_first=True), torch.randn(2, 6, 3)
    model = copy.deepcopy(reference).to(device)
    outputs = [module(x.to(on))[0] for module, on in ((model, device), (reference, "cpu"))]
    for output in outputs:
        output.square().sum().backward()
    sync()
    torch.testing.assert_close(*outputs, check_device=False)
    assert_same_state(model, reference)


def test_transformer_layers_at_inference(device):
    reference = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    model, x = copy.deepcopy(reference).to(device), torch.randn(2, 4, 8)
    padding = torch.tensor([[False] * 4, [False, False, True, True]])
    with torch.no_grad():
        actual = model(x.to(device), src_key_padding_mask=padding.to(device)).cpu()
    torch.testing.assert_close(actual[~padding], reference(x, src_key_padding_mask=padding)[~padding])


def test_generate(device):
    reference, prompt = gpt2(), torch.tensor([[5, 6, 7]])
    model = copy.deepcopy(reference).to(device)
    settings = {"max_new_tokens": 3, "do_sample": False, "pad_token_id": 0}
    assert model.generate(prompt.to(device), **settings).tolist() == reference.generate(prompt, **settings).tolist()


def test_save_pretrained_keeps_one_copy_of_tied_weights(device, tmp_path):
    model = gpt2().to(device)
    model.save_pretrained(tmp_path)
    loaded = transformers.GPT2LMHeadModel.from_pretrained(tmp_path)
    assert loaded.lm_head.weight is loaded.transformer.wte.weight
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), check_device=False)


def test_a_loaded_model_switches_between_training_and_evaluation(tmp_path):
    config = transformers.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2, n_positions=8)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    model = transformers.GPT2LMHeadModel.from_pretrained(tmp_path)
    ids = torch.randint(2, 50, (2, 7))
    expected = model(ids).logits
    model.to("lazyhlo").train().eval()
    torch.testing.assert_close(model(ids.to("lazyhlo")).logits.cpu(), expected)
