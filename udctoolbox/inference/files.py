"""Restoring files and folders."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from udctoolbox.core.console import note, progress_bar
from udctoolbox.core.devices import Device
from udctoolbox.core.files import PathLike, make_folder, one_or_more
from udctoolbox.core.threads import read_ahead
from udctoolbox.errors import InputError
from udctoolbox.inference.images import ready, restore_pixels
from udctoolbox.inference.runtime import Runtime
from udctoolbox.io.colour import check_space
from udctoolbox.io.encodings import get_encoding
from udctoolbox.io.formats import encode
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import SUFFIXES, list_images, read_frame, write_frame
from udctoolbox.zoo.loading import ModelLike


@dataclass
class Restored:
    """What ``restore_files`` did."""

    written: list[Path] = field(default_factory=list)
    failed: dict[Path, str] = field(default_factory=dict)
    """Why each of the other inputs was not restored."""


def restore_files(
    model: ModelLike,
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    input_space: str | None = None,
    overwrite: bool = False,
    precision: str = "auto",
    self_ensemble: bool = False,
    device: Device = None,
) -> Restored:
    """Restore files and folders into ``output``, with the same stems, depth and format; a JPEG becomes a PNG.

    A bad file does not stop the others. An input is never overwritten, and another file only with ``overwrite``.
    """
    restorer, runtime, result = ready(model, device), Runtime(precision, self_ensemble), Restored()
    runtime.check(restorer)
    check_space(input_space or restorer.info.input_space)
    jobs = _plan(one_or_more(inputs), output, result)
    if jobs:
        make_folder(output)
        if input_space is None:
            note(
                f"Taking the input to be {restorer.info.input_space}, as the model's is; --input-space overrides that."
            )
        if restorer.info.encoding != "unit":
            note(f"Taking float files to hold {get_encoding(restorer.info.encoding).summary}, as in training.")

    def read(source: Path) -> tuple[Path, Frame | None]:
        try:
            return source, read_frame(source)
        except InputError as error:
            result.failed[source] = str(error)
            return source, None

    def restore_each() -> Iterator[tuple[Path, Frame]]:
        for source, frame in bar.track(read_ahead(read, jobs), len(jobs), description="Restoring"):
            try:
                if frame is not None:
                    runtime.expect(len(jobs) * frame.pixels[..., 0].size)
                    pixels = restore_pixels(restorer, frame.pixels, input_space, name=source, runtime=runtime)
                    yield source, replace(frame, pixels=pixels)
            except InputError as error:
                result.failed[source] = str(error) if str(source) in str(error) else f"{source}: {error}"

    def write(job: tuple[Path, Frame]) -> None:
        source, frame = job
        if overwrite or not jobs[source].exists():
            write_frame(jobs[source], frame)
        elif jobs[source].read_bytes() != encode(frame, jobs[source].suffix.lower()):
            result.failed[source] = f"{jobs[source]} exists and differs. Choose another folder, or pass --overwrite."

    with progress_bar() as bar:
        list(read_ahead(write, restore_each()))
    result.written = [target for source, target in jobs.items() if source not in result.failed]
    return result


def _plan(inputs: Sequence[PathLike], output: PathLike, result: Restored) -> dict[Path, Path]:
    """Each input's target. Inputs that cannot have a target of their own go to ``result.failed``."""
    folder, jobs = Path(output), {}
    for path in map(Path, inputs):
        sources = {path: Path(path.name)}
        if path.suffix.lower() == ".mat" and path.is_file():
            result.failed[path] = f"{path}: a .mat file is restored into a challenge submission. Use -o NAME.zip."
            continue
        if path.is_dir():
            sources = {file: file.relative_to(path) for file in list_images(path, skip=folder)}
            if not sources:
                result.failed[path] = f"{path} holds no PNG, JPEG, TIFF or .npy images."
        for source, name in sources.items():
            lossless = source.suffix.lower() in set(SUFFIXES) - {".jpg", ".jpeg"}
            jobs[source] = folder / (name if lossless else name.with_suffix(".png"))

    originals = {source.resolve() for source in jobs}
    claims = Counter(str(target).casefold() for target in jobs.values())  # some file systems ignore case
    for source, target in jobs.items():
        if target.resolve() in originals or (target.exists() and source.exists() and target.samefile(source)):
            result.failed[source] = f"{source}: its result would overwrite the input {target}. Choose another folder."
        elif claims[str(target).casefold()] > 1:
            result.failed[source] = f"{source}: another input would also be saved as {target}. Restore them apart."
    return {source: target for source, target in jobs.items() if source not in result.failed}
