"""What can be wrong with one pair, or with one pair beside the others of its set."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from udctoolbox.data.alignment import measure_pair
from udctoolbox.data.corrections import MIN_SIDE, Measurement, settle
from udctoolbox.data.likeness import Likeness, likeness
from udctoolbox.data.pairs import Pair, check_same_shape, fingerprint
from udctoolbox.errors import InputError
from udctoolbox.io.encodings import get_encoding

_REMEDY = "`udctool align` mends that."


@dataclass(frozen=True)
class Finding:
    """A fault. ``kind`` is one word: orphan, unreadable, size, depth, range, clipping, shift, and so on."""

    kind: str
    message: str


@dataclass
class Inspected:
    """What is kept of a pair once its pixels are dropped."""

    pair: Pair
    findings: list[Finding] = field(default_factory=list)
    format: str | None = None
    """Type and channels, if both halves agree on them."""
    fingerprints: tuple[str, ...] = ()
    measurement: Measurement | None = None
    scene: Likeness | None = None


def inspect(pair: Pair, *, keep_scene: bool) -> Inspected:
    """Read a pair and find the faults that show without the others."""
    seen, labels = Inspected(pair), (pair.degraded.label, pair.clean.label)
    try:
        frames = pair.frames()
        pair.valid()
    except InputError as error:
        seen.findings += [*_reading_faults(pair)] or [Finding("unreadable", str(error))]
        return seen
    degraded, clean = halves = [frame.pixels for frame in frames]
    types = ["floats" if half.dtype.kind == "f" else str(half.dtype) for half in halves]
    seen.findings += (out_of_range := [*_range_faults(degraded, labels[0]), *_range_faults(clean, labels[1])])
    seen.fingerprints = fingerprint(degraded), fingerprint(clean)
    seen.scene = likeness(clean) if keep_scene else None
    if types[0] == types[1]:
        seen.format = f"{types[0]} in {clean.shape[2]} channels"
    else:
        seen.findings.append(Finding("depth", f"{labels[0]} holds {types[0]}, but {labels[1]} holds {types[1]}."))
    try:
        check_same_shape(labels[0], degraded, labels[1], clean)
    except InputError as error:
        seen.findings.append(Finding("size", f"{error} {_REMEDY}"))
        return seen
    if seen.fingerprints[0] == seen.fingerprints[1]:
        seen.findings.append(Finding("duplicate", f"{labels[0]} is the same image as {labels[1]}."))
    seen.findings += _clipping(degraded, clean, labels)
    if min(clean.shape[:2]) >= MIN_SIDE and not out_of_range:
        if isinstance(found := measure_pair(pair, frames), str):
            seen.findings.append(Finding("unrelated", f"{labels[0]} cannot be paired with {labels[1]}: {found}."))
        else:
            seen.measurement = found
    return seen


def _reading_faults(pair: Pair) -> Iterator[Finding]:
    """Why each half cannot be read."""
    for image in (pair.degraded, pair.clean):
        kind = "unreadable"
        try:
            stored, kind = image.decode(), "range"
            get_encoding(pair.encoding).read(stored, image.label)
        except InputError as error:
            yield Finding(kind, str(error))


def _range_faults(pixels: np.ndarray, label: str) -> Iterator[Finding]:
    low, high = pixels.min(), pixels.max()
    if low == high:
        yield Finding("range", f"{label} is blank: every value is {high:g}.")
    elif pixels.dtype.kind == "u" and high <= {1: 1, 2: 4095}[pixels.itemsize]:
        white = np.iinfo(pixels.dtype).max
        yield Finding("range", f"{label} reaches only {high} of {white}. Scale it so that white is {white}.")


def _clipping(degraded: np.ndarray, clean: np.ndarray, labels: tuple[str, str]) -> Iterator[Finding]:
    """A plateau at an image's highest value, or at black, in a large part where the other half has detail.

    A clean image may well have a black sky or a white backdrop, which the display then fills with haze.
    """
    halves = degraded[::2, ::2], clean[::2, ::2]
    for half, at_top, most in ((0, True, 0.25), (0, False, 0.25), (1, True, 0.5)):
        own, other = halves[half], halves[1 - half]
        flat = own == (own.max() if at_top else 0)
        if most < (share := flat.mean()) < 1 and other[flat].std() > 0.1 * other.std():
            where = "its highest value" if at_top else "black"
            yield Finding("clipping", f"{labels[half]} has {share:.0%} of its values clipped at {where}.")


def odd_ones_out(pairs: Sequence[Inspected]) -> Iterator[Finding]:
    """The pairs of a set whose depth is not that of the rest, and those that ``align`` would correct."""
    formats = Counter(seen.format for seen in pairs if seen.format)
    for seen in pairs:
        if seen.format and seen.format != (usual := formats.most_common(1)[0][0]):
            yield Finding("depth", f"{seen.pair.degraded.label} holds {seen.format}, but others hold {usual}.")
    corrections, _ = settle({seen.pair.degraded.label: seen.measurement for seen in pairs if seen.measurement})
    for label, correction in corrections.items():
        for kind, found in correction.differences().items():
            yield Finding(kind, f"{label}: {found}. {_REMEDY}")
