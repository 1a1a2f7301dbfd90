"""Making, labelling and saving figures."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import AutoLocator, FuncFormatter, LogLocator, NullFormatter

from .._errors import InputError
from .._kernels.float64 import Array
from .blocks import printable
from .writing import picture_type, write_whole

Destination = str | os.PathLike[str] | None

MOST_PANELS = 12
MOST_CURVES = 10
CROWD = 500  # Points


@contextmanager
def panels(
    count: int, ax: Axes | None, path: Destination, on_screen: bool = True, strips: bool = False
) -> Iterator[tuple[Figure, list[Axes]]]:
    """Axes to draw on. The figure is saved at the end if there is a `path`, and is otherwise pyplot's.

    With `strips`, those axes are followed by a low one beneath each, which shares its x axis.
    """
    if count > (1 if ax else MOST_PANELS):
        raise InputError(
            f"{count} targets need a panel each, and there is room for {1 if ax else MOST_PANELS}."
        )
    # Names are the user's text, so a '$' in one must not start mathematics.
    with mpl.rc_context({"text.parse_math": False, "text.usetex": False}):
        figure, axes = (
            (ax.get_figure(root=True), [ax]) if ax else _new(count, on_screen and path is None, strips)
        )
        assert figure is not None
        yield figure, axes
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    if path is not None:
        _save(figure, Path(path))


@contextmanager
def small_panels(
    count: int, across: int, size: tuple[float, float], path: Destination, **shared: bool
) -> Iterator[tuple[Figure, list[Axes]]]:
    """As `panels`, for a grid of them, each of this `size`. `shared` is as for Matplotlib's `subplots`."""
    down = -(-count // across)
    figure = _figure((0.6 + size[0] * across, 0.5 + size[1] * down), path is None)
    with panels(1, figure.add_subplot(), path) as (_, (spare,)):
        spare.remove()
        axes = list(figure.subplots(down, across, squeeze=False, **shared).flat)  # type: ignore[call-overload]
        for place in range(count, len(axes)):
            axes[place].remove()
            axes[place - across].tick_params(labelbottom=True)
        yield figure, axes[:count]
        for panel in axes[:count]:
            panel.spines[["top", "right"]].set_visible(False)


def _figure(size: tuple[float, float], on_screen: bool) -> Figure:
    if not on_screen:
        return Figure(figsize=size, layout="constrained")
    import matplotlib.pyplot as plt

    return plt.figure(figsize=size, layout="constrained")


def _new(count: int, on_screen: bool, strips: bool) -> tuple[Figure, list[Axes]]:
    across = min(count, 3 if count > 4 else 2)
    down = -(-count // across)
    size = (7, 4.4 + 0.7 * strips) if count == 1 else (5.2 * across, (3.8 + 0.7 * strips) * down)
    figure = _figure(size, on_screen)
    if not strips:
        return figure, [figure.add_subplot(down, across, place + 1) for place in range(count)]
    grid = figure.add_gridspec(2 * down, across, height_ratios=[4, 1] * down)
    cells = [(2 * (place // across), place % across) for place in range(count)]
    axes = [figure.add_subplot(grid[cell]) for cell in cells]
    for panel in axes:
        panel.tick_params(which="both", labelbottom=False)
    below = [
        figure.add_subplot(grid[row + 1, k], sharex=panel)
        for (row, k), panel in zip(cells, axes, strict=True)
    ]
    figure.sca(axes[-1])  # What pyplot draws next belongs with the curve.
    return figure, axes + below


def _save(figure: Figure, path: Path) -> None:
    kind = path.suffix[1:].lower()
    if kind not in figure.canvas.get_supported_filetypes():
        raise InputError(f"Cannot tell what kind of picture {path} is. End its name in .png, .svg or .pdf.")
    write_whole(path, [picture(figure, kind)], picture_type(path))


def picture(figure: Figure, kind: str, dots_per_inch: int = 150) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=dots_per_inch)
    return content.getvalue()


def label(ax: Axes, x: str, y: str) -> None:
    ax.set_xlabel(printable(x), parse_math=False)
    ax.set_ylabel(printable(y), parse_math=False)


def loss_scale(ax: Axes) -> None:
    drawn = np.concatenate(
        [np.asarray(line.get_ydata(), float) for line in ax.lines if line.get_marker() != "_"]
    )
    drawn = drawn[np.isfinite(drawn)]
    if drawn.min() > 0 and drawn.max() > 20 * drawn.min():
        ax.set_yscale("log")
        plain_numbers(ax.yaxis)


def log_scale(ax: Axes, x: Array) -> None:
    """For its x axis. A blank at 0 gets a stretch that is linear."""
    if x.min() > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(x[x > 0].min())), linscale=0.5)
    if x.max() < 100 * x.min():  # Whole powers of ten would be too few.
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)) if x.max() > 5 * x.min() else AutoLocator())
    plain_numbers(ax.xaxis)


def plain_numbers(axis: Any) -> None:
    """Matplotlib's own labels for these scales are mathematics, which is off."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def legend(ax: Axes, entries: list[Any], **options: Any) -> None:
    ax.legend(
        [drawn for drawn, _ in entries], [printable(name) for _, name in entries], frameon=False, **options
    )


def scatter(ax: Axes, x: Array, y: Array, colour: Any, total: int) -> Any:
    crowded = total > CROWD
    return ax.scatter(
        x,
        y,
        s=5 if crowded else 22,
        alpha=0.4 if crowded else 0.85,
        color=colour,
        linewidths=0,
        rasterized=crowded,
    )
