"""What can be wrong with one pair, or with one pair beside the others of its set."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from udctoolbox.data.alignment import PSF_OFFSET_PX, Alignment, align, direction, screen
from udctoolbox.data.likeness import Likeness, likeness
from udctoolbox.data.pairs import Pair, check_same_shape, fingerprint
from udctoolbox.errors import InputError
from udctoolbox.io.encodings import get_encoding
from udctoolbox.io.images import grey_to_rgb, to_tensor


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
    alignment: Alignment | None = None
    scene: Likeness | None = None


def inspect(pair: Pair, *, keep_scene: bool) -> Inspected:
    """Read a pair and find the faults that show without the others."""
    seen, halves, types = Inspected(pair), [], []
    for source in (pair.degraded, pair.clean):
        kind = "unreadable"
        try:
            stored, kind = source.decode(), "range"
            halves.append(grey_to_rgb(get_encoding(pair.encoding).read(stored, source.label)))
            types.append("floats" if stored.dtype.kind == "f" else str(stored.dtype))
            seen.findings += _range_faults(halves[-1], source.label)
        except InputError as error:
            seen.findings.append(Finding(kind, str(error)))
    if len(halves) < 2:
        return seen
    (degraded, clean), labels = halves, (pair.degraded.label, pair.clean.label)
    seen.fingerprints = fingerprint(degraded), fingerprint(clean)
    seen.scene = likeness(clean) if keep_scene else None
    if types[0] == types[1]:
        seen.format = f"{types[0]} in {clean.shape[2]} channels"
    else:
        seen.findings.append(Finding("depth", f"{labels[0]} holds {types[0]}, but {labels[1]} holds {types[1]}."))
    try:
        check_same_shape(labels[0], degraded, labels[1], clean)
    except InputError as error:
        seen.findings.append(Finding("size", str(error)))
        return seen
    if seen.fingerprints[0] == seen.fingerprints[1]:
        seen.findings.append(Finding("duplicate", f"{labels[0]} is the same image as {labels[1]}."))
    seen.findings += _clipping(degraded, clean, labels)
    seen.alignment = align(to_tensor(degraded), to_tensor(clean))
    return seen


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
    """The pairs of a set whose depth or alignment is not that of the rest, or that are plainly shifted."""
    formats = Counter(seen.format for seen in pairs if seen.format)
    for seen in pairs:
        if seen.format and seen.format != (usual := formats.most_common(1)[0][0]):
            yield Finding("depth", f"{seen.pair.degraded.label} holds {seen.format}, but others hold {usual}.")
    alignments = {s.pair.degraded.label: s.alignment for s in pairs if s.alignment and s.alignment.strength}
    rejected, common = screen(alignments, any_size=True)
    for label, alignment in alignments.items():
        if label in rejected:
            yield Finding("shift" if alignment.related else "unrelated", f"{label}: {rejected[label]}.")
        elif max(map(abs, common)) > PSF_OFFSET_PX:
            yield Finding("shift", f"{label} lies {direction(*common)} of its clean image.")
