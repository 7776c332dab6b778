"""`RULES`, with every family of operators entered."""

from lazyhlo.frontend.torch.aten import (  # noqa: F401
    activations,
    arithmetic,
    convolution,
    counting,
    ctc,
    embedding_bag,
    experts,
    factories,
    factorisations,
    functions,
    indexing,
    losses,
    matrices,
    movement,
    normalization,
    pooling,
    random,
    reductions,
    resampling,
    sequences,
    sorting,
)
from lazyhlo.frontend.torch.aten.table import RULES

__all__ = ["RULES"]
