"""Bounds on the coefficients, by an active set.

DAQP guesses, in float64, which bounds hold. Each guess is then solved as equalities to full accuracy and
corrected until the optimality conditions hold, so the answer does not depend on units or tolerances.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._errors import InputError
from .._numerics.dense import row_norms
from .._numerics.jit import Array
from .affine import Contradiction, Equalities
from .restricted import Restricted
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
