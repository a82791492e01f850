"""Restoring files and folders."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from udctoolbox.core.console import note, progress_bar
from udctoolbox.core.devices import Device
from udctoolbox.core.files import PathLike, check_output, make_folder, one_or_more
from udctoolbox.core.ranks import gathered, is_first, my_share
from udctoolbox.core.threads import read_ahead
from udctoolbox.data.lazy import LazyImage, brightest_if_dim
from udctoolbox.errors import InputError
from udctoolbox.inference.clips import restore_clip
from udctoolbox.inference.frames import FrameRestorer
from udctoolbox.inference.images import ready
from udctoolbox.inference.report import REPORT_NAME, write_report
from udctoolbox.inference.runtime import Runtime
from udctoolbox.io.formats import COMMON_SUFFIXES, FORMATS, LOSSLESS_SUFFIXES, RAW_SUFFIXES, encode, open_image
from udctoolbox.io.frame import Frame
from udctoolbox.io.geometry import Geometry, Window
from udctoolbox.io.images import apparent_bits, passed_over, read_frame, scan_folder, write_frame
from udctoolbox.io.video import is_clip
from udctoolbox.io.video_writing import DEFAULT_CRF, chosen_crf, suffix_for
from udctoolbox.restorers.wrapped import RestorerLike


@dataclass
class Restored:
    """What ``restore_files`` did."""

    written: list[Path] = field(default_factory=list)
    failed: dict[Path, str] = field(default_factory=dict)
    """Why each of the other inputs was not restored."""
    skipped: list[Path] = field(default_factory=list)
    """The files in the folders that are neither images nor clips by their names."""
    report: Path | None = None


def restore_files(
    model: RestorerLike,
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    input_space: str | None = None,
    turn: int = 0,
    mirror: bool = False,
    window: Window | None = None,
    bits: int | None = None,
    dng: bool = False,
    fuse: bool = True,
    lossless: bool = False,
    crf: int | None = None,
    overwrite: bool = False,
    report: bool = False,
    precision: str = "auto",
    self_ensemble: bool = False,
    device: Device = None,
) -> Restored:
    """Restore files and folders into ``output``, with the same stems and depth. PNG, TIFF and .npy keep their format.

    Other formats become PNG; with ``dng``, RAW files become DNG. ``input_space`` overrides what files declare, and
    ``bits`` gives the depth of the data in 16-bit files. For ``window``, ``mirror`` and ``turn``, see ``Geometry``.
    A video file is encoded at ``crf``, or as FFV1 if ``lossless``. With ``fuse``, its frames use the earlier ones.

    A bad file does not stop the others. An input is never overwritten, and another file only with ``overwrite``.
    With ``report``, ``report.html`` in ``output`` shows the files before and after.
    """
    if bits is not None and not 9 <= bits <= 16:
        raise InputError(f"The data in a 16-bit file has 9 to 16 bits, not {bits}.")
    runtime, result, crf = Runtime(precision, self_ensemble), Restored(), chosen_crf(crf, lossless, DEFAULT_CRF)
    restore = FrameRestorer(ready(model, device), runtime, input_space, Geometry(turn, mirror, window), doubting=True)
    jobs, say = _plan(one_or_more(inputs), output, dng, lossless, result), cache(note)
    if result.skipped:
        note(passed_over(result.skipped))
    if jobs:
        make_folder(output)
    page = check_output(Path(output, REPORT_NAME), ".html", by="restore") if report else None
    mine = my_share(list(jobs))
    share = [source for source in mine if not is_clip(source)]

    @cache
    def bits_in(folder: Path) -> int:
        """The depth of the data in a folder's 16-bit files, which is asked only if one of them leaves doubt."""
        found = brightest_if_dim(
            [LazyImage.of_file(file) for file in jobs if file.parent == folder and not is_clip(file)]
        )
        if (depth := restore.bits_of(*found) if found else 16) < 16:
            note(
                f"Taking the 16-bit files in {folder} to hold {depth}-bit data, from its range. --bits overrides that."
            )
        return depth

    def depth_of(source: Path, frame: Frame) -> int:
        return bits or (16 if apparent_bits(frame) == 16 else bits_in(source.parent))

    def fail(source: Path, error: InputError) -> None:
        result.failed[source] = str(error) if str(source) in str(error) else f"{source}: {error}"

    def read(source: Path) -> tuple[Path, Frame | None]:
        try:
            return source, read_frame(source)
        except InputError as error:
            result.failed[source] = str(error)
            return source, None

    def restore_each() -> Iterator[tuple[Path, Frame]]:
        for source, frame in bar.track(read_ahead(read, share), len(share), description="Restoring"):
            if frame is None:
                continue
            try:
                for assumption in restore.assumptions(frame):
                    say(assumption)
                runtime.expect(len(share) * frame.pixels[..., 0].size)
                restore.keep_raw = jobs[source].suffix == ".dng"
                if restore.keep_raw and not frame.raw:
                    raise InputError(f"{source} is not a RAW file, despite its name. Restore it without --dng.")
                yield source, restore(frame, source, depth_of(source, frame))
            except InputError as error:
                fail(source, error)

    def write(job: tuple[Path, Frame]) -> None:
        source, frame = job
        if overwrite or not jobs[source].exists():
            write_frame(jobs[source], frame)
        elif not _holds(jobs[source], frame):
            result.failed[source] = f"{jobs[source]} exists and differs. Choose another folder, or pass --overwrite."

    with progress_bar() as bar:
        list(read_ahead(write, restore_each() if share else ()))
        for source in filter(is_clip, mine):
            try:
                if jobs[source].exists() and not overwrite:
                    raise InputError(f"{jobs[source]} exists. Choose another folder, or pass --overwrite.")
                restore_clip(restore, source, jobs[source], crf, fuse, bar, say)
            except InputError as error:
                fail(source, error)
    result.failed = {source: why for failed in gathered(result.failed) for source, why in failed.items()}
    saved = {source: target for source, target in jobs.items() if source not in result.failed}
    result.written, result.report = list(saved.values()), page
    if page:
        doubts = {name: why for part in gathered(restore.doubts) for name, why in part.items()}
        if is_first():
            write_report(page, restore, saved, result.failed, doubts, depth_of)
    return result


