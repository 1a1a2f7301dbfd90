"""Inequalities: bounds on the coefficients, the kinks of a lasso, and a bound on their length.

Bounds are met by a primal active-set method (Lawson and Hanson, 1974). The active bounds are solved as
equalities. If the answer leaves the box, it moves only as far as the first bound in the way, which becomes
active. If not, a bound whose Lagrange multiplier points inwards is released, until none does. Every step has
full accuracy, so the answer depends on no units or tolerances. DAQP (Arnström, Bemporad and Axehill, 2022)
guesses the active set in float64, so one step is usually enough.

A lasso adds one more breakpoint to each coefficient, at 0, and a slope on either side of it. A coefficient
leaves 0 if its multiplier exceeds that slope. There `lasso.py` makes the guess.

A ball ‖β‖ ≤ radius that acts is the ridge whose strength λ gives ‖β(λ)‖ = radius. That secular equation is
solved for 1 / ‖β(λ)‖, which is nearly linear in λ (Moré and Sorensen, 1983).
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .._errors import InputError
from .._kernels.dense import row_norms
from .._kernels.double_double import DD
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import apply_maps
from .._problem.matrix import to_user
from .._problem.problem import Equalities, InfeasibleError
from .augmented import AugmentedSolution, Slopes
from .solution import Solution

_ADVICE = "Widen the bounds, or change the equalities."


class Kinks(NamedTuple):
    """A lasso's penalty, 2·Σ hⱼ|βⱼ| beside RSS, for one target."""

    heights: DD  # h, as (terms, 1)
    error: float  # As a share of each.
    guess: Array  # At the coefficients, in the user's units of y.


def solve_bounded(
    solve: Callable[[Equalities, Slopes | None], AugmentedSolution],
    definite: Callable[[], AugmentedSolution],
    equalities: Equalities,
    lower: Array,
    upper: Array,
    kinks: Kinks | None = None,
) -> Solution:
    """For one target. `solve` takes equalities, and any linear term.

    `definite` solves with a faint ridge, which gives a first guess where terms are redundant.
    """
    given, kinked = len(equalities.rows), kinks.heights.hi[:, 0] > 0 if kinks else np.zeros(len(lower), bool)
    if kinks:
        point = kinks.guess.clip(lower, upper)
        held = ((point == lower) | (point == upper) | (kinked & (point == 0))) & (lower < upper)
    else:
        point, held = _start(found := solve(equalities, None), definite, lower, upper)
    signs, tried = np.sign(point), set[tuple[bytes, int]]()
    for attempt in range(20 * len(lower) + 100):
        (active,) = held.nonzero()
        slopes = kinks and Slopes(kinks.heights * (signs * ~held)[:, None], kinks.error)
        if attempt or kinks or len(active):
            try:
                found = solve(equalities.fixing(active, point[active]), slopes)
            except InfeasibleError:
                if attempt:
                    raise
                if kinks:
                    point = _start(solve(equalities, None), definite, lower, upper)[0]
                signs, held[:] = np.where(point < 0, -1, 1), False
                continue
        (scale,), estimate = found.solution.scaling.target_scale, found.solution.estimate
        coef, movable = estimate.coef[:, 0] / scale, ~found.feasible.fixed
        low = np.where(kinked & (signs > 0), np.maximum(lower, 0), lower)
        high = np.where(kinked & (signs < 0), np.minimum(upper, 0), upper)
        if slopes and (idle := _idle_direction(found, kinked & movable, slopes)) is not None:
            step, outside = idle, (idle != 0) & np.isfinite(np.where(idle < 0, low, high))
        else:
            # A coefficient that is within its error of a kink has reached it.
            reached = (
                kinked & (abs(estimate.coef) <= estimate.error)[:, 0] & (low * high >= 0) & (lower < upper)
            )
            coef = np.where(reached & movable & (lower <= 0) & (upper >= 0), -signs * 1e-300, coef)
            step, outside = coef - point, ((coef < low) | (coef > high)) & movable
        if outside.any():
            # Go towards the answer as far as the first breakpoint in the way.
            ends = np.where(step < 0, low, high)
            first = (shares := np.where(outside, (ends - point) / step, np.inf)).argmin()
            point = np.clip(point + shares[first] * step, low, high)
            point[first], held[first] = ends[first], True
            continue
        point = np.where(held, point, np.clip(coef, lower, upper))
        gains = _gains(found, given, active, point, lower, upper, kinks) if len(active) else np.empty((2, 0))
        state, best = np.append(np.where(held, point, np.inf), signs * ~held).tobytes(), gains.max(axis=0)
        choices = (k for k in np.argsort(-best) if best[k] > bool(kinks) and (state, k) not in tried)
        if (k := next(choices, None)) is None:
            solution = _finished(found.solution, point * scale, held & ((point == lower) | (point == upper)))
            return _with_ties(solution, found, given, active, best) if kinks else solution
        tried.add((state, k))
        held[active[k]], signs[active[k]] = False, np.sign(point[active[k]]) or (1, -1)[gains[:, k].argmax()]
    raise InputError("The bounds or zeros that hold could not be settled. Use fewer terms, or add a ridge.")


