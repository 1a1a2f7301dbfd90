"""Slopes, areas, peaks and functions of the coefficients, with their errors.

A slope or an area is aᵀβ, where a holds those of the design's columns, and its variance is aᵀ·cov·a. A
function g(β) has that of its gradient: the delta method. At a peak the slope is 0, so with f″ its second
derivatives, the place of the peak moves by −f″⁻¹ times the error of the slope, and its height by the error of
the curve.

Along one input, the interval of a peak is not that symmetric one. It holds every place where the slope may be
0 and the height may be the greatest, so it covers a plateau or a rival peak. For a parabola it is Fieller's.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from .._data.dataset import even_cuts
from .._data.table import Table
from .._design.calculus import Owner, breaks, derivative_columns, narrow_places
from .._design.derivative import derivative
from .._design.design import Design
from .._design.expression import Expression, evaluate, names_in
from .._errors import InputError, listing
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import apply_maps, matmul, transposed
from .._kernels.sparse import SparseRows
from .inversion import Section
from .model import FittedModel

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(10)
_MOST_HALVINGS = 200
_MOST_PANELS = 200_000
_GRID = np.linspace(0, 1, 2049)
_MOST_CELLS = 2**21


def functionals(fit: FittedModel, columns: Array) -> Array:
    """aᵀβ and its standard error for each column a, as (2, count, targets). They are NaN if left open."""
    return fit.by_part(partial(_functionals, columns=columns))


def by_design(fit: FittedModel, function: Callable[[FittedModel], Array]) -> Array:
    """For a function that reads a design's columns. With unknowns, each target has tangents of its own."""
    return fit.by_part(function) if fit.unknown else function(fit)


def by_columns(fit: FittedModel, columns: Mapping[Design, Array]) -> Array:
    """The `functionals`, given the columns for the design of each part."""
    return by_design(fit, lambda part: functionals(part, columns[part.design]))


def _functionals(fit: FittedModel, columns: Array) -> Array:
    predictor, covariance = fit.predictor, fit.covariance
    found = np.full((2, columns.shape[1], len(fit.targets)), np.nan)
    columns, offset = columns[: len(fit.coef)], columns[len(fit.coef) :].sum(axis=0)
    found[0] = (matmul(predictor.coef.T, columns) + offset).hi.T
    working = apply_maps(transposed([predictor.scaling.undo]), columns)
    if banded := covariance.banded_root:
        found[1] = np.outer(banded.squared_lengths(SparseRows.of(working.hi)) ** 0.5, fit.noise)
    elif covariance.working_root is not None and not fit.why_no_intervals:
        directions = matmul(covariance.working_root.T, working).hi.T
        found[1] = covariance._replace(root=directions).standard_errors(fit.noise, fit.scatter)
    if null_space := predictor.null_space:
        rounding = 1e-8 * np.outer(abs(null_space.probes).max(axis=0), abs(working.hi).max(axis=0))
        found[:, (abs(null_space.probes.T @ working.hi) > rounding).any(axis=0)] = np.nan
    return found


