"""Restoring video files."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

from rich.progress import Progress

from udctoolbox.core.threads import read_ahead
from udctoolbox.inference.frames import FrameRestorer
from udctoolbox.inference.fusion import Fusion
from udctoolbox.io.video import Clip, ClipFrame
from udctoolbox.io.video_writing import writing_clip


def restored_frames(
    restore: FrameRestorer, clip: Clip, fuse: bool, say: Callable[[str], object]
) -> Iterator[tuple[ClipFrame, ClipFrame]]:
    """Each frame of a clip with its result. ``say`` is told what the clip is taken to be."""
    restore = replace(restore, fusion=Fusion(fuse))
    for index, frame in enumerate(clip):
        if not index:
            for assumption in restore.assumptions(frame):
                say(assumption)
            restore.runtime.expect(len(clip) * frame.pixels[..., 0].size)
        yield frame, cast(ClipFrame, restore(frame, clip.path))
        restore = replace(restore, doubting=False) if restore.doubting else restore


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
