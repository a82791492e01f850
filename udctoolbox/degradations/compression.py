"""JPEG (ITU-T T.81) as libjpeg computes it, without the entropy coding, which loses nothing."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.degradations.base import Degradation
from udctoolbox.errors import InputError, unknown
from udctoolbox.layers.grids import Size, mix, size_of
from udctoolbox.registry import DEGRADATIONS

FACTORS: dict[str, Size] = {"4:4:4": (1, 1), "4:2:2": (1, 2), "4:4:0": (2, 1), "4:2:0": (2, 2)}
"""The rows and columns of pixels that share one chroma sample."""
TO_YCC = torch.tensor([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])
FROM_YCC = torch.tensor([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]])
# Tables K.1 and K.2 of the standard: luma and chroma at quality 50.
_TABLES = torch.tensor(
    [
        [
            [16, 11, 10, 16, 24, 40, 51, 61],
            [12, 12, 14, 19, 26, 58, 60, 55],
            [14, 13, 16, 24, 40, 57, 69, 56],
            [14, 17, 22, 29, 51, 87, 80, 62],
            [18, 22, 37, 56, 68, 109, 103, 77],
            [24, 35, 55, 64, 81, 104, 113, 92],
            [49, 64, 78, 87, 103, 121, 120, 101],
            [72, 92, 95, 98, 112, 100, 103, 99],
        ],
        [
            [17, 18, 24, 47, 99, 99, 99, 99],
            [18, 21, 26, 66, 99, 99, 99, 99],
            [24, 26, 56, 99, 99, 99, 99, 99],
            [47, 66, 99, 99, 99, 99, 99, 99],
            *[[99] * 8] * 4,
        ],
    ]
)
_DCT = (torch.arange(8.0)[:, None] * (torch.arange(8) + 0.5) * (torch.pi / 8)).cos()
_DCT = _DCT / _DCT.norm(dim=1, keepdim=True)


def standard_tables(quality: int) -> Tensor:
    """libjpeg's quantisation steps (2, 8, 8), of luma and of chroma, for a quality from 1 to 100."""
    percent = 5000 // quality if quality < 50 else 200 - 2 * quality
    return ((_TABLES * percent + 50) // 100).clamp(1, 255)


def dct(planes: Tensor) -> Tensor:
    """The coefficients (..., H / 8, 8, W / 8, 8) of the 8x8 blocks of planes (..., H, W), extended to whole blocks."""
    basis = _DCT.to(planes)
    return (basis @ _extend(planes, (8, 8)).unflatten(-2, (-1, 8))).unflatten(-1, (-1, 8)) @ basis.T


def idct(coefficients: Tensor, size: Size) -> Tensor:
    basis = _DCT.to(coefficients)
    return (basis.T @ (coefficients @ basis).flatten(-2)).flatten(-3, -2)[..., : size[0], : size[1]]


def subsample(chroma: Tensor, factors: Size) -> Tensor:
    return chroma if factors == (1, 1) else F.avg_pool2d(_extend(chroma, factors), factors)


def upsample(chroma: Tensor, factors: Size, size: Size) -> Tensor:
    """libjpeg's "fancy upsampling", which is bilinear."""
    if factors == (1, 1):
        return chroma
    return F.interpolate(chroma, scale_factor=factors, mode="bilinear")[..., : size[0], : size[1]]


def _extend(planes: Tensor, multiple: Size) -> Tensor:
    bottom, right = (-side % n for side, n in zip(size_of(planes), multiple, strict=True))
    return F.pad(planes, (0, right, 0, bottom), mode="replicate") if bottom or right else planes


def compress(image: Tensor, tables: Tensor, factors: Size) -> Tensor:
    """RGB or grey images (N, C, H, W) as they come back from a JPEG file with the steps ``tables`` (2, 8, 8)."""
    if image.shape[1] not in (1, 3):
        raise InputError(f"JPEG holds grey or RGB images, not {image.shape[1]} channels.")

    def quantise(planes: Tensor, steps: Tensor) -> Tensor:
        steps = steps.to(planes)[:, None]
        # libjpeg's DCT gives whole eighths, so halves of a step are common. It rounds them away from zero.
        rounded = dct(planes).mul_(8).round_().mul_((1 + 1e-5) / 8 / steps).round_().mul_(steps)
        return idct(rounded, size_of(planes)).add_(1e-3).round_().clamp_(-128, 127)

    with torch.autocast(image.device.type, enabled=False):
        levels = (image.detach().float() * 255).round_().clamp_(0, 255).sub_(128)
        if image.shape[1] == 1:
            levels = quantise(levels, tables[0])
        else:
            luma, chroma = mix(TO_YCC.to(levels), levels).round_().split([1, 2], 1)
            chroma = subsample(chroma, factors)
            # libjpeg rounds a half down in even columns and up in odd ones.
            chroma = chroma.add_(0.25 + 0.25 * (torch.arange(chroma.shape[3], device=chroma.device) % 2)).floor_()
            chroma = upsample(quantise(chroma, tables[1]), factors, size_of(luma))
            levels = mix(FROM_YCC.to(levels), torch.cat([quantise(luma, tables[0]), chroma.round_()], 1)).round_()
        decoded = levels.add_(128).clamp_(0, 255).div_(255)
    return decoded + (image - image.detach()) if image.requires_grad else decoded


@DEGRADATIONS.register_module()
class JPEG(Degradation):
    """Saves each image as a JPEG and reads it back, as libjpeg does. Gradients pass straight through.

    Args:
        quality: From 1 to 100, or the lowest and highest that are drawn, for each image by itself.
        subsampling: That of the chroma, or several from which each image draws one.
        tables: The 64 steps of luma and those of chroma, row by row, in place of ``quality``.
        chance: The share of images that are compressed. The others pass unchanged.
    """

    def __init__(
        self,
        *,
        quality: int | Sequence[int] = 90,
        subsampling: str | Sequence[str] = "4:2:0",
        tables: Sequence[Sequence[int]] | None = None,
        chance: float = 1.0,
    ) -> None:
        super().__init__()
        qualities = list(quality) if isinstance(quality, Sequence) else [quality] * 2
        if len(qualities) != 2 or not 1 <= qualities[0] <= qualities[1] <= 100 or not 0 <= chance <= 1:
            raise InputError("JPEG takes a quality, or a lowest and a highest, from 1 to 100, and a chance up to 1.")
        if tables is not None and not (len(tables) == 2 and all(len(t) == 64 and min(t) >= 1 for t in tables)):
            raise InputError("JPEG's tables are two lists of 64 positive steps: for luma and for chroma.")
        self.factors = [_factors(name) for name in ([subsampling] if isinstance(subsampling, str) else subsampling)]
        self.lowest, self.highest, self.tables, self.chance = *map(round, qualities), tables, chance

    def forward(self, image: Tensor) -> Tensor:
        draws = torch.rand(len(image), 3).tolist()  # on the CPU, so that a GPU is not waited for
        frames = list(image.split(1))
        for index, (chance, quality, choice) in enumerate(draws):
            if chance < self.chance:
                quality = self.lowest + int(quality * (self.highest + 1 - self.lowest))
                tables = torch.tensor(self.tables).view(2, 8, 8) if self.tables else standard_tables(quality)
                frames[index] = compress(frames[index], tables, self.factors[int(choice * len(self.factors))])
        return torch.cat(frames)


@DEGRADATIONS.register_module()
class ChromaSubsampling(Degradation):
    """Keeps the colour of RGB images at a lower resolution than their luma, as JPEG, HEIC and video do."""

    def __init__(self, *, subsampling: str = "4:2:0") -> None:
        super().__init__()
        self.factors = _factors(subsampling)

    def forward(self, image: Tensor) -> Tensor:
        if image.shape[1] != 3:
            raise InputError(f"Chroma subsampling needs RGB images, not {image.shape[1]} channels.")
        luma, chroma = mix(TO_YCC.to(image), image).split([1, 2], 1)
        chroma = upsample(subsample(chroma, self.factors), self.factors, size_of(image))
        return mix(FROM_YCC.to(image), torch.cat([luma, chroma], 1))


def _factors(subsampling: str) -> Size:
    if subsampling not in FACTORS:
        raise unknown("chroma subsampling", subsampling, FACTORS)
    return FACTORS[subsampling]
