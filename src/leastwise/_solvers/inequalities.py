"""Bounds on the coefficients, by an active set.

DAQP guesses, in float64, which bounds hold. Each guess is then solved as equalities to full accuracy and
corrected until the optimality conditions hold, so the answer does not depend on units or tolerances.

‖coef‖ ≤ radius, by finding the ridge strength that just reaches it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from .._errors import InputError
from .._kernels.dense import row_norms
from .._kernels.float64 import ROUNDOFF, Array
from .augmented import Contradiction, Equalities, Restricted
from .solution import Solution

_ADVICE = "Widen the bounds, or change the equalities."


def solve_bounded(
    solve: Callable[[Equalities], Restricted],
    definite: Callable[[], Restricted],
    equalities: Equalities,
    lower: Array,
    upper: Array,
) -> Solution:
    """For one target. `definite` solves with a faint ridge, for a guess where terms are redundant."""
    found = solve(equalities)
    scale = found.solution.scaling.target_scale
    low, high = lower * scale, upper * scale
    side = np.zeros(len(low), dtype=np.int8)  # −1 at the lower bound, 1 at the upper.
    point = found.solution.estimate.coef[:, 0]
    if _outside(found, low, high).any():
        point, side = _guess(definite() if found.solution.null_space else found, low, high)
    tried: set[tuple[bytes, int]] = set()
    for attempt in range(20 * len(low) + 100):
        (held,) = side.nonzero()
        if attempt or len(held):
            try:
                found = solve(equalities.fixing(held, np.where(side < 0, lower, upper)[held]))
            except Contradiction:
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
        inward = -side[held] * found.pulls()[len(equalities.rows) :] if len(held) else np.empty(0)
        choices = ((side.tobytes(), held[k]) for k in np.argsort(-inward) if inward[k] > 0)
        release = next((choice for choice in choices if choice not in tried), None)
        if release is None:
            return _finished(found.solution, point, side != 0)
        tried.add(release)
        side[release[1]] = 0
    raise InputError("The bounds that hold could not be settled. Use fewer terms, or add a Ridge.")


def _outside(found: Restricted, low: Array, high: Array) -> Array:
    coef = found.solution.estimate.coef[:, 0]
    return ((coef < low) | (coef > high)) & ~found.affine.fixed


def _finished(solution: Solution, point: Array, held: Array) -> Solution:
    """Equalities may leave a coefficient a rounding outside its bounds, and no more."""
    estimate, control = solution.estimate, solution.control
    assert control
    if (abs(estimate.coef[:, 0] - point) > 1e-12 * abs(point).max()).any():
        raise Contradiction(_ADVICE)
    control = replace(control, biased=control.biased | held.any(), at_bound=held[:, None])
    return replace(solution, estimate=replace(estimate, coef=point[:, None]), control=control)


def _guess(found: Restricted, low: Array, high: Array) -> tuple[Array, Array]:
    """Coefficients that satisfy the constraints, and the bounds that they lie on."""
    estimate, affine = found.solution.estimate, found.affine
    guess = _nearest(estimate.coef[:, 0], estimate.root, low, high)
    if guess is None and affine.freedom is None:
        point = np.clip(estimate.coef[:, 0], low, high)
        return point, np.sign(estimate.coef[:, 0] - point).astype(np.int8)
    if guess is None and affine.freedom is not None:
        # The terms may be too nearly parallel for float64. The constraints alone are not.
        # If they leave no room, rounding can close it, so this guess may lie a little outside.
        guess = _nearest(affine.point[:, 0], affine.freedom, low, high, slack=1e-9)
    if guess is None:
        raise Contradiction(_ADVICE)
    return guess


def _nearest(
    centre: Array, root: Array, low: Array, high: Array, slack: float = 0
) -> tuple[Array, Array] | None:
    """centre + root · u within the bounds, for the shortest u."""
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
