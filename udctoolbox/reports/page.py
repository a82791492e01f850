"""Self-contained HTML reports. All text is escaped, and all pictures are inside the file."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import torch.nn.functional as F
from torch import Tensor

from udctoolbox.core.files import PathLike, write_text
from udctoolbox.io.colour import convert
from udctoolbox.io.images import encode, to_pixels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OVERVIEW_PX, _DETAIL_PX = 640, 192


def new_figure(columns: int = 1, rows: int = 1, *, height: float = 3.2) -> tuple["Figure", list[Any]]:
    """A matplotlib figure and its axes as a flat list, made without pyplot and its global state."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(min(12, 5 * columns), height * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def viewable(image: Tensor, space: str) -> Tensor:
    """An image (C, H, W) of any channel count as RGB for a screen."""
    image = image.detach().float().cpu()
    image = image[:3] if len(image) >= 3 else image[:1].expand(3, -1, -1)
    return convert(image.clamp(0, 1), space, "srgb")


def data_uri(content: bytes, kind: str) -> str:
    """A PNG or JPEG file's bytes as the ``src`` of an ``img``."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def figure_uri(figure: "Figure", dpi: int = 100) -> str:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=dpi)
    return data_uri(buffer.getvalue(), "png")


def shrink(image: Tensor, longest: int) -> Tensor:
    """An image (C, H, W) with no side longer than ``longest``."""
    scale = longest / max(image.shape[-2:])
    size = [max(1, round(side * scale)) for side in image.shape[-2:]]
    return F.interpolate(image[None], size, mode="area")[0] if scale < 1 else image


def centre(image: Tensor, size: int) -> Tensor:
    """The middle of an image, at most ``size`` pixels a side."""
    top, left = (max(0, side - size) // 2 for side in image.shape[-2:])
    return image[..., top : top + size, left : left + size]


def render(template: str, **values: Any) -> str:
    """Fill one of the package's HTML templates."""
    from jinja2 import Environment, FunctionLoader

    loader = FunctionLoader(lambda name: (files("udctoolbox.reports") / "templates" / name).read_text("utf-8"))
    return Environment(loader=loader, autoescape=True).get_template(template).render(values)


class Report:
    """A page built from top to bottom."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.blocks: list[dict[str, Any]] = []

    def heading(self, text: str) -> None:
        self.blocks.append({"kind": "heading", "text": text})

    def text(self, text: str, *, warning: bool = False) -> None:
        self.blocks.append({"kind": "warning" if warning else "text", "text": text})

    def link(self, text: str, target: Path) -> None:
        """A link to another page, relative to this one."""
        self.blocks.append({"kind": "link", "text": text, "target": quote(target.as_posix())})

    def code(self, text: str) -> None:
        self.blocks.append({"kind": "code", "text": text})

    def table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self.blocks.append({"kind": "table", "header": header, "rows": list(rows)})

    def figure(self, figure: "Figure", description: str) -> None:
        self.blocks.append({"kind": "figure", "uri": figure_uri(figure), "text": description})

    def images(self, images: Mapping[str, Tensor], space: str = "srgb", *, detail: bool = True) -> None:
        """Captioned images (C, H, W) side by side. Large ones are shrunk, with their centres enlarged below."""
        large = max(max(image.shape[-2:]) for image in images.values()) > _OVERVIEW_PX
        kind, small = "jpeg" if large else "png", (viewable(shrink(i, _OVERVIEW_PX), space) for i in images.values())
        overview = list(zip(images, (data_uri(encode(to_pixels(i), f".{kind}"), kind) for i in small), strict=True))
        self.blocks.append({"kind": "images", "images": overview, "pixelated": not large})
        if large and detail:
            self.images({f"{caption}, centre": centre(image, _DETAIL_PX) for caption, image in images.items()}, space)

    def write(self, path: PathLike, *, by: str | None = None) -> Path:
        """With ``by``, the name of a command, only that command's own earlier output is replaced."""
        write_text(path, render("report.html", title=self.title, blocks=self.blocks), by=by)
        return Path(path)
