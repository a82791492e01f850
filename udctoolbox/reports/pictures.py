"""Images as a page holds them, for its viewer."""

import base64
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from udctoolbox.io.colour import Curve, convert
from udctoolbox.io.images import encode, to_pixels

LONGEST_PX, DETAIL_PX = 2048, 1024
_LOSSLESS_PIXELS = 512 * 512
_MOST_SCENES, _FULL_BYTES = 24, 24_000_000


class Picture(NamedTuple):
    """An image of ``width`` by ``height`` pixels, as data URIs."""

    width: int
    height: int
    whole: str
    """All of it, reduced if a side is longer than ``LONGEST_PX``."""
    detail: str
    """If it was reduced, its centre at full size. Otherwise empty."""

    @classmethod
    def of(cls, image: Tensor, space: Curve = "srgb") -> "Picture":
        """From an image (C, H, W) in this colour space."""
        height, width = image.shape[1:]
        detail = _image_uri(centre(image, DETAIL_PX), space) if max(height, width) > LONGEST_PX else ""
        return cls(width, height, _image_uri(shrink(image, LONGEST_PX), space), detail)


class Version(NamedTuple):
    """One of the images that the viewer compares, such as the input or a model's output."""

    name: str
    picture: Picture
    score: str = ""


class Scene(NamedTuple):
    """Versions of one image. The viewer opens with the first on the left and the second on the right."""

    name: str
    versions: Sequence[Version]


def as_many_as_fit(scenes: Iterable[Scene]) -> list[Scene]:
    """The first scenes, until a page is full. The others are not asked for, so a generator need not make them."""
    taken, size = [], 0
    for scene in islice(scenes, _MOST_SCENES):
        taken.append(scene)
        size += sum(len(version.picture.whole) + len(version.picture.detail) for version in scene.versions)
        if size >= _FULL_BYTES:
            break
    return taken


def viewable(image: Tensor, space: Curve) -> Tensor:
    """An image (C, H, W) as RGB for a screen. Four channels are the Bayer planes Gr, R, B and Gb."""
    channels = {3: slice(None), 4: [1, 0, 2]}.get(len(image), [0, 0, 0])
    return convert(image.detach()[channels].float().cpu().clamp(0, 1), space, "srgb")  # type: ignore[index]


def shrink(image: Tensor, longest: int) -> Tensor:
    """An image (C, H, W) with no side longer than ``longest``."""
    scale = longest / max(image.shape[-2:])
    size = [max(1, round(side * scale)) for side in image.shape[-2:]]
    return F.interpolate(image[None], size, mode="area")[0] if scale < 1 else image


def centre(image: Tensor, size: int) -> Tensor:
    """The middle of an image, at most ``size`` pixels a side."""
    top, left = (max(0, side - size) // 2 for side in image.shape[-2:])
    return image[..., top : top + size, left : left + size]


def data_uri(content: bytes, kind: str) -> str:
    """A PNG or JPEG file's bytes as the ``src`` of an ``img``."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _image_uri(image: Tensor, space: Curve) -> str:
    kind = "png" if image[0].numel() <= _LOSSLESS_PIXELS else "jpeg"
    return data_uri(encode(to_pixels(viewable(image, space)), f".{kind}"), kind)
