"""Choosing a run's training and validation pairs."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from udctoolbox.data.cache import CachedPair, cache_pairs
from udctoolbox.data.encodings import ENCODINGS
from udctoolbox.data.images import Picture, to_pixels, write_picture
from udctoolbox.data.layouts import TRAINING, VALIDATION, clip_of, find_set, require_set
from udctoolbox.data.pairs import Pair, without
from udctoolbox.errors import InputError
from udctoolbox.generators.simulation import Simulation
from udctoolbox.registry import GENERATORS
from udctoolbox.training.settings import Data, Settings

_MOST_HELD_OUT = 20


@dataclass
class Splits:
    """Pairs to train and to validate on. They share no clean image."""

    train: list[CachedPair]
    val: list[CachedPair]
    notes: list[str]
    encoding: str = "unit"
    """What the cached pairs were decoded from."""


def find_splits(data: Data) -> tuple[list[Pair], list[Pair] | None]:
    """The training pairs, and the validation pairs unless they must be held out. No image is read."""
    if data.train is None or not Path(data.train).is_dir():
        missing = f"There is no dataset in {data.train}." if data.train else "This config names no dataset."
        remedy = "Give a folder of pairs with --data, or try the config on simulated pairs with --demo."
        raise InputError(" ".join(filter(None, (missing, data.source, remedy))))
    if data.peak != 1 and data.encoding not in (None, "unit"):
        raise InputError(f"The encoding {data.encoding} brings images to run from 0 to 1, so data.peak must be 1.")
    found = require_set(data.train, TRAINING, data.display)
    encoding = data.encoding or (found.encoding() if data.peak == 1 else "unit")
    train = without(found.pairs(data.peak, encoding), data.exclude)
    if data.val == "none":
        return train, []
    if data.val is not None:
        return train, require_set(data.val, VALIDATION, data.display).pairs(data.peak, encoding)
    own = find_set(data.train, ["val"], data.display)
    return train, own.pairs(data.peak, encoding) if own else None


def load_splits(settings: Settings, cache: Path) -> Splits:
    """Read every pair into the cache, and keep validation scenes out of training."""
    train_pairs, val_pairs = find_splits(settings.data)
    train, notes = cache_pairs(train_pairs, cache), []
    if (encoding := train_pairs[0].encoding) != "unit":
        notes.append(f"Float images are taken to hold {ENCODINGS[encoding].summary}; the model will do the same.")
    if val_pairs is not None:
        val = cache_pairs(val_pairs, cache)
    elif len({pair.scene for pair in train}) == 1:
        val = []
        notes.append("There is one scene, so none is held out and the run is not validated. --val gives it data.")
    else:
        held_out = min(max(1, len(train) // 10), _MOST_HELD_OUT)
        train, val = train[:-held_out], train[-held_out:]
        clips = {clip_of(pair.name) for pair in val}  # a clip's other frames would give the held-out ones away
        train = [pair for pair in train if clip_of(pair.name) not in clips] or train
        names = ", ".join(pair.name for pair in val)
        notes.append(f"There is no validation data, so these pairs are held out: {names}. --val overrides that.")

    scenes = {pair.scene for pair in val}
    if shared := [pair.name for pair in train if pair.scene in scenes]:
        notes.append(f"Not training on pairs whose scenes are in the validation data: {', '.join(shared)}.")
        train = [pair for pair in train if pair.scene not in scenes]
    if settings.simulated_share == 1:
        train = []
    elif not train:
        raise InputError("Every training scene is in the validation data too. Give other pairs with --val.")
    for pair in train:
        if min(height := pair.shape[0], width := pair.shape[1]) < settings.crop_size:
            raise InputError(
                f"Pair {pair.name} is {width}x{height}, less than crop_size. Lower it with --set crop_size=N."
            )
    return Splits(train, val, notes, encoding)


class ToneMapped(Simulation):
    """The pairs of an HDR generator, as training sees the files of an HDR dataset."""

    def scene(self, index: int) -> Tensor:
        return ENCODINGS["hdr"].decode(super().scene(index))

    def degrade(self, index: int, scene: Tensor) -> Tensor:
        return ENCODINGS["hdr"].decode(super().degrade(index, ENCODINGS["hdr"].encode(scene)))


def write_demo_data(settings: Settings, folder: Path) -> None:
    """Simulate a small dataset. Its seed is fixed, so that demos with different seeds are scored on the same pairs."""
    demo = settings.demo_data
    if demo.camera is None:
        raise InputError("This config has no demo. Give it demo_data = dict(camera=dict(load='sgm_toled')).")
    simulation = Simulation(GENERATORS.build(demo.camera), size=demo.frame_size, seed=-1)
    encoding = ENCODINGS[settings.data.encoding or "unit"]
    scale = 1 if encoding.knee else encoding.peak  # an HDR generator's values are already those of the files
    suffix, dtype = (".npy", "float32") if max(settings.data.peak, encoding.peak) > 1 else (".png", "uint8")
    channels = [1, 0, 2, 1] if demo.bayer else slice(None)
    for index in range(demo.pairs + demo.val_pairs):
        clean = simulation.scene(index)
        split = folder / ("train" if index < demo.pairs else "val")
        for half, image in (("LQ", simulation.degrade(index, clean)), ("HQ", clean)):
            write_picture(split / half / f"{index}{suffix}", Picture(to_pixels(scale * image[channels], dtype)))
