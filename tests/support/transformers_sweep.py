"""Compare the device with CPU on the architectures of `transformers`, each from a tiny random configuration.

    python tests/support/transformers_sweep.py [--count N] [NAME ...]

Each model runs forward and backward, without dropout, and takes one step of SGD. Its loss, logits, gradients and new
weights are compared. Prints a verdict for each architecture, then the totals. Exits with 1 if any value is wrong.
XLA_FLAGS=--xla_backend_optimization_level=0 makes it much quicker.
"""

import argparse
import copy
import random
import warnings
from collections import Counter

import torch
import transformers
from transformers.models.auto import modeling_auto

import lazyhlo.torch

TASKS = {
    "CTC": "audio",
    "IMAGE_CLASSIFICATION": "image",
    "CAUSAL_LM": "text",
    "MASKED_LM": "text",
    "SEQ_TO_SEQ_CAUSAL_LM": "text",
}
# By name, the task's class and its kind of input. A later task replaces an earlier one.
ARCHITECTURES = {
    name: (model if isinstance(model, str) else model[0], kind)
    for task, kind in TASKS.items()
    for name, model in getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES").items()
}
_SIZES = {
    1: """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers num_decoder_layers n_group
        num_encoder_layers topk_group n_shared_experts pad_token_id pad_index""",
    2: """num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads eos_token_id
        num_key_value_heads num_experts_per_tok bos_token_id decoder_start_token_id num_conv_pos_embedding_groups""",
    4: "num_experts num_local_experts n_routed_experts moe_num_experts num_conv_pos_embeddings rotary_dim",
    8: "qk_rope_head_dim qk_nope_head_dim kv_lora_rank q_lora_rank patch_size",
    16: "head_dim d_kv d_head v_head_dim",
    32: """hidden_size n_embd d_model dim emb_dim embedding_size word_embed_proj_dim image_size intermediate_size d_ff
        ffn_dim ffn_hidden_size n_inner d_inner hidden_dim encoder_ffn_dim decoder_ffn_dim moe_intermediate_size dff
        shared_expert_intermediate_size shared_intermediate_size pooler_hidden_size output_hidden_size""",
    64: "vocab_size decoder_vocab_size src_vocab_size tgt_vocab_size max_position_embeddings n_positions",
}
TINY = {name: size for size, names in _SIZES.items() for name in names.split()} | {"first_k_dense_replace": 0}
MOST_PARAMETERS = 500_000
# Of a tensor's largest element. A gradient that is zero but for rounding is held to a hundredth of that of all.
TOLERANCE = 1e-3


def tiny(config):
    """A configuration of the same class, with each size that `TINY` knows made small."""
    sizes = {name: TINY[name] for name, value in config.to_dict().items() if name in TINY and isinstance(value, int)}
    for name, value in vars(config).items():
        if isinstance(value, transformers.PreTrainedConfig):
            sizes[name] = tiny(value).to_dict()
        elif name == "conv_dim":
            sizes[name] = [8] * len(value)
    return type(config)(**sizes)


def build(name):
    """A tiny model, and a batch for it."""
    model_class, kind = ARCHITECTURES[name]
    model_class = getattr(transformers, model_class)
    config = tiny(model_class.config_class())
    with torch.device("meta"):
        if (count := model_class(copy.deepcopy(config)).num_parameters()) > MOST_PARAMETERS:
            raise ValueError(f"it still has {count} parameters")
    torch.manual_seed(0)
    ids = torch.randint(3, 32, (2, 8))
    if kind == "text":
        batch = {"input_ids": ids, "attention_mask": (torch.arange(8) < torch.tensor([[8], [6]])).long(), "labels": ids}
    elif kind == "image":
        batch = {"pixel_values": torch.randn(2, 3, 32, 32), "labels": torch.tensor([0, 1])}
    else:
        batch = {"input_values": torch.randn(2, 4000), "labels": ids[:, :3]}
    return model_class(config).eval(), batch


def step(model, batch, device):
    """Groups of tensors by name: the outputs, the gradients, and the weights after the update."""
    torch.manual_seed(0)
    output = model.to(device)(**{name: x.to(device) for name, x in batch.items()})
    output.loss.backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    weights = dict(model.named_parameters())
    gradients = {f"{name}.grad": x.grad for name, x in weights.items() if x.grad is not None}
    return {"loss": output.loss}, {"logits": output.logits}, gradients, weights


def differences(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        scales = {name: x.detach().nan_to_num(0, 0, 0).abs().max() for name, x in wanted.items() if x.numel()}
        yield from got.keys() ^ wanted.keys()
        for name in scales.keys() & got.keys():
            limit = TOLERANCE * float(max(scales[name], max(scales.values()) / 100))
            if not torch.allclose(got[name].detach().cpu(), wanted[name], rtol=0, atol=limit):
                yield name


def check(name):
    """The verdict, and its reason: agrees, falls back (and agrees), raises, wrong, or skipped."""
    try:
        model, batch = build(name)
        expected = step(copy.deepcopy(model), batch, "cpu")
        if not all(x.isfinite().all() for group in expected[::2] for x in group.values()):
            raise ValueError("its loss or gradients are not finite on CPU")
    except Exception as error:
        return "skipped", f"{type(error).__name__}: {error}"
    before = Counter(lazyhlo.torch.fallbacks())
    try:
        actual = step(model, batch, lazyhlo.torch.device())
        lazyhlo.torch.sync()
        if wrong := sorted(differences(actual, expected)):
            return "wrong", " ".join(wrong)
    except Exception as error:
        return "raises", f"{type(error).__name__}: {error}"
    fell_back = Counter(lazyhlo.torch.fallbacks()) - before
    return "falls back" if fell_back else "agrees", " ".join(fell_back)


def shuffled():
    return random.Random(0).sample(sorted(ARCHITECTURES), len(ARCHITECTURES))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="architectures to check (default: all, in a seeded order)")
    parser.add_argument("--count", type=int, help="stop when this many have been compared")
    options = parser.parse_args()
    if unknown := sorted(set(options.names) - set(ARCHITECTURES)):
        parser.error(f"unknown architectures: {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    totals = Counter()
    for name in options.names or shuffled():
        if totals.total() - totals["skipped"] == options.count:
            break
        verdict, reason = check(name)
        totals[verdict] += 1
        print(f"{verdict:10} {name}  {' '.join(reason.split())[:300]}", flush=True)
    print(", ".join(f"{verdict}: {count}" for verdict, count in totals.most_common()))
    raise SystemExit(bool(totals["wrong"]))


if __name__ == "__main__":
    main()
