"""Choosing a run's training and validation pairs."""

import json
from collections import Counter
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from torch import Tensor

from udctoolbox.core.caches import digest, file_stamp
from udctoolbox.core.component import Model
from udctoolbox.core.console import progress_bar
from udctoolbox.core.files import write_text
from udctoolbox.core.seeding import derive_seed
from udctoolbox.core.threads import read_ahead
from udctoolbox.data.cache import CachedPair, cache_pairs
from udctoolbox.data.layouts import TRAINING, VALIDATION, clip_of, find_set, require_set
from udctoolbox.data.lazy import LazyImage
from udctoolbox.data.pairs import Pair, dataset_fingerprint, fingerprint, scene_fingerprint, without
from udctoolbox.errors import InputError
from udctoolbox.generators.simulation import Simulation
from udctoolbox.io.encodings import ENCODINGS
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import to_pixels, write_frame
from udctoolbox.registry import GENERATORS
from udctoolbox.training.settings import Settings

_MOST_HELD_OUT = 20


@dataclass
class Splits:
    """Pairs to train and to validate on. They share no clean image."""

    train: list[CachedPair]
    val: list[CachedPair]
    notes: list[str]
    encoding: str = "unit"
    """What the cached pairs were decoded from."""
    simulated: bool = False
    """Whether the validation pairs come from the run's own generator."""
    photos: list[str] = field(default_factory=list)
    """The fingerprints of the photos that scenes are made of."""
    kinds: tuple[str, str] = ("real", "real")
    """Whether the files of the training and of the validation pairs are ``real`` or ``simulated``."""

    @property
    def fingerprint(self) -> str:
        return dataset_fingerprint(pair.fingerprint for pair in self.train)

    def contents(self) -> dict[str, str]:
        """Hashes of all the data, in its order, by what a message calls it."""
        val = [] if self.simulated else self.val  # which the generator and the photos determine
        return {
            "training pairs": digest([pair.fingerprint for pair in self.train]),
            "validation pairs": digest([pair.fingerprint for pair in val]),
            "masks": digest([pair.mask and fingerprint(np.load(pair.mask)) for pair in self.train + val]),
            "photos": digest(self.photos),
        }


def find_splits(settings: Settings, grey: bool = False) -> tuple[list[Pair], list[Pair] | None]:
    """The training pairs, and the validation pairs unless they must be held out. No image is read.

    With ``grey``, grey files keep their one channel. Otherwise they become RGB.
    """
    data = settings.data
    if not (Path(data.train).is_dir() if data.train else settings.simulated_share == 1):
        missing = f"There is no dataset in {data.train}." if data.train else "This config names no dataset."
        remedy = "Give a folder of pairs with --data, or try the config on simulated pairs with --demo."
        if settings.simulated_share == 1:
            remedy = "With simulate.ratio=1 none is needed: drop --data, or --set data.train=None."
        raise InputError(" ".join(filter(None, (missing, data.source, remedy))))
    if data.peak != 1 and data.encoding not in (None, "unit"):
        raise InputError(f"The encoding {data.encoding} brings images to run from 0 to 1, so data.peak must be 1.")
    train = require_set(data.train, TRAINING, data.display) if data.train else None
    if data.val is None:
        val = find_set(data.train, ["val"], data.display) if data.train else None
    else:
        val = None if data.val == "none" else require_set(data.val, VALIDATION, data.display)
    encoding = data.encoding or (found.encoding() if (found := train or val) and data.peak == 1 else "unit")
    train_pairs, val_pairs = (
        [replace(pair, grey=grey) for pair in found.pairs(data.peak, encoding)] if found else []
        for found in (train, val)
    )
    return without(train_pairs, data.exclude) if train else [], val_pairs if val or data.val else None


