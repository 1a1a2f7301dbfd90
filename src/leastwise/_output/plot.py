"""Pictures of fits beside their data, and of how SGD went."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, cast

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

from .._data.column import Column, Kind, dates_of
from .._data.convert import as_table, dataset_of
from .._data.dataset import Dataset, Rows, check_finite
from .._data.table import Table
from .._design.design import ProductDesign
from .._design.expression import Call, Name, walk
from .._design.unknowns import unknowns_in
from .._design.variables import Variable, check_defined, numbers_of
from .._errors import InputError
from .._inference.intervals import Band
from .._inference.matching import as_kind, conformed_rows
from .._inference.means import mean_columns
from .._inference.model import FittedModel
from .._inference.new_rows import DISCOUNTED, observed_rows, robust_weights, row_variances
from .._inference.original import in_original_units, interval_in_original_units, original_names
from .._inference.predictor import categories_of
from .._inference.questions import functionals
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .._problem.frame import Response
from .blocks import printable
from .figures import (
    CROWD,
    MOST_CURVES,
    MOST_PANELS,
    Destination,
    label,
    legend,
    log_scale,
    loss_scale,
    panels,
    scatter,
)
from .findings import discounts
from .plot_levels import MOST_LEVELS, draw_levels

MOST_POINTS = 20_000
LEVEL = 0.95
_CURVE_POINTS = 2000

# For each target that can get a panel: its complete rows, thinned if there are many, and how many there were.
Points = list[tuple[Rows, int]]


class Units(NamedTuple):
    """Those that one target is drawn in: the left side's, or its column's `original` ones."""

    response: Response
    original: bool

    @property
    def name(self) -> str:
        return (original_names(self.response) if self.original else self.response.names)[0]

    def __call__(self, values: Array) -> Array:
        return in_original_units(self.response, values[..., None])[..., 0] if self.original else values

    def with_ends(self, values: Array, reach: Array) -> Array:
        """(3, rows): the values, and the lower and upper ends of intervals that `reach` so far."""
        found = np.array([values, values - reach, values + reach])
        return (
            interval_in_original_units(self.response, found.T[..., None])[..., 0].T
            if self.original
            else found
        )


def plot_fits(
    fits: Sequence[FittedModel],
    names: Sequence[str],
    x: Any,
    y: Any,
    ax: Axes | None,
    path: Destination,
    until: Any = None,
    sigma: Any = None,
    original: bool = False,
) -> Figure:
    """A panel for each target."""
    points = points_of(fits[0], x, y, sigma)
    has_strips = ax is None and len(fits) == 1 and _layout(fits[0])[0] is not None
    with panels(count := len(fits[0].targets), ax, path, strips=has_strips) as (figure, axes):
        draw_fits(axes[:count], fits, names, points, until, original, axes[count:])
    return figure


def draw_fits(
    axes: list[Axes],
    fits: Sequence[FittedModel],
    names: Sequence[str],
    points: Points,
    until: Any = None,
    original: bool = False,
    strips: Sequence[Axes] = (),
) -> None:
    end = None if until is None else _end(fits[0], until)
    for target, (panel, (rows, total)) in enumerate(zip(axes, points, strict=False)):
        each = [fit.alone(target) for fit in fits]
        _draw(panel, each, names, rows, end, units := Units(each[0].response, original))
        if strips:
            _draw_residuals(strips[target], panel, each[0], rows, units)
        if total > rows.x.rows:
            panel.set_title(f"{rows.x.rows:,} of {total:,} rows, at random", loc="right", fontsize="small")


def _end(fit: FittedModel, until: Any) -> float:
    if (along := _layout(fit)[0]) is None:
        raise InputError("until extends a curve, so the model must have one input, beside any category.")
    table = as_table([until], "until")
    if len(table.names) != 1:
        raise InputError(f"until must be one number or date, not {until!r:.80}.")
    check_finite(table, "")
    return float(
        rounded(as_kind(table["until"], along, fit.design.kinds[fit.inputs.index(along)]).numbers())[0]
    )


def _draw(
    ax: Axes, fits: Sequence[FittedModel], names: Sequence[str], rows: Rows, end: float | None, units: Units
) -> None:
    observed = units(rounded(numbers_of(fits[0].response.expressions[0], rows.y)))
    along, by = _layout(fits[0])
    discounted = np.zeros(len(observed), dtype=bool)
    weighed = rows.weights is not None or fits[0].equal_weights or not fits[0].standardised
    if len(fits) == 1 and discounts(fits[0]) and weighed:
        discounted = robust_weights(fits[0], rows)[:, 0] < DISCOUNTED
    if len(fits) == 1 and (categories := _categories_to_draw(fits[0])):
        _draw_means(ax, fits[0], categories, rows.x, observed, units)
    elif along is None or (by and len(fits) > 1):
        _draw_agreement(ax, fits, names, rows.x, observed, discounted, units)
    else:
        _draw_curves(ax, fits, names, rows.x, observed, discounted, along, by, end, units)
        _draw_error_bars(ax, fits[0], rows, units, 0)


def points_of(fit: FittedModel, x: Any, y: Any, sigma: Any = None) -> Points:
    if isinstance(y, str | os.PathLike):
        raise InputError(f"To save the plot, pass path={str(y)!r}.")

    def rows_of(part: FittedModel) -> Dataset:
        rows = observed_rows(part, x, y, sigma=sigma)  # Their weights matter only to rings and bars.
        rows = rows if fit.standardised or fit.weighting == "sigma" else rows._replace(weights=None)
        return dataset_of(rows, drop_missing=True, sigma=fit.weighting == "sigma")

    return points_from(fit, rows_of)


def points_from(fit: FittedModel, rows_of: Callable[[FittedModel], Dataset]) -> Points:
    """Given the rows of each of its parts."""
    of_part = cache(lambda part: _thinned(part, rows_of(part)))
    return [of_part(fit.part_of(target)[0]) for target in range(min(len(fit.targets), MOST_PANELS))]


def _thinned(fit: FittedModel, dataset: Dataset) -> tuple[Rows, int]:
    dataset = dataset.only_usable()
    if not (total := dataset.count):
        raise InputError("There are no complete rows to plot.")
    if total > MOST_POINTS:
        dataset = dataset.take(np.sort(np.random.default_rng(0).choice(total, MOST_POINTS, replace=False)))
    rows = conformed_rows(fit.design, fit.response.expressions, dataset.block())
    fit.design.check(rows.x, "")
    for response in fit.response.expressions:
        check_defined(response, rows.y)
    return rows, total


def _layout(fit: FittedModel) -> tuple[str | None, str | None]:
    """The input to draw curves along, if the model is one curve or one per category, and that category."""
    design = fit.design
    counts = {name: len(levels) for name, levels in design.categories.items()}
    numeric = [name for name in design.inputs if name not in counts]
    if len(numeric) != 1 or len(counts) > 1 or sum(counts.values()) > MOST_CURVES:
        return None, None
    return numeric[0], next(iter(counts), None)


def _categories_to_draw(fit: FittedModel) -> list[Variable]:
    """The first two, if the model has only categories and their levels fit in a picture."""
    if not fit.inputs or fit.design.absorbed or fit.design.categories.keys() != set(fit.inputs):
        return []
    found = sorted(
        [one for one in categories_of(fit.design) if one.label in fit.inputs][:2],
        key=lambda one: -len(one.levels),
    )
    return (
        found
        if all(len(one.levels) <= most for one, most in zip(found, (MOST_LEVELS, MOST_CURVES), strict=False))
        else []
    )


def _draw_means(
    ax: Axes, fit: FittedModel, categories: list[Variable], table: Table, observed: Array, units: Units
) -> None:
    assert isinstance(fit.design, ProductDesign)
    codes, columns = mean_columns(fit.design, categories, {}, {})
    reach = np.nan if fit.why_no_intervals else np.squeeze(fit.critical_value(LEVEL))
    found = np.full((2, math.prod(shape := [len(one.levels) for one in categories])), np.nan)
    found[:, np.ravel_multi_index(tuple(codes), shape)] = functionals(fit, columns)[..., 0] * [[1], [reach]]
    middle, low, high = units.with_ends(*found)
    found = np.array([middle, middle - low, high - middle])

    def heights(cells: Table) -> Array:
        return found[:, np.ravel_multi_index([one.codes(cells) for one in categories], shape)]

    draw_levels(ax, categories, table, observed, heights)
    others = [name for name in fit.inputs if name not in (one.label for one in categories)]
    title = (
        "Means"
        + f" over {', '.join(others)}" * bool(others)
        + f", with {LEVEL:.0%} intervals" * bool(reach > 0)
    )
    ax.set_title(printable(title), loc="left", fontsize="small")
    label(ax, categories[0].label, units.name)


def _draw_curves(
    ax: Axes,
    fits: Sequence[FittedModel],
    names: Sequence[str],
    table: Table,
    y: Array,
    discounted: Array,
    along: str,
    by: str | None,
    end: float | None,
    units: Units,
) -> None:
    """A curve for each fit, or for each level of one fit."""
    x = rounded(numbers_of(Name(along), table))
    dated = table[along].kind.is_date

    def shown(values: Array) -> Array:
        return dates_of(values) if dated else values

    codes, levels = table[by].categories() if by else (np.zeros(table.rows, dtype=int), ("",))
    if _takes_logarithm(fits[0], along) and x.min() >= 0 < x.max():
        log_scale(ax, x)
    lines: list[tuple[Artist, str]] = []
    dotted_lines, forecasts, bands = [], [], []
    width = 1.0 if len(y) > CROWD else 1.8 if len(fits) == 1 else 1.4
    band = (
        Band.of(fits[0], LEVEL)
        if len(fits) == 1 and not (fits[0].why_no_intervals or fits[0].design.absorbed)
        else None
    )
    ranks = {level: rank for rank, level in enumerate(fits[0].design.categories.get(by or "", ()))}
    for place, code in enumerate(sorted(np.unique(codes), key=lambda code: ranks.get(levels[code], 0))):
        in_level = codes == code
        low, high = x[in_level].min(), x[in_level].max()
        grid = _grid(ax, *((low, high) if end is None else (min(low, end), max(high, end))))
        fitted = fits[0].ranges.get(along, (low, high))
        beyond = (grid < max(low, fitted[0])) | (grid > min(high, fitted[1]))
        columns = {along: Column(Kind.NUMBER, grid)}
        if by:
            columns[by] = table[by].take(np.full(len(grid), in_level.argmax()))
        inputs = Table.of(columns, len(grid)).only(fits[0].inputs)
        scatter(ax, shown(x[in_level]), y[in_level], f"C{place}" if len(fits) == 1 else "0.45", len(y))
        for fit, name, colour in zip(fits, names, [f"C{place}"] if by else _colours(len(fits)), strict=True):
            fitted_scale, left_open = fit.predictor.evaluate(inputs)
            values = units(fitted_scale)
            style: dict[str, Any] = {"color": colour, "linewidth": width}
            (line,) = ax.plot(shown(grid), np.where(left_open | beyond, np.nan, values[:, 0]), **style)
            if beyond.any():
                extended = np.where(beyond & ~left_open, values[:, 0], np.nan)
                forecast_colour = colour if by or len(fits) > 1 else "C3"
                forecasts += ax.plot(shown(grid), extended, color=forecast_colour, linewidth=width)
            lines.append((line, str(levels[code]) if by else name))
            if band:
                reach = np.where(left_open, np.nan, band.half_width(inputs, 0)[:, 0])
                ends = units.with_ends(fitted_scale[:, 0], reach)[1:]
                bands.append(
                    ax.fill_between(shown(grid), *ends, color=colour, alpha=0.2, linewidth=0, zorder=0)
                )
            if left_open.any():
                dotted = np.where(left_open, values[:, 0], np.nan)
                dotted_lines += ax.plot(shown(grid), dotted, linestyle=":", **style)
    lines = _some(lines) + [(line, "not determined by the data") for line in dotted_lines[:1]]
    lines += [(line, "beyond the data") for line in forecasts[:1] if not by]
    lines += [(shade, f"{LEVEL:.0%} confidence") for shade in bands[:1]]
    if len(lines := lines + _rings(ax, shown(x[discounted]), y[discounted])) > 1:
        beside = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if len(lines) > 5 else {}
        legend(ax, lines, title=by and printable(by), **beside)
    if dated:
        show_dates(ax.xaxis)
    # A pole between the points must not flatten them.
    (bottom, top), reach = ax.get_ylim(), np.ptp(y)
    if reach and end is None and (bottom < y.min() - reach or top > y.max() + reach):
        ax.set_ylim(max(bottom, y.min() - reach), min(top, y.max() + reach))
    unit = {Kind.DURATION: " (days)", Kind.ZONED_DATE: " (UTC)"}.get(table[along].kind, "")
    label(ax, along + unit, units.name)


def _takes_logarithm(fit: FittedModel, along: str) -> bool:
    """Whether a term has the logarithm of this input or of a multiple of it, or an unknown power of those."""
    nodes = (node for variable in getattr(fit.design, "variables", ()) for node in walk(variable.expression))
    for node in (one for one in nodes if isinstance(one, Call)):
        if node.name not in ("log", "log2", "log10") and not (
            node.name == "^" and unknowns_in(node.arguments[1])
        ):
            continue
        inner = node.arguments[0]
        factors = inner.arguments if isinstance(inner, Call) and inner.name in ("*", "/") else [inner]
        if Name(along) in factors:
            return True
    return False


def _grid(ax: Axes, low: float, high: float) -> Array:
    """Evenly spaced along its x axis, and with just these ends."""
    scale = ax.xaxis.get_transform()
    ends = scale.transform([low if low > 0 or ax.get_xscale() != "log" else high / 1e6, high])
    return np.array(
        [low, *scale.inverted().transform(np.linspace(ends[0], ends[1], _CURVE_POINTS)[1:-1]), high]
    )


def _places(fit: FittedModel, table: Table) -> Array:
    """Of some rows along the x axis."""
    column = table[cast(str, _layout(fit)[0])]
    return dates_of(rounded(column.numbers())) if column.kind.is_date else rounded(column.numbers())


def _draw_error_bars(ax: Axes, fit: FittedModel, rows: Rows, units: Units, less: Array | float) -> None:
    """Of one sigma, if that is known and the points are few enough to tell apart."""
    if fit.weighting == "sigma" and (rows.weights or fit.equal_weights) and rows.x.rows <= CROWD:
        observed = rounded(numbers_of(fit.response.expressions[0], rows.y))
        middle, low, high = (
            units.with_ends(observed, np.sqrt(row_variances(fit, rows)) / fit.root_weight) - less
        )
        style: dict[str, Any] = {"fmt": "none", "ecolor": "0.45", "elinewidth": 0.9, "zorder": 0.5}
        ax.errorbar(_places(fit, rows.x), middle, [middle - low, high - middle], **style)


def _draw_residuals(strip: Axes, above: Axes, fit: FittedModel, rows: Rows, units: Units) -> None:
    fitted, by = units(fit.predictor.evaluate(rows.x)[0][:, 0]), _layout(fit)[1]
    left, x = units(rounded(numbers_of(fit.response.expressions[0], rows.y))) - fitted, _places(fit, rows.x)
    codes = (
        next(one for one in categories_of(fit.design) if one.label == by).codes(rows.x)
        if by
        else np.zeros(len(x))
    )
    strip.axhline(0, color="0.45", linewidth=0.8, zorder=0)
    for place, code in enumerate(np.unique(codes)):
        scatter(strip, x[codes == code], left[codes == code], f"C{place}", len(x))
    _draw_error_bars(strip, fit, rows, units, fitted)
    label(strip, above.get_xlabel(), "residual")
    above.xaxis.label.set_visible(False)


def _draw_agreement(
    ax: Axes,
    fits: Sequence[FittedModel],
    names: Sequence[str],
    table: Table,
    observed: Array,
    discounted: Array,
    units: Units,
) -> None:
    predictions = [units(fit.predictor.evaluate(table)[0][:, 0]) for fit in fits]
    colours = _colours(len(fits)) if len(fits) > 1 else ["C0"]
    points = [
        scatter(ax, observed, p, colour, len(observed))
        for p, colour in zip(predictions, colours, strict=True)
    ]
    ends = [np.min([observed, *predictions]), np.max([observed, *predictions])]
    (line,) = ax.plot(ends, ends, color="C1" if len(fits) == 1 else "0.3", linewidth=1.4)
    label(ax, f"observed {units.name}", f"predicted {units.name}")
    named = _some(list(zip(points, names, strict=True))) if len(fits) > 1 else []
    legend(
        ax,
        [*named, (line, "perfect agreement"), *_rings(ax, observed[discounted], predictions[0][discounted])],
        loc="upper left",
    )


def show_dates(axis: Any) -> None:
    axis.set_major_formatter(ConciseDateFormatter(axis.get_major_locator()))  # type: ignore[no-untyped-call]


def _rings(ax: Axes, x: Array, y: Array) -> list[Any]:
    """Around the rows that the loss discounts. The answer is their entry for the legend, if there are any."""
    if not len(x):
        return []
    rings = ax.scatter(x, y, s=90 if len(x) < 50 else 16, facecolors="none", edgecolors="C3", linewidths=0.8)
    return [(rings, f"weight below {DISCOUNTED}")]


def _colours(count: int) -> list[Any]:
    if count > MOST_CURVES:
        return list(mpl.colormaps["viridis"](np.linspace(0, 0.9, count)))
    return [f"C{place}" for place in range(count)] if count > 1 else ["C1"]


def _some(entries: list[Any]) -> list[Any]:
    """Of a gradient of colours, a few will do for the legend."""
    return (
        entries if len(entries) <= MOST_CURVES else [entries[k * (len(entries) - 1) // 5] for k in range(6)]
    )


def plot_history(fit: FittedModel, ax: Axes | None, path: Destination) -> Figure:
    if not len(fit.history):
        raise InputError("Only a fit by SGD has a history of its loss.")
    updates, losses = (values.reshape(len(values), -1).T for values in (fit.updates, fit.history))
    with panels(len(fit.targets), ax, path) as (figure, axes):
        for panel, name, x, y in zip(axes, fit.targets, updates, losses, strict=True):
            panel.plot(x, y, ".-" if len(x) <= 60 else "-", linewidth=1.4)
            loss_scale(panel)
            label(panel, "updates", f"training loss for {name}")
            panel.set_title("converged" if fit.converged else "not converged", loc="right", fontsize="small")
    return figure
