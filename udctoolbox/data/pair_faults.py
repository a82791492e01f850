"""What can be wrong with one pair, or with one pair beside the others of its set."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from udctoolbox.data.alignment import Alignment, align
from udctoolbox.data.likeness import Likeness, likeness
from udctoolbox.data.pairs import Pair, check_same_shape, fingerprint
from udctoolbox.errors import InputError
from udctoolbox.io.encodings import get_encoding
from udctoolbox.io.images import grey_to_rgb, to_tensor

# A display's PSF is itself off centre: UDC 2020's T-OLED pairs all lie 0.8 px low.
_FROM_OTHERS_PX, _FROM_CENTRE_PX = 1.1, 1.35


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
    offset: tuple[float, float] | None = None
    doubt_px: float = 0.0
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
    alignment = align(to_tensor(degraded), to_tensor(clean))
    by_chance = alignment.strength < 12 and max(map(abs, alignment.peak)) > 8  # a weak peak, and far away
    if alignment.around is not None and alignment.related and not by_chance:
        seen.offset, seen.doubt_px = _centre(alignment), min(0.4, 10 / alignment.strength)
    elif alignment.strength:
        seen.findings.append(Finding("unrelated", f"{labels[0]} and {labels[1]} have no detail in common."))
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


def _centre(alignment: Alignment) -> tuple[float, float]:
    """The centre of the correlation (down, right). Its peak will not do: a comb's highest tooth can be 4 px off."""
    assert alignment.around is not None
    weights = alignment.around.square() * (alignment.around > 0.3 * alignment.around.max())
    steps = torch.arange(len(weights)) - len(weights) // 2
    down, right = (float((weights.sum(axis) * steps).sum() / weights.sum()) for axis in (1, 0))
    return alignment.peak[0] + down, alignment.peak[1] + right


def odd_ones_out(pairs: Sequence[Inspected]) -> Iterator[Finding]:
    """The pairs of a set whose depth or alignment is not that of the rest, or that are plainly shifted."""
    formats = Counter(seen.format for seen in pairs if seen.format)
    for seen in pairs:
        if seen.format and seen.format != (usual := formats.most_common(1)[0][0]):
            yield Finding("depth", f"{seen.pair.degraded.label} holds {seen.format}, but others hold {usual}.")
    aligned = [seen for seen in pairs if seen.offset]
    if not aligned:
        return
    offsets = np.array([seen.offset for seen in aligned])
    # The zero settles a tie, as between two pairs that disagree, in favour of the one that is shifted less.
    middle = np.median([*offsets, *[(0, 0)] * (1 - len(offsets) % 2)], 0)
    typical = offsets[np.linalg.norm(offsets - middle, axis=1).argmin()]
    for seen, offset in zip(aligned, offsets, strict=True):
        label = seen.pair.degraded.label
        if abs(offset).max() > _FROM_CENTRE_PX + seen.doubt_px:
            yield Finding("shift", f"{label} lies {_direction(offset)} of its clean image.")
        elif abs(typical).max() < _FROM_CENTRE_PX and abs(offset - typical).max() > _FROM_OTHERS_PX + seen.doubt_px:
            yield Finding("shift", f"{label} lies {_direction(offset - typical)} of where the other pairs do.")


def _direction(offset: np.ndarray) -> str:
    down, right = offset
    return (
        f"{abs(down):.1f} px {'up' if down < 0 else 'down'} and {abs(right):.1f} px {'left' if right < 0 else 'right'}"
    )
