"""A picture of each term: how the fit changes with its inputs, while the other inputs stay at their means.

Its partial residuals are the residuals added to that curve (Larsen and McCleary, 1972). The band is that of
the curve's height, so it includes the error of the overall mean (Marra and Wood, 2012).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._data.column import Column, Kind, dates_of
from .._data.dataset import Rows
from .._data.table import Table
from .._design.calculus import Owner, depends_on, derivative_columns
from .._design.design import Design, ProductDesign
from .._design.expression import names_in
from .._design.splines import PeriodicSplines
from .._design.variables import Variable
from .._errors import InputError
from .._inference.model import FittedModel
from .._inference.new_rows import residuals
from .._inference.predictor import categories_of
from .._inference.questions import derivatives, functionals
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .._solvers.solution import TermFit
from .blocks import printable
from .figures import MOST_CURVES, MOST_PANELS, Destination, label, legend, panels, scatter
from .plot import LEVEL, points_of, show_dates
from .plot_levels import common_levels, draw_levels

_CURVE_POINTS = 400
_MESH = 60
_TOO_FAR = 0.15  # Of the ranges. A surface is left blank farther than this from every row.


class Panel(NamedTuple):
    """The inputs that it varies."""

    numbers: tuple[str, ...]
    categories: tuple[str, ...]
    cycle: PeriodicSplines | None = None  # It is drawn alone, over one period,
    held: tuple[Owner, ...] = ()  # and so is left out of the other panels in that input.


def plot_terms(fit: FittedModel, x: Any, y: Any, path: Destination) -> Figure:
    """For a fit of one target."""
    ((rows, _),), wanted = points_of(fit, x, y), panels_of(fit)
    if not wanted:
        raise InputError("The model is a constant, so it has no terms to draw.")
    with panels(len(wanted), None, path) as (figure, axes):
        draw_terms(axes, fit, rows)
    return figure


def panels_of(fit: FittedModel) -> list[Panel]:
    """One for each set of inputs that act together, unless a larger set holds it. Smooth terms come first."""
    design, sets = fit.design, [[name] for name in fit.pruned.inputs]
    if isinstance(design, ProductDesign):
        runs = [[one.expression for owner, _ in run for one in owner.variables] for run in design.runs]
        smooth = [[family.variable.expression for family in term.families] for term in design.smooths]
        sets = [
            names_in(run)
            for run in sorted(runs, key=lambda run: not any(set(own) <= set(run) for own in smooth))
        ]
    found: dict[frozenset[str], Panel] = {}
    for names in filter(set(fit.pruned.inputs).issuperset, sets):
        numbers = [name for name in names if name not in design.categories][:2]
        categories = [name for name in names if name in design.categories][: 2 - len(numbers)]
        found.setdefault(frozenset(numbers + categories), Panel(tuple(numbers), tuple(categories)))
    shown = list(found)[: 4 * MOST_PANELS]
    largest = [found[names] for names in shown if not any(names < other for other in shown)]
    return [part for panel in largest for part in _cycles_apart(design, panel)][:MOST_PANELS]


def _cycles_apart(design: Design, panel: Panel) -> list[Panel]:
    """A trend and the seasons in one input get a panel each."""
    if not isinstance(design, ProductDesign) or len(panel.numbers) != 1:
        return [panel]
    own = [owner for owner in design.owners if depends_on(owner, panel.numbers[0])]
    cycles = [
        one for one in own if isinstance(one, PeriodicSplines) and one.variable.label == panel.numbers[0]
    ]
    if len(own) == 1:
        return [panel]
    trend = [panel._replace(held=tuple(cycles))] * (len(cycles) < len(own))
    return trend + [panel._replace(cycle=one, held=tuple(o for o in own if o is not one)) for one in cycles]


def draw_terms(axes: list[Axes], fit: FittedModel, rows: Rows) -> None:
    left = residuals(fit, rows)[0][:, 0]
    for ax, panel in zip(axes, panels_of(fit), strict=True):
        effect = _Effect(fit, rows.x, (*panel.numbers, *panel.categories), panel.held)
        if len(panel.numbers) == 2:
            _draw_surface(ax, effect, panel)
        else:
            (_draw_curves if panel.numbers else _draw_levels)(ax, effect, panel, effect(rows.x)[0] + left)
        own = [term for term in fit.terms if _is_drawn(term, effect)]
        if own:
            df = sum(term.df for term in own)
            ax.set_title(f"{df:.1f} degrees of freedom", loc="right", fontsize="small")


def _is_drawn(term: TermFit, effect: _Effect) -> bool:
    first = effect.fit.curve_columns.get(term.label, np.empty(0, int))[:1]
    owners = [owner for column in first for owner, _ in effect.fit.design.working_terms[column]]
    inputs = names_in([one.expression for owner in owners for one in owner.variables])
    return set(inputs) == set(effect.names) and not any(owner in effect.held for owner in owners)


@dataclass(frozen=True)
class _Effect:
    """The fit as a function of some inputs."""

    fit: FittedModel
    table: Table  # The rows that the other inputs are averaged over.
    names: tuple[str, ...]
    held: tuple[Owner, ...]  # At their means, like the owners that have other inputs.

    @cached_property
    def _some(self) -> Table:
        return self.table.take(slice(0, None, self.table.rows // 2000 | 1))

    @cached_property
    def _means(self) -> dict[Any, Array]:
        """Of each owner that does not vary."""
        design, some = self.fit.design, self._some
        owners = design.owners if isinstance(design, ProductDesign) else []
        outside = (
            one
            for one in owners
            if one in self.held or not set(names_in([v.expression for v in one.variables])) <= set(self.names)
        )
        return {one: rounded(one.values(some, False)).mean(axis=1, keepdims=True) for one in outside}

    def __call__(self, table: Table) -> Array:
        """Its values, and how far the band reaches, as (2, rows)."""
        fit = self.fit
        if fit.design.plain:
            means = rounded(self.table.numbers()).mean(axis=1)
            held = {
                name: Column(Kind.NUMBER, np.full(table.rows, mean))
                for name, mean in zip(fit.inputs, means, strict=True)
            }
            table = Table.of(held | {name: table[name] for name in self.names}, table.rows)
        if fit.design.absorbed:  # The height has no error of its own, so a term is drawn about its mean.
            columns, rows = (
                derivative_columns(fit.design, one, "", 0, self._means)
                for one in (table, self._some.only(table.names))
            )
            found = functionals(fit, columns - rows.mean(axis=1, keepdims=True))[..., 0]
        else:
            found = derivatives(fit, table, self.names[0], 0, self._means)[..., 0]
        return found * [[1], [np.nan if fit.why_no_intervals else np.squeeze(fit.critical_value(LEVEL))]]

    def numbers(self, name: str) -> Array:
        return rounded(self.table[name].numbers())

    def category(self, name: str | None) -> Variable | None:
        return next((one for one in categories_of(self.fit.design) if one.label == name), None)


def _draw_curves(ax: Axes, effect: _Effect, panel: Panel, partial_residuals: Array) -> None:
    (along,), by, table, entries = panel.numbers, next(iter(panel.categories), None), effect.table, []
    x, shown = effect.numbers(along), dates_of if table[along].kind.is_date else np.asarray
    if cycle := panel.cycle:
        x, shown = rounded(cycle.position(x)), np.asarray
    points = max(_CURVE_POINTS, min(4 * len(effect.fit.names), 4000))
    for place, (level, rows) in enumerate(common_levels(effect.category(by), table)[:MOST_CURVES]):
        columns = {along: Column(Kind.NUMBER, grid := np.linspace(x[rows].min(), x[rows].max(), points))}
        columns |= {name: table[name].take(np.full(points, rows[0])) for name in panel.categories}
        (values, reach), colour = effect(Table.of(columns, points)), f"C{place}"
        scatter(ax, shown(x[rows]), partial_residuals[rows], colour if by else "0.6", 4 * len(x))
        ax.fill_between(shown(grid), values - reach, values + reach, color=colour, alpha=0.3, linewidth=0)
        entries.append((ax.plot(shown(grid), values, color=colour, linewidth=1.8)[0], level))
    if by:
        legend(ax, entries, title=printable(by), fontsize="small")
    if shown is dates_of:
        show_dates(ax.xaxis)
    _without_far_points(ax, partial_residuals)
    days = " days" * table[along].kind.is_date
    label(
        ax, f"{along}, within its period of {cycle.period:g}{days}" if cycle else along, effect.fit.targets[0]
    )


def _draw_levels(ax: Axes, effect: _Effect, panel: Panel, partial_residuals: Array) -> None:
    categories = list(filter(None, map(effect.category, panel.categories)))
    draw_levels(ax, categories, effect.table, partial_residuals, effect)
    _without_far_points(ax, partial_residuals)
    label(ax, panel.categories[0], effect.fit.targets[0])


def _without_far_points(ax: Axes, values: Array) -> None:
    """A few wild rows must not flatten the curve."""
    (bottom, top), (low, high) = ax.get_ylim(), np.nanquantile(values, [0.02, 0.98])
    drawn = np.hstack([low, high, *(np.asarray(line.get_ydata(), float) for line in ax.lines)])
    low, high = np.nanmin(drawn), np.nanmax(drawn)
    if high > low:
        ax.set_ylim(max(bottom, low - (high - low) / 2), min(top, high + (high - low) / 2))


def _draw_surface(ax: Axes, effect: _Effect, panel: Panel) -> None:
    from scipy.spatial import KDTree

    points = np.array(list(map(effect.numbers, panel.numbers)))
    low, widths = points.min(axis=1, keepdims=True), np.maximum(np.ptp(points, axis=1, keepdims=True), 1e-300)
    units = np.reshape(np.meshgrid(*[np.linspace(0, 1, _MESH)] * 2), (2, -1))
    mesh = low + widths * units
    values = effect(
        Table.of(
            {name: Column(Kind.NUMBER, row) for name, row in zip(panel.numbers, mesh, strict=True)}, _MESH**2
        )
    )[0]
    gaps = KDTree(((points - low) / widths).T).query(units.T)[0]
    # On a coarse grid of rows, the gaps between them are filled.
    values[gaps > max(_TOO_FAR, 2 * np.quantile(gaps, 0.4))] = np.nan
    shown = [dates_of if effect.table[name].kind.is_date else np.asarray for name in panel.numbers]
    across, up = (show(row).reshape(_MESH, _MESH) for show, row in zip(shown, mesh, strict=True))
    filled = ax.contourf(across, up, values.reshape(_MESH, _MESH), levels=12)
    ax.contour(filled, colors="white", linewidths=0.4)
    some = slice(0, None, points.shape[1] // 1000 + 1)
    x, z = (show(row[some]) for show, row in zip(shown, points, strict=True))
    ax.scatter(x, z, s=3, color="black", alpha=0.35, linewidths=0)
    cast(Figure, ax.get_figure()).colorbar(filled, ax=ax).set_label(
        printable(effect.fit.targets[0]), parse_math=False
    )
    for axis, show in zip((ax.xaxis, ax.yaxis), shown, strict=True):
        if show is dates_of:
            show_dates(axis)
    label(ax, *panel.numbers)
