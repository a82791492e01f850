"""Finding out from its pixels that an image was once a JPEG, as when it was saved again as PNG or passed as an array.

On JPEG's grid of blocks, the DCT coefficients of each frequency lie near multiples of that frequency's step (Fan and
de Queiroz 2003, "Identification of bitmap compression history"). On a shifted grid they do not.
"""

import math
from functools import cache

import torch
from torch import Tensor

from udctoolbox.degradations.compression import TO_YCC, dct, standard_tables
from udctoolbox.io.frame import Compression
from udctoolbox.layers.grids import mix

_MOST_BLOCKS = 2048
_BINS_A_LEVEL, _MOST_LEVELS, _MOST_STEP = 4, 128, 64
_ROUNDING = 0.4  # the deviation, in levels, that the decoder's rounding to 8 bits adds to a coefficient
_OUTLIERS = 0.05  # the share of coefficients that clipping moves off their multiple
_SIGNIFICANT = 4.0  # standard deviations of the log likelihood ratio, above which a frequency's step is believed


def detect_compression(image: Tensor) -> Compression | None:
    """The libjpeg quality and subsampling nearest to the traces in a grey or RGB image (C, H, W), if it has any.

    The image must not have been resized, nor cut at its top or left. A small or flat one may show no trace.
    """
    channels, height, width = image.shape
    rows, columns = (height - 4) // 8, min((width - 4) // 8, _MOST_BLOCKS // 8)
    if channels not in (1, 3) or min(rows, columns) < 1:
        return None
    tops = 8 * torch.linspace(0, rows - 1, min(rows, _MOST_BLOCKS // columns)).long()
    left = (width - 4 - 8 * columns) // 16 * 8
    lines = (tops[:, None] + torch.arange(12)).flatten().to(image.device)
    with torch.autocast("cpu", enabled=False):
        bands = 255 * image.detach()[:, lines, left : left + 8 * columns + 4].float().cpu()
        bands = (mix(TO_YCC, bands) if channels == 3 else bands).unflatten(1, (-1, 12))
        on_grid, off_grid = (_histograms(part.flatten(1, 2)) for part in (bands[..., :8, :-4], bands[..., 4:, 4:]))
        evidence = on_grid @ _log_ratios() - (off_grid @ _log_ratios()).relu()  # (C, 64, steps)
        variance = (on_grid + off_grid) @ _log_ratios().square()
    strength, index = evidence[0].max(1)
    scores = strength / variance[0, range(64), index].sqrt().clamp(min=1)
    believed = scores > _SIGNIFICANT
    if scores[believed].sum() < 2 * _SIGNIFICANT:  # one frequency in 63 may pass by chance
        return None
    tables = _all_tables()
    luma, chroma = tables[((tables[:, 0] / (index + 1)).log().abs() @ (strength * believed)).argmin()]
    # Subsampled chroma was quantised on another grid, so it leaves no trace on this one.
    evidence, variance = (t[1:, range(64), chroma.clamp(max=_MOST_STEP) - 1].sum() for t in (evidence, variance))
    whole = evidence > _SIGNIFICANT / 2 * variance.sqrt()
    return Compression(tuple(luma.tolist()), tuple(chroma.tolist()), (1, 1) if whole or channels == 1 else (2, 2))


def _histograms(planes: Tensor) -> Tensor:
    """(C, 64, bins): the magnitudes at each frequency. The constant one is left empty."""
    count = _BINS_A_LEVEL * _MOST_LEVELS
    magnitudes = dct(planes).abs().permute(0, 2, 4, 1, 3).reshape(len(planes), 64, -1).nan_to_num()
    bins = (magnitudes * _BINS_A_LEVEL).round().clamp(max=count - 1).long()
    counts = torch.zeros(len(planes), 64, count).scatter_add_(2, bins, torch.ones_like(magnitudes))
    counts[:, 0] = 0
    return counts


@cache
def _log_ratios() -> Tensor:
    """(bins, steps): how much likelier a magnitude is as a noisy multiple of a step than as any value."""
    magnitudes = torch.arange(_BINS_A_LEVEL * _MOST_LEVELS)[:, None] / _BINS_A_LEVEL
    steps = torch.arange(1, _MOST_STEP + 1)
    distance = magnitudes - steps * (magnitudes / steps).round().clamp(min=1)
    density = (-0.5 * (distance / _ROUNDING).square()).exp() / (_ROUNDING * math.sqrt(2 * math.pi))
    ratios = (_OUTLIERS + (1 - _OUTLIERS) * steps * density).log()
    ratios[: 3 * _BINS_A_LEVEL // 2] = ratios[-1] = ratios[:, 0] = (
        0  # zero fits every step, and a step of 1 every value
    )
    return ratios


@cache
def _all_tables() -> Tensor:
    return torch.stack([standard_tables(quality).flatten(1) for quality in range(1, 101)])
