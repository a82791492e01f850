"""Random numbers that depend on a key alone."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from udctoolbox.core.devices import Device


def derive_seed(*key: int | str) -> int:
    """A seed for a key such as ``(seed, "crop", step)``; different keys give independent streams."""
    words = [zlib.crc32(part.encode()) if isinstance(part, str) else part % 2**64 for part in key]
    return int(np.random.SeedSequence([len(words), *words]).generate_state(1, np.uint64)[0] >> 1)


@contextmanager
def seeded(*key: int | str, device: Device = "cpu") -> Iterator[None]:
    """Make torch's random numbers on the CPU and on ``device`` a function of ``key``, then put the old state back."""
    gpus = [device] if torch.device(device or "cpu").type == "cuda" else []
    with torch.random.fork_rng(devices=gpus, device_type="cuda"):
        seed = derive_seed(*key)
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield
