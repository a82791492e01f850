"""``udctool align``: writing aligned pairs, with their masks, for training."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from udctoolbox.core.console import progress_bar
from udctoolbox.core.files import PathLike, atomic_path, made_by, make_folder, write_text
from udctoolbox.core.threads import read_ahead
from udctoolbox.data.alignment import Aligned, align_pairs
from udctoolbox.data.layouts import ALIGNMENT_RECORD, MASKS, find_sets, require_set
from udctoolbox.data.lazy import LazyImage
from udctoolbox.data.pairs import Pair, listing, without
from udctoolbox.errors import InputError
from udctoolbox.io import formats
from udctoolbox.io.colour import check_space
from udctoolbox.io.encodings import Encoding
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import scan_folder


def align(
    data: PathLike,
    output: PathLike,
    *,
    input_space: str | None = None,
    display: str | None = None,
    exclude: Sequence[str] = (),
) -> Aligned:
    """Align the pairs in ``data``, and write them to ``LQ/``, ``HQ/`` and ``masks/`` in ``output``.

    Splits are aligned as one set, since they share a camera. Each keeps a folder of its own, and its pairs are named
    as in ``val/3``. Earlier output of this command is replaced, and no other file is.
    """
    if input_space:
        check_space(input_space)
    if Path(output).resolve().is_relative_to(Path(data).resolve()):
        raise InputError(f"The output {output} lies in {data}, which would then hold two datasets. Choose another.")
    splits = list(dict.fromkeys(found.split for found in find_sets(data, display)))
    folders, pairs = {}, []
    for split in splits:
        prefix, found = "" if splits == [None] else f"{split or 'other'}/", require_set(data, [split], display)
        folders[prefix] = Path(output, prefix)
        pairs += [replace(pair, name=prefix + pair.name) for pair in found.pairs(encoding=found.encoding())]
    for record in (*Path(output).glob(ALIGNMENT_RECORD), *Path(output).glob(f"*/{ALIGNMENT_RECORD}")):
        if record.parent not in folders.values():
            raise InputError(f"{record.parent} holds a split that {data} lacks. Choose another folder.")
    for folder in folders.values():
        _own_files(folder)
    aligned = align_pairs(without(pairs, exclude), space=input_space)
    if not aligned.pairs:
        reasons = listing([f"{name}: {reason}" for name, reason in aligned.rejected.items()])
        raise InputError(f"No pair can be aligned. Each must show one scene, with and without the display:{reasons}")
    for prefix, folder in folders.items():
        write_aligned(aligned, folder, prefix)
    return aligned


def write_aligned(aligned: Aligned, folder: PathLike, prefix: str = "") -> Path:
    """Write the pairs whose names start with ``prefix`` as a dataset, and return its folder."""
    folder = Path(folder)
    earlier = _own_files(folder)
    pairs = {pair.name.removeprefix(prefix): pair for pair in aligned.pairs if pair.name.startswith(prefix)}
    for path in earlier:
        path.unlink()
    if not pairs:
        return folder
    record = {
        "format": 1,
        "encoding": next(iter(pairs.values())).encoding,
        "simulated": any(pair.simulated for pair in pairs.values()),
        "origins": {name: pair.origin for name, pair in pairs.items() if pair.origin},
        "changed": {name: aligned.changed[prefix + name] for name in pairs if prefix + name in aligned.changed},
        "rejected": {
            name.removeprefix(prefix): why for name, why in aligned.rejected.items() if name.startswith(prefix)
        },
    }
    write_text(folder / ALIGNMENT_RECORD, json.dumps(record, indent=1), by="align")

    def write(name: str) -> None:
        for part, image in _images(pairs[name]):
            _write(image, folder / part / name)

    with progress_bar() as bar:
        list(bar.track(read_ahead(write, pairs), len(pairs), description="Writing pairs"))
    return folder


def _images(pair: Pair) -> Iterator[tuple[str, LazyImage]]:
    """The clean half comes last, so that no interruption leaves a whole pair that lacks its mask."""
    yield "LQ", pair.degraded
    if pair.mask:
        yield MASKS, pair.mask
    yield "HQ", pair.clean


def _own_files(folder: Path) -> list[Path]:
    """What an earlier run wrote to the folder, clean halves first. Any other file in their places is an error."""
    make_folder(folder)
    parts = [folder / part for part in ("HQ", "LQ", MASKS) if (folder / part).is_dir()]
    files = [path for part in parts for kind in scan_folder(part) for path in kind]
    files += folder.glob(ALIGNMENT_RECORD)
    if foreign := [path for path in files if not made_by(path, "align")]:
        raise InputError(
            f"{foreign[0]} exists, and `udctool align` did not write it, or it has changed. Choose another folder."
        )
    return files


def _write(image: LazyImage, stem: Path) -> None:
    """Copy the image's file, with its tags and compression, or else write its pixels without loss."""
    # Pixels are written for a frame of a .mat file, and for 10- to 14-bit data that only the rest of its set declared.
    is_file = image.file and str(image.file) == image.label and not (image.bits and image.bits() < 16)
    if image.file and is_file:
        with atomic_path(f"{stem}{image.file.suffix}", by="align") as partial:
            shutil.copyfile(image.file, partial)
        return
    pixels = image.decode()
    suffix = ".png" if pixels.dtype.kind == "u" and pixels.shape[2] in (1, 3) else ".npy"
    with atomic_path(f"{stem}{suffix}", by="align") as partial:
        partial.write_bytes(
            formats.encode(Frame(pixels, encoding=Encoding(bits=16 if pixels.dtype == np.uint16 else None)), suffix)
        )
