"""Inequalities: bounds on the coefficients, and a bound on their length.

Bounds are met by a primal active-set method (Lawson and Hanson, 1974). The active bounds are solved as
equalities. If the answer leaves the box, it moves only as far as the first bound in the way, which becomes
active. If not, a bound whose Lagrange multiplier points inwards is released, until none does. Every step has
full accuracy, so the answer depends on no units or tolerances. DAQP (Arnström, Bemporad and Axehill, 2022)
guesses the active set in float64, so one step is usually enough.

A ball ‖β‖ ≤ radius that acts is the ridge whose strength λ gives ‖β(λ)‖ = radius. That secular equation is
solved for 1 / ‖β(λ)‖, which is nearly linear in λ (Moré and Sorensen, 1983).
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from .._errors import InputError
from .._kernels.dense import row_norms
from .._kernels.float64 import ROUNDOFF, Array
from .._problem.problem import Equalities, InfeasibleError
from .augmented import AugmentedSolution
from .solution import Solution

_ADVICE = "Widen the bounds, or change the equalities."


def solve_bounded(
    solve: Callable[[Equalities], AugmentedSolution],
    definite: Callable[[], AugmentedSolution],
    equalities: Equalities,
    lower: Array,
    upper: Array,
) -> Solution:
    """For one target. `solve` takes equalities.

    `definite` solves with a faint ridge, which gives a first guess where terms are redundant.
    """
    found = solve(equalities)
    scale = found.solution.scaling.target_scale
    low, high = lower * scale, upper * scale
    side = np.zeros(len(low), dtype=np.int8)  # −1 at the lower bound, 1 at the upper.
    point = found.solution.estimate.coef[:, 0]
    if _outside(found, low, high).any():
        point, side = _guess(definite() if found.solution.null_space else found, low, high)
    tried: set[tuple[bytes, int]] = set()
    for attempt in range(20 * len(low) + 100):
        (active,) = side.nonzero()
        if attempt or len(active):
            try:
                found = solve(equalities.fixing(active, np.where(side < 0, lower, upper)[active]))
            except InfeasibleError:
                if attempt:
                    raise
                side[:] = 0
                continue
        coef = found.solution.estimate.coef[:, 0]
        if (outside := _outside(found, low, high)).any():
            # Go towards the answer as far as the first bound in the way.
            shares = np.where(outside, (np.clip(coef, low, high) - point) / (coef - point), np.inf)
            first = shares.argmin()
            point = np.clip(point + shares[first] * (coef - point), low, high)
            side[first] = 1 if coef[first] > high[first] else -1
            continue
        point = np.clip(coef, low, high)
        inward = -side[active] * found.multipliers()[len(equalities.rows) :] if len(active) else np.empty(0)
        choices = ((side.tobytes(), active[k]) for k in np.argsort(-inward) if inward[k] > 0)
        release = next((choice for choice in choices if choice not in tried), None)
        if release is None:
            return _finished(found.solution, point, side != 0)
        tried.add(release)
        side[release[1]] = 0
    raise InputError("The bounds that hold could not be settled. Use fewer terms, or add a Ridge.")


def _outside(found: AugmentedSolution, low: Array, high: Array) -> Array:
    coef = found.solution.estimate.coef[:, 0]
    return ((coef < low) | (coef > high)) & ~found.feasible.fixed


def _finished(solution: Solution, point: Array, active: Array) -> Solution:
    """With the coefficients at a `point` in the box, which equalities may have missed by a rounding."""
    if (abs(solution.estimate.coef[:, 0] - point) > 1e-12 * abs(point).max()).any():
        raise InfeasibleError(_ADVICE)
    solution = solution.restricted(bool(active.any())).with_effect(at_bound=active[:, None])
    return solution.with_estimate(coef=point[:, None])


def _guess(found: AugmentedSolution, low: Array, high: Array) -> tuple[Array, Array]:
    """Coefficients that satisfy the constraints, and the side of its bounds that each lies on: −1, 0 or 1."""
    estimate, feasible = found.solution.estimate, found.feasible
    guess = _nearest(estimate.coef[:, 0], estimate.root, low, high)
    if guess is None and feasible.null is None:
        point = np.clip(estimate.coef[:, 0], low, high)
        return point, np.sign(estimate.coef[:, 0] - point).astype(np.int8)
    if guess is None and feasible.null is not None:
        # The terms may be too nearly parallel for float64. The constraints alone are not.
        # If they leave no room, rounding can close it, so this guess may lie a little outside.
        guess = _nearest(feasible.point[:, 0], feasible.null, low, high, slack=1e-9)
    if guess is None:
        raise InfeasibleError(_ADVICE)
    return guess


def _nearest(
    centre: Array, root: Array, low: Array, high: Array, slack: float = 0
) -> tuple[Array, Array] | None:
    """The point centre + root·u within the bounds with the shortest u, and its sides, if there is one."""
    import daqp

    norms = row_norms(root)
    (bounded,) = ((norms > 0) & (np.isfinite(low) | np.isfinite(high))).nonzero()
    give = slack * abs(centre).max()
    room = (np.array([low - give, high + give]) - centre)[:, bounded] / norms[bounded]
    unit = max(room[0].max(initial=0), -room[1].min(initial=0))
    side = np.zeros(len(centre), dtype=np.int8)
    if not unit:
        return np.clip(centre, low, high), side
    below, above = np.ascontiguousarray(np.clip(room / unit, -1e30, 1e30))
    normals, size = np.ascontiguousarray(root[bounded] / norms[bounded, None]), root.shape[1]
    u, _, status, found = daqp.solve(
        np.eye(size), np.zeros(size), normals, above, below, primal_tol=1e-11, iter_limit=20 * size + 100
    )
    if status != 1:
        return None
    side[bounded] = np.sign(found["lam"])
    return np.where(side, np.where(side < 0, low, high), np.clip(centre + unit * root @ u, low, high)), side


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
        return free.restricted().with_effect(equivalent_strength=np.array([np.inf]))
    if length(0.0) <= 1:
        return free
    # Unless other constraints pull outwards, no stronger ridge is needed than this.
    totals = free.totals
    enough = float(totals.squares[0] / totals.weight / (radius * free.scaling.target_scale[0]) ** 2) or 1.0
    strengths = [enough * _STRIDE**k for k in range(12)]
    high = next((strength for strength in strengths if length(strength) <= 1), None)
    if high is None:
        least = length(strengths[-1]) * radius
        raise InfeasibleError(
            f"The others keep ‖coef‖ at {least:.6g} or more, so raise the radius above that."
        )
    for _ in range(_MOST_STRIDES):
        if length(high / _STRIDE) > 1:
            high = brentq(lambda s: 1 / length(s) - 1, high / _STRIDE, high, xtol=1e-300, rtol=8 * ROUNDOFF)
            break
        high /= _STRIDE

    solution, beside = solved(high), solved(high * 1.001)
    estimate = solution.estimate
    # The strength is only as sure as the length is, and the coefficients move with it.
    error, size = row_norms(np.hstack([estimate.error, estimate.coef])[counted].T)
    uncertainty = 4 * ROUNDOFF + abs(length(high) - 1) + error / size
    share = min(4 * uncertainty / max(length(high) - length(high * 1.001), 1e-300), 1000)
    solution = solution.with_estimate(
        error=estimate.error + share * abs(beside.estimate.coef - estimate.coef)
    )
    return solution.restricted().with_effect(equivalent_strength=np.array([high]))
