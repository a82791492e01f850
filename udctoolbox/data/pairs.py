"""Degraded and clean images matched by name, and read on demand."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from torch import Tensor

from udctoolbox.core.threads import read_ahead
from udctoolbox.data.lazy import LazyImage, brightest_if_dim, sample
from udctoolbox.errors import InputError, unknown
from udctoolbox.io.colour import Curve, convert
from udctoolbox.io.development import develop
from udctoolbox.io.encodings import get_encoding
from udctoolbox.io.formats import FORMATS
from udctoolbox.io.frame import Frame, Metadata
from udctoolbox.io.images import apparent_bits, grey_to_rgb, natural_order, note_once, to_pixels, to_tensor


@dataclass(frozen=True)
class Pair:
    """One scene through the display and without it. It is read as the degraded half lay on the sensor."""

    name: str
    degraded: LazyImage
    clean: LazyImage
    peak: float = 1.0
    """The largest value that float images should hold."""
    encoding: str = "unit"
    """How float files are brought to run from 0 to 1."""
    mask: LazyImage | None = None
    """Not zero where a pixel counts. It lies as the upright degraded half does."""
    origin: tuple[str, str] | None = None
    """If the pair has been aligned, its ``fingerprint`` and ``scene_fingerprint`` from before."""
    grey: bool = False
    """Whether grey files keep one channel. Otherwise they become RGB."""
    simulated: bool = False
    """Whether it is known to come from a generator, and not from a camera."""

    def frames(self) -> tuple[Frame, Frame]:
        """The degraded and the clean half, checked, decoded and in one colour space. Their sizes may differ.

        The pixels lie as on the sensor, and ``geometry.from_sensor`` turns either half upright.
        """
        degraded, clean = self.degraded.frame(), self.clean.frame()
        if clean.raw and not degraded.raw and degraded.encoding.curve != "linear":
            clean = develop(clean)
        upright, stored = (degraded.pixels, clean.pixels), (degraded.on_sensor().pixels, clean.on_sensor().pixels)
        # A phone that points down may tag two shots from one tripod differently.
        if _is_wide(upright[0]) == _is_wide(upright[1]) or _is_wide(stored[0]) != _is_wide(stored[1]):
            clean = replace(clean, geometry=degraded.geometry)
        space = _space(degraded)
        return self._decoded(degraded, self.degraded.label, space), self._decoded(clean, self.clean.label, space)

    def pixels(self) -> tuple[np.ndarray, np.ndarray]:
        """The degraded and the clean image, which are sure to have one shape."""
        degraded, clean = (frame.pixels for frame in self.frames())
        check_same_shape(self.degraded.label, degraded, self.clean.label, clean)
        return degraded, clean

    def tensors(self) -> tuple[Tensor, Tensor]:
        """The degraded and the clean image as (C, H, W)."""
        degraded, clean = self.pixels()
        return to_tensor(degraded), to_tensor(clean)

    def valid(self) -> np.ndarray | None:
        """(H, W) of bool: the pixels that count. ``None`` means all."""
        if self.mask is None:
            return None
        header, mask = self.degraded.header(), self.mask.decode()[..., 0] > 0
        mask = np.ascontiguousarray(header.geometry.to_sensor(mask))
        if mask.shape != header.size:
            raise InputError(f"The mask {self.mask.label} does not have the size of {self.degraded.label}.")
        return mask

    def space(self) -> str | None:
        """``"linear"`` or ``"srgb"`` if the degraded file declares its colour space. Other gammas are read as sRGB."""
        (header := self.degraded.header()).encoding.known_curve(self.degraded.label)
        return _space(header)

    def read_output(self, output: LazyImage) -> np.ndarray:
        """A restored image of this pair, which is stored upright, read as the pair's own halves are."""
        header, frame = self.degraded.header(), replace(output, bits=self.clean.bits).frame()
        if header.raw and not frame.raw and frame.encoding.curve == "srgb":
            raise InputError(
                f"{output.label} is developed, but RAW pairs are scored in the camera's colours. Restore with --dng."
            )
        as_stored = header.geometry.turn % 180 and frame.pixels.shape[:2] == header.size != header.size[::-1]
        frame = frame if as_stored else replace(frame, geometry=header.geometry)  # other programs may ignore the tag
        pixels = self._decoded(frame, output.label, _space(header)).pixels
        if pixels.shape[:2] != header.size:
            sizes = [f"{width}x{height}" for height, width in (pixels.shape[:2], header.size)]
            raise InputError(
                f"{output.label} is {sizes[0]}, but {self.degraded.label} is {sizes[1]}. They must have the same size."
            )
        return pixels

    def _decoded(self, frame: Frame, label: str, space: str | None) -> Frame:
        pixels = get_encoding(self.encoding, self.peak).read(frame.on_sensor().pixels, label)
        curve: Curve | None = frame.encoding.curve
        if space and curve != space and _space(frame):
            assert curve is not None
            dtype = np.float32 if pixels.dtype.kind == "f" else np.uint16
            pixels, curve = to_pixels(convert(to_tensor(pixels), curve, space), dtype), space
        pixels = np.ascontiguousarray(pixels if self.grey else grey_to_rgb(pixels))
        return replace(frame, pixels=pixels, alpha=None, encoding=replace(frame.encoding, curve=curve))


