"""Restoring video files."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, count, pairwise
from pathlib import Path
from threading import Event
from typing import cast

from rich.progress import Progress
from torch import Tensor

from udctoolbox.core.threads import read_ahead
from udctoolbox.inference.frames import FrameRestorer
from udctoolbox.inference.fusion import Fusion
from udctoolbox.io.video import Clip, ClipFrame
from udctoolbox.io.video_writing import writing_clip


def restored_frames(
    restore: FrameRestorer, clip: Clip, fuse: bool, say: Callable[[str], object]
) -> Iterator[tuple[ClipFrame, ClipFrame]]:
    """Each frame of a clip with its result. ``say`` is told what the clip is taken to be."""
    fusion, frames = Fusion(fuse), iter(clip)
    first = next(frames)
    for assumption in restore.assumptions(first):
        say(assumption)
    restore.runtime.expect(len(clip) * first.pixels[..., 0].size)
    yield first, cast(ClipFrame, replace(restore, fusion=fusion)(first, clip.path))  # it builds what the others share

    def in_turn(before: Event, degraded: Tensor, restored: Tensor) -> Tensor:
        before.wait()
        return fusion(degraded, restored)

    def restore_next(job: tuple[ClipFrame, tuple[Event, Event]]) -> tuple[ClipFrame, ClipFrame]:
        frame, (before, done) = job
        try:
            result = replace(restore, doubting=False, fusion=partial(in_turn, before))(frame, clip.path)
            return frame, cast(ClipFrame, result)
        finally:
            before.wait()
            done.set()

    (start := Event()).set()
    jobs = zip(frames, pairwise(chain([start], (Event() for _ in count()))), strict=False)
    # A light restorer's frame is mostly small steps that use one core, so two frames are worked on at once. Others
    # fill the cores themselves, and a user's own function may not be safe in threads.
    light = restore.restorer.restore_part and restore.restorer.device.type == "cpu"
    yield from read_ahead(restore_next, jobs) if light else map(restore_next, jobs)


def restore_clip(
    restore: FrameRestorer,
    source: Path,
    target: Path,
    crf: int | None,
    fuse: bool,
    bar: Progress,
    say: Callable[[str], object],
) -> None:
    """Restore a clip into ``target``, which it replaces. Without a ``crf``, the result is lossless."""
    clip = Clip(source)
    task = bar.add_task(source.name, total=len(clip))
    try:
        with writing_clip(target, clip, crf) as append:
            for _ in read_ahead(
                append, (restored for _, restored in restored_frames(restore, clip, fuse, say)), ahead=1
            ):
                bar.advance(task)
    finally:
        bar.remove_task(task)
