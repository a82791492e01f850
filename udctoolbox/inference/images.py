"""Restoring an image that is in memory."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from udctoolbox.core.component import Model
from udctoolbox.core.devices import Device, placed
from udctoolbox.errors import InputError
from udctoolbox.inference.exported import RUNTIMES
from udctoolbox.inference.fusion import Fuse, Fusion
from udctoolbox.inference.geometry import restore_view
from udctoolbox.inference.runtime import Runtime
from udctoolbox.io.colour import Curve, convert
from udctoolbox.io.encodings import check_values, get_encoding
from udctoolbox.io.frame import Compression
from udctoolbox.io.geometry import Geometry, Window
from udctoolbox.io.images import to_pixels, to_tensor
from udctoolbox.restorers.base import Restorer
from udctoolbox.restorers.wrapped import RestorerLike, Wrapped, wrap
from udctoolbox.zoo.loading import load_as

Image = TypeVar("Image", np.ndarray, Tensor)
Inspector = Callable[[Tensor, Tensor], None]
"""Is shown a frame and its result as the model has them: (1, C, H, W), on the sensor and in the model's space."""
_STREAM_PIXELS = 10**9  # a stream is a long job, so kernels are compiled at its start and not in its middle


def ready(model: RestorerLike, device: Device = None) -> Restorer:
    """A restorer on the device and in eval mode. A model that the caller passed stays as it is."""
    if callable(model) and not isinstance(model, Model):
        model = wrap(model)
    if isinstance(model, Wrapped):
        return model.on(device)
    if not isinstance(model, Model) and (runtime := RUNTIMES.get(Path(model).suffix.lower())):
        return runtime(model)
    return placed(load_as(Restorer, model), device)


def restore(
    model: RestorerLike,
    image: Image,
    *,
    input_space: str | None = None,
    turn: int = 0,
    mirror: bool = False,
    window: Window | None = None,
    precision: str = "auto",
    self_ensemble: bool = False,
    device: Device = None,
) -> Image:
    """Restore an array (H, W, C) or (H, W), or a tensor (C, H, W) or (N, C, H, W); the same kind comes back.

    Integers use their type's full range and floats run from 0 to 1, or as in the model's training files if those were
    HDR or scaled otherwise (``info.encoding``). Grey stays grey and alpha passes through.
    The image is taken to be in the model's colour space, unless ``input_space`` is ``"linear"`` or ``"srgb"``.
    If it is not the sensor's whole frame as recorded, ``window``, ``mirror`` and ``turn`` say what was done to it: see
    ``Geometry``. The result lies as the image does. For ``precision`` and ``self_ensemble``, see ``Runtime``.
    """
    restorer, runtime = ready(model, device), Runtime(precision, self_ensemble)
    return _restore_any(restorer, image, input_space, Geometry(turn, mirror, window), runtime)


class VideoRestorer:
    """Restores a stream: call it with each frame in turn, and it returns that frame's result at once.

    Frames and options are those of ``restore``; a tensor (N, C, H, W) is N frames in a row. With ``fuse``, each result
    is fused with the earlier ones. Each stream needs an object of its own.
    """

    def __init__(
        self,
        model: RestorerLike,
        *,
        fuse: bool = True,
        input_space: str | None = None,
        turn: int = 0,
        mirror: bool = False,
        window: Window | None = None,
        precision: str = "auto",
        device: Device = None,
    ) -> None:
        self._restorer, self._runtime, self._fusion = ready(model, device), Runtime(precision), Fusion(fuse)
        self._input_space, self._geometry = input_space, Geometry(turn, mirror, window)
        self._runtime.expect(_STREAM_PIXELS)

    def __call__(self, frame: Image) -> Image:
        return _restore_any(self._restorer, frame, self._input_space, self._geometry, self._runtime, self._fusion)

    def reset(self) -> None:
        """Forget the earlier frames. A cut or a change of size needs no such call."""
        self._fusion.reset()


