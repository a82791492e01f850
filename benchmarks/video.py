"""Quality, speed and memory on video. All degraded clips are simulated.

python benchmarks/video.py quality CLIP... [--model M] [--h264]       fusion, on shots cut from clean clips
python benchmarks/video.py speed CLIP [--model M]...                  a 720p clip from file to file
python benchmarks/video.py memory CLIP [--model M]...                 the command's time and peak, on Linux
python benchmarks/video.py stream [--model M]...                      1080p frames in memory; needs no PyAV
"""

import argparse
import re
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import tuned  # noqa: F401

# isort: split
import numpy as np
import torch
from timing import seconds

import udctoolbox
from udctoolbox.core.devices import device_name, pick_device
from udctoolbox.data.scenes import dead_leaves
from udctoolbox.generators.filming import capture, film
from udctoolbox.inference.fusion import Fusion
from udctoolbox.inference.images import ready, restore_image
from udctoolbox.inference.runtime import Runtime
from udctoolbox.io.geometry import Geometry
from udctoolbox.io.images import as_saved, to_pixels, to_tensor
from udctoolbox.io.video import Clip, ClipFrame, Storage
from udctoolbox.io.video_writing import writing_clip
from udctoolbox.metrics.flicker import Flicker

WINDOW_720P, WINDOW_1080P = (384, 152, 1280, 720), (114, 0, 1820, 1024)


def encode(frames: list[ClipFrame], like: Clip, path: Path) -> Clip:
    """Through x264 at CRF 20, with its default preset."""
    with writing_clip(path, like, 20, storage=Storage(), preset="medium") as append:
        for index, frame in enumerate(frames):
            append(replace(frame, time=index / like.rate, duration=1 / like.rate))
    return Clip(path)


def quality(options: argparse.Namespace, folder: Path) -> None:
    """Shots from a third and from two thirds of each clip, joined by cuts, on the camera's whole frame."""
    camera, count = udctoolbox.load(options.camera).to(pick_device()), options.frames or 24
    camera.optics.steady, names, pairs = not options.unsteady, [], []
    for clip in (clips := [Clip(path) for path in options.clips]):
        for start in (len(clip) // 3, 2 * len(clip) // 3):
            names.append(f"{clip.path.stem} {start}")
            pairs += film(camera, islice(clip, start, start + count), clip.path, len(names), camera.frame_size)
    lossless, clean = zip(*pairs, strict=True)
    frames = encode(list(lossless), clips[0], folder / "crf20.mp4") if options.h264 else lossless
    for name in options.model:
        model, runtime, fusion, flicker, rows = ready(name), Runtime(), Fusion(), Flicker(), []
        before = options.before and ready(options.before)
        for frame, truth in zip(frames, clean, strict=True):
            image, reference = (to_tensor(half.pixels, model.device) for half in (frame, truth))
            alone = restore_image(model, image, None, Geometry(), runtime, fusion=Fusion(enabled=False))
            results = [alone, fusion(image[None], alone[None])[0]]
            results += [runtime(before, image[None])[0]] if before else []
            results = [as_saved(result, np.uint8) for result in results]
            psnrs = [float(-10 * (result - reference).square().mean().log10()) for result in results]
            rows.append([*flicker(results[:2], reference), *psnrs])
        table = np.array(rows, float)
        print(f"\n{name}\nshot                 alone  fused   gain  worst  flicker    ratio  before")
        for shot, part in zip([*names, "all"], [*np.split(table, len(names)), table], strict=True):
            shaky, steady, single, fused, *earlier = np.nanmean(part, 0)
            scores = f"{single:6.2f} {fused:6.2f} {fused - single:6.2f} {(part[:, 3] - part[:, 2]).min():6.2f}"
            print(f"{shot:19} {scores}  {shaky:.2f} {steady:.2f}  {steady / shaky:.2f}", *np.round(earlier, 2))


def clip_720p(options: argparse.Namespace, folder: Path, count: int) -> Path:
    """Eight simulated frames, played forwards and backwards."""
    if not (path := folder / f"720p-{count}.mp4").exists():
        clip, camera = Clip(options.clips[0]), udctoolbox.load(options.camera)
        frames = [frame for frame, _ in film(camera, islice(clip, 8), clip.path, 0, (720, 1280))]
        encode(list(islice(cycle(frames + frames[-2:0:-1]), count)), clip, path)
    return path


def speed(options: argparse.Namespace, folder: Path) -> None:
    path = clip_720p(options, folder, count := options.frames or 100)
    for name in options.model:
        model = ready(name)
        udctoolbox.restore(model, np.zeros((720, 1280, 3), np.uint8), window=WINDOW_720P)
        for fuse in (True, False):
            job = partial(udctoolbox.restore_files, window=WINDOW_720P, fuse=fuse, overwrite=True)
            rate = count / seconds(partial(job, model, path, folder / "out"))
            print(f"{name}, {'fused' if fuse else 'alone'}: {rate:.1f} frames a second", flush=True)


def memory(options: argparse.Namespace, folder: Path) -> None:
    for name in options.model:
        for count in (options.frames or 30, 10 * (options.frames or 30)):
            command = ["restore", name, clip_720p(options, folder, count), "--window", *WINDOW_720P, "--overwrite"]
            command = [sys.executable, "-m", "udctoolbox.tools", *map(str, command), "-o", str(folder / "out")]
            started, child, peak = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.DEVNULL), 0
            while child.poll() is None:  # Linux's own peak for the child; rusage would count this process's too
                found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())
                peak = int(found[1]) if found else peak
                time.sleep(0.1)
            assert child.returncode == 0
            print(f"{name}, {count} frames: {peak / 1024:.0f} MB, {time.perf_counter() - started:.0f} s", flush=True)


