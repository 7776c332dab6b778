"""PyTorch on lazyhlo. Importing this module adds the device; see docs/pytorch.md."""

from lazyhlo.frontend.torch.capture.export import from_exported
from lazyhlo.frontend.torch.dispatch.fallback import fallbacks
from lazyhlo.frontend.torch.host.backend import device, sync

__all__ = ["device", "fallbacks", "from_exported", "sync"]
