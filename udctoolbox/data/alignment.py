"""Bringing the clean halves of a set of pairs onto their degraded halves, which are never touched."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from udctoolbox.core.console import progress_bar
from udctoolbox.core.threads import read_ahead
from udctoolbox.data.corrections import Correction, Measurement, measure, settle
from udctoolbox.data.lazy import LazyImage
from udctoolbox.data.pairs import Pair, fingerprint, scene_fingerprint
from udctoolbox.io.colour import SPACES
from udctoolbox.io.encodings import Encoding, get_encoding
from udctoolbox.io.frame import Frame, Header
from udctoolbox.io.images import grey_to_rgb


@dataclass(frozen=True)
class Aligned:
    """A set of pairs after alignment."""

    pairs: list[Pair]
    """The usable ones, in order. A clean half is warped when it is read; a pair that needs nothing is as it was."""
    rejected: dict[str, str]
    """Why each of the others cannot."""
    changed: dict[str, str]
    """What was found and corrected in each pair that needed it."""
    offset: tuple[float, float]
    """How far down and right every degraded half still lies, in pixels. This belongs to the PSF."""


def align_pairs(pairs: Sequence[Pair], *, space: str | None = None) -> Aligned:
    """Register each clean half, match its exposure to the set's, and mask what moved, is hidden or lies outside.

    ``space`` is the pairs' colour space; by default the one that they declare, or linear. Memory does not grow with the
    size of the set, since no pixels are kept.
    """
    with progress_bar() as bar:
        reading = read_ahead(lambda pair: measure_pair(pair, _frames(pair), space), pairs)
        found = dict(zip((p.name for p in pairs), bar.track(reading, len(pairs), description="Aligning"), strict=True))
    corrections, offset = settle({name: m for name, m in found.items() if isinstance(m, Measurement)})
    changed = {name: text for name, c in corrections.items() if (text := "; ".join(c.differences().values()))}
    accepted = read_ahead(
        lambda pair: _corrected(pair, corrections[pair.name], space) if pair.name in changed else pair,
        [pair for pair in pairs if pair.name in corrections],
    )
    return Aligned(list(accepted), {name: why for name, why in found.items() if isinstance(why, str)}, changed, offset)


def measure_pair(pair: Pair, frames: Sequence[Frame], space: str | None = None) -> Measurement | str:
    """Measure a pair whose ``frames`` have been read, or say why it cannot be aligned."""
    return measure(frames[0].pixels, frames[1].pixels, _encoding(pair, frames[1], space), pair.valid())


def _frames(pair: Pair) -> Sequence[Frame]:
    """The halves, which stay grey if both are."""
    frames = replace(pair, grey=True).frames()
    if frames[0].pixels.shape[2] == frames[1].pixels.shape[2]:
        return frames
    return [replace(frame, pixels=grey_to_rgb(frame.pixels)) for frame in frames]


def _encoding(pair: Pair, clean: Frame, space: str | None) -> Encoding:
    encoding = get_encoding(pair.encoding, pair.peak) if clean.pixels.dtype.kind == "f" else Encoding()
    return replace(encoding, curve=space or (pair.space() if pair.degraded.header().encoding.curve in SPACES else None))


def _corrected(pair: Pair, correction: Correction, space: str | None) -> Pair:
    degraded, clean = (frame.pixels for frame in pair.frames())
    origin = pair.origin or (fingerprint(degraded, clean), scene_fingerprint(clean))
    geometry = pair.degraded.header().geometry

    def stored() -> np.ndarray:
        encoding = _encoding(pair, frame := _frames(pair)[1], space)
        pixels = correction.apply(frame.pixels, encoding)
        return encoding.encode(pixels) if encoding.applies_to(pixels.dtype) else pixels

    def mask() -> np.ndarray:
        valid = correction.mask() & (True if (own := pair.valid()) is None else own)
        return geometry.from_sensor(255 * valid.view(np.uint8))[..., None]

    result = replace(pair, origin=origin)
    if correction.warp or correction.gain is not None:
        header = Header(correction.size, stored, lambda plane: False, geometry=geometry)
        result = replace(result, clean=LazyImage(f"{pair.clean.label} (aligned)", lambda: header))
    if correction.warp or correction.changed is not None:
        result = replace(result, mask=LazyImage(f"the mask of {pair.degraded.label}", mask))
    return result
