"""Pictures of a fit."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from .._design.design import ProductDesign
from .._design.expression import Name, names_in
from .._design.variable import check_defined, numbers_of
from .._errors import InputError
from .._model.estimates import Estimates
from .._model.matching import matched_inputs
from .._numerics.double_double import rounded
from .._numerics.jit import Array
from .._sources.column import Column, Kind
from .._sources.convert import as_table, check_same_rows
from .._sources.frames import check_same_index
from .._sources.source import Rows, Source
from .._sources.table import Table
from .files import write_whole
from .summary import printable

_MOST_POINTS = 20_000
_MOST_CURVES = 10
_MOST_PANELS = 12
_CURVE_POINTS = 2000
_MICROSECONDS_PER_DAY = 86_400e6


# Names are the user's text, so a '$' in one must not start mathematics.
@mpl.rc_context({"text.parse_math": False, "text.usetex": False})
def plot_fit(fit: Estimates, x: Any, y: Any, ax: Axes | None, path: str | os.PathLike[str] | None) -> Figure:
    rows, total = _points(fit, x, y)
    observed = [rounded(numbers_of(response, rows.y)) for response in fit.responses]
    figure, panels = _panels(len(observed), ax, on_screen=path is None)
    along, by = _layout(fit)
    for target, (panel, name) in enumerate(zip(panels, fit.targets, strict=True)):
        if along is None:
            _draw_agreement(panel, observed[target], fit.curve.evaluate(rows.x)[0][:, target], name)
        else:
            _draw_curves(panel, fit, target, rows.x, observed[target], along, by)
        if total > rows.x.rows:
            panel.set_title(f"{rows.x.rows:,} of {total:,} rows, at random", loc="right", fontsize="small")
        panel.spines[["top", "right"]].set_visible(False)
    if path is not None:
        save_figure(figure, Path(path))
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    kind = path.suffix[1:].lower()
    if kind not in figure.canvas.get_supported_filetypes():
        raise InputError(f"Cannot tell what kind of picture {path} is. End its name in .png, .svg or .pdf.")
    picture = io.BytesIO()
    figure.savefig(picture, format=kind, dpi=150)
    write_whole(path, picture.getvalue())


def _points(fit: Estimates, x: Any, y: Any) -> tuple[Rows, int]:
    """The complete rows, thinned if there are many, and how many there were."""
    if isinstance(y, str | os.PathLike):
        raise InputError(f"To save the plot, pass path={str(y)!r}.")
    check_same_index(x=x, y=y)
    names = tuple(names_in(list(fit.responses)))
    if y is None:
        x = targets = as_table(x, "x")
        if not targets.labelled:
            raise InputError("Pass y as well, or one table that holds the columns of both x and y by name.")
    else:
        targets = as_table(y, "y")
        if not (targets.labelled and set(names) <= set(targets.names)):
            if len(targets.names) != len(names):
                raise InputError(f"y has {len(targets.names)} columns, but the model needs {len(names)}.")
            targets = targets.renamed(names)
    inputs = matched_inputs(fit.curve.design, x)
    check_same_rows("x", inputs, "y", targets)
    source = Source(Rows(inputs, targets.only(names), None), drop_missing=True)
    rows = source.usable(source.rows)
    total = rows.x.rows
    if not total:
        raise InputError("There are no complete rows to plot.")
    if total > _MOST_POINTS:
        rows = rows.take(np.sort(np.random.default_rng(0).choice(total, _MOST_POINTS, replace=False)))
    fit.curve.design.check(rows.x, "")
    for response in fit.responses:
        check_defined(response, rows.y)
    return rows, total


def _panels(count: int, ax: Axes | None, on_screen: bool) -> tuple[Figure, list[Axes]]:
    if count > (1 if ax else _MOST_PANELS):
        raise InputError(
            f"{count} targets need a panel each, and there is room for {1 if ax else _MOST_PANELS}."
        )
    if ax:
        return ax.get_figure(root=True), [ax]  # type: ignore[return-value]
    across = min(count, 3 if count > 4 else 2)
    down = -(-count // across)
    size = (7, 4.4) if count == 1 else (4.6 * across, 3.4 * down)
    if on_screen:
        import matplotlib.pyplot as plt

        figure = plt.figure(figsize=size, layout="constrained")
    else:
        figure = Figure(figsize=size, layout="constrained")
    return figure, [figure.add_subplot(down, across, place + 1) for place in range(count)]


def _layout(fit: Estimates) -> tuple[str | None, str | None]:
    """The input to draw curves along, if the model is one curve or one per category, and that category."""
    design = fit.curve.design
    variables = design.variables if isinstance(design, ProductDesign) else []
    counts = {variable.label: len(variable.levels) for variable in variables if variable.levels}
    numeric = [name for name in design.inputs if name not in counts]
    if len(numeric) != 1 or len(counts) > 1 or sum(counts.values()) > _MOST_CURVES:
        return None, None
    return numeric[0], next(iter(counts), None)


def _draw_curves(
    ax: Axes, fit: Estimates, target: int, table: Table, y: Array, along: str, by: str | None
) -> None:
    x = rounded(numbers_of(Name(along), table))
    dated = table[along].kind in (Kind.DATE, Kind.ZONED_DATE)

    def shown(values: Array) -> Array:
        return (values * _MICROSECONDS_PER_DAY).astype("datetime64[us]") if dated else values

    codes, levels = table[by].categories() if by else (np.zeros(table.rows, dtype=int), ("fit",))
    lines = {}
    for colour, code in enumerate(sorted(np.unique(codes), key=levels.__getitem__)):
        own = codes == code
        grid = np.linspace(x[own].min(), x[own].max(), _CURVE_POINTS)
        columns = {along: Column(Kind.NUMBER, grid)}
        if by:
            columns[by] = table[by].take(np.full(len(grid), own.argmax()))
        values, left_open = fit.curve.evaluate(
            Table(tuple(columns), len(grid), columns.__getitem__).only(fit.inputs)
        )
        _scatter(ax, shown(x[own]), y[own], f"C{colour}", len(y))
        style: dict[str, Any] = {"color": f"C{colour}" if by else "C1", "linewidth": 1.8}
        (lines[printable(str(levels[code]))],) = ax.plot(
            shown(grid), np.where(left_open, np.nan, values[:, target]), **style
        )
        if left_open.any():
            dotted = np.where(left_open, values[:, target], np.nan)
            (lines["not determined by the data"],) = ax.plot(shown(grid), dotted, linestyle=":", **style)
    if len(lines) > 1:
        ax.legend(lines.values(), lines.keys(), title=by and printable(by), frameon=False)
    if dated:
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    # A pole between the points must not flatten them.
    (bottom, top), reach = ax.get_ylim(), np.ptp(y)
    if reach:
        ax.set_ylim(max(bottom, y.min() - reach), min(top, y.max() + reach))
    unit = {Kind.DURATION: " (days)", Kind.ZONED_DATE: " (UTC)"}.get(table[along].kind, "")
    _label(ax, along + unit, fit.targets[target])


def _label(ax: Axes, x: str, y: str) -> None:
    ax.set_xlabel(printable(x), parse_math=False)
    ax.set_ylabel(printable(y), parse_math=False)


def _draw_agreement(ax: Axes, observed: Array, predicted: Array, name: str) -> None:
    _scatter(ax, observed, predicted, "C0", len(observed))
    ends = [min(observed.min(), predicted.min()), max(observed.max(), predicted.max())]
    ax.plot(ends, ends, color="C1", linewidth=1.4, label="perfect agreement")
    _label(ax, f"observed {name}", f"predicted {name}")
    ax.legend(frameon=False, loc="upper left")


def _scatter(ax: Axes, x: Array, y: Array, colour: str, total: int) -> None:
    crowded = total > 500
    ax.scatter(
        x,
        y,
        s=5 if crowded else 22,
        alpha=0.4 if crowded else 0.85,
        color=colour,
        linewidths=0,
        rasterized=crowded,
    )
