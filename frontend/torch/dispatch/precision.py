"""The precision of float32 products, as PyTorch's settings for CUDA ask. XLA's default would be TF32 or bfloat16."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from lazyhlo.frontend.torch.aten.table import Spec
from lazyhlo.frontend.torch.torch_adapter import fp32_precision


def asked() -> tuple[str, str]:
    """JAX's names for the precision of matrix products, and for that of convolutions."""
    products = "high" if fp32_precision("cuda", "matmul") == "tf32" else "highest"
    # Only CPU's setting tells `set_float32_matmul_precision("medium")` from "high".
    if products == "high" and fp32_precision("mkldnn", "matmul") == "bf16":
        products = "default"
    return products, "high" if fp32_precision("cuda", "conv") == "tf32" else "highest"


def applied(function: Callable[..., Any], types: Sequence[Spec], name: str) -> Callable[..., Any]:
    """The function of the op `name`, with its products at the precision that is asked for when it is called."""
    is_single = any(spec.dtype in ("float32", "complex64") for spec in types)

    def precise(*operands: Any) -> Any:
        with jax.default_matmul_precision(asked()["convolution" in name] if is_single else "default"):
            return function(*operands)

    return precise
