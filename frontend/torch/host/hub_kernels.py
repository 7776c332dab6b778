"""Making the device known to Hugging Face's `kernels`, which `transformers` consults in `train()` and `eval()`.

It raises for a device outside its list. For one that it accepts and has no kernel for, it keeps the model's own code.
"""

import sys
from typing import Any

from lazyhlo.frontend.torch.host.torch_adapter import NAME

_HOMES = ("kernels._internals.layer.kernelize", "kernels.layer.kernelize")


def introduce_device() -> None:
    """Does nothing unless that library is loaded."""
    for home in _HOMES:
        module: Any = sys.modules.get(home)
        validate = getattr(module, "_validate_device_type", None)
        if validate is not None and not isinstance(validate, _AlsoOurs):
            module._validate_device_type = _AlsoOurs(validate)


class _AlsoOurs:
    def __init__(self, validate: Any) -> None:
        self.validate = validate

    def __call__(self, device_type: str) -> None:
        if device_type != NAME:
            self.validate(device_type)
