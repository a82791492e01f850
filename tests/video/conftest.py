from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from udctoolbox.data.scenes import dead_leaves
from udctoolbox.io.images import to_pixels


@pytest.fixture(scope="session")
def pan():
    """Frames of a scene that moves two pixels to the left each time."""

    def make(count=6, size=(48, 64), seed=0):
        scene = to_pixels(0.1 + 0.8 * dead_leaves(size[0], size[1] + 2 * count, seed))
        return [np.ascontiguousarray(scene[:, 2 * index : 2 * index + size[1]]) for index in range(count)]

    return make


@pytest.fixture(scope="session")
def make_clip(pan):
    """Writes a clip with FFmpeg's own conversions. ``times`` are in milliseconds, and ``tags`` are the codec's."""

    def make(path, frames=None, codec="libx264", pix_fmt="yuv420p", times=None, sounds=0, rotation=None, **tags):
        frames, path = frames or pan(), Path(path)
        times = times or [40 * index for index in range(len(frames))]
        path.parent.mkdir(parents=True, exist_ok=True)
        with av.open(path, "w", container_options={"movflags": "+faststart"} if path.suffix == ".mp4" else {}) as file:
            options = {"libx264": {"crf": "4"}, "libx265": {"crf": "4", "x265-params": "log-level=none"}}
            video = file.add_stream(codec, 25, options.get(codec, {}))
            video.cctx.height, video.cctx.width = frames[0].shape[:2]
            video.cctx.pix_fmt, video.cctx.time_base = pix_fmt, Fraction(1, 25 if path.suffix == ".avi" else 1000)
            for name, value in tags.items():
                setattr(video.cctx, name, value)
            if rotation:
                video.set_display_rotation(*rotation)
            audios = [file.add_stream("aac", 8000, layout="mono") for _ in range(sounds)]
            colour = dict(dst_colorspace={1: "itu709", 9: "bt2020"}.get(tags.get("colorspace")))
            for pixels, time in zip(frames, times, strict=True):
                frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
                frame = frame.reformat(format=pix_fmt, dst_color_range=tags.get("color_range"), **colour)
                frame.pts, frame.time_base = time, Fraction(1, 1000)
                file.mux(video.encode(frame))
            file.mux(video.encode())
            for number, audio in enumerate(audios, 1):
                tone = np.sin(np.arange(8 * (times[-1] - min(times[0], 0)), dtype=np.float32) * number / 5)[None] / 2
                sound = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
                sound.sample_rate, sound.pts = 8000, 8 * min(times[0], 0)
                file.mux([*audio.encode(sound), *audio.encode()])
        return path

    return make