def load_splits(settings: Settings, cache: Path, grey: bool = False) -> Splits:
    """Read every pair that the run uses into the cache, and keep validation scenes out of training."""
    train_pairs, val_pairs = find_splits(settings, grey)
    notes, first = [], next(iter(train_pairs + (val_pairs or [])), None)
    encoding = first.encoding if first else settings.data.encoding or "unit"
    kinds = _kind(train_pairs), _kind(val_pairs or train_pairs)
    if first and encoding != "unit":
        notes.append(f"Float images are taken to hold {ENCODINGS[encoding].summary}; the model will do the same.")
    if settings.simulated_share == 1:
        if train_pairs:
            use = ", so they serve for validation" * (val_pairs is None)
            notes.append(f"With simulate.ratio=1, the pairs in {settings.data.train} are not trained on{use}.")
        val_pairs = train_pairs[-_MOST_HELD_OUT:] if val_pairs is None else val_pairs
        return Splits([], cache_pairs(val_pairs, cache), notes, encoding, not (first or settings.data.val), kinds=kinds)

    train = cache_pairs(train_pairs, cache)
    if val_pairs is not None:
        val = cache_pairs(val_pairs, cache)
    elif 1 in (len({pair.scene for pair in train}), len({clip_of(pair.name) for pair in train})):
        val = []
        notes.append("There is one scene, so none is held out and the run is not validated. --val gives it data.")
    else:
        train, val = _hold_out(train)
        if (unused := len(val) - _MOST_HELD_OUT) > 0:
            notes.append(f"{unused} more frames of the held-out clips are neither trained on nor scored.")
        val = val[:_MOST_HELD_OUT]
        names = ", ".join(pair.name for pair in val)
        notes.append(f"There is no validation data, so these pairs are held out: {names}. --val overrides that.")

    scenes = {pair.scene for pair in val}
    if shared := [pair.name for pair in train if pair.scene in scenes]:
        notes.append(f"Not training on pairs whose scenes are in the validation data: {', '.join(shared)}.")
        train = [pair for pair in train if pair.scene not in scenes]
    if not train:
        raise InputError("Every training scene is in the validation data too. Give other pairs with --val.")
    check_crop_size(train, settings.crop_size)
    return Splits(train, val, notes, encoding, kinds=kinds)


def _kind(pairs: list[Pair]) -> str:
    return "simulated" if any(pair.simulated for pair in pairs) else "real"


def check_crop_size(pairs: list[CachedPair], crop_size: int) -> None:
    for pair in pairs:
        if min(height := pair.shape[0], width := pair.shape[1]) < crop_size:
            raise InputError(
                f"Pair {pair.name} is {width}x{height}, less than crop_size. Lower it with --set crop_size=N."
            )


