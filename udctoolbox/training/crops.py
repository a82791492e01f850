"""Real and simulated crops as a ``torch.utils.data.Dataset``, for a training loop of the user's own."""

import os
import platform
import shutil
import uuid
import weakref
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import BaseFileLock, FileLock, Timeout
from torch import Tensor
from torch.utils.data import Dataset

from udctoolbox.core.caches import digest
from udctoolbox.core.devices import placed
from udctoolbox.core.files import PathLike, cache_dir, make_folder
from udctoolbox.data.cache import cache_pairs, save_array
from udctoolbox.data.pairs import declared_space
from udctoolbox.errors import InputError
from udctoolbox.generators.base import Generator
from udctoolbox.generators.simulation import DEFAULT_SIZE, Simulation
from udctoolbox.io.images import to_pixels
from udctoolbox.training.batches import Batches, RealFrames, SimulatedFrames
from udctoolbox.training.datasets import Splits, check_crop_size, find_splits, fit_scenes
from udctoolbox.training.settings import parse
from udctoolbox.training.setup import fit_simulation
from udctoolbox.zoo.loading import ModelLike, load_as


class Crops(Dataset[tuple[Tensor, ...]]):
    """Random crops ``(degraded, clean)``, each float32 (C, H, W). An item depends on the seed, epoch and index alone.

    Args:
        data: A folder of pairs, whose training split is used whole. Without it, every crop is simulated.
        generator: A calibrated camera or any other generator. Without it, every crop is real.
        photos: Clean photos for the generator; by default its scenes are procedural.
        length: Crops in an epoch.
        masks: Whether an item also has a mask (1, H, W) of the pixels that count. Aligned pairs need it.
        simulate: Keys of a config's ``simulate``. Here ``pool`` is the number of frames simulated for an epoch.
    """

    def __init__(
        self,
        data: PathLike | None = None,
        generator: ModelLike | None = None,
        *,
        photos: PathLike | None = None,
        crop_size: int = 256,
        length: int = 4096,
        seed: int = 0,
        flips: bool = False,
        turns: bool = False,
        masks: bool = False,
        display: str | None = None,
        simulate: Mapping[str, Any] | None = None,
    ) -> None:
        options = {"ratio": 0.5 if data else 1.0, "pool": 32, **(simulate or {})}
        if generator is None and (data is None or photos or simulate):
            raise InputError("Crops needs `data`, a `generator` or both, and `photos` and `simulate` need a generator.")
        if (data is None and options["ratio"] != 1) or "refresh" in options:
            raise InputError("A simulate['ratio'] below 1 needs `data`, and set_epoch takes the place of 'refresh'.")
        if length < 1 or (data and not Path(data).is_dir()):
            raise InputError("length must be positive." if length < 1 else f"There is no dataset folder {data}.")
        model = None if generator is None else deepcopy(placed(load_as(Generator, generator), "cpu"))
        config: dict[str, Any] = dict(
            model=None, task={}, optimizer={}, steps=1, batch_size=1, crop_size=crop_size, seed=seed
        )
        config |= dict(flips=flips, turns=turns, simulate=options | {"generator": model})
        self.settings = settings = parse(config | {"data": dict(train=data and str(data), display=display)})
        self.length, self.masks = length, masks
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # which persistent workers see change
        self._folder, lock = _claim_folder()
        weakref.finalize(self, _remove, self._folder, lock, os.getpid())

        train, val = find_splits(settings)
        if model and (space := declared_space(train)) not in (None, model.info.input_space):
            raise InputError(f"The pairs are {space}, but the generator makes {model.info.input_space} images.")
        if not masks and any(pair.mask for pair in train):
            raise InputError(f"The pairs in {data} are aligned, so only some pixels count. Pass masks=True.")
        self._pairs = cache_pairs(train if settings.simulated_share < 1 else [], self._folder)
        check_crop_size(self._pairs, crop_size)
        self._simulation = None
        if model and settings.simulated_share:
            splits = Splits(self._pairs, cache_pairs((val or []) if photos else [], self._folder), [])
            splits.encoding = train[0].encoding if train else "unit"
            size = settings.simulate.frame_size or model.frame_size or DEFAULT_SIZE
            simulation = Simulation(model, photos or settings.simulate.photos, seed=seed, size=size)
            self._simulation = fit_simulation(simulation, settings, splits)
            channels = fit_scenes(self._simulation, splits, self._folder) | {pair.shape[2] for pair in self._pairs}
            if len(channels) > 1 and self._simulation.own_share < 1:
                raise InputError("The scenes and the pairs differ in their channels. Give `photos` like the pairs.")
        self._batches: tuple[int, Batches] | None = None

    def set_epoch(self, epoch: int) -> None:
        """Move on to other crops and other simulated frames. Call it before iterating, as for a DistributedSampler."""
        if epoch != self._epoch:
            shutil.rmtree(self._frames_of(int(self._epoch)), ignore_errors=True)
            self._epoch.fill_(epoch)
            self._batches = None

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        index, epoch = range(self.length)[index], int(self._epoch)
        if self._batches is None or self._batches[0] != epoch:
            pool, real = self.settings.simulate.pool, RealFrames(self._pairs, _unchanged, torch.device("cpu"))
            simulated = (
                _SharedFrames(self._simulation, pool, epoch, self._frames_of(epoch)) if self._simulation else None
            )
            self._batches = epoch, Batches(self.settings, real, simulated)
        batch = self._batches[1].draw(epoch, index)
        mask = torch.ones_like(batch.clean[:, :1]) if batch.mask is None else batch.mask
        return tuple(tensor[0].contiguous() for tensor in (batch.degraded, batch.clean, mask)[: 2 + self.masks])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_batches": None}  # open files and threads stay in their process

    def _frames_of(self, epoch: int) -> Path:
        return self._folder / f"epoch-{epoch}"


class _SharedFrames(SimulatedFrames):
    """An epoch's frames. The worker that first needs one simulates it, and all map its file."""

    def __init__(self, simulation: Simulation, size: int, epoch: int, folder: Path) -> None:
        super().__init__(simulation, _unchanged, size, 1)
        self.first, self.folder = epoch * size, make_folder(folder)

    def advance(self, step: int) -> None:
        """The window stays where it is."""

    def _make(self, index: int) -> tuple[Tensor, Tensor]:
        with FileLock((path := self.folder / f"{index}.npy").with_suffix(".lock")):
            if not path.exists():
                save_array(path, np.stack([to_pixels(half, np.float16) for half in super()._make(index)]))
        degraded, clean = torch.from_numpy(np.load(path, mmap_mode="c")).permute(0, 3, 1, 2)
        return degraded, clean


def _unchanged(frame: Tensor) -> Tensor:
    return frame


def _claim_folder() -> tuple[Path, BaseFileLock]:
    """A new folder and its lock, after removing the folders that killed jobs have left.

    Each machine keeps to its own, since a cluster's file system may not share locks.
    """
    home = make_folder(cache_dir("crops") / digest(platform.node())[:8]).absolute()
    for folder in filter(Path.is_dir, home.iterdir()):
        with suppress(Timeout):
            _remove(folder, _lock(folder), os.getpid())
    lock = _lock(folder := home / uuid.uuid4().hex)  # before the folder exists, so that nobody takes it for left over
    return make_folder(folder), lock


def _lock(folder: Path) -> BaseFileLock:
    (lock := FileLock(folder.with_suffix(".lock"), thread_local=False)).acquire(blocking=False)
    return lock


def _remove(folder: Path, lock: BaseFileLock, owner: int) -> None:
    if os.getpid() == owner:  # a forked worker must leave the files to the others
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)