def _start(
    found: AugmentedSolution, definite: Callable[[], AugmentedSolution], lower: Array, upper: Array
) -> tuple[Array, Array]:
    """From the fit without bounds: a point within them, in the user's units, and which bounds it lies on."""
    (scale,), coef = found.solution.scaling.target_scale, found.solution.estimate.coef[:, 0]
    low, high = lower * scale, upper * scale
    if not (((coef < low) | (coef > high)) & ~found.feasible.fixed).any():
        return coef / scale, np.zeros(len(coef), bool)
    point, side = _guess(definite() if found.solution.null_space else found, low, high)
    return point / scale, side != 0


def _gains(
    found: AugmentedSolution,
    given: int,
    active: Array,
    point: Array,
    lower: Array,
    upper: Array,
    kinks: Kinks | None,
) -> Array:
    """What each held coefficient gains by rising, and by falling, in units of the rounding of that.

    Without kinks, where rounding hides the gain, as among redundant terms, it is a shorter β, and at most 1.
    """
    multipliers, errors = found.multipliers()
    multipliers, errors, value = multipliers[given:], errors[given:], point[active]
    if kinks:
        heights = kinks.heights[active, 0]
        errors = errors + 4 * kinks.error * heights.hi
        rising = (multipliers - heights * np.where(value < 0, -1.0, 1.0)).hi / errors
        falling = (heights * np.where(value > 0, 1.0, -1.0) - multipliers).hi / errors
    else:
        if (hidden := abs(rising := multipliers.hi / errors) <= 1).any():
            shortening = found.shortening()[given:]
            rising = np.where(hidden, shortening / max(abs(shortening).max(), 1e-300), rising)
        falling = -rising
    return np.where([value < upper[active], value > lower[active]], [rising, falling], -np.inf)


def _idle_direction(found: AugmentedSolution, kinked: Array, slopes: Slopes) -> Array | None:
    """If free terms with kinks are redundant: a move that keeps the fit and does not raise the penalty."""
    null_space = found.solution.null_space
    if not (null_space and (null_space.undetermined & kinked).any()):
        return None
    move = apply_maps(to_user(found.design, found.solution.scaling), null_space.probes[:, :1]).hi[:, 0]
    move *= null_space.undetermined
    return -move if move @ slopes.user.hi[:, 0] > 0 else move


def _with_ties(
    solution: Solution, found: AugmentedSolution, given: int, active: Array, gains: Array
) -> Solution:
    """A held term that gains nothing and loses nothing, and that the free ones span, could replace them."""
    tied, (level,) = np.zeros(solution.estimate.coef.shape, bool), (abs(gains) <= 1).nonzero()
    if len(level):
        tied[active[level], 0] = found.spanned(given + level)
    return solution.restricted().with_effect(tied=tied)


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
