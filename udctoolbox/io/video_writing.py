"""Writing frames as a video file, with the sound and the tags of the clip that they came from."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from udctoolbox.core.console import note
from udctoolbox.core.files import atomic_path
from udctoolbox.errors import InputError
from udctoolbox.io.video import Clip, ClipFrame, Storage, arrays_of, display_matrix, pyav
from udctoolbox.io.ycbcr import BT709, RGB, Planes

DEFAULT_CRF = 17
_LEAST_HEVC_SIDE = 16


def suffix_for(source: Path, lossless: bool) -> str:
    """That of a clip's result. Matroska holds FFV1, and any kind of sound."""
    return source.suffix if not lossless and source.suffix.lower() in (".mp4", ".m4v", ".mov") else ".mkv"


def chosen_crf(crf: int | None, lossless: bool, default: int | None) -> int | None:
    """What the two options ask for. ``None`` is lossless."""
    if crf is not None and lossless:
        raise InputError("Give --crf or --lossless, not both.")
    if crf is not None and not 1 <= crf <= 51:
        raise InputError(f"A CRF runs from 1, the best quality, to 51, not {crf}.")
    return None if lossless else crf or default


@contextmanager
def writing_clip(
    path: Path,
    source: Clip,
    crf: int | None,
    *,
    storage: Storage | None = None,
    preset: str = "superfast",
) -> Iterator[Callable[[ClipFrame], None]]:
    """Yield a function that appends a frame. The file gets its name only when the block ends without an error.

    It is H.264, or HEVC above 8 bits, or FFV1 without a ``crf``. ``storage`` takes the place of the source's.
    """
    with atomic_path(path) as partial, ExitStack() as stack:
        options = {"movflags": "+faststart"} if path.suffix != ".mkv" else {}
        kind = {".mkv": "matroska", ".mov": "mov"}.get(path.suffix.lower(), "mp4")
        output = stack.enter_context(pyav().open(partial.absolute(), "w", kind, container_options=options))
        writer = _Writer(output, *stack.enter_context(source.opened()), source, storage or source.storage, crf, preset)
        yield writer.append
        writer.finish()


def encoder_settings(planes: Planes, size: tuple[int, ...], crf: int | None, preset: str) -> tuple[str, Planes, Any]:
    """The codec for frames of this height and width, the planes closest to ``planes`` that it takes, and options."""
    if crf is None:
        return "ffv1", replace(planes, subsampling=(1, 1)), {"level": "3", "g": "1"}
    if planes.matrix == RGB:  # which few players take
        planes = Planes(BT709, False, planes.bits, (2, 2))
    if size[0] % planes.subsampling[0] or size[1] % planes.subsampling[1]:
        planes = replace(planes, subsampling=(1, 1))
    options = {"crf": str(crf), "preset": preset}
    if planes.bits == 8:
        return "libx264", planes, options
    return "libx265", replace(planes, bits=min(planes.bits, 12)), options | {"x265-params": "log-level=none"}


def to_av(pixels: np.ndarray, planes: Planes) -> Any:
    """RGB pixels as PyAV's frame."""
    frame = pyav().VideoFrame(pixels.shape[1], pixels.shape[0], planes.pixel_format)
    for target, plane in zip(arrays_of(frame, planes), planes.from_rgb(np.ascontiguousarray(pixels)), strict=True):
        target[:] = plane
    return frame


class _Writer:
    """Encodes frames, and copies the source's other streams in step with them."""

    def __init__(
        self, output: Any, container: Any, video: Any, source: Clip, storage: Storage, crf: int | None, preset: str
    ) -> None:
        self.output, self.container, self.original = output, container, video
        self.source, self.storage, self.crf, self.preset = source, storage, crf, preset
        self.stream: Any = None
        self.count, self.end = 0, Fraction(0)
        self.durations: dict[int, int] = {}

    def append(self, frame: ClipFrame) -> None:
        pixels = frame.geometry.to_sensor(frame.pixels)
        if self.stream is None:
            self._start(frame, pixels.shape)
        picture, time_base = to_av(pixels, self.planes), self.source.time_base
        picture.pts, picture.time_base = round(frame.time / time_base), time_base
        self.durations[picture.pts] = round(frame.duration / time_base)
        self.count, self.end = self.count + 1, frame.time + frame.duration
        self._mux(self.stream.encode(picture))

    def finish(self) -> None:
        self._mux(self.stream.encode())
        self._copy_until(self.end if self.count < len(self.source) else None)

    def _start(self, frame: ClipFrame, shape: tuple[int, ...]) -> None:
        codec, self.planes, options = encoder_settings(self.storage.planes, shape, self.crf, self.preset)
        if codec == "libx265" and min(shape[:2]) < _LEAST_HEVC_SIDE:
            raise InputError(
                f"{self.source.path} is too small for HEVC, which it needs for its depth. Pass --lossless."
            )
        self.stream = stream = self.output.add_stream(codec, self.source.rate.limit_denominator(1001), options)
        context, planes = stream.cctx, self.planes
        context.height, context.width = shape[:2]
        context.pix_fmt = "bgr0" if planes.pixel_format == "gbrp" else planes.pixel_format  # FFV1's only 8-bit RGB
        context.colorspace, context.color_range = planes.matrix, 1 + planes.full_range
        context.color_trc, context.color_primaries = self.storage.transfer, self.storage.primaries
        context.time_base = stream.time_base = self.source.time_base
        context.sample_aspect_ratio = self.storage.pixel_aspect
        context.thread_type = "AUTO"
        if codec == "libx265" and self.output.format.name != "matroska":
            context.codec_tag = "hvc1"  # Apple's players take no other
        if frame.geometry.exif() > 1:
            matrix = np.diag([0, 0, 1 << 30])
            matrix[:2, :2] = display_matrix(frame.geometry) << 16
            stream.set_display_matrix(matrix.flatten().tolist())
        self.output.metadata.update(_lasting(self.container.metadata))
        stream.metadata.update(_lasting(self.original.metadata))
        self.output.set_chapters(self.container.chapters())
        self._add_other_streams()

    def _add_other_streams(self) -> None:
        self.copies = {}
        for other in (stream for stream in self.container.streams if stream is not self.original):
            held = other.cctx and other.cctx.codec.canonical_name in self.output.supported_codecs
            if held and other.type in ("audio", "subtitle"):
                copy = self.copies[other.index] = self.output.add_stream_from_template(other, opaque=True)
                copy.metadata.update(other.metadata)
                copy.disposition = other.disposition
            else:
                note(f"{self.source.path}: stream {other.index} ({other.type}) cannot be copied, and is left out.")
        self.packets = (p for p in self.container.demux() if p.stream.index in self.copies and p.size)
        self.waiting = next(self.packets, None)

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = self.durations.pop(packet.pts)
            self._copy_until(packet.pts * self.source.time_base)
            self.output.mux(packet)

    def _copy_until(self, time: Fraction | None) -> None:
        while (packet := self.waiting) is not None:
            if time is not None and packet.pts is not None and packet.pts * packet.time_base >= time:
                return
            packet.stream = self.copies[packet.stream.index]
            self.output.mux(packet)
            self.waiting = next(self.packets, None)


def _lasting(metadata: dict[str, str]) -> dict[str, str]:
    """Without the tags that describe the old file's encoding."""
    stale = ("encoder", "major_brand", "minor_version", "compatible_brands", "duration")
    return {key: value for key, value in metadata.items() if key.lower() not in stale}
