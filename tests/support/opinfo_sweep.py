"""Compare the device with CPU on PyTorch's own OpInfo samples.

    python tests/support/opinfo_sweep.py [--samples N] [--dtype NAME] [--gradients] [NAME ...]

Prints each op that does not simply agree, then the totals. Exits with 1 if any value is wrong.
"""

import argparse
import random
import warnings
from collections import Counter

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

import lazyhlo.torch

# Their values are random or unspecified, so only shapes and dtypes are compared, and they are not counted as agreeing.
UNSPECIFIED = [
    "bernoulli",
    "cauchy",
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "exponential",
    "geometric",
    "log_normal",
    "multinomial",
    "new_empty",
    "new_empty_strided",
    "normal",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "uniform",
    "nn.functional.alpha_dropout",
    "nn.functional.dropout",
    "nn.functional.dropout2d",
    "nn.functional.dropout3d",
    "nn.functional.feature_alpha_dropout",
    "nn.functional.fractional_max_pool2d",
    "nn.functional.fractional_max_pool3d",
    "nn.functional.multi_head_attention_forward",
    "nn.functional.rrelu",
    "pca_lowrank",
    "svd_lowrank",
]
# Relative and absolute. PyTorch's defaults are for the same kernel on two runs, not for two orders of summation.
TOLERANCES = {torch.bfloat16: (3e-2, 3e-2), torch.float16: (4e-3, 4e-3), torch.float64: (1e-7, 1e-7)}
DEFAULT_TOLERANCE = 1e-4, 1e-4
# These take a tensor that must stay on CPU on every device.
CPU_ARGUMENTS = {"tensor_split": 1}
# These results are vectors whose signs PyTorch leaves open, so their magnitudes are compared.
VECTORS = {"linalg.eigh": (1,), "linalg.svd": (0, 2), "svd": (0, 2)}


def full_name(op):
    return f"{op.name}.{op.variant_test_name}".rstrip(".")


def ops_for(dtype, names=()):
    return [
        op for op in op_db if op.supports_dtype(dtype, "cpu") and (not names or {op.name, full_name(op)} & {*names})
    ]


def _moved(value, device):
    """A copy with the same strides into an equal storage."""
    if isinstance(value, torch.Tensor):
        whole = torch.empty(0, dtype=value.dtype).set_(value.untyped_storage()).to(device, copy=True)
        view = whole.as_strided(value.shape, value.stride(), value.storage_offset())
        return (view.conj() if value.is_conj() else view).detach().requires_grad_(value.requires_grad)
    return device if value in ("cpu", torch.device("cpu")) else value


def _run(op, sample, device, gradients):
    args, kwargs = tree_map(lambda x: _moved(x, device) if isinstance(x, torch.Tensor | str | torch.device) else x,
                            ([sample.input, *sample.args], sample.kwargs))  # fmt: skip
    if op.name in CPU_ARGUMENTS:
        args[CPU_ARGUMENTS[op.name]] = sample.args[CPU_ARGUMENTS[op.name] - 1]
    results = tree_leaves(op(*args, **kwargs))
    if op.name == "topk" and not (*args, None, None, None, True)[4]:
        results = [results[0].sort(args[2]).values]
    if op.name in VECTORS:
        results = [y.abs() if position in VECTORS[op.name] else y for position, y in enumerate(results)]
    inputs = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    leaves = [x for x in inputs if x.requires_grad]
    outputs = [y for y in results if isinstance(y, torch.Tensor) and y.requires_grad]
    if gradients and leaves and outputs:
        weights = [torch.arange(y.numel()).cos().reshape(y.shape).to(y.device, y.dtype) for y in outputs]
        results += torch.autograd.grad(outputs, leaves, weights, allow_unused=True)
    return results + inputs


def _is_random(op, sample):
    return op.name in UNSPECIFIED or sample.kwargs.get("dropout_p")


def _compare(actual, expected, dtype, values):
    rtol, atol = TOLERANCES.get(dtype, DEFAULT_TOLERANCE)
    for got, wanted in zip(actual, expected, strict=True):
        if isinstance(wanted, torch.Tensor):
            got = got.detach().cpu()
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), (
                f"{got.shape} {got.dtype}, not {wanted.shape} {wanted.dtype}"
            )
        if values:
            exact = isinstance(wanted, torch.Tensor) and not (wanted.is_floating_point() or wanted.is_complex())
            torch.testing.assert_close(
                got, wanted, rtol=0 if exact else rtol, atol=0 if exact else atol, equal_nan=True
            )


def check(op, dtype=torch.float32, limit=None, gradients=False):
    """The verdict, and its reason: agrees, random, falls back, raises, wrong, or skipped."""
    torch.manual_seed(0)
    gradients = gradients and op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    samples = list(op.sample_inputs("cpu", dtype, requires_grad=gradients))
    if limit and len(samples) > limit:
        samples = random.Random(0).sample(samples, limit)
    before, pairs = Counter(lazyhlo.torch.fallbacks()), []
    for sample in samples:
        try:
            expected = _run(op, sample, "cpu", gradients)
        except Exception:
            continue
        try:
            pairs.append((sample, _run(op, sample, lazyhlo.torch.device(), gradients), expected))
        except Exception as error:
            return "raises", f"{type(error).__name__}: {error} for {sample.summary()}"
    for sample, actual, expected in pairs:
        try:
            lazyhlo.torch.sync()  # The first computes all samples in one executable.
            _compare(actual, expected, dtype, values=not _is_random(op, sample))
        except AssertionError as error:
            return "wrong", f"{error} for {sample.summary()}"
        except Exception as error:
            return "raises", f"{type(error).__name__}: {error} for {sample.summary()}"
    if fell_back := Counter(lazyhlo.torch.fallbacks()) - before:
        return "falls back", " ".join(fell_back)
    return ("skipped" if not pairs else "random" if op.name in UNSPECIFIED else "agrees"), ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="ops to check (default: all)")
    parser.add_argument("--samples", type=int, help="at most this many samples of each op (default: all)")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--gradients", action="store_true", help="compare gradients too")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    dtype, totals = getattr(torch, options.dtype), Counter()
    for op in ops_for(dtype, options.names):
        verdict, reason = check(op, dtype, options.samples, options.gradients)
        totals[verdict] += 1
        if verdict != "agrees":
            print(f"{verdict:10} {full_name(op)}  {' '.join(reason.split())[:400]}", flush=True)
    print(", ".join(f"{verdict}: {count}" for verdict, count in totals.most_common()))
    raise SystemExit(bool(totals["wrong"]))


if __name__ == "__main__":
    main()
