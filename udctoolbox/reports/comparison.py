"""Drawing a paper's comparison figure: each frame with a box on it, and beside it that box in several images."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from udctoolbox.io.images import to_pixels
from udctoolbox.reports.pictures import shrink

_MOST_COLUMNS, _FRAME_PX, _DPI = 7, 1024, 300
_TILE, _GAP, _LINE = 1.2, 0.05, 0.135  # inches: a crop's side, the space around it, and a line of text
_POINTS, _LETTERS_AN_INCH, _MOST_LINES = 8, 15, 3


class Tile(NamedTuple):
    name: str
    score: str
    image: Tensor


class Strip(NamedTuple):
    """A reduced RGB frame (3, H, W), its own height and width, a square in it, and crops of that square."""

    title: str
    frame: Tensor
    size: tuple[int, int]
    square: tuple[int, int, int]
    tiles: Sequence[Tile]

    @classmethod
    def of(cls, title: str, frame: Tensor, square: tuple[int, int, int], tiles: Sequence[Tile]) -> "Strip":
        return cls(title, shrink(frame, _FRAME_PX), (frame.shape[1], frame.shape[2]), square, tiles)


def comparison_figure(strips: Sequence[Strip], kind: str) -> bytes:
    """A ``"pdf"`` or ``"png"`` file. Crops are enlarged without smoothing, and a PDF holds their very pixels."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    most = max(len(strip.tiles) for strip in strips)
    columns = -(-most // -(-most // _MOST_COLUMNS))  # lines of even length
    frame_width = _TILE * min(2, max(1, *(strip.size[1] / strip.size[0] for strip in strips)))
    titles = [[*_lines(s.title, frame_width), "crop {},{},{}".format(*s.square)] for s in strips]
    captions = [
        [[*_lines(tile.name, _TILE), *textwrap.wrap(tile.score, 19)] for tile in strip.tiles] for strip in strips
    ]
    pitch = _TILE + 2 * _GAP + _LINE * max(map(len, [*titles, *(text for texts in captions for text in texts)]))
    width = frame_width + 2 * _GAP + columns * (_TILE + _GAP)
    height = _GAP + pitch * sum(-(-len(strip.tiles) // columns) for strip in strips)
    figure = Figure(figsize=(width, height))

    def place(image: Tensor, text: Sequence[str], left: float, line: int, across: float, **options: Any) -> Any:
        bottom = height - _GAP - line * pitch - _TILE
        axes = figure.add_axes((left / width, bottom / height, across / width, _TILE / height))
        axes.imshow(to_pixels(image), **options)
        axes.set_axis_off()
        at = (left + across / 2) / width, (bottom - _GAP) / height
        lines = "\n".join([*text, ""])  # matplotlib sets a single line at another height than the first of several
        figure.text(*at, lines, ha="center", va="top", size=_POINTS, parse_math=False, usetex=False)
        return axes

    line = 0
    for strip, title, texts in zip(strips, titles, captions, strict=True):
        axes = place(strip.frame, title, _GAP, line, frame_width, extent=(0, strip.size[1], strip.size[0], 0))
        left, top, side = strip.square
        axes.add_patch(Rectangle((left, top), side, side, fill=False, edgecolor="red", linewidth=1, clip_on=False))
        for index, (tile, text) in enumerate(zip(strip.tiles, texts, strict=True)):
            start = frame_width + 2 * _GAP + index % columns * (_TILE + _GAP)
            place(tile.image, text, start, line + index // columns, _TILE, interpolation="none")
        line += -(-len(strip.tiles) // columns)
    with rc_context({"pdf.fonttype": 42}):  # publishers refuse the default, Type 3
        figure.savefig(content := io.BytesIO(), format=kind, dpi=_DPI)
    return content.getvalue()


def _lines(text: str, inches: float) -> list[str]:
    """A name that is too long loses its start, since paths differ at their ends."""
    letters = int(inches * _LETTERS_AN_INCH)
    lines = textwrap.wrap(text.encode(errors="backslashreplace").decode(), letters)
    return lines if len(lines) <= _MOST_LINES else ["...", *lines[1 - _MOST_LINES :]]
