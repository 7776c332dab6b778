"""The seeds of random ops. They come from CPU's generator, so whatever saves or restores that covers the device too."""

import torch

from lazyhlo.frontend.torch.torch_adapter import DEVICE, CpuGenerator


class Generator(CpuGenerator):
    """What `torch.Generator("lazyhlo")` gives: a source of seeds that says it is on the device."""

    device = DEVICE

    def __reduce__(self) -> tuple[object, ...]:
        return Generator, (), super().__reduce__()[2]

    def clone_state(self) -> "Generator":
        return Generator().set_state(self.get_state())  # type: ignore[no-any-return]


def draw(generator: torch.Generator | None) -> int:
    """A seed that fits int64."""
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))
