"""Writing a simulated dataset."""

import json
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from torch import Tensor

from udctoolbox.core.caches import weights_hash
from udctoolbox.core.console import note, progress_bar
from udctoolbox.core.devices import Device, placed
from udctoolbox.core.files import PathLike, make_folder, write_text
from udctoolbox.core.ranks import gathered, my_share
from udctoolbox.core.seeding import derive_seed
from udctoolbox.core.threads import read_ahead
from udctoolbox.data.layouts import SYNTHESIS_RECORD
from udctoolbox.data.pairs import listing
from udctoolbox.degradations.sensor import Quantise
from udctoolbox.errors import InputError
from udctoolbox.generators.base import Generator
from udctoolbox.generators.filming import film
from udctoolbox.generators.simulation import Simulation
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import as_saved, read_image, to_pixels, write_frame
from udctoolbox.io.video import TRANSFERS, Clip, clips_in
from udctoolbox.io.video_writing import chosen_crf, suffix_for, writing_clip
from udctoolbox.io.ycbcr import Planes
from udctoolbox.zoo.loading import ModelLike, generator_from_config, is_generator_config, load_as

DEFAULT_COUNT = 16
_HALVES = ("LQ", "HQ")


def synthesize(
    generator: ModelLike,
    clean_dir: PathLike | None = None,
    *,
    output: PathLike,
    count: int | None = None,
    seed: int = 0,
    size: Sequence[int] | None = None,
    input_space: str | None = None,
    bits: int = 8,
    crf: int | None = None,
    lossless: bool = False,
    overrides: Mapping[str, Any] | None = None,
    device: Device = None,
) -> list[str]:
    """Write pairs to ``output/LQ`` and ``output/HQ``, in the generator's colour space, and return their names.

    The default ``count`` is one pair a photo, or 16 procedural scenes. ``input_space`` overrides the photos'
    tags; untagged ones are sRGB. HDR generators write float .npy files. ``overrides`` changes a generator config.
    Pairs that exist are kept, so the same call continues after an interruption, and a higher ``count`` adds more.

    A video file, or a folder of them, gives pairs of clips of at most ``count`` frames. They are ``lossless``, unless
    the degraded one is compressed at ``crf``.
    """
    if is_generator_config(generator):
        generator = generator_from_config(str(generator), overrides)
        for stage in generator.modules():
            if bits == 16 and isinstance(stage, Quantise) and stage.levels == 255:
                stage.levels = 65535
    elif overrides:
        raise InputError("--set changes generator configs, not finished models.")
    if (count is not None and count < 1) or bits not in (8, 16):
        raise InputError("--count must be at least 1, and --bits 8 or 16.")
    if input_space is not None and clean_dir is None:
        raise InputError("--input-space describes photos, and has no effect on procedural scenes. Leave it out.")
    model = placed(load_as(Generator, generator), device)
    # The seed differs from training's, which would otherwise simulate the very pairs that it may be validated on.
    stream = derive_seed(seed, "synthesize")
    crf = chosen_crf(crf, lossless, None)
    if clips := clips_in(clean_dir, skip=output) if clean_dir else {}:
        if model.info.input_range[1] > 1:
            raise InputError("A video file cannot hold an HDR generator's floats. Use photos, or another generator.")
        opened = {name: Clip(path) for name, path in clips.items()}
        simulation = Simulation(model, seed=stream, size=size, photo_space=input_space)
        simulation.photos, simulation.size = list(clips.values()), tuple(size) if size else model.frame_size
        folder = _claim(Path(output), simulation, f"uint{bits}", {"frames": count, "crf": crf})
        for name in my_share(list(clips)):
            _write_clips(simulation, opened[name], folder, name, count, bits, crf)
        gathered(None)
        return list(clips)
    if crf is not None:
        raise InputError("--crf compresses clips. For photos, add the stage H264 to a generator config.")
    simulation = Simulation(model, clean_dir, seed=stream, size=size, photo_space=input_space, skip=output)
    photos = simulation.photos
    suffix, dtype = (".npy", "float32") if model.info.input_range[1] > 1 else (".png", f"uint{bits}")
    if suffix == ".npy" and bits != 8:
        raise InputError("--bits has no effect on an HDR generator, which writes floats. Leave it out.")
    folder = _claim(Path(output), simulation, dtype)
    if photos and input_space is None:
        note("Taking untagged photos to be sRGB; --input-space overrides that.")
    if photos and simulation.size:
        note(f"Photos are scaled and cut to frames of {simulation.size[1]}x{simulation.size[0]}.")

    indices = range(count or len(photos) or DEFAULT_COUNT)
    names = [f"{index:05d}" + (f"_{photos[index % len(photos)].stem}" if photos else "") for index in indices]
    paths = [[folder / half / f"{name}{suffix}" for half in _HALVES] for name in names]
    missing = [index for index in my_share(indices, names) if not all(path.exists() for path in paths[index])]
    failed: set[str] = set()

    def read(index: int) -> tuple[int, Tensor | None]:
        try:
            return index, simulation.scene(index)
        except InputError as error:
            failed.add(str(error))
            return index, None

    def pairs() -> Iterator[tuple[int, Tensor, Tensor]]:
        for index, clean in bar.track(read_ahead(read, missing), len(missing), description="Simulating"):
            if clean is not None:
                yield index, simulation.degrade(index, clean), clean

    def write(pair: tuple[int, Tensor, Tensor]) -> None:
        for path, image in zip(paths[pair[0]], pair[1:], strict=True):
            if not path.exists():
                write_frame(path, Frame(to_pixels(image, dtype)))

    with progress_bar() as bar:
        list(read_ahead(write, pairs()))
    if failed := set().union(*gathered(failed)):
        raise InputError(f"The other pairs are in {folder}, but these photos cannot be used:{listing(list(failed))}")
    return names


