"""Breakpoints, which a descent alone cannot place (Hudson, 1966).

As a kink passes a row, the sum of squares has a kink too. So it may have a small minimum between any two
rows, or one on a row, where no gradient is 0. A jump has no gradient at all. Each is tried on ever finer
grids.
"""

from __future__ import annotations

import numpy as np

from .._kernels.float64 import Array
from .marquardt import Descent, Minima
from .projection import Objective

_MOST_GRIDS = 12


def past_kinks(minima: Minima, objective: Objective, descent: Descent, finely: bool) -> Minima:
    """The same minima, each with its breakpoints at the best of the places around them.

    Unless that is to be done `finely`, only a jump is tried, since the others can gain next to nothing.
    """
    model, points = objective.model, 65 if finely else 17
    for k in np.flatnonzero(model.kinked).tolist():
        jumps = (minima.root[:, k, k] == 0) & np.isfinite(model.low[k])
        errors = minima.variances(objective.freedom) ** 0.5 / np.linalg.norm(minima.root[:, :, k], axis=1)
        reach = np.where(jumps, (model.high[k] - model.low[k]) / 32, 4 * errors)
        going = np.flatnonzero(np.isfinite(reach) & (jumps | finely))
        for grid in range(_MOST_GRIDS):
            if not len(going):
                break
            some = minima.take(going)
            theta, ties = _best_on_grid(some, objective, k, reach[going] / 8**grid, points)
            there = descent.minima(theta, some.group, model.low, model.high)
            better = there.squares <= _tying_with(some.squares, some.rounding)
            minima.put(going[better], there.take(better))
            if not grid and len(wide := going[jumps[going] & (ties > points // 2)]):
                some = minima.take(wide)
                minima.put(
                    wide, descent.minima(_amid_ties(some, objective, k), some.group, model.low, model.high)
                )
            going = going[np.where(jumps[going], ties < 8, grid == 0)]
        if len(stalled := np.flatnonzero(~minima.converged)):
            some = minima.take(stalled)
            for grid in range(_MOST_GRIDS // 2) if finely else ():
                near = np.nan_to_num(errors[stalled], posinf=0) / 32 ** (grid + 2)
                some = some._replace(theta=_best_on_grid(some, objective, k, near, points)[0])
            # The other unknowns go on with this one held on its kink.
            held = np.arange(len(model.names)) == k
            ends = (np.where(held, some.theta, end) for end in (model.low, model.high))
            minima.put(stalled, descent.minima(some.theta, some.group, *ends))
    return minima


def _tying_with(squares: Array, rounding: Array) -> Array:
    return squares + 4 * np.sqrt(squares) * rounding + rounding**2


def _amid_ties(minima: Minima, objective: Objective, k: int) -> Array:
    """With unknown k in the middle of the stretch where it fits as well, by bisection for its ends."""
    model, theta, ends = objective.model, minima.theta.copy(), []
    for bound in (model.low[k], model.high[k]):
        inside, outside = minima.theta[:, k], np.full(len(theta), bound)
        for _ in range(20):
            theta[:, k] = middle = inside / 2 + outside / 2
            ties = objective.squares(theta, minima.group) <= _tying_with(minima.squares, minima.rounding)
            inside, outside = np.where(ties, middle, inside), np.where(ties, outside, middle)
        ends.append(inside)
    theta[:, k] = np.mean(ends, axis=0)
    return theta


def _best_on_grid(
    minima: Minima, objective: Objective, k: int, reach: Array, points: int
) -> tuple[Array, Array]:
    """With unknown k moved by up to its `reach`: the middle of the best points, and how many those are."""
    model, theta = objective.model, np.repeat(minima.theta[:, None], points, axis=1)
    theta[..., k] = (theta[..., k] + np.outer(reach, np.linspace(-1, 1, points))).clip(
        model.low[k], model.high[k]
    )
    squares = objective.squares(theta.reshape(-1, len(model.names)), minima.group.repeat(points)).reshape(
        -1, points
    )
    ties = (squares <= _tying_with(squares.min(axis=1), minima.rounding)[:, None]).cumsum(axis=1)
    return theta[np.arange(len(theta)), (ties > ties[:, -1:] // 2).argmax(axis=1)], ties[:, -1]