def _holds(path: Path, frame: Frame) -> bool:
    """Whether a file already has the pixels that writing ``frame`` would give it, as after the same command."""
    try:
        old, new = read_frame(path), open_image(encode(frame, path.suffix.lower()), path).decode()
    except InputError:
        return False
    return old.pixels.dtype == new.pixels.dtype and np.array_equal(old.with_alpha(), new.with_alpha())


def _plan(
    inputs: Sequence[PathLike], output: PathLike, dng: bool, lossless: bool, result: Restored
) -> dict[Path, Path]:
    """Each input's target. Inputs that cannot have a target of their own go to ``result.failed``."""
    folder, jobs = Path(output), {}
    for path in map(Path, inputs):
        sources = {path: Path(path.name)}
        if path.suffix.lower() == ".mat" and path.is_file():
            result.failed[path] = f"{path}: a .mat file is restored into a challenge submission. Use -o NAME.zip."
            continue
        if path.is_dir():
            images, others = scan_folder(path, skip=folder)
            sources = {file: file.relative_to(path) for file in (*images, *filter(is_clip, others))}
            result.skipped += [file for file in others if not is_clip(file)]
            if not sources:
                result.failed[path] = f"{path} holds no {FORMATS} images, and no clips."
        for source, name in sources.items():
            kind = source.suffix.lower()
            suffix = source.suffix if kind in LOSSLESS_SUFFIXES else ".dng" if dng and kind in RAW_SUFFIXES else ".png"
            jobs[source] = folder / name.with_suffix(suffix_for(source, lossless) if is_clip(source) else suffix)

    def claims() -> Counter[str]:
        return Counter(str(target).casefold() for target in jobs.values())  # some file systems ignore case

    claimed = claims()
    for source, target in jobs.items():  # cameras save IMG_1.dng beside IMG_1.jpg
        if claimed[str(target).casefold()] > 1 and source.suffix.lower() not in COMMON_SUFFIXES:
            jobs[source] = target.with_name(source.name + target.suffix)
    originals, claimed = {source.resolve() for source in jobs}, claims()
    for source, target in jobs.items():
        if target.resolve() in originals or (target.exists() and source.exists() and target.samefile(source)):
            result.failed[source] = f"{source}: its result would overwrite the input {target}. Choose another folder."
        elif claimed[str(target).casefold()] > 1:
            result.failed[source] = f"{source}: another input would also be saved as {target}. Restore them apart."
    return {source: target for source, target in jobs.items() if source not in result.failed}