def _hold_out(pairs: list[CachedPair]) -> tuple[list[CachedPair], list[CachedPair]]:
    """The last tenth. A clip's frames are too alike to split, so whole clips are held out, the shortest first."""
    lengths, wanted = Counter(clip_of(pair.name) for pair in pairs), min(max(1, len(pairs) // 10), _MOST_HELD_OUT)
    held: set[str] = set()
    for clip, _ in lengths.most_common()[:0:-1]:  # of equal ones, the last comes first
        if sum(lengths[name] for name in held) < wanted:
            held.add(clip)
    return [p for p in pairs if clip_of(p.name) not in held], [p for p in pairs if clip_of(p.name) in held]


def fit_scenes(simulation: Simulation, splits: Splits, cache: Path) -> set[int]:
    """Read each photo once, so that a bad one cannot end the run later, and drop those that are validation scenes.

    A run without real pairs gets its validation frames here. Returns the numbers of channels that the scenes have.
    """

    def read(path: Path) -> tuple[str, str, int]:
        pixels = LazyImage.of_file(path).pixels(simulation.generator.info.input_range[1])
        return fingerprint(pixels), scene_fingerprint(pixels), pixels.shape[2]

    record, stamps = cache / "photos.json", {path: digest(file_stamp(path)) for path in simulation.photos}
    known: dict[str, tuple[str, str, int]] = json.loads(record.read_bytes()) if record.exists() else {}
    if new := [path for path in simulation.photos if stamps[path] not in known]:
        with progress_bar() as bar:
            facts = bar.track(read_ahead(read, new, ahead=4), len(new), description="Reading photos")
            known |= zip(map(stamps.__getitem__, new), facts, strict=True)
        write_text(record, json.dumps(known))
    photos, scenes = {path: known[stamp] for path, stamp in stamps.items()}, {pair.scene for pair in splits.val}
    if leaks := [path for path, (_, scene, _) in photos.items() if scene in scenes]:
        splits.notes.append(f"Not simulating photos that are validation scenes: {', '.join(p.name for p in leaks)}.")
        if len(leaks) == len(photos):
            raise InputError("Every photo is a validation scene. Give others with --photos.")
    simulation.photos = [path for path in photos if path not in leaks]
    splits.photos = [photos[path][0] for path in simulation.photos]
    channels = {photos[path][2] for path in simulation.photos} or {3}
    if splits.simulated:
        _simulate_validation(simulation, splits, {path: scene for path, (_, scene, _) in photos.items()}, cache)
    return channels


def _simulate_validation(simulation: Simulation, splits: Splits, photos: dict[Path, str], cache: Path) -> None:
    """Simulate a few frames whose scenes and noise training never sees. They are the same whatever the run's seed."""
    assert simulation.size
    count = 4 if simulation.size[0] * simulation.size[1] <= 1 << 20 else 2
    unseen = copy(simulation)
    unseen.seed, unseen.photos = derive_seed("validation"), []
    scenes = "procedural scenes"
    if len(by_scene := {scene: path for path, scene in photos.items()}) > 1:
        held = list(by_scene)[-min(count, max(1, len(by_scene) // 10)) :]
        unseen.photos, count = [by_scene[scene] for scene in held], len(held)
        simulation.photos = [path for path, scene in photos.items() if scene not in held]
        scenes = f"the held-out photos {', '.join(path.name for path in unseen.photos)}"
    pairs, peak = [], 1.0 if isinstance(unseen, ToneMapped) else unseen.generator.info.input_range[1]
    for index in range(count):
        name, halves = f"simulated-{index}", unseen.pair(index, unseen.scene(index).to(unseen.generator.device))
        pixels = [to_pixels(half.clamp(0, peak).cpu(), np.float32) for half in halves]
        pairs.append(Pair(name, LazyImage.of_array(name, pixels[0]), LazyImage.of_array(name, pixels[1]), peak))
    splits.val = cache_pairs(pairs, cache)
    splits.notes.append(f"There are no real pairs, so validation is on frames simulated from {scenes}.")


class ToneMapped(Simulation):
    """The pairs of an HDR generator, as training sees the files of an HDR dataset."""

    def scene(self, index: int) -> Tensor:
        return ENCODINGS["hdr"].decode(super().scene(index))

    def degrade(self, index: int, scene: Tensor) -> Tensor:
        return ENCODINGS["hdr"].decode(super().degrade(index, ENCODINGS["hdr"].encode(scene)))


def write_demo_data(settings: Settings, loaded_camera: Model | None, folder: Path) -> None:
    """Simulate a small dataset. Its seed is fixed, so that demos with different seeds are scored on the same pairs."""
    demo = settings.demo_data
    if demo.camera is None:
        raise InputError("This config has no demo. Give it demo_data = dict(camera=dict(load='sgm_toled')).")
    simulation = Simulation(GENERATORS.build(loaded_camera or demo.camera), size=demo.frame_size, seed=-1)
    encoding = ENCODINGS[settings.data.encoding or "unit"]
    scale = 1 if encoding.knee else encoding.peak  # an HDR generator's values are already those of the files
    suffix, dtype = (".npy", "float32") if max(settings.data.peak, encoding.peak) > 1 else (".png", "uint8")
    channels = [1, 0, 2, 1] if demo.bayer else slice(None)
    for index in range(demo.pairs + demo.val_pairs):
        clean = simulation.scene(index)
        split = folder / ("train" if index < demo.pairs else "val")
        for half, image in (("LQ", simulation.degrade(index, clean)), ("HQ", clean)):
            write_frame(split / half / f"{index}{suffix}", Frame(to_pixels(scale * image[channels], dtype)))
