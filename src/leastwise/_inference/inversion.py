"""Inverse prediction: the x at which a curve has a measured y, and every x that the measurement allows.

The interval holds the x around the solution whose prediction intervals hold y, which for a line is Fieller's
(1954). Roots are bracketed on a grid that includes the curve's turning points, so none is missed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._data.column import Column, Kind
from .._data.table import Table
from .._errors import InputError
from .._kernels.float64 import Array
from .intervals import Band
from .predictor import LinearPredictor

# The variances of measurements, given where they were made and which they are.
NoiseVariance = Callable[[Array, Array], Array]

_GRID = 4097
_STEPS = np.append(1.25 ** np.arange(-2, 30), 800 * 4.0 ** np.arange(1, 22))  # In first guesses at an end.


@dataclass(frozen=True)
class Section:
    """A curve of one target along one input, with the `others` held at one row."""

    predictor: LinearPredictor
    along: str
    others: Table

    def table(self, x: Array, names: tuple[str, ...] | None = None) -> Table:
        """With these columns, or the inputs."""

        def column(name: str) -> Column:
            if name == self.along:
                return Column(Kind.NUMBER, x.ravel())
            return self.others[name].take(np.zeros(x.size, int))

        return Table(self.predictor.design.inputs if names is None else names, x.size, column)

    def __call__(self, x: Array) -> Array:
        """NaN where it is undefined, or the data leave it open."""
        values, open_rows = self.predictor.evaluate(self.table(x))
        return np.where(open_rows, np.nan, values[:, 0]).reshape(x.shape)


class Roots(NamedTuple):
    """Of several y."""

    every: Array  # In the order of the y.
    firsts: Array  # For each y, the place of its first among those,
    counts: Array  # and how many it has.
    span: str  # Where they were sought, in words.
    reach: Array  # The lowest and highest value of the curve there.

    @property
    def single(self) -> Array:
        """For each y: its root if it has just one, and otherwise NaN."""
        return np.append(self.every, np.nan)[np.where(self.counts == 1, self.firsts, -1)]


def solve(
    section: Section, y: Array, low: float, high: float, margin: float, shown: Callable[[float], str]
) -> Roots:
    """Those in the range for each y or, if it has none, within the `margin` of the range."""
    grid, values = _with_turns(section, np.linspace(low, high, _GRID))
    span = f"{section.along} from {shown(low)} to {shown(high)}"
    known = values[np.isfinite(values)]
    if not len(known) or known.min() == known.max():
        raise InputError(f"The curve does not vary for {span}, so y says nothing about it.")
    found = _roots(section, grid, values, y)
    if margin and len(lacking := np.setdiff1d(np.arange(len(y)), found[0])):
        beyond = _roots(
            section, *_with_turns(section, np.linspace(low - margin, high + margin, _GRID)), y[lacking]
        )
        found = np.hstack([found, [lacking[beyond[0].astype(int)], beyond[1]]])
    which, roots = np.unique(found, axis=1)
    counts = np.bincount(which.astype(int), minlength=len(y))
    return Roots(roots, counts.cumsum() - counts, counts, span, np.array([known.min(), known.max()]))


def _roots(section: Section, grid: Array, values: Array, y: Array) -> Array:
    """As two rows: the place of a y, and an x where the curve has it."""
    from scipy.optimize.elementwise import find_root

    which, cells = _crossings(values, y)
    found = find_root(lambda x, wanted: section(x) - wanted, (grid[cells], grid[cells + 1]), args=(y[which],))
    # A jump or a pole changes sign too.
    return np.array([which, found.x])[:, abs(found.f_x) <= 1e-3 * abs(values[cells + 1] - values[cells])]


def _with_turns(section: Section, grid: Array) -> tuple[Array, Array]:
    """And the curve's values. Between two points it then only rises or falls."""
    from scipy.optimize.elementwise import find_minimum

    slopes = np.sign(np.diff(section(grid)))
    (turns,) = (slopes[:-1] * slopes[1:] < 0).nonzero()
    if len(turns):
        brackets = grid[turns], grid[turns + 1], grid[turns + 2]
        close = {"xatol": 1e-9 * (grid[1] - grid[0]), "xrtol": 1e-15, "frtol": 0}
        found = find_minimum(
            lambda x, s: s * section(x), brackets, args=(slopes[turns + 1],), tolerances=close
        )
        grid = np.union1d(grid, found.x[np.isfinite(found.x)])
    return grid, section(grid)


def _crossings(values: Array, y: Array) -> tuple[Array, Array]:
    """Pairs of a y and a cell of the grid whose ends lie on either side of it."""
    slopes, pairs = np.nan_to_num(np.sign(np.diff(values))), [np.empty((2, 0), int)]
    for start, end in pairwise([0, *np.flatnonzero(np.diff(slopes)) + 1, len(slopes)]):
        if slopes[start]:
            run, wanted = slopes[start] * values[start : end + 1], slopes[start] * y
            (inside,) = ((wanted >= run[0]) & (wanted <= run[-1])).nonzero()
            pairs.append(np.array([inside, start + run[1:].searchsorted(wanted[inside])]))
    which, cells = np.hstack(pairs)
    return which, cells


def ends(section: Section, band: Band, noise: NoiseVariance, x: Array, y: Array, width: float) -> Array:
    """(2, measurements): how far from x the prediction band still holds y. It may do so for ever."""
    from scipy.optimize.elementwise import find_root

    def reach_at(at: Array, which: Array) -> Array:
        return band.half_width(section.table(at), noise(at, which))[:, 0]

    def miss(at: Array, which: Array) -> Array:
        return (
            np.nan_to_num(abs(section(at) - y[which]) / reach_at(at, which), nan=2, posinf=2).clip(max=2) - 1
        )

    nudge, reach = 1e-4 * width, reach_at(x, np.arange(len(x)))
    guess = np.fmin(reach * 2 * nudge / abs(section(x + nudge) - section(x - nudge)), width / 100)
    start, step = np.tile(x, 2), np.concatenate([-guess, guess])
    which = np.tile(np.arange(len(x)), 2)
    inside, outside = start.copy(), np.where(step == 0, start, np.copysign(np.inf, step))
    for multiple in _STEPS:
        if not len(going := np.isinf(outside).nonzero()[0]):
            break
        trial = start[going] + multiple * step[going]
        left = miss(trial, which[going]) > 0
        inside[going[~left]], outside[going[left]] = trial[~left], trial[left]
    if len(bracketed := (np.isfinite(outside) & (inside != outside)).nonzero()[0]):
        brackets = np.minimum(inside, outside)[bracketed], np.maximum(inside, outside)[bracketed]
        found = find_root(lambda at, k: miss(at, k.astype(int)), brackets, args=(which[bracketed],)).x
        outside[bracketed] = np.where(np.isnan(found), outside[bracketed], found)
    # Where the curve ends at 0, the search stops a few subnormal numbers from it.
    return np.where(abs(outside) < 1e-290 * width, 0, outside).reshape(2, -1)
