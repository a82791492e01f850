"""How a batch of crops lies in the SIMD lanes, and the threads and scratch memory that work on it."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from udctoolbox.restorers.dwformer.cpu import crops
from udctoolbox.restorers.dwformer.cpu.lanes import LANES, SUMS
from udctoolbox.restorers.dwformer.cpu.parts import Layer, aligned, pack
from udctoolbox.restorers.dwformer.cpu.sharing import Crew

LEAST_SHARE = 12_000
"""Vectors of a map for each thread. With fewer, waking it and passing data between cores cost more than it saves."""
Call = tuple[Any, ...]
"""A kernel, the arrays of which each thread has its own element, and the arguments that all share."""


class Layout:
    """Crops go ``together`` into groups. Each is cut into ``strips`` of equal width, which fill the lanes."""

    def __init__(self, shape: Sequence[int], together: int) -> None:
        count, self.channels, self.height, width = shape
        self.groups, self.together, self.strips = count // together, together, LANES // together
        self.columns = width // self.strips
        self.pixels = self.groups * self.height * self.columns
        self.bf16 = torch.is_autocast_enabled("cpu")
        strip = np.arange(LANES) % self.strips
        self.edges = np.stack([strip == 0, strip == self.strips - 1]).astype(np.float32)
        self.threads = max(1, min(torch.get_num_threads(), self.pixels * self.channels // LEAST_SHARE))
        self._crew = Crew(self.threads)
        self._waiting: list[Call] = []
        self._room: dict[object, ndarray] = {}

    @classmethod
    def fitting(cls, shape: Sequence[int]) -> Self | None:
        """None if no grouping fills the lanes exactly with strips of two columns or more."""
        count, channels, height, width = shape
        sizes = (1 << power for power in range(LANES.bit_length()))
        fits = [n for n in sizes if count % n == 0 and n * width % LANES == 0 and n * width > LANES]
        if channels % SUMS or not fits or min(height, width) < 3:
            return None
        # Wide strips have less border for their area, and narrow ones stay in the cache.
        return cls(shape, next((n for n in fits if n * width >= 8 * LANES), fits[-1]))

    def cut(self, batch: Tensor) -> ndarray:
        features, plain = self.map(), batch.detach().float().permute(0, 2, 3, 1).contiguous()
        self.queue(crops.rearrange, [], features, self._by_strip(plain), True)
        return features

    def join(self, features: ndarray) -> Tensor:
        plain = torch.empty(self.groups * self.together, self.height, self.strips * self.columns, self.channels)
        self.run(crops.rearrange, [], features, self._by_strip(plain), False)
        return plain.permute(0, 3, 1, 2)

    def _by_strip(self, plain: Tensor) -> ndarray:
        return plain.numpy().reshape(self.groups, self.together, self.height, self.strips, self.columns, -1)

    def grid(self, features: ndarray) -> ndarray:
        return features.reshape(self.groups, self.height, self.columns, -1, LANES)

    def to_lanes(self, values: ndarray) -> ndarray:
        """From (crops, any) to (groups, any, LANES)."""
        return values.reshape(self.groups, self.together, -1).transpose(0, 2, 1).repeat(self.strips, 2)

    def to_crops(self, sums: ndarray) -> ndarray:
        """From (threads, groups, any, LANES) to (crops, any, the parts of each)."""
        parts = sums.reshape(*sums.shape[:3], self.together, self.strips).transpose(1, 3, 2, 0, 4)
        return parts.reshape(self.groups * self.together, sums.shape[2], -1)

    def map(self) -> ndarray:
        return aligned(self.pixels, self.channels, LANES, make=np.empty)

    def sums(self, *shape: int) -> ndarray:
        return aligned(self.threads, *shape)

    def room(self, name: str, *shape: int) -> ndarray:
        """Each thread's scratch of lanes, which starts as zeros and is kept from call to call."""
        if (key := (name, shape)) not in self._room:
            self._room[key] = self.sums(*shape, LANES)
        return self._room[key]

    def inputs(self, name: str, *shape: int) -> ndarray:
        """Scratch for pixels, in the precision that the layers take."""
        return self.room(name, *shape[:-1], shape[-1] // 2).view(np.int32) if self.bf16 else self.room(name, *shape)

    def chunks(self, name: str, channels: int) -> ndarray:
        """Scratch for the two factors of a weight's gradient."""
        room = self.room(name, 2, channels, crops.CHUNK // (1 + self.bf16) + 1)
        return room.view(np.int32) if self.bf16 else room

    def layer(self, weight: ndarray, bias: ndarray | None = None) -> Layer:
        return pack(weight, np.zeros(len(weight), np.float32) if bias is None else bias, self.bf16)

    def queue(self, *call: Any) -> None:
        """A kernel over pixels that can wait for the next ``run``. Waking the threads takes as long as a small one."""
        self._waiting.append(call)

    def run(self, *call: Any, items: int | None = None) -> None:
        """A kernel over pixels, or over other ``items``, for which all pixels must be done."""
        calls, self._waiting = self._waiting, []
        if items is None:
            self._share(self.pixels, [*calls, call])
        else:
            self._share(self.pixels, calls)
            self._share(items, [call])

    def _share(self, items: int, calls: list[Call]) -> None:
        """Each thread has a fixed share of the items, so that sums repeat exactly."""

        def work(thread: int) -> None:
            start, stop = items * thread // self.threads, items * (thread + 1) // self.threads
            for kernel, own, *shared in calls:
                kernel(start, stop, *(array[thread] for array in own), *shared)

        if calls:
            self._crew.each(work)
