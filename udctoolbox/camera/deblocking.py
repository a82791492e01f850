"""Allowing for JPEG compression, and for binning, before a camera is inverted.

The inverse amplifies quantisation errors as it does the sensor's noise. But JPEG erases the finest noise, and turns the
rest into blocks and ringing that a restorer takes for detail. Binning does much the same. They are removed here by
shrinking the coefficients of an overcomplete DCT (Yu and Sapiro 2011, "DCT image denoising"). A coefficient ``c``
becomes ``c^5 / (c^4 + t^4)``, with

    t^2 = (k sigma)^2 + (0.3 q)^2,

where ``sigma`` is the sensor's noise in that block and ``q`` the file's quantisation step at that frequency.
"""

from functools import partial
from typing import TYPE_CHECKING

import torch
import torch.nn.functional as F
from torch import Tensor

from udctoolbox.camera.inverse import core_sum
from udctoolbox.camera.optics import FittedOptics
from udctoolbox.degradations.compression import FROM_YCC, TO_YCC, compress, dct, idct, subsample
from udctoolbox.degradations.jpeg_traces import detect_compression
from udctoolbox.io.frame import Compression
from udctoolbox.layers.grids import enlarge, mix, shrink, size_of, window

if TYPE_CHECKING:
    from udctoolbox.camera.model import Camera

# These were chosen on one real pair of each display of UDC 2020.
_LUMA_K = 4.0  # more than the usual 3, because demosaicing gathers the noise at low frequencies
_CHROMA_K = (2.0, 2.0, 1.2)  # at full, half and quarter resolution: the errors in chroma span whole blocks
_STEP_SHARE = 0.3
_FINE_STEP = 2.0  # in deviations of the noise. Finer steps leave the noise as it was, and sigma is faded out
_FAINT = 1.5 / 255  # noise that is below this after the inverse is hardly worth removing from a binned frame
_GREY = 128 / 255  # JPEG stores this level exactly
_SHIFTS = ((0, 0), (4, 4), (2, 6), (6, 2))


def deblock(camera: "Camera", frames: Tensor, compression: Compression | None = None, scale: float = 1.0) -> Tensor:
    """A camera's frames (N, C, H, W) without the artefacts of JPEG. ``scale`` is below 1 if they were binned.

    Without the file's ``compression``, that of each frame is detected. A frame that shows none comes back unchanged.
    """

    def one(frame: Tensor, found: Compression) -> Tensor:
        steps = frame.new_tensor([found.luma, found.chroma]).view(2, 8, 1, 8)
        noise = _noise(camera, frame) * min(scale, 1) ** 2
        noise = noise / (1 + noise[:, :1] * (255 * _FINE_STEP / steps[0].mean()).square())
        denoise = partial(_denoise, camera, noise=noise, steps=steps / 255, subsampled=found.subsampling == (2, 2))
        if not len(camera.optics.defects) or size_of(frame) != camera.frame_size:
            return denoise(frame)
        excess = defect_excess(camera.optics, frame)
        kept = compress(_GREY + excess, steps[:, :, 0], found.subsampling) - _GREY
        return denoise(frame - kept) + excess

    each = [compression or detect_compression(frame) for frame in frames]
    if not any(each) or frames.shape[1] not in (1, 3):
        return frames
    with torch.autocast(frames.device.type, enabled=False):
        pairs = zip(frames.float().split(1), each, strict=True)
        return torch.cat([one(frame, found) if found else frame for frame, found in pairs])


def denoise_enlarged(camera: "Camera", frames: Tensor, scale: float) -> Tensor:
    """Frames that were reduced by ``scale`` and enlarged again, without the coarse noise that this leaves in them."""
    noise = _noise(camera, frames)
    amplified = noise[:, :1] / core_sum(camera.optics).mean().square()
    share = min(1.0, 2 * (1 - scale)) * amplified / (amplified + (_FAINT * camera.optics.peak) ** 2)
    return _denoise(camera, frames, noise * share, frames.new_zeros(2, 8, 1, 8), scale <= 0.5)


