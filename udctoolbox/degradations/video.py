"""Video compression, by the encoder itself."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
import torch
from torch import Tensor

from udctoolbox.degradations.base import Degradation
from udctoolbox.errors import InputError
from udctoolbox.io.images import to_pixels, to_tensor
from udctoolbox.io.video import arrays_of, pyav
from udctoolbox.io.video_writing import encoder_settings, to_av
from udctoolbox.io.ycbcr import Planes
from udctoolbox.registry import DEGRADATIONS


@DEGRADATIONS.register_module()
class H264(Degradation):
    """Encodes each image as a key frame of H.264 in 4:2:0, and decodes it. Gradients pass straight through.

    Args:
        crf: x264's constant rate factor, from 1 to 51, or the lowest and highest that are drawn for each image.
        chance: The share of images that are compressed. The others pass unchanged.
    """

    def __init__(self, *, crf: int | Sequence[int] = 20, chance: float = 1.0) -> None:
        super().__init__()
        factors = list(crf) if isinstance(crf, Sequence) else [crf] * 2
        if len(factors) != 2 or not 1 <= factors[0] <= factors[1] <= 51 or not 0 <= chance <= 1:
            raise InputError("H264 takes a crf, or a lowest and a highest, from 1 to 51, and a chance up to 1.")
        self.lowest, self.highest, self.chance = *map(round, factors), chance

    def forward(self, image: Tensor) -> Tensor:
        if image.shape[1] != 3:
            raise InputError(f"H.264 holds RGB images, not {image.shape[1]} channels.")
        frames = list(image)
        for index, (chance, draw) in enumerate(torch.rand(len(image), 2).tolist()):
            if chance < self.chance:
                frame, crf = frames[index], self.lowest + int(draw * (self.highest + 1 - self.lowest))
                decoded = to_tensor(_through_h264(to_pixels(frame, np.uint16), crf), frame.device)
                frames[index] = decoded + (frame - frame.detach())
        return torch.stack(frames)


def _through_h264(pixels: np.ndarray, crf: int) -> np.ndarray:
    height, width = pixels.shape[:2]
    pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
    codec, planes, options = encoder_settings(Planes(), pixels.shape, crf, "medium")
    encoder, decoder = pyav().CodecContext.create(codec, "w"), pyav().CodecContext.create("h264", "r")
    encoder.height, encoder.width = pixels.shape[:2]
    encoder.pix_fmt, encoder.time_base, encoder.options = planes.pixel_format, Fraction(1, 30), options
    encoder.thread_count = decoder.thread_count = 1  # so that the result does not depend on the machine
    packets = [*encoder.encode(to_av(pixels, planes)), *encoder.encode(), None]
    (frame,) = (frame for packet in packets for frame in decoder.decode(packet))
    return planes.to_rgb(arrays_of(frame, planes))[:height, :width]
