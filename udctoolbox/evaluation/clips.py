"""Scoring on pairs of video files. A clip's score is the mean of its frames'."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from udctoolbox.core.caches import digest
from udctoolbox.core.component import Model
from udctoolbox.core.console import note, progress_bar
from udctoolbox.core.devices import Device, pick_device
from udctoolbox.core.files import PathLike, sha256
from udctoolbox.core.ranks import gathered, my_share
from udctoolbox.data.layouts import halves_in, is_simulated
from udctoolbox.data.pairs import listing
from udctoolbox.errors import InputError
from udctoolbox.evaluation.entries import Capture, entry_name, holds_outputs
from udctoolbox.evaluation.protocols import FLICKER, Scorer, Scores
from udctoolbox.evaluation.results import Result, ScoredImage, make_result, mean_scores
from udctoolbox.inference.clips import restored_frames
from udctoolbox.inference.frames import FrameRestorer
from udctoolbox.inference.images import ready
from udctoolbox.inference.runtime import Runtime
from udctoolbox.io.frame import Frame
from udctoolbox.io.images import to_tensor
from udctoolbox.io.video import Clip, clips_in, is_clip
from udctoolbox.metrics.flicker import Flicker
from udctoolbox.restorers.wrapped import RestorerLike

ClipPairs = dict[str, tuple[Path, Path]]
"""The degraded and the clean file, by name."""


def find_clip_pairs(data: PathLike) -> ClipPairs:
    """The clips in the LQ/ and HQ/ of ``data``, unless those hold images."""
    if not (halves := halves_in(Path(data))):
        if clips_in(data):
            raise InputError(f"{data} has no clean clips to score against. Give a folder with clips in LQ/ and HQ/.")
        return {}
    degraded, clean = map(clips_in, halves)
    if degraded and (single := degraded.keys() ^ clean.keys()):
        raise InputError(f"These clips are in only one of {halves[0]} and {halves[1]}:{listing(sorted(single))}")
    return {name: (path, clean[name]) for name, path in degraded.items()}


def evaluate_clips(
    entry: RestorerLike,
    data: PathLike,
    pairs: ClipPairs,
    scorer: Scorer,
    capture: Capture,
    runtime: Runtime,
    fuse: bool,
    device: Device,
) -> Result:
    """Score a model, a restored clip or a folder of them. Each clip's record also lists its frames' scores."""
    frames_of = _open_entry(entry, pairs, capture, runtime, fuse, device)
    clips = {name: (Clip(pairs[name][0]), Clip(pairs[name][1])) for name in my_share(list(pairs))}
    for degraded, clean in clips.values():
        _check_alike(degraded, clean)
    sources, scored = {name: frames_of(name, degraded) for name, (degraded, _) in clips.items()}, {}
    with progress_bar() as bar:
        for name, (_, clean) in clips.items():
            flicker, rows = Flicker(), []
            for (frame, restored), truth in bar.track(
                zip(sources[name], clean, strict=False), len(clean), description=name
            ):
                *images, reference = (to_tensor(f.pixels, pick_device(device)) for f in (restored, frame, truth))
                scores = scorer.many(images, reference, linear=truth.encoding.curve == "linear")
                rows.append([row | {FLICKER: n} for row, n in zip(scores, flicker(images, reference), strict=True)])
            after, before = zip(*rows, strict=True)
            fingerprint = digest(*map(sha256, pairs[name]))
            scored[name] = ScoredImage(name, fingerprint, mean_scores(after), mean_scores(before)), after
    whole: dict[str, tuple[ScoredImage, Sequence[Scores]]] = {
        k: v for part in gathered(scored) for k, v in part.items()
    }
    dataset: dict[str, object] = {"path": str(data), "split": None, "display": None}
    dataset |= {"simulated": True} if is_simulated(halves_in(Path(data))[0]) else {}
    result = make_result(entry_name(entry), scorer.name, dataset, [whole[name][0] for name in pairs])
    for record in result["images"]:
        record["frames"] = list(whole[record["name"]][1])
    return result


def _open_entry(
    entry: RestorerLike, pairs: ClipPairs, capture: Capture, runtime: Runtime, fuse: bool, device: Device
) -> Callable[[str, Clip], Iterator[tuple[Frame, Frame]]]:
    """From a pair's name and its degraded clip to each frame with its result."""
    if isinstance(entry, Model) or callable(entry) or not (is_clip(entry) or holds_outputs(Path(entry))):
        restore, say = FrameRestorer(ready(entry, device), runtime, capture.input_space, capture.geometry), cache(note)
        return lambda name, degraded: restored_frames(restore, degraded, fuse, say)
    outputs = dict.fromkeys(pairs, Path(entry)) if is_clip(entry) and len(pairs) == 1 else clips_in(entry)
    if missing := [name for name in pairs if name not in outputs]:
        raise InputError(f"{entry} has no output for these clips:{listing(missing)}")

    def stored(name: str, degraded: Clip) -> Iterator[tuple[Frame, Frame]]:
        _check_alike(output := Clip(outputs[name]), degraded)
        return zip(degraded, output, strict=False)

    return stored


def _check_alike(first: Clip, second: Clip) -> None:
    shapes = [f"{len(clip)} frames of {clip.size[1]}x{clip.size[0]}" for clip in (first, second)]
    if shapes[0] != shapes[1]:
        raise InputError(f"{first.path} has {shapes[0]}, but {second.path} has {shapes[1]}.")
