"""The device's random state: a seed and a count of draws, from which each random op gets a seed of its own."""

import threading

import torch

from lazyhlo.frontend.torch.aten.random import GOLDEN_GAMMA, MIXING_ROUNDS

_WORD = 1 << 64
_lock = threading.Lock()
# A script may call `torch.manual_seed` before it imports the device.
_seed, _draws = torch.initial_seed(), 0


def _mix(state: int) -> int:
    for shift, factor in MIXING_ROUNDS:
        state = (state ^ state >> shift) * factor % _WORD
    return state


def draw(generator: torch.Generator | None) -> int:
    """A seed that fits int64."""
    global _draws
    if generator is not None:
        return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))
    with _lock:
        _draws += 1
        return _mix((_mix(_seed) + _draws * GOLDEN_GAMMA) % _WORD) >> 1


def manual_seed(seed: int) -> None:
    global _seed, _draws
    with _lock:
        _seed, _draws = int(seed) % _WORD, 0


def initial_seed() -> int:
    return _seed


def get_rng_state(device: object = None) -> torch.Tensor:
    with _lock:
        return torch.tensor([_seed, _draws], dtype=torch.uint64, device="cpu").view(torch.uint8)


def set_rng_state(state: torch.Tensor, device: object = None) -> None:
    global _seed, _draws
    with _lock:
        _seed, _draws = state.cpu().view(torch.uint64).tolist()
