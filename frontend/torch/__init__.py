"""PyTorch on a device named `lazyhlo`.

A tensor on the device is a plain `torch.Tensor` whose storage holds a node of the tape instead of memory. PyTorch
itself therefore keeps track of views, versions and tied weights. An op travels like this:

    backend.py     registers the device, and a kernel for each op as `routing.py` decides
    dispatch.py    flattens the arguments once and looks up a plan by their signature
    plans.py       on a miss, joins the op's rule from `aten/` with the views of `strides.py` in one JAX function
    recorder.py    traces that function once, and records it on the tape at each call
    checking/      settles the rule's conditions on values, such as an index being in range, before the op returns
"""

from importlib.util import find_spec
from typing import Any

from lazyhlo.frontend.torch.errors import MissingTorchError

if find_spec("torch") is None:
    raise MissingTorchError(
        'lazyhlo.torch needs the extra lazyhlo[torch]; in the checkout, run: pip install ".[torch]"'
    )


def shard(x: Any, sharding: Any) -> Any:
    """What `lazyhlo.shard` does with a PyTorch tensor."""
    from lazyhlo.frontend.torch.sharding import shard as shard_tensor

    return shard_tensor(x, sharding)
