"""Restoring a decoded file, by what it says about itself: its orientation, colour space, depth and mosaic."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from udctoolbox.camera.doubt import doubt
from udctoolbox.camera.model import camera_in
from udctoolbox.core.console import note
from udctoolbox.errors import InputError
from udctoolbox.inference.fusion import Fuse
from udctoolbox.inference.geometry import describe_view
from udctoolbox.inference.images import restore_pixels
from udctoolbox.inference.runtime import Runtime
from udctoolbox.io.colour import check_space
from udctoolbox.io.development import develop
from udctoolbox.io.encodings import bits_to_hold, fill_range, get_encoding, narrow_range
from udctoolbox.io.frame import Frame
from udctoolbox.io.geometry import Geometry
from udctoolbox.io.images import apparent_bits
from udctoolbox.restorers.base import Restorer

_OVERSHOOT = 1.6
"""How far past white the estimate of a scene's highlights may lie. Too small a depth puts it 4 times as high."""
_PROBE = 0.25 * 65535
"""The level of the highlights at which a restorer's gain is measured: above its noise, and mostly below clipping."""


@dataclass
class FrameRestorer:
    """A restorer with the options of one job."""

    restorer: Restorer
    runtime: Runtime
    input_space: str | None = None
    """Overrides what files declare. RAW files are linear in any case."""
    geometry: Geometry = field(default_factory=Geometry)
    """How the pixels that a file stores lie on the sensor. Its orientation tag applies after that."""
    keep_raw: bool = False
    """Whether a RAW frame comes back as one, or developed."""
    doubting: bool = False
    """Whether a note names each frame that plainly did not come from the model's camera."""
    doubts: dict[str, str] = field(default_factory=dict)
    """The reason that was given for each of those frames, by name."""
    fusion: Fuse | None = None
    """If it is set, the frames are those of one clip, in order."""

    def __post_init__(self) -> None:
        self.runtime.check(self.restorer)
        check_space(self.input_space or self.restorer.info.input_space)

    def __call__(self, frame: Frame, name: object, bits: int = 16) -> Frame:
        """The restored frame, upright. ``bits`` is the depth of the data if it is uint16 and does not declare one."""
        if frame.raw:
            return self._restore_raw(frame, name)
        if self.restorer.channels == 4 and frame.pixels.shape[2] == 3:
            frame = replace(frame, pixels=frame.with_alpha(), alpha=None)
        elif self.restorer.channels == 3 and frame.pixels.shape[2] == 4 and _has_four_planes(frame):
            raise InputError(f"{name} holds four planes, as of a Bayer sensor, but the model takes RGB.")
        if bits == 16 or frame.pixels.dtype != np.uint16 or frame.encoding.bits:
            return self._restore(frame, name)
        if (highest := frame.pixels.max()) >= 2**bits:
            raise InputError(f"{name} holds values up to {highest}, which is more than {bits} bits. Set --bits.")
        restored = self._restore(replace(frame, pixels=fill_range(frame.pixels, bits)), name)
        return replace(restored, pixels=narrow_range(restored.pixels, bits))

    def bits_of(self, frame: Frame, name: object) -> int:
        """Whether a frame of low uint16 values holds 10- to 14-bit data, or is as dark as its display made it.

        The restorer gives back the light that the display took, so the depth is the least that holds its result.
        """
        if (bits := apparent_bits(frame)) == 16 or self.restorer.info.encoding == "10bit":
            return bits
        highlights = np.quantile(frame.pixels[::2, ::2], 0.999, axis=(0, 1))
        probe = (frame.pixels * np.float32(_PROBE / max(highlights.max(), 1))).clip(max=65535).astype(np.uint16)
        restored = replace(self, doubting=False)(replace(frame, pixels=probe), name)
        gain = restored.pixels.mean((0, 1)) / probe.mean((0, 1)).clip(min=1)
        return max(bits, bits_to_hold(np.median(gain * highlights) / _OVERSHOOT))

    def assumptions(self, frame: Frame) -> Iterator[str]:
        """What a frame is taken to be, beyond the options."""
        info, curve, geometry = self.restorer.info, frame.encoding.curve, self._geometry(frame)
        converting = self.input_space is None and not self.restorer.any_space
        if converting and curve is None:
            yield f"Taking untagged files to be {info.input_space}, like the model; --input-space overrides that."
        elif converting and curve != info.input_space and not frame.raw:
            declared = f"gamma {curve}" if isinstance(curve, float) else curve
            yield f"Files tagged {declared} are converted to {info.input_space} and back; --input-space overrides that."
        if (encoding := get_encoding(info.encoding)).applies_to(frame.pixels.dtype):
            yield f"Taking float files to hold {encoding.summary}, as in training."
        if view := describe_view(self.restorer, geometry.to_sensor(frame.pixels).shape[:2], geometry.window):
            yield view

    def _geometry(self, frame: Frame) -> Geometry:
        fits_upright = frame.pixels.shape[:2] == self.restorer.frame_size != frame.on_sensor().pixels.shape[:2]
        if fits_upright and self.geometry == Geometry():
            return Geometry()  # the camera was calibrated on frames that had been turned upright
        return self.geometry.then(frame.geometry)

    def _restore(self, frame: Frame, name: object) -> Frame:
        space = "linear" if frame.raw else self.input_space or frame.encoding.known_curve(name)
        geometry = self._geometry(frame)
        # A JPEG's blocks and tables hold for the pixels as they are stored.
        as_stored = (geometry.turn, geometry.mirror) == (frame.geometry.turn, frame.geometry.mirror)
        options: dict[str, Any] = dict(geometry=geometry, compression=frame.compression if as_stored else None)
        options["fusion"] = self.fusion
        if self.doubting and not geometry.window:
            options["inspect"] = partial(self._note_doubt, name)
        pixels = restore_pixels(self.restorer, frame.pixels, space, name=name, runtime=self.runtime, **options)
        return replace(frame, pixels=pixels)

    def _note_doubt(self, name: object, frame: Tensor, restored: Tensor) -> None:
        camera = camera_in(self.restorer)
        if camera and frame.shape[-2:] == camera.frame_size and (reason := doubt(camera, frame, restored)):
            self.doubts[str(name)] = reason
            remedy = "`udctool adapt` makes a model for another camera."
            note(f"{name} does not seem to come from this model's camera: {reason}. {remedy}")

    def _restore_raw(self, frame: Frame, name: object) -> Frame:
        if self.restorer.info.input_space == "linear":
            restored = self._restore(frame, name)
            return restored if self.keep_raw else develop(restored)
        if self.keep_raw:
            raise InputError(f"{name} cannot be saved as a DNG: the model restores developed (sRGB) pictures.")
        return replace(self, input_space=None)._restore(develop(frame), name)


def _has_four_planes(frame: Frame) -> bool:
    """Whether the fourth channel is a picture like the others, and so no alpha."""
    step = max(1, len(frame.pixels) // 128)
    samples = frame.pixels[::step, ::step].reshape(-1, 4).T.astype(float)
    if frame.tags.planes or not np.isfinite(samples).all() or not samples.std(1).all():
        return frame.tags.planes
    return bool(np.corrcoef(samples)[3, :3].max() > 0.9 and (samples[3] == samples[3].max()).mean() < 0.2)