def _restore_any(
    restorer: Restorer,
    image: Image,
    input_space: str | None,
    geometry: Geometry,
    runtime: Runtime,
    fusion: Fuse | None = None,
) -> Image:
    options: dict[str, Any] = dict(geometry=geometry, runtime=runtime, fusion=fusion)
    if isinstance(image, Tensor):
        if image.ndim not in (3, 4):
            raise InputError(f"An image tensor is (C, H, W) or (N, C, H, W), not {tuple(image.shape)}.")
        frames = (image.float() if image.is_floating_point() else image).detach().reshape(-1, *image.shape[-3:])
        runtime.expect(_STREAM_PIXELS if fusion else frames[:, :1].numel())
        restored = [_restore_tensor(restorer, frame, input_space, **options).to(image) for frame in frames]
        return torch.stack(restored).reshape(image.shape)
    if not isinstance(image, np.ndarray) or image.ndim not in (2, 3):
        raise InputError("restore takes an array (H, W, C) or a tensor. For files, use restore_files.")
    pixels = restore_pixels(restorer, np.atleast_3d(image), input_space, **options)
    return pixels.reshape(image.shape)


def restore_pixels(
    restorer: Restorer,
    pixels: np.ndarray,
    input_space: Curve | None = None,
    *,
    name: object = "The image",
    dtype: np.typing.DTypeLike | None = None,
    geometry: Geometry | None = None,
    compression: Compression | None = None,
    runtime: Runtime | None = None,
    inspect: Inspector | None = None,
    fusion: Fuse | None = None,
) -> np.ndarray:
    """Restore (H, W, C) pixels on the restorer's device, into ``dtype`` or their own type."""
    _count_colours(restorer, pixels.shape, name)
    encoding = get_encoding(restorer.info.encoding, restorer.info.input_range[1])
    pixels, dtype = encoding.read(pixels, name), dtype or pixels.dtype
    image = to_tensor(pixels, restorer.device)
    image = restore_image(restorer, image, input_space, geometry or Geometry(), runtime, compression, inspect, fusion)
    return to_pixels(encoding.encode(image) if encoding.applies_to(dtype) else image, dtype)


def _restore_tensor(restorer: Restorer, image: Tensor, input_space: str | None, **options: Any) -> Tensor:
    """Restore (C, H, W). Floats that need no decoding never leave a GPU."""
    pixels = image.permute(1, 2, 0)
    if not image.is_floating_point() or restorer.info.encoding != "unit":
        restored = restore_pixels(restorer, pixels.cpu().numpy(), input_space, **options)
        return torch.from_numpy(restored).permute(2, 0, 1)
    _count_colours(restorer, pixels.shape)
    check_values(torch.stack(image.aminmax()).cpu().numpy(), "The image", restorer.info.input_range[1])
    return restore_image(restorer, image.to(restorer.device, copy=True), input_space, **options)


def _count_colours(restorer: Restorer, shape: tuple[int, ...], name: object = "The image") -> int:
    """The channels of (H, W, C) that are not alpha. A shape that the restorer cannot take is refused."""
    if 0 in shape:
        raise InputError(f"{name} has no pixels.")
    colours = shape[2] - (restorer.channels == 3 and shape[2] in (2, 4))
    if colours not in (1, restorer.channels):
        raise InputError(f"{name} has {shape[2]} channels, but the model takes {restorer.channels}.")
    return colours


def restore_image(
    restorer: Restorer,
    image: Tensor,
    input_space: Curve | None,
    geometry: Geometry,
    runtime: Runtime | None,
    compression: Compression | None = None,
    inspect: Inspector | None = None,
    fusion: Fuse | None = None,
) -> Tensor:
    """Restore (C, H, W) that is decoded and on the restorer's device. Grey stays grey, and alpha passes through.

    With a ``fusion``, it is the next frame of that clip.
    """
    colours, model_space = _count_colours(restorer, image.permute(1, 2, 0).shape), restorer.info.input_space
    input_space = None if restorer.any_space else input_space
    frame = convert(geometry.to_sensor(image[None, :colours]), input_space or model_space, model_space)
    frame = frame.expand(-1, restorer.channels, -1, -1)
    restored = restore_view(restorer, frame, runtime or Runtime(), geometry.window, "video" if fusion else compression)
    if inspect:
        inspect(frame, restored)
    if fusion:
        restored = fusion(frame, restored).clamp_(*restorer.info.input_range)
    if colours != restorer.channels:
        restored = restored.mean(1, keepdim=True)
    restored = geometry.from_sensor(convert(restored, model_space, input_space or model_space)[0])
    return restored if colours == len(image) else torch.cat([restored, image[colours:]])


def restore_frames(restorer: Restorer, frames: Tensor, runtime: Runtime | None = None) -> Tensor:
    """Run a restorer in eval mode on (N, C, H, W) in its own colour space, and clip the result to its range."""
    return restore_view(restorer, frames, runtime or Runtime())
