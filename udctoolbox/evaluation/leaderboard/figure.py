"""The comparison figure: for a few images, one enlarged crop of the input, each entry and the clean image."""

import re
from collections.abc import Iterator, Sequence
from statistics import pstdev
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from udctoolbox.data.pairs import Pair
from udctoolbox.errors import InputError, unknown
from udctoolbox.evaluation.entries import INPUT, Entry
from udctoolbox.evaluation.leaderboard.boards import INPUT_NAME, Board
from udctoolbox.evaluation.leaderboard.previews import Previews, upright
from udctoolbox.evaluation.leaderboard.tables import headings
from udctoolbox.evaluation.results import label
from udctoolbox.reports.comparison import Strip, Tile
from udctoolbox.reports.pictures import viewable

_IMAGES = 3  # of one dataset; of several, two each
_SIDE_SHARE, _LEAST_SIDE = 6, 64  # a crop is a sixth of the shorter side, but at least 64 px
_MARGIN_SHARE = 4  # and a quarter of its own side away from the frame's edges


class Crop(NamedTuple):
    """A square of the upright image, as its left, top and side. Without one, it is where the entries differ most."""

    image: str
    square: tuple[int, int, int] | None = None


def parse_crop(text: str) -> Crop:
    """``IMAGE`` or ``IMAGE:LEFT,TOP,SIZE``."""
    if numbers := re.fullmatch(r"(.+):(\d{1,9}),(\d{1,9}),([1-9]\d{0,8})", text):
        return Crop(numbers[1], (int(numbers[2]), int(numbers[3]), int(numbers[4])))
    if re.search(r":[-\d., ]*$", text):
        raise InputError(f"A crop is IMAGE or IMAGE:LEFT,TOP,SIZE in pixels, such as 0:600,320,128, not {text!r}.")
    return Crop(text)


def strips(boards: Sequence[Board], previews: Sequence[Previews | None], crops: Sequence[Crop]) -> Iterator[Strip]:
    """A crop that is given applies to each dataset that has an image of its name."""
    shown = [(b, p, h) for b, p, h in zip(boards, previews, headings(boards), strict=True) if p]
    if not shown:
        raise InputError("Saved results hold no pictures. For a figure, give models or folders of outputs, and --data.")
    known = {name for _, pictures, _ in shown for name in pictures.evaluator.sheets}
    for crop in crops:
        if crop.image not in known:
            raise unknown("image", crop.image, known)
    for board, pictures, heading in shown:
        names = [row.name for row in reversed(board.rows) if row.name in pictures.entries and row.name != INPUT_NAME]
        entries = [INPUT, *(pictures.entries[name] for name in names)]
        chosen = crops or map(Crop, _most_disputed(board, pictures, entries)[: _IMAGES - (len(shown) > 1)])
        for crop in chosen:
            if crop.image in pictures.evaluator.sheets:
                yield _strip(board, pictures, entries, crop, f"{heading}: {crop.image}")


def _rivals(items: Sequence[object]) -> slice:
    """The entries without the input, which is first, unless only one would be left."""
    return slice(len(items) > 2, None)


def _most_disputed(board: Board, previews: Previews, entries: Sequence[Entry]) -> list[str]:
    """An image of each scene, those first on which the entries' scores are furthest apart."""

    def spread(name: str) -> float:
        scores = (previews.score(name, entry, board.ranked_by) for entry in entries[_rivals(entries)])
        return pstdev([score for score in scores if score is not None] or [0])

    by_scene: dict[str, str] = {}
    for name in sorted(previews.evaluator.sheets, key=spread, reverse=True):
        by_scene.setdefault(previews.evaluator.found.scene(name), name)
    return list(by_scene.values())


def _strip(board: Board, previews: Previews, entries: Sequence[Entry], crop: Crop, title: str) -> Strip:
    pair, metric = previews.evaluator.sheets[crop.image].pair, board.ranked_by
    degraded, clean = pair.pixels()
    space = previews.space(pair)
    images = [viewable(upright(pair, entry.output(pair, degraded, clean)), space) for entry in entries]
    left, top, side = crop.square or _most_different(images[_rivals(images)], pair)
    height, width = images[0].shape[1:]
    if left + side > width or top + side > height:
        raise InputError(f"The crop {left},{top},{side} reaches beyond {pair.degraded.label}, of {width}x{height}.")

    def caption(entry: Entry) -> str:
        if (score := previews.score(crop.image, entry, metric)) is None:
            return ""
        text = f"{score:.2f} dB" if metric == "psnr" else f"{label(metric)} {score:.3f}"
        return text + " (unranked)" * any(row.name == entry.name and not row.rank for row in board.rows)

    tiles = [
        Tile("Input" if e is INPUT else e.name, caption(e), image) for e, image in zip(entries, images, strict=True)
    ]
    if previews.evaluator.paired:
        tiles.append(Tile("Ground truth", "", viewable(upright(pair, clean), space)))
    tiles = [tile._replace(image=tile.image[:, top : top + side, left : left + side].clone()) for tile in tiles]
    return Strip.of(title, images[0], (left, top, side), tiles)


def _most_different(images: Sequence[Tensor], pair: Pair) -> tuple[int, int, int]:
    """The square in which the images' variance, summed over the pixels that count, is greatest.

    It keeps off the frame's edges where there is room, since networks differ there merely by how they pad.
    """
    mean = sum(images[1:], images[0]) / len(images)
    variance = sum(((image - mean).square().sum(0) for image in images), torch.tensor(0.0)).double().numpy()
    if (valid := pair.valid()) is not None:
        variance *= pair.degraded.header().geometry.from_sensor(valid[..., None])[..., 0]
    side = min(*variance.shape, max(_LEAST_SIDE, min(variance.shape) // _SIDE_SHARE))
    total = np.pad(variance.cumsum(0).cumsum(1), ((1, 0), (1, 0)))  # a summed-area table
    sums = total[side:, side:] - total[:-side, side:] - total[side:, :-side] + total[:-side, :-side]
    down, across = (min(side // _MARGIN_SHARE, (places - 1) // 2) for places in sums.shape)
    inner = sums[down : len(sums) - down, across : sums.shape[1] - across]
    top, left = np.unravel_index(inner.argmax(), inner.shape)
    return int(left) + across, int(top) + down, side
