"""`torch.autocast("lazyhlo")`: products run in the lower precision, and ops that need range run in float32."""

import functools
from typing import Any

import torch

from lazyhlo.frontend.torch.torch_adapter import (
    NAME,
    Op,
    hide_from_dynamo,
    tree_leaves,
    tree_map_only,
    without_autocast,
)

_LOWERED = """addbmm addmm addmv baddbmm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d.input
    conv_transpose3d.input convolution einsum gru_cell linalg_multi_dot linear lstm_cell matmul mm mv prelu
    rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention"""
_FLOAT32 = """binary_cross_entropy binary_cross_entropy_with_logits cdist cosine_embedding_loss cosine_similarity
    cross_entropy_loss cumprod cumsum exp expm1 group_norm huber_loss kl_div l1_loss layer_norm linalg_vector_norm log
    log10 log1p log2 log_softmax.int logsumexp mse_loss nll_loss nll_loss_nd pow.Tensor_Scalar pow.Tensor_Tensor prod
    reciprocal rsqrt smooth_l1_loss softmax.int softplus sum sum.dim_IntList"""
_WIDEST = "bilinear dot grid_sampler index_put scatter_add tensordot"


def _is_eligible(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.device.type == NAME and x.is_floating_point() and x.element_size() < 8


def _widest(arguments: Any) -> torch.dtype:
    dtypes = {x.dtype for x in tree_leaves(arguments) if _is_eligible(x)}
    return dtypes.pop() if len(dtypes) == 1 else torch.float32


def _cast_and_call(op: Op, choose: Any, *args: Any, **kwargs: Any) -> Any:
    dtype = choose((args, kwargs))
    with without_autocast():
        args, kwargs = tree_map_only(torch.Tensor, lambda x: x.to(dtype) if _is_eligible(x) else x, (args, kwargs))
        return op(*args, **kwargs)


def register(aten: torch.library.Library, every_op: torch.library.Library) -> None:
    every_op.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    policies = {_LOWERED: lambda _: torch.get_autocast_dtype(NAME), _FLOAT32: lambda _: torch.float32, _WIDEST: _widest}
    for names, choose in policies.items():
        for name in names.split():
            packet, _, overload = name.partition(".")
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            aten.impl(op, functools.partial(_cast_and_call, op, choose), "AutocastPrivateUse1")
    hide_from_dynamo(_cast_and_call)
    torch.set_autocast_dtype(NAME, torch.bfloat16)
