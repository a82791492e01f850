"""Reading video files, through PyAV, as lazy series of frames."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from udctoolbox.core.files import PathLike
from udctoolbox.errors import InputError, missing_extra
from udctoolbox.io.colour import Curve
from udctoolbox.io.encodings import Encoding
from udctoolbox.io.frame import MAX_PIXELS, Frame
from udctoolbox.io.geometry import Geometry
from udctoolbox.io.images import scan_folder
from udctoolbox.io.ycbcr import MATRICES, RGB, Planes

SUFFIXES = (".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".mts", ".m2ts")
TRANSFERS = {"linear": 8, "srgb": 13}
"""The numbers of transfer curves in ITU-T H.273."""
# Screens show BT.601, BT.709 and BT.2020 much as they show sRGB, and phones tag the same curve with any of them.
_CURVES: dict[int, Curve | None] = {0: None, 2: None, 4: 2.2, 5: 2.8, 8: "linear", 16: "PQ", 18: "HLG"}
_CURVES |= dict.fromkeys((1, 6, 7, 11, 12, 13, 14, 15), "srgb")
# A playlist under a video's name could make FFmpeg read other files, or the network.
_ONLY_FILES = {"format_whitelist": "mov,matroska,avi,mpegts", "protocol_whitelist": "file"}
_FULL_RANGE = 2
_UNKNOWN_LENGTH = 1 << 30  # what an AVI file's header says if FFmpeg wrote it to a pipe
_SLACK_S = 0.1  # by which a whole file's packets may end before its stated duration, beyond one frame


def is_clip(path: PathLike) -> bool:
    return Path(path).suffix.lower() in SUFFIXES


def clips_in(folder: PathLike, skip: PathLike | None = None) -> dict[str, Path]:
    """The clips in a folder and below it, or the one that it is, by name. A folder that holds images has none."""
    path = Path(folder)
    if not path.is_dir():
        return {path.stem: path} if is_clip(path) else {}
    clips: dict[str, Path] = {}
    images, others = scan_folder(path, skip)
    for file in filter(is_clip, [] if images else others):
        if (name := file.relative_to(path).with_suffix("").as_posix()) in clips:
            raise InputError(f"{clips[name]} and {file} have the same name. Rename one.")
        clips[name] = file
    return clips


def pyav() -> Any:
    """Import PyAV, or say how to install it."""
    try:
        return import_module("av")
    except ModuleNotFoundError as error:
        raise missing_extra("Video", "video") from error


@dataclass(frozen=True)
class ClipFrame(Frame):
    """A frame of a clip."""

    time: Fraction = field(default=Fraction(0), kw_only=True)
    """When it is shown, in seconds."""
    duration: Fraction = field(default=Fraction(0), kw_only=True)


@dataclass(frozen=True)
class Storage:
    """How a clip stores its frames. The tags are numbers of ITU-T H.273, in which 2 is "unspecified"."""

    planes: Planes = field(default_factory=Planes)
    transfer: int = 2
    primaries: int = 2
    pixel_aspect: Fraction = Fraction(1)


class Clip:
    """A video file. Each iteration decodes it afresh, a frame at a time.

    A file that is cut short is refused when it is opened, and other damage when the frame is reached.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        with self.opened() as (container, video):
            self.rate = _fraction(video.average_rate or video.guessed_rate) or Fraction(30)
            """Frames a second, on average."""
            self.time_base, aspect = _fraction(video.time_base), _fraction(video.sample_aspect_ratio)
            self._length = self._count(container, video)
        with closing(self._decode()) as frames:
            if (first := next(frames, None)) is None:
                raise self._damaged("it has no frames")
            self.storage = Storage(self._planes(first), first.color_trc, first.color_primaries, aspect or Fraction(1))
            self.geometry, self._size = _geometry(first), (first.height, first.width)
        self.size = self._size[::-1] if self.geometry.turn % 180 else self._size
        """Height and width, upright."""

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[ClipFrame]:
        storage, reformatter, time = self.storage, pyav().video.reformatter.VideoReformatter(), None
        curve = _CURVES.get(storage.transfer, f"number {storage.transfer}")
        encoding, duration = Encoding(curve=curve, bits=storage.planes.bits), 1 / self.rate
        for frame in self._decode():
            if (frame.height, frame.width) != self._size:
                raise InputError(f"{self.path} changes its size at {frame.time:.2f} s. Split it there.")
            stated = None if frame.pts is None else frame.pts * self.time_base
            if time is None:
                time = stated or Fraction(0)
            else:  # encoders need times that rise
                time = time + duration if stated is None else max(stated, time + self.time_base)
            duration, planes = frame.duration * self.time_base or 1 / self.rate, self._planes(frame)
            if frame.format.name.replace("yuvj", "yuv") != planes.pixel_format:
                ranges = dict.fromkeys(("src_color_range", "dst_color_range"), 1 + planes.full_range)
                frame = reformatter.reformat(frame, format=planes.pixel_format, **ranges)
            pixels = self.geometry.from_sensor(planes.to_rgb(arrays_of(frame, planes)))
            yield ClipFrame(pixels, encoding=encoding, geometry=self.geometry, time=time, duration=duration)

    @contextmanager
    def opened(self) -> Iterator[tuple[Any, Any]]:
        """PyAV's container and its video stream."""
        av = pyav()
        if not self.path.is_file():
            raise InputError(f"{self.path}: no such file.")
        with self._reading():  # FFmpeg would take what precedes a colon in a relative name for a protocol
            container = av.open(self.path.absolute(), container_options=_ONLY_FILES)
        with container:
            videos = [s for s in container.streams.video if av.stream.Disposition.attached_pic not in s.disposition]
            if len(videos) != 1:
                raise InputError(f"{self.path} holds {len(videos) or 'no'} video streams, and must hold one.")
            if videos[0].cctx is None:
                raise InputError(f"{self.path} has a video codec that FFmpeg cannot decode.")
            if videos[0].cctx.width * videos[0].cctx.height > MAX_PIXELS:
                raise InputError(f"{self.path} has frames above the limit of {MAX_PIXELS // 10**6} megapixels.")
            yield container, videos[0]

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except PermissionError as error:
            raise InputError(f"Cannot read {self.path}: {error.strerror}.") from error
        except pyav().FFmpegError as error:
            raise InputError(f"{self.path} is damaged, cut short or not a video: {error.strerror}.") from error

    def _damaged(self, reason: str) -> InputError:
        return InputError(f"{self.path} is damaged or cut short: {reason}.")

    def _count(self, container: Any, video: Any) -> int:
        """The frames that are shown, from one pass over the packets. FFmpeg takes a missing end for the true one."""
        listed, read, shown, start, end = len(video.index_entries), 0, 0, 0.0, 0.0
        with self._reading():
            for packet in container.demux():
                if packet.is_corrupt:
                    raise self._damaged(f"a packet after frame {read} is incomplete")
                if packet.size and packet.stream is video:
                    read, shown = read + 1, shown + (not packet.is_discard)
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                    start = min(start, float(stamp * packet.time_base))  # sound may begin before zero
                    end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
        if read < listed:
            raise self._damaged(f"it lists {listed} frames, but holds {read}")
        stated = container.duration / 1e6 if container.duration and "matroska" in container.format.name else 0
        if container.format.name == "avi" and video.frames < _UNKNOWN_LENGTH:  # a cut takes its index, not its header
            stated = float(video.frames * self.time_base)
        if end - start < stated - _SLACK_S - 1 / self.rate:
            raise self._damaged(f"it should last {stated:.2f} s, but ends at {end:.2f} s")
        return shown

    def _decode(self) -> Any:
        with self.opened() as (container, video), self._reading():
            video.cctx.options = {"err_detect": "crccheck+explode"}
            index, stamps = 0, deque[int]()
            for packet in container.demux(video):
                # AVI gives its times in the order of decoding, in which B-frames come after frames that they precede.
                if container.format.name == "avi" and packet.size:
                    stamps.append(packet.dts)
                for frame in packet.decode():
                    if frame.is_corrupt:
                        raise self._damaged(f"frame {index} cannot be decoded whole")
                    index, frame.pts = index + 1, stamps.popleft() if stamps else frame.pts
                    yield frame

    def _planes(self, frame: Any) -> Planes:
        """The planar layout that holds a decoded frame without loss."""
        layout = frame.format
        bits = next((n for n in (8, 10, 12) if layout.components[0].bits <= n), 16)
        if layout.is_rgb or layout.has_palette or len(layout.components) < 3:
            return Planes(bits=bits)
        if frame.colorspace not in MATRICES:
            raise InputError(f"{self.path} has the colour matrix number {frame.colorspace}. Convert it to BT.709.")
        halved = layout.chroma_height(4) < 4, layout.chroma_width(4) < 4
        full_range = frame.color_range == _FULL_RANGE or layout.name.startswith("yuvj")
        matrix = 2 if frame.colorspace == RGB else frame.colorspace
        return Planes(matrix, full_range, bits, (1 + all(halved), 1 + halved[1]))