def _is_wide(pixels: np.ndarray) -> bool:
    return pixels.shape[1] > pixels.shape[0]


def _space(image: Metadata) -> str | None:
    curve = image.encoding.curve
    return "linear" if curve == "linear" else "srgb" if curve == "srgb" or isinstance(curve, float) else None


def declared_space(pairs: Sequence[Pair]) -> str | None:
    """The colour space that a sample of the pairs declares, if any does. They must agree."""
    spaces = {space: pair for pair in sample(pairs) if (space := pair.space())}
    if len(spaces) > 1:
        raise InputError(
            f"{spaces['linear'].degraded.label} is declared linear, but {spaces['srgb'].degraded.label} sRGB. "
            "Use pairs of one kind, or pass --input-space if a tag is wrong."
        )
    return next(iter(spaces), None)


def read_pairs(pairs: Iterable[Pair]) -> Iterator[tuple[Pair, np.ndarray, np.ndarray]]:
    """Each pair with its degraded and clean pixels, decoded a little ahead of their use."""
    return read_ahead(lambda pair: (pair, *pair.pixels()), pairs)


def check_same_shape(label: str, pixels: np.ndarray, other_label: str, other: np.ndarray) -> None:
    if pixels.shape != other.shape:
        sizes = [
            f"{width}x{height} with {channels} channels" for height, width, channels in (pixels.shape, other.shape)
        ]
        raise InputError(f"{label} is {sizes[0]}, but {other_label} is {sizes[1]}. They must have the same size.")


def fingerprint(*images: np.ndarray) -> str:
    """A short hash of pixels, whatever file they came in. A pair's is that of (degraded, clean)."""
    digest = hashlib.sha256()
    for pixels in images:
        digest.update(f"{pixels.dtype}{pixels.shape}".encode())
        digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()[:16]


def scene_fingerprint(clean: np.ndarray) -> str:
    """A hash that an image shares with its mirror images."""
    return min(fingerprint(clean[::down, ::across]) for down in (1, -1) for across in (1, -1))


def dataset_fingerprint(fingerprints: Iterable[str]) -> str:
    """A short hash of a set of pairs, in any order."""
    return hashlib.sha256("".join(sorted(fingerprints)).encode()).hexdigest()[:16]


def match(
    degraded: Mapping[str, LazyImage],
    clean: Mapping[str, LazyImage],
    where: object,
    peak: float = 1.0,
    encoding: str = "unit",
    masks: Mapping[str, LazyImage] | None = None,
) -> list[Pair]:
    """Pair images by name, in natural order. Any image without a partner is an error that lists them all."""
    orphans = [
        half[name].label for half, other in ((degraded, clean), (clean, degraded)) for name in half.keys() - other
    ]
    if orphans:
        raise InputError(f"These images have no partner of the same name; add it or remove them:{listing(orphans)}")
    if not degraded:
        raise InputError(f"{where} holds no {FORMATS} images.")

    @cache
    def bits() -> int:
        """Clean images reach towards white, so they tell 12-bit data from a dark picture, as degraded ones cannot."""
        brightest = brightest_if_dim([*clean.values()])
        if (found := apparent_bits(brightest[0]) if brightest else 16) < 16:
            message = f"Taking the 16-bit files of {where} and their partners to hold {found}-bit data"
            note_once(f"{message}, as no clean image that was sampled passes {2**found - 1}.", Path.cwd())
        return found

    def pair(name: str) -> Pair:
        halves = replace(degraded[name], bits=bits), replace(clean[name], bits=bits)
        return Pair(name, *halves, peak, encoding, (masks or {}).get(name))

    return [pair(name) for name in sorted(degraded, key=natural_order)]


def without(pairs: Sequence[Pair], names: Sequence[object]) -> list[Pair]:
    """The pairs that ``names`` does not name."""
    known, unwanted = [pair.name for pair in pairs], set(map(str, names))
    for name in unwanted.difference(known):
        raise unknown("pair", name, known)
    if unwanted and unwanted.issuperset(known):
        raise InputError("Every pair is excluded.")
    return [pair for pair in pairs if pair.name not in unwanted]


def listing(items: Sequence[str]) -> str:
    """Items on lines of their own, to end a message with."""
    return "".join(f"\n  {item}" for item in sorted(items, key=natural_order))