def stream(options: argparse.Namespace, folder: Path) -> None:
    """uint8 arrays in and out, so the copies to and from a GPU count."""
    camera, count = udctoolbox.load(options.camera).to(pick_device()), options.frames or 200
    scene = dead_leaves(1024, 2048, 0)[None].to(camera.device)
    view = camera.view(Geometry(window=WINDOW_1080P, scale=1080 / 1024))
    frames = [to_pixels(view.cut(capture(camera, scene.roll(4 * n, 3), 0, n))[0]) for n in range(4)]
    assert frames[0].shape == (1080, 1920, 3)
    for name in options.model:
        for fuse in (True, False):
            restorer, source = (
                udctoolbox.VideoRestorer(name, window=WINDOW_1080P, fuse=fuse),
                cycle(frames + frames[2:0:-1]),
            )
            step = partial(next, map(restorer, source))
            seconds(step, min(count, 20))
            print(f"{name}, {'fused' if fuse else 'alone'}: {1 / seconds(step, count):.1f} frames a second", flush=True)


def main() -> None:
    modes = {mode.__name__: mode for mode in (quality, speed, memory, stream)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=modes)
    parser.add_argument("clips", nargs="*")
    parser.add_argument("--model", action="append", help="default: lite-poled")
    parser.add_argument("--camera", default="camera-poled")
    parser.add_argument("--h264", action="store_true", help="compress the degraded shots at CRF 20")
    parser.add_argument("--before", help="also scores this model on single frames, with no allowance for the codec")
    parser.add_argument("--unsteady", action="store_true", help="draw the optics' jitter afresh for every frame")
    parser.add_argument("--frames", type=int)
    parser.add_argument("--work-dir", type=Path, help="keeps the 720p clips for the next run")
    options = parser.parse_args()
    options.model = options.model or ["lite-poled"]
    if options.mode != "stream" and not options.clips:
        parser.error("Name a clean clip.")
    print(f"{device_name(pick_device())}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    with TemporaryDirectory() as folder:
        modes[options.mode](options, options.work_dir or Path(folder))


if __name__ == "__main__":
    main()
