"""`torch.lazyhlo`: what PyTorch expects of each device's module, in the manner of `torch.cuda`."""

import contextlib

import torch

from lazyhlo.frontend.torch.dispatch import recorder
from lazyhlo.frontend.torch.host import forks
from lazyhlo.frontend.torch.tensor.seeds import get_rng_state, initial_seed, manual_seed, set_rng_state  # noqa: F401

manual_seed_all = manual_seed
# `torch.utils.checkpoint` saves the random state only of devices that say this.
_initialized = True


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def _is_in_bad_fork() -> bool:
    return False


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def device(_index: object) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def set_device(_index: object) -> None:
    """There is only one."""


def current_stream(device: object = None) -> torch.Stream:
    """There is only one. `torch.distributed.checkpoint` asks for it, even to save tensors that are on CPU."""
    return torch.accelerator.current_stream()


def stream(_stream: object) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def synchronize(device: object = None) -> None:
    forks.require_open()
    recorder.mark_step()
    recorder.wait()


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.bfloat16, torch.float16]
