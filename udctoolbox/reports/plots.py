"""The one way to draw a plot: on axes as wide as a phone's screen, without pyplot and its global state.

A page sets the title, legend and caption as HTML, because matplotlib's font lacks most scripts, its text cannot wrap,
and it reads "$" as mathematics.
"""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from udctoolbox.reports.pictures import data_uri, viewable

Axes = Any
_WIDTH, _HEIGHT, _DPI = 3.75, 2.9, 192  # inches of 96 CSS pixels, drawn at twice that density
_MAP_BOX = 0.19, 0.17, 0.56, 0.79  # left, bottom, width and height, as shares of the figure
_LINES = {"-": "solid", "--": "dashed", ":": "dotted", "None": "dot"}


class Key(NamedTuple):
    """An entry of a legend. ``style`` is a class in page.css."""

    label: str
    colour: str
    style: str


class Plot(NamedTuple):
    title: str
    uri: str
    legend: list[Key]
    caption: str

    @classmethod
    def of(cls, axes: Axes, title: str, caption: str) -> "Plot":
        """The legend lists the lines and bars that have a label."""
        if axes.images:  # the automatic layout cuts off the labels of axes with a fixed aspect ratio
            axes.figure.set_layout_engine("none")
            axes.set_position(_MAP_BOX)
        axes.figure.savefig(content := io.BytesIO(), format="png", dpi=_DPI)
        legend = list(map(_key, *axes.get_legend_handles_labels()))
        return cls(title, data_uri(content.getvalue(), "png"), legend, caption)


def _key(artist: Any, label: str) -> Key:
    from matplotlib.colors import to_hex
    from matplotlib.container import BarContainer

    if isinstance(artist, BarContainer):
        return Key(label, to_hex(artist[0].get_facecolor()), "bar")
    return Key(label, to_hex(artist.get_color()), _LINES[artist.get_linestyle()])


def new_plots(count: int, scale: float = 1.0) -> list[Axes]:
    """Axes side by side in one figure, for a picture file."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(scale * _WIDTH * count, scale * _HEIGHT), layout="constrained")
    row = list(figure.subplots(1, count, squeeze=False).flat)
    for axes in row:
        axes.grid(alpha=0.3)
        axes.set_axisbelow(True)
    return row


def new_plot(**settings: Any) -> Axes:
    """Axes for ``Report.plot``. Give an ``xlabel`` and a ``ylabel`` with their units, unless a drawing sets them."""
    (axes,) = new_plots(1)
    axes.set(**settings)
    return axes


def whole_ticks(axis: Any) -> None:
    """For an axis that counts, such as one of steps."""
    from matplotlib.ticker import EngFormatter, MaxNLocator

    axis.set(major_locator=MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]), major_formatter=EngFormatter(sep=""))


def log_ticks(axis: Any) -> None:
    """Plain numbers on a logarithmic axis, as many as suit its range. Call it after drawing."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

    low, high = axis.get_view_interval()
    locator = LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5), numticks=7) if high > 5 * low else MaxNLocator(4)
    axis.set(major_locator=locator, major_formatter="{x:g}", minor_locator=NullLocator())


def channel_styles(count: int) -> list[dict[str, str]]:
    """The ``label`` and ``color`` of each channel's line."""
    if count == 3:
        return [{"label": name, "color": f"tab:{name}"} for name in ("red", "green", "blue")]
    return [{"label": f"channel {index + 1}", "color": f"C{index}"} for index in range(count)]


def draw_channels(axes: Axes, x: Tensor, lines: Tensor) -> None:
    """A line for each row of ``lines`` (C, N)."""
    for line, style in zip(lines, channel_styles(len(lines)), strict=True):
        axes.plot(x, line, linewidth=1.2, **style)


def draw_map(axes: Axes, values: Tensor, limits: tuple[float, float], label: str, extent: Sequence[float]) -> Any:
    """Show ``values`` (C, H, W), each channel from black to full within ``limits``. Returns the colour bar.

    ``extent`` holds the left, right, bottom and top edges.
    """
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize

    low, high = limits
    axes.imshow(viewable((values - low) / (high - low), "srgb").permute(1, 2, 0).numpy(), extent=extent)
    axes.grid(False)
    axes.locator_params(integer=True, nbins=4)
    scale = ScalarMappable(Normalize(low, high), "gray")
    return axes.figure.colorbar(scale, cax=axes.inset_axes((1.04, 0, 0.05, 1)), label=label)


def draw_psf(axes: Axes, kernel: Tensor, decades: int, step_px: int = 1) -> None:
    """The magnitude of a kernel (C, H, W) over its peak, on a logarithmic scale. Its taps are ``step_px`` apart."""
    rows, columns = kernel.shape[1:]
    edges = -(columns // 2), columns - columns // 2, rows - rows // 2, -(rows // 2)
    levels = (kernel.abs() / kernel.abs().max().clamp(min=1e-30)).clamp(min=10**-decades).log10()
    bar = draw_map(axes, levels, (-decades, 0), "magnitude / peak", [(edge - 0.5) * step_px for edge in edges])
    bar.set_ticks(range(-decades, 1), labels=[f"$10^{{{power}}}$" for power in range(-decades, 0)] + ["1"])
    axes.set(xlabel="x (px)", ylabel="y (px)")
