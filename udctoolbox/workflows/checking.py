"""Auditing a dataset."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

from udctoolbox.core.console import progress_bar
from udctoolbox.core.files import PathLike
from udctoolbox.core.threads import read_ahead
from udctoolbox.data.layouts import PairSet, find_sets
from udctoolbox.data.likeness import Likeness, copies, likeness, shared_scenes
from udctoolbox.data.pair_faults import Finding, Inspected, inspect, odd_ones_out
from udctoolbox.data.pairs import Pair, match
from udctoolbox.errors import InputError
from udctoolbox.evaluation.protocols import Scorer
from udctoolbox.io.encodings import check_values
from udctoolbox.io.formats import FORMATS
from udctoolbox.io.images import list_images, natural_order, read_frame

Scenes = dict[str, Likeness]


@dataclass
class Audit:
    """What ``check`` looked at, and what it found. The data is sound if there are no ``findings``."""

    sets: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    """Differences in exposure, which most datasets from a phone have."""


def check(
    data: PathLike, *, photos: PathLike | None = None, protocol: str | None = None, display: str | None = None
) -> Audit:
    """Look at every pair of every split for faults that would spoil training or scores.

    ``photos`` is a folder of clean photos to simulate from, which must show no scene that is validated or tested on.
    ``protocol`` says how float files are scaled, where that is not recognised.
    """
    sets, audit = find_sets(data, display), Audit()
    encoding = Scorer(protocol).protocol.encoding if protocol else None
    files = list_images(photos) if photos is not None and Path(photos).is_dir() else []
    if photos is not None and not files:
        raise InputError(f"{photos} is not a folder of {FORMATS} images.")
    scenes = {found: _check_set(found, encoding or found.encoding(), audit) for found in sets}
    for first, second in combinations(sets, 2):
        if first.split != second.split:
            splits = " and ".join(found.split or "unnamed" for found in (first, second))
            audit.findings += _leaks(scenes[first], scenes[second], f"across the {splits} splits")
    if files:
        held_out = [found for found in sets if found.split != "train"] or sets
        scored = {label: scene for found in held_out for label, scene in scenes[found].items()}
        audit.findings += _leaks(scored, _read_photos(files, audit), "so training on the photos would see it")
    audit.findings = list(dict.fromkeys(audit.findings))  # SYNTH's clean images are in several pairs
    return audit


def _check_set(found: PairSet, encoding: str, audit: Audit) -> Scenes:
    """Add the set's own faults to the audit, and return its clean scenes by label: one for each clip."""
    try:
        degraded, clean = found.images()
    except InputError as error:
        audit.findings.append(Finding("unreadable", str(error)))
        return {}
    for name in sorted(degraded.keys() ^ clean.keys(), key=natural_order):
        lacks = f"degraded image named {name}" if name in clean else "clean image of the same name"
        audit.findings.append(Finding("orphan", f"{(degraded.get(name) or clean[name]).label} has no {lacks}."))
    names = sorted(degraded.keys() & clean.keys(), key=natural_order)
    if not (degraded or clean):
        audit.findings.append(Finding("empty", f"{found.degraded} holds no {FORMATS} images."))
    firsts = set({found.scene(name): name for name in reversed(names)}.values())

    def look(pair: Pair) -> Inspected:
        return inspect(pair, keep_scene=pair.name in firsts)

    halves = ({name: half[name] for name in names} for half in (degraded, clean))
    matched = match(next(halves), next(halves), found.degraded, encoding=encoding, masks=found.masks()) if names else []
    with progress_bar() as bar:
        pairs = list(bar.track(read_ahead(look, matched, ahead=4), len(names), description=f"Reading {found.clean}"))
    audit.sets.append(f"{found.clean}: {len(pairs)} pair{'s' * (len(pairs) != 1)}")
    scenes = {seen.pair.clean.label: seen.scene for seen in pairs if seen.scene}
    audit.findings += [finding for seen in pairs for finding in seen.findings]
    for finding in (*odd_ones_out(pairs), *_duplicates(pairs, scenes)):
        (audit.notes if finding.kind == "exposure" else audit.findings).append(finding)
    return scenes


def _duplicates(pairs: Sequence[Inspected], scenes: Scenes) -> Iterator[Finding]:
    by_pixels: defaultdict[tuple[int, str], dict[str, None]] = defaultdict(dict)
    for seen in pairs:
        for half, pixels in enumerate(seen.fingerprints):
            by_pixels[half, pixels][(seen.pair.degraded, seen.pair.clean)[half].label] = None
    exact = set()
    for original, *others in by_pixels.values():
        exact.update(others)
        yield from (Finding("duplicate", f"{other} is the same image as {original}.") for other in others)
    labels, images = list(scenes), list(scenes.values())
    earliest = {later: first for first, later in sorted(copies(images, images), reverse=True) if first < later}
    for later, first in sorted(earliest.items()):
        if labels[later] not in exact:
            yield Finding("duplicate", f"{labels[later]} is a near copy of {labels[first]}.")


def _read_photos(files: Sequence[Path], audit: Audit) -> Scenes:
    def look(path: Path) -> Likeness | Finding:
        try:
            check_values(pixels := read_frame(path).pixels, path, 1e30)  # any range will do
            return likeness(pixels)
        except InputError as error:
            return Finding("unreadable", str(error))

    with progress_bar() as bar:
        looked = list(bar.track(read_ahead(look, files, ahead=4), len(files), description="Reading photos"))
    audit.findings += [item for item in looked if isinstance(item, Finding)]
    return {str(path): item for path, item in zip(files, looked, strict=True) if isinstance(item, Likeness)}


def _leaks(first: Scenes, second: Scenes, consequence: str) -> Iterator[Finding]:
    ours, theirs = list(first), list(second)
    for own, other in sorted(shared_scenes(list(first.values()), list(second.values()))):
        yield Finding("leak", f"{ours[own]} and {theirs[other]} show one scene, {consequence}.")
