"""Telling that a frame plainly did not come from a camera."""

import torch
from torch import Tensor
from torch.fft import rfft2

from udctoolbox.camera.inverse import noise_variance
from udctoolbox.camera.model import Camera
from udctoolbox.camera.optics import CLIPPED
from udctoolbox.layers.grids import mix, shrink, size_of

_HAZE_ERROR = 0.1  # the median relative error of the cells
_ERASED, _COARSE = 0.1, 0.8  # an MTF that erases detail, below a frequency in radians a pixel where scenes have much
_NOISE_TIMES = 20  # unexplained power at those frequencies, in three of nine tiles


@torch.no_grad()
def doubt(camera: Camera, frame: Tensor, restored: Tensor) -> str | None:
    """Why a frame (1, C, H, W) is not this camera's, if that is plain. ``restored`` is what a restorer made of it.

    The result is put back through the camera. For another camera's frame, no scene of positive light gives the frame
    again. Lamps do not decide it. A hazier or more blurred frame raises no doubt: a scene could look so.
    """
    optics = camera.optics
    seen, scene = optics.to_light(frame), optics.to_light(optics.displace(restored))
    cells, wanted = shrink(scene, optics.cell), shrink(seen, optics.cell)
    light = mix(optics.core_mix, cells * optics.core_gain(size_of(cells))) + optics.haze()(cells)
    got, wanted = (shrink(image, 8) for image in (optics.cell_gain() * light + optics.cell_black_level(), wanted))
    ratio = (got.clamp(min=0) + wanted.mean() / 10 + 1e-6) / (wanted.clamp(min=0) + wanted.mean() / 10 + 1e-6)
    if (ratio / ratio.median() - 1).abs().median() > _HAZE_ERROR:
        return "it lacks that camera's haze and colour cast"

    tiling, (weights, terms) = optics.tiling, optics.core_terms()
    rows, columns = torch.cartesian_prod(*(torch.tensor([n // 6, n // 2, 5 * n // 6]) for n in tiling.shape)).T
    transfer = torch.view_as_complex(torch.tensordot(weights[rows, columns], terms, 1))
    taper = torch.hann_window(tiling.side, device=frame.device)
    tiles = [tiling.cut(image)[0, rows, columns] for image in (seen, scene)]
    real, expected = (rfft2(images * taper * taper[:, None]) for images in tiles)
    radians = torch.hypot(*tiling.frequencies(frame.device))
    erased = (transfer.abs() < _ERASED * transfer[..., :1, :1].abs()) & (radians < _COARSE)
    gain = optics.cell_gain().mean((2, 3))[..., None, None]
    noise = noise_variance(optics, camera.sensor, frame).mean() * taper.square().sum() ** 2
    excess = ((real / gain - expected * transfer).abs().square() * erased).sum((1, 2, 3)) / erased.sum((1, 2, 3)).clamp(
        min=1
    )
    unclipped = tiles[0].amax((1, 2, 3)) < optics.to_light(frame.new_tensor(CLIPPED * optics.peak))
    if (unclipped & (excess > _NOISE_TIMES * noise)).sum() >= 3:
        return "it has detail that this camera's display would have erased"
    return None
