"""Restoring a frame that is binned, scaled, cropped or compressed, with a model that holds a camera."""

from functools import partial
from typing import Literal

import torch
from torch import Tensor

from udctoolbox.camera.blotches import remove_blotches
from udctoolbox.camera.deblocking import deblock
from udctoolbox.camera.model import camera_in
from udctoolbox.camera.view import window_within
from udctoolbox.errors import InputError
from udctoolbox.inference.runtime import Runtime
from udctoolbox.io.frame import Compression
from udctoolbox.io.geometry import Geometry, Window
from udctoolbox.layers.grids import Size, size_of
from udctoolbox.restorers.base import Restorer


def restore_view(
    restorer: Restorer,
    frames: Tensor,
    runtime: Runtime,
    window: Window | None = None,
    compression: Compression | Literal["video"] | None = None,
) -> Tensor:
    """Restore frames (N, C, H, W) of any size, in the sensor's orientation and the model's colour space.

    They show ``window`` of the calibrated frame, or all of it. Their JPEG ``compression`` is detected if it is not
    given; ``"video"`` is for one frame of a clip. A model that does not depend on the position needs neither.
    """
    geometry, camera = _geometry(restorer, size_of(frames), window), camera_in(restorer)
    if camera is None or geometry is None:
        return runtime(restorer, frames)
    if compression == "video":
        with torch.autocast(frames.device.type, enabled=False):
            frames = remove_blotches(camera, frames, geometry.scale)
    else:
        frames = deblock(camera, frames, compression, geometry.scale)
    view = camera.view(geometry)
    restored = view.apply(partial(runtime, restorer), frames)
    # The runtime clips its result, but resampling that may overshoot.
    return restored if size_of(frames)[::-1] == view.window[2:] else restored.clamp_(*restorer.info.input_range)


def describe_view(restorer: Restorer, size: Size, window: Window | None = None) -> str | None:
    """What ``restore_view`` assumes about frames of this height and width, if it must assume anything."""
    geometry = _geometry(restorer, size, window)
    if geometry is None or restorer.frame_size is None or window or size == restorer.frame_size:
        return None
    rows, columns = restorer.frame_size
    finer = " Detail finer than the calibration's pixels is left as it is." if geometry.scale > 1 else ""
    return (
        f"A {size[1]}x{size[0]} frame is taken for the whole {columns}x{rows} sensor, binned or scaled.{finer} "
        "If it is a crop or a digital zoom, give --window LEFT TOP WIDTH HEIGHT."
    )


def _geometry(restorer: Restorer, size: Size, window: Window | None) -> Geometry | None:
    """How frames of this size lie on the model's sensor, if it holds a camera. An ambiguous size is refused."""
    if restorer.frame_size is None:
        return None
    left, top, columns, rows = window_within(restorer.frame_size, window)
    if camera_in(restorer) is None:
        if (rows, columns) != restorer.frame_size:
            raise InputError("This model has a fixed size, and no camera to fill in what lies outside a --window.")
        return None
    if _same_aspect(size, (rows, columns)):
        return Geometry(window=(left, top, columns, rows), scale=size[1] / columns)
    expected = f"the window is {columns}x{rows}" if window else f"the model's camera was calibrated at {columns}x{rows}"
    turned = " It seems to be turned by 90 or 270 degrees." if _same_aspect(size, (columns, rows)) else ""
    centred = "" if window or turned else _suggest_window(size, (rows, columns))
    raise InputError(
        f"The frame is {size[1]}x{size[0]}, but {expected}, and blur, haze and shading depend on the position on the "
        f"sensor.{turned} Say what was done to it: --turn DEGREES (clockwise), --mirror, or --window LEFT TOP WIDTH "
        f"HEIGHT for a crop.{centred}"
    )


def _suggest_window(size: Size, sensor: Size) -> str:
    """A phone's video is often a 16:9 band of the sensor that its 4:3 photos show whole."""
    if (size[0] - size[1]) * (sensor[0] - sensor[1]) < 0:  # it may be turned as well
        return ""
    scale = min(sensor[0] / size[0], sensor[1] / size[1])
    height, width = (max(1, round(side * scale)) for side in size)
    left, top = (sensor[1] - width) // 2, (sensor[0] - height) // 2
    return f" If it is the largest central crop of its shape, that is --window {left} {top} {width} {height}."


def _same_aspect(first: Size, second: Size) -> bool:
    """Whether one size is the other times a factor, apart from the rounding of a side."""
    return abs(first[0] * second[1] - first[1] * second[0]) < max(*first, *second)
