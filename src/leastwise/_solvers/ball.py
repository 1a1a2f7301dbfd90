"""‖coef‖ ≤ radius, by finding the ridge strength that just reaches it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from .._numerics.dense import row_norms
from .._numerics.jit import ROUNDOFF
from .affine import Contradiction
from .solution import Solution

_STRIDE = 1e3
_MOST_STRIDES = 40


def solve_in_ball(solve: Callable[[float], Solution], radius: float, counted: slice) -> Solution:
    """For one target. `solve` adds a ridge of a given strength on the `counted` coefficients."""
    from scipy.optimize import brentq

    solved = lru_cache(4)(solve)

    def length(strength: float) -> float:
        """As a share of the radius."""
        solution = solved(strength)
        return row_norms(solution.estimate.coef[counted].T)[0] / solution.scaling.target_scale[0] / radius

    free = solved(0.0)
    if not radius:  # The caller has fixed the coefficients.
        assert free.control
        return replace(
            free,
            control=replace(free.control, biased=np.array([True]), equivalent_strength=np.array([np.inf])),
        )
    if length(0.0) <= 1:
        return free
    # Unless other constraints pull outwards, no stronger ridge is needed than this.
    totals = free.totals
    enough = float(totals.squares[0] / totals.weight / (radius * free.scaling.target_scale[0]) ** 2) or 1.0
    strengths = [enough * _STRIDE**k for k in range(12)]
    high = next((strength for strength in strengths if length(strength) <= 1), None)
    if high is None:
        least = length(strengths[-1]) * radius
        raise Contradiction(f"The others keep ‖coef‖ at {least:.6g} or more, so raise the radius above that.")
    for _ in range(_MOST_STRIDES):
        if length(high / _STRIDE) > 1:
            # The inverse of the length is nearly linear in the strength (Moré and Sorensen, 1983).
            high = brentq(lambda s: 1 / length(s) - 1, high / _STRIDE, high, xtol=1e-300, rtol=8 * ROUNDOFF)
            break
        high /= _STRIDE

    solution, beside = solved(high), solved(high * 1.001)
    estimate, control = solution.estimate, solution.control
    assert control
    # The strength is only as sure as the length is, and the coefficients move with it.
    error, size = row_norms(np.hstack([estimate.error, estimate.coef])[counted].T)
    doubt = 4 * ROUNDOFF + abs(length(high) - 1) + error / size
    share = min(4 * doubt / max(length(high) - length(high * 1.001), 1e-300), 1000)
    estimate = replace(estimate, error=estimate.error + share * abs(beside.estimate.coef - estimate.coef))
    return replace(
        solution, estimate=estimate, control=replace(control, equivalent_strength=np.array([high]))
    )