def arrays_of(frame: Any, planes: Planes) -> list[np.ndarray]:
    """Views of the planes of PyAV's frame."""
    rows = (np.frombuffer(plane, np.uint8, plane.height * plane.line_size).view(planes.dtype) for plane in frame.planes)
    return [row.reshape(plane.height, -1)[:, : plane.width] for row, plane in zip(rows, frame.planes, strict=True)]


def _fraction(value: Any) -> Fraction:
    return Fraction(value.numerator, value.denominator) if value else Fraction(0)


def display_matrix(geometry: Geometry) -> np.ndarray:
    """(2, 2): it takes a stored pixel's (x, y), as a row, to where it is shown."""
    quarter = np.linalg.matrix_power(np.array([[0, 1], [-1, 0]]), geometry.turn // 90)
    return np.diag([-1 if geometry.mirror else 1, 1]) @ quarter


def _geometry(frame: Any) -> Geometry:
    """The turn and mirror that are closest to the frame's display matrix."""
    if (stored := frame.side_data.get("DISPLAYMATRIX")) is None:
        return Geometry()
    matrix = np.frombuffer(bytes(stored), np.int32).reshape(3, 3)[:2, :2]
    choices = (Geometry(turn, mirror) for turn in (0, 90, 180, 270) for mirror in (False, True))
    return max(choices, key=lambda geometry: (display_matrix(geometry) * matrix).sum())