@np.errstate(all="ignore")
def derivatives(
    fit: FittedModel, table: Table, name: str, order: int, held: Mapping[Owner, Array] | None = None
) -> Array:
    """(2, rows, targets). Owners that are `held` have those values."""
    cuts = even_cuts(table.rows, _MOST_CELLS // len(fit.names) // (order + 1) + 1) or [slice(0)]

    def of_rows(some: Table, part: FittedModel) -> Array:
        return functionals(part, derivative_columns(part.design, some, name, order, held))

    return np.hstack([by_design(fit, partial(of_rows, table.take(cut))) for cut in cuts])


@np.errstate(all="ignore")
def integrals(fit: FittedModel, section: Section, starts: Array, ends: Array) -> Array:
    """(2, count, targets), by Gauss's rule on panels that are halved until that changes nothing."""
    design, points = fit.design, np.unique([starts, ends])
    span = design, section.table, section.along, points[0], points[-1]
    edges = np.unique([*points, *np.concatenate(breaks(*span)), *narrow_places(*span)])

    def of_panels(low: Array, high: Array) -> Array:
        """(terms, panels)"""
        half, found = (high - low) / 2, []
        for cut in even_cuts(len(low), _MOST_CELLS // len(fit.names) // len(_NODES) + 1):
            nodes = (low + half)[cut, None] + half[cut, None] * _NODES
            columns = derivative_columns(design, section.table(nodes), section.along, 0)
            found.append(columns.reshape(len(columns), -1, len(_NODES)) @ _WEIGHTS * half[cut])
        return np.hstack(found)

    totals = np.zeros(
        (len(fit.names) + bool(design.offset), len(points))
    )  # Over the stretch that ends at each point.
    low, high = edges[:-1], edges[1:]
    whole = of_panels(low, high) if len(low) else totals[:, :0]
    # The nodes are rounded, which moves a column by up to this share of its size.
    rounding = 1e-14 + 4 * ROUNDOFF * abs(points).max() * len(edges) / (np.ptp(points) or 1)
    allowed = rounding * np.maximum(abs(whole).sum(axis=1, keepdims=True), 1e-300)
    for _ in range(_MOST_HALVINGS):
        if not len(low):
            sums = totals.cumsum(axis=1)
            return functionals(fit, sums[:, points.searchsorted(ends)] - sums[:, points.searchsorted(starts)])
        middle = low / 2 + high / 2
        left, right = of_panels(low, middle), of_panels(middle, high)
        if not np.isfinite(left + right).all() or len(low) > _MOST_PANELS:
            break
        allowed = np.maximum(allowed, rounding * (abs(left) + abs(right)).sum(axis=1, keepdims=True))
        done = (abs(left + right - whole) <= allowed).all(axis=0)
        np.add.at(totals.T, points.searchsorted(high[done]), (left + right).T[done])
        low, high = np.append(low[~done], middle[~done]), np.append(middle[~done], high[~done])
        whole = np.hstack([left[:, ~done], right[:, ~done]])
    raise InputError(
        f"The curve has no integral for {section.along} from {points[0]:.6g} to {points[-1]:.6g}: "
        f"it is undefined or without bound there."
    )


@np.errstate(all="ignore")
def linearised(fit: FittedModel, expression: Expression) -> tuple[float, Array]:
    """For one target: the value of a function of the coefficients, and its gradient."""
    places, gradient = {name: k for k, name in enumerate(fit.names)}, np.zeros(len(fit.coef))

    def at_coef(node: Expression) -> float:
        return float(evaluate(node, lambda name: fit.coef[places[name], 0]))

    for name in names_in([expression]):
        gradient[places[name]] = at_coef(derivative(expression, name))
    return at_coef(expression), gradient


@np.errstate(all="ignore")
def function_of_coef(fit: FittedModel, expression: Expression) -> Array:
    """For one target: the value and its standard error."""
    value, gradient = linearised(fit, expression)
    # A linear function is judged in the working terms, where it shows whether the data determine it.
    columns = apply_maps(transposed(fit.design.to_user()), gradient[:, None])
    linear, error = functionals(fit, columns.hi)[:, 0, 0]
    value = np.nan if np.isnan(linear) and np.isfinite(gradient).all() else value
    return np.array([value, np.nan if fit.why_no_errors else error])


class Peak(NamedTuple):
    place: Array  # (4, inputs): the value, its standard error, and the ends of its interval.
    height: Array  # The value and its standard error.


@np.errstate(all="ignore")
def peak_along(fit: FittedModel, section: Section, low: float, high: float, sign: int, reach: float) -> Peak:
    """Of sign · f, for one target. Its interval reaches so many standard errors."""
    design, name = fit.design, section.along

    def at(x: Array, order: int) -> Array:
        return derivatives(fit, section.table(np.asarray(x)), name, order)[..., 0] * [[sign], [1]]

    knots, kinks = breaks(design, section.table, name, low, high)
    corners = np.unique([low, *knots, *kinks, high])
    grid = np.unique([*(low + _GRID[:-1] * (high - low)), *corners, *(corners[1:] - np.diff(corners) / 2)])
    values = sign * section(grid)
    if np.isnan(values).all() or np.nanmax(values) == np.nanmin(values):
        raise InputError(f"The curve does not vary with {name!r} there, so it has no peak.")
    # Between grid points a lower peak can overtake the highest, so the best few are all refined.
    padded = np.pad(np.nan_to_num(values, nan=-np.inf), 1, constant_values=-np.inf)
    (tops,) = ((padded[1:-1] >= padded[:-2]) & (padded[1:-1] >= padded[2:])).nonzero()
    tops = tops[np.argsort(-padded[tops + 1], kind="stable")[:16]]
    left, right = grid[np.maximum(tops - 1, 0)], grid[np.minimum(tops + 1, len(grid) - 1)]
    for _ in range(9):
        trials = np.linspace(left, right, 65, axis=1)
        rising = np.cumprod(at(trials[:, 1:-1].ravel(), 1)[0].reshape(len(tops), -1) > 0, axis=1).sum(axis=1)
        left, right = (trials[np.arange(len(tops)), rising + k] for k in (0, 1))
    candidates = np.concatenate([right, left, grid[tops]])
    heights = sign * section(candidates)
    best = candidates[np.argmax(heights >= np.nanmax(heights) - 4 * ROUNDOFF * abs(np.nanmax(heights)))]
    near = 1e-12 * (high - low) + 4 * np.spacing(abs(best))
    is_pinned = abs((pins := np.array([low, *kinks, high])) - best) <= near
    best = pins[is_pinned.argmax()] if is_pinned.any() else best
    error = np.nan if is_pinned.any() else at(best, 1)[1, 0] / abs(at(best, 2)[0, 0])
    ends = [np.nan] * 2
    if np.isfinite(reach):
        close = best + np.nan_to_num(error, posinf=0) * reach * np.linspace(-3, 3, 601)
        ends = _plausible(fit, section, np.unique([*grid, *close.clip(low, high)]), best, sign, reach, pins)
    if fit.unknown and is_pinned[1:-1].any():  # The kink itself may have been fitted.
        own = abs(fit.coef[-len(fit.unknown) :, 0] - best) <= near
        error = fit.stderr[-len(own) :, 0][own][0] if own.any() else np.nan
        ends = [np.minimum(ends[0], best - reach * error), np.maximum(ends[1], best + reach * error)]
    return Peak(np.array([best, error, *ends])[:, None], at(best, 0)[:, 0] * [sign, 1])


def _plausible(
    fit: FittedModel, section: Section, grid: Array, best: float, sign: int, reach: float, pins: Array
) -> list[float]:
    """The first and the last place where the peak may be. At the `pins`, the slope need not be 0."""
    slopes, errors = derivatives(fit, section.table(grid), section.along, 1)[..., 0]
    top = derivative_columns(fit.design, section.table(np.array(best)), section.along, 0)
    cuts = even_cuts(len(grid), _MOST_CELLS // len(fit.names) + 1)
    below = (top - derivative_columns(fit.design, section.table(grid[cut]), section.along, 0) for cut in cuts)
    falls, fall_errors = np.hstack([functionals(fit, columns) for columns in below])[..., 0]
    excess = abs(slopes) - reach * errors
    turns = np.isin(grid, pins)
    turns[0], turns[-1] = sign * slopes[0] < 0, sign * slopes[-1] > 0
    turns[1:-1] &= (sign * slopes[:-2] > 0) & (sign * slopes[2:] < 0)
    (allowed,) = (((excess <= 0) | turns) & (sign * falls <= reach * fall_errors) | (grid == best)).nonzero()
    ends = []
    for inside, outside in (
        (allowed[0], max(allowed[0] - 1, 0)),
        (allowed[-1], min(allowed[-1] + 1, len(grid) - 1)),
    ):
        crosses = excess[inside] < 0 < excess[outside]
        share = excess[inside] / (excess[inside] - excess[outside]) if crosses else 0
        ends.append(grid[inside] + share * (grid[outside] - grid[inside]))
    return ends


@np.errstate(all="ignore")
def peak_in_box(
    fit: FittedModel,
    table_at: Callable[[Array], Table],
    names: list[str],
    box: Array,
    sign: int,
    reach: float,
) -> Peak:
    """The same over several inputs, whose ranges are the rows of the `box`. Points are (inputs, count)."""
    from scipy.optimize import minimize
    from scipy.stats import qmc

    low, widths = box[:, :1], np.diff(box)

    def heights(units: Array) -> Array:
        return np.nan_to_num(
            sign * fit.predictor.evaluate(table_at(low + widths * units))[0][:, 0], nan=-np.inf
        )

    def slopes(units: Array) -> Array:
        """(inputs, terms, count), along the sides of the unit box."""
        table = table_at(low + widths * units)
        return (
            np.array([derivative_columns(fit.design, table, name, 1) for name in names]) * widths[..., None]
        )

    trials = qmc.Sobol(len(names), rng=0).random(4096).T
    values, coef = heights(trials), sign * np.append(fit.predictor.coef.hi, [1] * bool(fit.design.offset))
    if not (spread := np.ptp(values[np.isfinite(values)])) > 0:
        raise InputError(f"The fit does not vary with {listing(names)}, so it has no peak.")

    def cost(units: Array) -> tuple[float, Array]:
        return (values.max() - heights(units[:, None])[0]) / spread, -slopes(units[:, None])[
            ..., 0
        ] @ coef / spread

    options = {"jac": True, "bounds": [(0, 1)] * len(names), "options": {"ftol": 0, "gtol": 1e-12}}
    best = min(
        (minimize(cost, start, **options) for start in trials.T[np.argsort(-values)[:8]]),
        key=lambda one: one.fun,
    ).x
    inside, errors = (best > 0) & (best < 1), np.full(len(names), np.nan)
    if inside.any():
        steps = 1e-5 * np.eye(len(names))[:, inside]
        bends = coef @ (slopes(best[:, None] + steps) - slopes(best[:, None] - steps))[inside] / 2e-5
        moves = np.linalg.pinv(bends) @ slopes(best[:, None])[inside, :, 0]
        best[inside] = (best[inside] - moves @ coef).clip(0, 1)  # Newton's step gives the last digits.
        errors[inside] = functionals(fit, moves.T)[1, :, 0] * widths[inside, 0]
    place = low[:, 0] + widths[:, 0] * best
    ends = (place + np.array([[-reach], [reach]]) * errors).clip(*box.T)
    height = functionals(fit, derivative_columns(fit.design, table_at(place[:, None]), names[0], 0))
    return Peak(np.vstack([place, errors, ends]), height[:, 0, 0])
