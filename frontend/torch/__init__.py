"""PyTorch on a device named `lazyhlo`.

A tensor on the device is a plain `torch.Tensor` whose storage holds a node of the tape instead of memory. PyTorch
itself therefore keeps track of views, versions and tied weights. An op travels like this:

    host/backend.py          registers the device, and a kernel for each op as `dispatch/routing.py` decides
    dispatch/kernel.py       flattens the arguments once and looks up a traced op by their signature
    dispatch/traced_ops.py   on a miss, joins the op's rule from `aten/` with its operands' views in one JAX function
    dispatch/recorder.py     traces that function once, and records it on the tape at each call
    dispatch/checking/       settles the rule's conditions on values, such as an index being in range
"""

from importlib.util import find_spec

from lazyhlo.runtime.errors import MissingExtraError

if find_spec("torch") is None:
    raise MissingExtraError(
        'lazyhlo.torch needs the extra lazyhlo[torch]; in the checkout, run: pip install ".[torch]"'
    )

import torch

OLDEST, NEWEST = (2, 11), (2, 14)
# The device relies on private names, and registering it cannot be undone.
if not OLDEST <= tuple(map(int, torch.__version__.split(".")[:2])) <= NEWEST:
    raise MissingExtraError(
        "lazyhlo.torch needs PyTorch {}.{} to {}.{}, but this is {}".format(*OLDEST, *NEWEST, torch.__version__)
    )
