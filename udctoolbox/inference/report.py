"""The before/after page of ``restore --report``. It shows the files as they were saved."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from pathlib import Path

from udctoolbox.inference.frames import FrameRestorer
from udctoolbox.io.development import develop
from udctoolbox.io.encodings import fill_range, get_encoding
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import read_frame, to_tensor
from udctoolbox.io.video import Clip, is_clip
from udctoolbox.reports.page import Report, Tone, Verdict, command_line, counted, named
from udctoolbox.reports.pictures import Picture, Scene, Version
from udctoolbox.restorers.base import Restorer

REPORT_NAME = "report.html"
_CLIP_FRAME = 15  # which is shown of a clip, since its first frames have had few others to be fused with
Depth = Callable[[Path, Frame], int]
"""How many bits of data an input holds, if it is a 16-bit file."""


def write_report(
    path: Path,
    restore: FrameRestorer,
    saved: Mapping[Path, Path],
    failed: Mapping[Path, str],
    doubted: Mapping[str, str],
    depth_of: Depth,
) -> Path:
    """``saved`` maps each input to its result, and the other two map inputs to reasons."""
    report = Report(f"Before and after: {path.parent.resolve().name}", _verdict(saved, failed, doubted))
    assumptions: list[str] = []

    def scenes() -> Iterator[Scene]:
        for source, target in saved.items():
            where, before, after = _frames(source, target)
            name = target.relative_to(path.parent).with_name(source.name).as_posix() + where
            assumptions.extend(restore.assumptions(before))
            bits = 16 if is_clip(source) else depth_of(source, before)
            stated = None if before.raw else restore.input_space
            pictures = (_picture(frame, restore.restorer, stated, bits) for frame in (before, after))
            yield Scene(name, list(map(Version, ("input", "restored"), pictures)))

    if saved:
        report.viewer(scenes(), len(saved))
    if assumptions:
        report.heading("How the files were read")
        for text in dict.fromkeys(assumptions):
            report.text(text)
    for heading, reasons in (
        ("Files that were not restored", failed),
        ("Files that seem to be from another camera", doubted),
    ):
        if reasons:
            report.heading(heading)
            report.table(["File", "Reason"], reasons.items())
    return report.write(path, by="restore")


def _verdict(saved: Mapping[Path, Path], failed: Mapping[Path, str], doubted: Mapping[str, str]) -> Verdict:
    clips = sum(map(is_clip, saved))
    kinds = (counted(count, kind) for count, kind in ((len(saved) - clips, "image"), (clips, "clip")) if count)
    headline = f"{' and '.join(kinds)} {'was' if len(saved) == 1 else 'were'} restored." if saved else ""
    reasons = ["There is no clean image to score against, so judge the results by eye."] * bool(saved)
    warnings = [f"These could not be restored: {named(path.name for path in failed)}."] * bool(failed)
    adapt = command_line("adapt", "YOUR_PAIRS", "-o", "mine.safetensors")
    if doubted:
        headline += " The model may be for another camera."
        names = named(Path(name).name for name in doubted)
        warnings.append(f"These do not seem to come from the model's camera: {names}.")
        next_step = "Make a model for your camera, from a few pairs that are taken with and without the display:"
        return Verdict("doubtful", headline, reasons, warnings, next_step, adapt)
    if failed:
        tone: Tone = "doubtful" if saved else "bad"
        next_step = "See the reasons at the end of this page, and run the command again on those files."
        return Verdict(tone, headline or "No file was restored.", reasons, warnings, next_step)
    next_step = "Zoom in on edges and lamps. If blur, flare or a colour cast remains, make a model for your camera:"
    return Verdict("neutral", headline, reasons, warnings, next_step, adapt)


def _frames(source: Path, target: Path) -> tuple[str, Frame, Frame]:
    """The same frame of an input and of its result, after the words that say which frame of a clip it is."""
    if not is_clip(source):
        return "", read_frame(source), read_frame(target)
    clips = Clip(source), Clip(target)
    number = min(_CLIP_FRAME, *map(len, clips))
    before, after = (next(islice(clip, number - 1, None)) for clip in clips)
    return f", frame {number}", before, after


def _picture(frame: Frame, restorer: Restorer, space: str | None, bits: int) -> Picture:
    """A file whose colour space is neither given nor declared is shown as image viewers show it, as sRGB."""
    frame = develop(frame) if frame.raw else frame
    pixels = frame.with_alpha()[..., : restorer.channels]
    if pixels.dtype.kind == "f":
        pixels = get_encoding(restorer.info.encoding).decode(pixels)
    elif not frame.encoding.bits:
        pixels = fill_range(pixels, bits)
    return Picture.of(to_tensor(pixels), space or frame.encoding.curve or "srgb")