def _write_clips(
    simulation: Simulation, clip: Clip, folder: Path, name: str, count: int | None, bits: int, crf: int | None
) -> None:
    """Write those halves of a pair of clips that are missing."""
    model, size, count = simulation.generator, simulation.size, min(count or len(clip), len(clip))
    paths = folder / "LQ" / (name + suffix_for(clip.path, crf is None)), folder / "HQ" / f"{name}.mkv"
    if all(path.exists() for path in paths):
        return
    if size and size != clip.size:
        note(f"{clip.path} is scaled and cut to frames of {size[1]}x{size[0]}.")
    if size and model.frame_size and size != model.frame_size:
        top, left = ((whole - side) // 4 * 2 for whole, side in zip(model.frame_size, size, strict=True))
        note(f"The frames show the middle of the sensor. Restore them with --window {left} {top} {size[1]} {size[0]}.")
    storage = replace(clip.storage, planes=Planes(bits=bits), transfer=TRANSFERS[model.info.input_space])
    seed = derive_seed(simulation.seed, name)
    frames = film(model, islice(clip, count), clip.path, seed, size, simulation.photo_space, f"uint{bits}")
    with ExitStack() as stack, progress_bar() as bar:
        writers = {
            half: stack.enter_context(writing_clip(path, clip, None if half else crf, storage=storage, preset="medium"))
            for half, path in enumerate(paths)
            if not path.exists()
        }
        written = read_ahead(lambda pair: [add(pair[half]) for half, add in writers.items()], frames, 1)
        deque(bar.track(written, count, description=name), 0)


def _claim(folder: Path, simulation: Simulation, dtype: str, more: Mapping[str, Any] | None = None) -> Path:
    """Record what makes the folder's pairs, and refuse one that holds any others."""
    record = {
        "format": 2,
        "generator": {"config": simulation.generator.config(), "weights": weights_hash(simulation.generator)},
        "space": simulation.generator.info.input_space,
        "seed": simulation.seed,
        "size": simulation.size,
        "depth": dtype,
        "photos": [[path.name, path.stat().st_size] for path in simulation.photos],
        "input space": simulation.photo_space or "srgb",
        **(more or {}),
    }
    text = json.dumps(record, indent=1)
    stored = _read_record(folder / SYNTHESIS_RECORD)
    if any(any((folder / half).glob("[!.]*")) for half in _HALVES):
        if stored is None:
            raise InputError(f"{folder} already holds pairs from elsewhere. Choose another folder.")
        changed = [key for key, value in json.loads(text).items() if stored.get(key) != value and key != "format"]
        # An earlier release described the same generator in other terms, so its pairs have to tell.
        same = changed == ["generator"] and stored.get("format") == 1 and _reproduces(simulation, folder, dtype)
        if changed and not same:
            raise InputError(f"The pairs in {folder} differ in their {' and '.join(changed)}. Choose another folder.")
    write_text(make_folder(folder) / SYNTHESIS_RECORD, text)
    return folder


def _read_record(path: Path) -> dict[str, Any] | None:
    """What an earlier run recorded, if there was one. Any other file of this name is the user's."""
    if not path.exists():
        return None
    with suppress(ValueError, IsADirectoryError):
        stored = json.loads(path.read_text("utf-8-sig"))
        if isinstance(stored, dict) and stored.keys() >= {"format", "generator", "seed", "depth", "photos"}:
            return stored
    raise InputError(f"{path} exists, and `udctool synthesize` did not write it. Choose another folder.")


def _reproduces(simulation: Simulation, folder: Path, dtype: str) -> bool:
    """Whether simulating the folder's first pair again gives its degraded image, up to rounding."""
    for path in sorted((folder / "LQ").glob("[0-9]" * 5 + "*"))[:1]:
        again = as_saved(simulation.degrade(index := int(path.name[:5]), simulation.scene(index)), dtype).cpu()
        stored = read_image(path, simulation.generator.info.input_range[1])
        return again.shape == stored.shape and bool(again.isclose(stored, 1e-3, 1e-4).float().mean() > 0.99)
    return False