def defect_excess(optics: FittedOptics, frames: Tensor, top: int = 0, left: int = 0) -> Tensor:
    """What the camera's hot pixels add to the values of frames that lie there on the sensor.

    Binning and JPEG smear them. The inverse subtracts them as single pixels, so they are made single pixels again.
    """
    light = optics.black_level() - enlarge(optics.cell_black_level(), optics.cell, optics.frame_size)
    return optics.from_light(optics.to_light(frames) + window(light, top, left, *size_of(frames))) - frames


def _to_ycc(frames: Tensor) -> Tensor:
    return TO_YCC.to(frames) if frames.shape[1] == 3 else torch.eye(frames.shape[1]).to(frames)


def _noise(camera: "Camera", frames: Tensor) -> Tensor:
    """The variance of luma and chroma in each 8x8 block."""
    return mix(_to_ycc(frames).square(), camera.sensor.variance(shrink(frames, 8).contiguous()))


def _denoise(camera: "Camera", frame: Tensor, noise: Tensor, steps: Tensor, subsampled: bool) -> Tensor:
    if frame.shape[1] != 3:
        return _shrink_coefficients(frame, _LUMA_K**2 * noise, steps[0])
    to_ycc = _to_ycc(frame)
    planes = mix(to_ycc, frame)
    luma = _shrink_coefficients(planes[:, :1], _LUMA_K**2 * noise[:, :1], steps[0])
    # The display tints a grey scene's detail. JPEG erases that faint chroma, so it is set aside and put back.
    grey = to_ycc @ camera.optics.core[0].sum((1, 2))
    tint = (grey[1:] / grey[0])[:, None, None] * luma
    chroma = planes[:, 1:] - tint
    if subsampled:
        half = _shrink_pyramid(subsample(chroma, (2, 2)), subsample(noise[:, 1:], (2, 2)), steps[1], _CHROMA_K[1:])
        chroma = _doubled(half, chroma)
    else:
        chroma = _shrink_pyramid(chroma, noise[:, 1:], steps[1], _CHROMA_K)
    return mix(FROM_YCC.to(frame), torch.cat([luma, chroma + tint], 1))


def _shrink_pyramid(planes: Tensor, noise: Tensor, steps: Tensor, factors: tuple[float, ...]) -> Tensor:
    """Shrink at one resolution for each factor ``k``, halving it each time."""
    planes = _shrink_coefficients(planes, factors[0] ** 2 * noise, steps)
    if len(factors) == 1:
        return planes
    half = subsample(planes, (2, 2))
    return planes + _doubled(_shrink_pyramid(half, subsample(noise, (2, 2)), 0 * steps, factors[1:]) - half, planes)


def _doubled(half: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(half, scale_factor=2, mode="bicubic")[..., : like.shape[2], : like.shape[3]]


def _shrink_coefficients(planes: Tensor, noise: Tensor, steps: Tensor) -> Tensor:
    """The mean over shifted grids of blocks. ``noise`` is ``(k sigma)^2`` for each 8x8 block."""
    (height, width), (rows, columns) = size_of(planes), (n + 1 for n in size_of(noise))
    threshold = (window(noise, 0, 0, rows, columns)[..., None, :, None] + (_STEP_SHARE * steps).square()).square_()
    threshold[..., 0, :, 0] = 0  # a block keeps its mean
    extended, total = window(planes, -8, -8, 8 * rows + 8, 8 * columns + 8), torch.zeros_like(planes)
    for down, right in _SHIFTS:
        coefficients = dct(extended[..., down : down + 8 * rows, right : right + 8 * columns])
        power = coefficients.square().square_().add_(1e-30)
        coefficients.mul_(power).div_(power.add_(threshold))
        total += idct(coefficients, (height + 8 - down, width + 8 - right))[..., 8 - down :, 8 - right :]
    return total.div_(len(_SHIFTS))
