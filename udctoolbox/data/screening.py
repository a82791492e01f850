"""Finding the pairs that must not be fitted: unrelated ones, and those shifted or sized differently from the rest."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import torch
from torch import Tensor
from torch.fft import irfft2, rfft2

from udctoolbox.layers.grids import size_of, unwrap

MIN_SIDE = 48
PSF_OFFSET_PX = 1.35  # a PSF is itself off centre: UDC 2020's T-OLED pairs all lie 0.8 px low
_MOST_PX, _REACH = 1024, 16


@dataclass
class Alignment:
    """How one degraded frame lies on its clean one."""

    shape: tuple[int, ...]
    strength: float = 0.0
    """The height of the correlation's peak, in deviations."""
    peak: tuple[int, int] = (0, 0)
    around: Tensor | None = None
    """The correlation around its peak: a whitened picture of the PSF."""

    @property
    def related(self) -> bool:
        """Chance peaks are four to seven deviations high, or more far away. True ones grow with the frame's side."""
        return self.strength > max(4.6 + min(*self.shape[1:], _MOST_PX) / 90, 12 * (max(map(abs, self.peak)) > _REACH))


def align(degraded: Tensor, clean: Tensor) -> Alignment:
    """Phase-correlate the middle of a pair (C, H, W)."""
    if min(size_of(clean)) < MIN_SIDE:
        return Alignment(tuple(clean.shape))
    size = [min(n, _MOST_PX) for n in size_of(clean)]
    top, left = ((n - m) // 2 for n, m in zip(size_of(clean), size, strict=True))
    grey = torch.stack([image[:, top : top + size[0], left : left + size[1]].mean(0) for image in (degraded, clean)])
    # Neither a few lamps nor the hot pixels that all frames of a sensor share may outweigh the scene.
    grey = torch.stack([torch.from_numpy(cv2.medianBlur(image, 3)) for image in grey.clamp(min=0).sqrt().cpu().numpy()])
    rows, columns = (torch.hann_window(n).sqrt() for n in size)
    spectra = rfft2((grey - grey.mean((1, 2), keepdim=True)) * rows[:, None] * columns)
    cross = spectra[0] * spectra[1].conj()
    frequency = torch.hypot(torch.fft.fftfreq(size[0])[:, None], torch.fft.rfftfreq(size[1]))
    # The band ends short of the Nyquist frequency, where any two demosaiced frames agree.
    correlation = irfft2(cross / (cross.abs() + 1e-12) * (-(frequency / 0.25).square()).exp(), size)
    row, column = divmod(int(correlation.argmax()), size[1])
    peak = ((row + size[0] // 2) % size[0] - size[0] // 2, (column + size[1] // 2) % size[1] - size[1] // 2)
    strength = float(correlation.max() / (correlation.std() + 1e-12)) if grey.std((1, 2)).min() > 1e-5 else 0.0
    around = unwrap(correlation.roll((-row, -column), (0, 1)), _REACH).clone()
    return Alignment(tuple(clean.shape), strength, peak, around)


def offset_from(alignment: Alignment, reference: Alignment) -> Tensor:
    """The pair's offset (down, right), measured to the centre of the reference's picture of the PSF.

    Matching whole pictures of the PSF is not misled by a comb, whose highest tooth changes from scene to scene.
    """
    assert alignment.around is not None and reference.around is not None
    side, fine = 4 * _REACH, 8
    cross = rfft2(alignment.around, (side, side)) * rfft2(reference.around, (side, side)).conj()
    padded = cross.new_zeros(side * fine, cross.shape[1])
    padded[: side // 2], padded[-side // 2 :] = cross.chunk(2)
    best = divmod(int(irfft2(padded, (side * fine, side * fine)).argmax()), side * fine)
    weights = reference.around.square() * (reference.around > 0.3 * reference.around.max())
    centre = torch.stack([weights.sum(1), weights.sum(0)]) @ torch.arange(-_REACH, _REACH + 1.0) / weights.sum()
    return torch.tensor(alignment.peak) + centre + (torch.tensor(best) / fine + side / 2) % side - side / 2


def screen(alignments: Mapping[str, Alignment], any_size: bool = False) -> tuple[dict[str, str], tuple[float, float]]:
    """Why each rejected pair is rejected, and the offset (down, right) that the others have in common."""
    rejected = {}
    for name, found in alignments.items():
        if found.around is None:
            rejected[name] = f"it is smaller than {MIN_SIDE} px a side"
        elif not found.related:
            rejected[name] = "its two images are unrelated, or have no detail in common"
    related = {name: found for name, found in alignments.items() if name not in rejected}
    if not related:
        return rejected, (0.0, 0.0)
    shape = Counter(found.shape for found in related.values()).most_common(1)[0][0]
    for name in [name for name, found in related.items() if found.shape != shape and not any_size]:
        own, usual = (f"{w}x{h} with {c} channels" for c, h, w in (related.pop(name).shape, shape))
        rejected[name] = f"it is {own}, and the others are {usual}"
    reference = max(related.values(), key=lambda found: found.strength)
    offsets = torch.stack([offset_from(found, reference) for found in related.values()])
    doubt = torch.tensor([0.22 + 15 / found.strength for found in related.values()])  # in pixels
    agree = torch.cdist(offsets, offsets) <= doubt[:, None] + doubt
    # The largest group wins; between equals, such as two pairs that disagree, the one that is shifted least.
    group = agree[(agree.sum(1) - offsets.norm(dim=1) / 1e4).argmax()]
    common = offsets[group].mean(0)
    for name, inside, (down, right) in zip(related, group, (offsets - common).tolist(), strict=True):
        if not inside:
            rejected[name] = f"it is shifted {direction(down, right)} of the rest"
    return rejected, (float(common[0]), float(common[1]))


def direction(down: float, right: float) -> str:
    vertical, horizontal = "down" if down >= 0 else "up", "right" if right >= 0 else "left"
    return f"{abs(down):.1f} px {vertical} and {abs(right):.1f} px {horizontal}"
