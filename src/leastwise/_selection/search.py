"""Finding a strength, or the numbers of components, that the user left open."""

from __future__ import annotations

import math
from collections.abc import Generator

import numpy as np

from .._kernels.dense import orthonormalise, row_norms
from .._kernels.double_double import DD
from .._kernels.float64 import Array
from .._kernels.precise import apply_maps
from .._problem.penalties import Penalty, Ridge
from .._solvers.augmented import Objective, independent
from .._solvers.direct import Solver
from .._solvers.solution import from_user

_MARGIN = 100  # At the ends of the range, every direction is within 1% of untouched, or of gone.
_PER_DECADE = 4
_MOST_POINTS, _MOST_COARSE_POINTS = 60, 12
_MOST_EXTENSIONS = 6
_WORTH_EXTENDING = 1e-6  # The share of the loss that the last step gained.
_FINE_RATIO = 1.6  # Between strengths this close, a parabola finds the minimum.

# Yields strengths and is sent their losses, as (strengths, criteria). Returns those worth showing.
Search = Generator[Array, Array, Array]


def strength_range(solver: Solver, penalty: Penalty) -> tuple[float, float]:
    return _dual_range(solver, penalty) or _primal_range(solver, penalty)


def strength_grid(least: float, most: float, coarse: bool) -> Array:
    """From a strength that changes next to nothing to one that leaves next to nothing."""
    if not 0 < least < np.inf or not 0 < most < np.inf:
        return np.zeros(1)  # The penalty has nothing to act on.
    low, high = math.floor(math.log10(min(least, most) / _MARGIN)), math.ceil(math.log10(most * _MARGIN))
    step = (
        math.ceil((high - low) * _PER_DECADE / (_MOST_COARSE_POINTS if coarse else _MOST_POINTS))
        / _PER_DECADE
    )
    return 10 ** np.arange(low, high + step, step)


def _dual_range(solver: Solver, penalty: Penalty) -> tuple[float, float] | None:
    if not (space := solver.row_space(penalty)):
        return None
    (_, values, error), unit = space.spectrum, (space.charges(1) * space.weights).hi[0, 0]
    least = values.min(initial=np.inf)
    if least < 1000 * error:
        free = space.objective(0)
        root = free.factorise(2.0**-50 * free.first.norms).orthonormal.hi
        least = 1 / (root**2 / space.weights.hi).sum()
    return least / unit, values.max(initial=0) / unit


def _primal_range(solver: Solver, penalty: Penalty) -> tuple[float, float]:
    """Bounds on the ratio of the rows' squares to the penalty's, from the traces of it and its inverse."""
    (problem, first), rows = solver.first, solver.penalty_rows(penalty.at(1))
    scaling, start = problem.scaling, DD.zeros(problem.scaling.terms, solver.targets)
    factor = independent(Objective.of(problem, first, (), start, None), solver.design, start).factor
    least = 1 / (rows.of(factor.orthonormal) ** 2).sum()
    # The penalty is inverted where it is well conditioned: after the maps that lead to its own matrix.
    own = rows._replace(maps=rows.maps[-1:]).state(np.eye(scaling.terms), start)
    inverse, _ = orthonormalise(own.gram, 1e-6 * own.norms[None], 2.0**-50)
    if isinstance(penalty, Ridge) and penalty.standardize:
        inverse[scaling.intercept :] /= solver.spread.deviations[0][:, None]
    working = apply_maps(
        from_user(solver.design, scaling) if isinstance(penalty, Ridge) else [scaling.redo], inverse
    ).hi
    if scaling.intercept and not own.gram[0, 0]:
        working[0] = 0
    return least, (row_norms(working.T * first.norms) ** 2).sum()


def component_counts(solver: Solver, training_rows: int) -> range:
    terms = len(solver.design.names) - solver.design.intercept
    spread = (solver.rotation[1] if solver.rotates(None, None) else solver).spread
    most = min(terms, training_rows - 1)
    rank = most and (spread.quick_axes.rank if spread.quick_axes.rank >= most else spread.precise_axes.rank)
    return range(min(1, most, rank), min(most, rank) + 1)


def search(grid: Array) -> Search:
    """Go beyond the grid while that gains, and then close in on the minimum of each criterion."""
    known = _Known(grid, (yield grid))
    if len(known.strengths) < 3:
        return known.strengths if len(known.strengths) else grid[:1]
    for _ in range(_MOST_EXTENSIONS):
        further = 10 ** np.arange(0.5, 4.1, 0.5)
        beyond = [known.strengths[0] / further] * known.gains_at(0, 1) + [
            known.strengths[-1] * further
        ] * known.gains_at(-1, -2)
        if not beyond:
            break
        more = np.concatenate(beyond)
        known, ends = known.joined(more, (yield more)), known.strengths[[0, -1]]
        if (known.strengths[[0, -1]] == ends).all():
            break
    shown = known.strengths
    while len(wide := [b for b in known.brackets() if b[2] > _FINE_RATIO * b[0]]):
        more = np.setdiff1d([np.geomspace(b[0], b[2], 8)[1:-1] for b in wide], known.strengths)
        known, count = known.joined(more, (yield more)), len(known.strengths)
        if len(known.strengths) == count:
            break
    if len(more := np.setdiff1d(known.vertices(), known.strengths)):
        known = known.joined(more, (yield more))
    return np.union1d(shown, known.strengths[known.losses.argmin(axis=0)])


class _Known:
    def __init__(self, strengths: Array, losses: Array) -> None:
        scored = np.isfinite(losses).any(axis=1)
        strengths, losses = strengths[scored], losses[scored]
        order = strengths.argsort()
        self.strengths, self.losses = (
            strengths[order],
            np.nan_to_num(losses[order], nan=np.inf, posinf=np.inf),
        )

    def joined(self, strengths: Array, losses: Array) -> _Known:
        return _Known(np.append(self.strengths, strengths), np.vstack([self.losses, losses]))

    def gains_at(self, end: int, inside: int) -> bool:
        losses = self.losses
        lowest = losses[end] == losses.min(axis=0)
        return bool((lowest & (losses[end] < (1 - _WORTH_EXTENDING) * losses[inside])).any())

    def _inner_minima(self) -> list[tuple[slice, int]]:
        lowest = self.losses.argmin(axis=0)
        return [
            (slice(k - 1, k + 2), criterion)
            for criterion, k in enumerate(lowest)
            if 0 < k < len(self.losses) - 1
        ]

    def brackets(self) -> list[Array]:
        return [self.strengths[around] for around, _ in self._inner_minima()]

    def vertices(self) -> list[float]:
        """Of the parabolas through each minimum and its neighbours, in the logarithm of the strength."""
        found = []
        for around, criterion in self._inner_minima():
            x = np.log(self.strengths[around])
            left, right = np.diff(self.losses[around, criterion]) / np.diff(x)
            if 0 < right - left < np.inf:
                found.append(math.exp((x[0] + x[1]) / 2 - left * (x[2] - x[0]) / 2 / (right - left)))
        return found
