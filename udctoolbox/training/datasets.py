"""Choosing a run's training and validation pairs."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from udctoolbox.core.component import Model
from udctoolbox.core.console import progress_bar
from udctoolbox.core.files import write_text
from udctoolbox.core.threads import read_ahead
from udctoolbox.data.cache import CachedPair, cache_pairs
from udctoolbox.data.layouts import TRAINING, VALIDATION, clip_of, find_set, require_set
from udctoolbox.data.pairs import LazyImage, Pair, dataset_fingerprint, scene_fingerprint, without
from udctoolbox.errors import InputError
from udctoolbox.generators.simulation import Simulation
from udctoolbox.io.encodings import ENCODINGS
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import to_pixels, write_frame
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

    @property
    def fingerprint(self) -> str:
        return dataset_fingerprint(pair.fingerprint for pair in self.train)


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
    elif 1 in (len({pair.scene for pair in train}), len({clip_of(pair.name) for pair in train})):
        val = []
        notes.append("There is one scene, so none is held out and the run is not validated. --val gives it data.")
    else:
        train, val = _hold_out(train)
        if (unused := len(val) - _MOST_HELD_OUT) > 0:
            notes.append(f"{unused} more frames of the held-out clips are used for nothing.")
        val = val[:_MOST_HELD_OUT]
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


def _hold_out(pairs: list[CachedPair]) -> tuple[list[CachedPair], list[CachedPair]]:
    """The last tenth. A clip's frames would give each other away, so clips go whole, the shortest first."""
    lengths, wanted = Counter(clip_of(pair.name) for pair in pairs), min(max(1, len(pairs) // 10), _MOST_HELD_OUT)
    held: set[str] = set()
    for clip, _ in lengths.most_common()[:0:-1]:  # of equal ones, the last comes first
        if sum(lengths[name] for name in held) < wanted:
            held.add(clip)
    return [p for p in pairs if clip_of(p.name) not in held], [p for p in pairs if clip_of(p.name) in held]


def check_photos(simulation: Simulation, splits: Splits, cache: Path) -> None:
    """Read each photo once, so that a bad one cannot end the run later, and drop those that are validation scenes."""
    record, known = cache / "photos.json", {pair.scene for pair in splits.val}
    prints: dict[str, str] = json.loads(record.read_bytes()) if record.exists() else {}
    if new := [path for path in simulation.photos if str(path) not in prints]:
        peak = simulation.generator.info.input_range[1]
        with progress_bar() as bar:
            hashes = read_ahead(lambda path: scene_fingerprint(LazyImage.of_file(path).pixels(peak)), new, ahead=4)
            prints |= zip(map(str, new), bar.track(hashes, len(new), description="Reading photos"), strict=True)
        write_text(record, json.dumps(prints))
    if leaks := [path for path in simulation.photos if prints[str(path)] in known]:
        splits.notes.append(f"Not simulating photos that are validation scenes: {', '.join(p.name for p in leaks)}.")
        simulation.photos = [path for path in simulation.photos if path not in leaks]
        if not simulation.photos:
            raise InputError("Every photo is a validation scene. Give others with --photos.")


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
