"""Writing the 2020 challenge's submission."""

import time
import zipfile
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import numpy as np

from udctoolbox.core.console import progress_bar
from udctoolbox.core.devices import Device
from udctoolbox.core.files import PathLike, atomic_path, check_output, one_or_more
from udctoolbox.core.ranks import is_first
from udctoolbox.core.threads import read_ahead
from udctoolbox.data.lazy import LazyImage, folder_images, mat_images
from udctoolbox.data.pairs import check_same_shape
from udctoolbox.errors import InputError
from udctoolbox.inference.frames import FrameRestorer
from udctoolbox.inference.images import ready
from udctoolbox.inference.runtime import Runtime
from udctoolbox.io.images import natural_order
from udctoolbox.restorers.wrapped import RestorerLike


def write_submission(
    model: RestorerLike,
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    input_space: str | None = None,
    overwrite: bool = False,
    precision: str = "auto",
    self_ensemble: bool = False,
    device: Device = None,
) -> int:
    """Restore a ``*_display.mat`` file, or images of one size, into a zip of ``results.mat`` and ``readme.txt``.

    A folder's images go in the natural order of their names. Any bad one stops it. Returns the number of frames.
    """
    from scipy.io import savemat

    if not is_first():
        return len(_sources(one_or_more(inputs)))
    path = check_output(output, ".zip")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or pass --overwrite.")
    sources = _sources(one_or_more(inputs))
    restorer, first = ready(model, device), sources[0].decode()
    if first.dtype.kind == "f":
        raise InputError(f"{sources[0].label} holds floats. For MIPI's .npy files, give -o a folder, not a zip file.")
    if len(sources) * first.nbytes >= 2 << 30:
        raise InputError(f"{len(sources)} such images are more than the 2 GiB that a .mat file can hold.")
    results, seconds = np.empty((len(sources), *first.shape), first.dtype), 0.0
    runtime = Runtime(precision, self_ensemble)
    restore = FrameRestorer(restorer, runtime, input_space)
    runtime.expect(results[..., 0].size)
    with progress_bar() as bar:
        frames = bar.track(read_ahead(LazyImage.frame, sources), len(sources), description="Restoring")
        for index, (source, frame) in enumerate(zip(sources, frames, strict=True)):
            check_same_shape(source.label, frame.pixels, sources[0].label, first)
            if frame.pixels.dtype != first.dtype:
                raise InputError(f"{source.label} is {frame.pixels.dtype}, but {sources[0].label} is {first.dtype}.")
            start = time.perf_counter()
            results[index] = restore(frame, source.label).pixels
            seconds += time.perf_counter() - start

    learned = any(parameter.requires_grad for parameter in restorer.parameters())
    readme = (
        f"Runtime (seconds / megapixel): {seconds / (results[..., 0].size / 1e6):.4f}\n"
        f"CPU[1] / GPU[0]: {int(restorer.device.type == 'cpu')}\n"
        f"Method: {int(learned)}\n"
        f"Other description: {' '.join(restorer.info.description.split()) or type(restorer).__name__}\n"
    )
    savemat(stack := BytesIO(), {"results": results})
    with atomic_path(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("results.mat", stack.getbuffer())
        archive.writestr("readme.txt", readme)
    return len(sources)


def _sources(inputs: Sequence[PathLike]) -> list[LazyImage]:
    sources = []
    for path in map(Path, inputs):
        if path.is_dir():
            found = folder_images(path)
            sources += [found[name] for name in sorted(found, key=natural_order)]
        elif path.suffix.lower() == ".mat" and path.is_file():
            sources += mat_images(path).values()
        else:
            sources.append(LazyImage.of_file(path))
    if not sources:
        raise InputError(f"{', '.join(map(str, inputs))} holds no images.")
    return sources
