"""Which candidate of `select` wins, and what to bear in mind about it.

The lowest loss wins, or the fewest degrees of freedom within one standard error of it (Breiman and others,
1984). Losses that differ only by rounding tie, and the simpler model wins the tie.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from .._errors import InputError, counted
from .._inference.leverage import greatest_leverage
from .._kernels.float64 import Array
from .._problem.constraints import Ball, parts_of
from .._selection.candidates import Candidate, settings_of
from .._selection.schemes import HoldOut, KFold, LeaveOneOut
from .joint import JointValidator
from .scores import Score
from .validator import CrossValidator

_MOST_LEVERAGE = 3
_FEW_ROWS = 0.05  # A candidate is scored if it leaves open no more than this share of the held-out rows.
_FOR_FORECASTS = (
    "These folds show how well gaps between dates are filled. The winner may forecast badly: "
    "for that, choose by Forward folds (--cv forward:5)."
)


def unsupported_among(candidates: list[Candidate], scores: list[Score], rows: int) -> dict[int, str]:
    """Why each candidate that cannot be compared cannot, by its index, given how many `rows` are held out.

    Rows that no candidate can predict count against none, and a ridge of strength 0 has its limit.
    """
    fitted = [set(score.undetermined_rows) for score in scores if not score.failure]
    if not fitted:
        raise InputError(scores[0].failure)
    least = min(map(len, fitted))
    reasons = {}
    for index, (candidate, score) in enumerate(zip(candidates, scores, strict=True)):
        if score.failure:
            reasons[index] = score.failure
        elif (
            count := len(set(score.undetermined_rows))
        ) > least + _FEW_ROWS * rows and candidate.penalty is None:
            reasons[index] = (
                f"The training rows do not determine its prediction for {counted(count, 'held-out row')}."
            )
    return reasons


def loose_candidates(
    validator: JointValidator, candidates: list[Candidate], losses: Array, errors: Array, df: Array, rule: int
) -> dict[int, str]:
    """Those that would win, but that the data do not pin down between their rows, with the reason.

    `rule` is 0 for the lowest loss, and 1 for the simplest within its error.
    """
    loose: dict[int, float] = {}
    left, mean = losses.copy(), np.array([-1])
    while not np.isnan(left[:, -1]).all():
        best = int(winners(validator, candidates, left, errors, df, mean)[rule][0])
        leverage = max(validator.each(partial(_greatest_leverage, candidates[best])))
        if leverage <= _MOST_LEVERAGE:
            # A curve will do if, at its loosest, it errs half as much as the next one does at the rows.
            spread = 2 if validator.estimator.loss else 1  # Such losses are sizes, and not their squares.
            return {
                k: f"The data do not pin its curve down between the rows (leverage {swing:.2g})."
                for k, swing in loose.items()
                if not 4 * swing * losses[k, -1] ** spread < losses[best, -1] ** spread
            }
        loose[best], left[best] = leverage, np.nan
    return {}


def _greatest_leverage(candidate: Candidate, validator: CrossValidator) -> float:
    return greatest_leverage(validator.fit(candidate), validator.frame(candidate))


def winners(
    validator: JointValidator,
    candidates: list[Candidate],
    losses: Array,
    errors: Array,
    df: Array,
    criteria: Array,
) -> tuple[Array, Array]:
    """For each criterion: the lowest loss, and the simplest within its standard error of that."""
    sizes = df.copy()
    if validator.estimator.sgd:
        for k in np.flatnonzero(np.isnan(df) & ~np.isnan(losses).all(axis=1)):
            sizes[k] = _rough_size(validator, candidates[k])
    # Of lassos with the same terms, the stronger is the simpler.
    given = (c.penalty.strength if c.penalty and c.penalty.selects else 0 for c in candidates)
    strengths = [max(one) if isinstance(one, tuple) else one or 0 for one in given]
    sizes -= 1e-9 * np.unique(strengths, return_inverse=True)[1]
    floors = validator.negligible_losses()[criteria]
    lowest = _simplest(losses[:, criteria], sizes, floors)
    return lowest, _simplest(losses[:, criteria], sizes, floors + np.nan_to_num(errors[lowest, criteria]))


def _rough_size(validator: JointValidator, candidate: Candidate) -> float:
    """SGD does not find the degrees of freedom under a penalty or a ball. This puts them in order.

    The terms count first, and then the strength, whose logarithm is too small to outweigh a term.
    """
    radius = min((ball.radius for ball in parts_of(candidate.constraint, Ball)), default=np.inf)
    strength = max(np.max(getattr(candidate.penalty, "strength", 0)), 1 / np.float64(radius))
    return len(validator.parts[0].design(candidate.term_list).names) - 0.5 - np.log(strength) / 2000


def _simplest(losses: Array, df: Array, margins: Array) -> Array:
    """For each criterion, the fewest degrees of freedom among the losses within its margin of the lowest."""
    lowest = np.nanmin(losses, axis=0)
    near = losses <= lowest + 1e-13 * abs(lowest) + margins
    return np.where(near, df[:, None], np.inf).argmin(axis=0)


def caution_for_dates(cv: object) -> str:
    """A sentence if the scheme trains on rows that come after those it holds out."""
    looks_ahead = isinstance(cv, LeaveOneOut | KFold) or (isinstance(cv, HoldOut) and cv.seed is not None)
    return _FOR_FORECASTS * looks_ahead


def edge_of(given: list[Candidate], candidates: list[Candidate], winners: Array, terms: int) -> str:
    """A sentence if a winner is at an end of a grid that was `given`, and the grid could have gone on."""
    searched = {"strength" for c in given if c.penalty and c.penalty.strength is None}
    searched |= {part.setting for c in given if (part := c.open_count)}
    searched |= {"components or size"} if searched >= {"components", "size"} else set()
    notes = []
    for name, values in (s for s in settings_of(candidates) if s.numeric and s.name not in searched):
        for value in dict.fromkeys(values[winner] for winner in winners):
            if value == max(values) and (name, value) not in (("components", terms), ("size", terms)):
                notes.append(f"{name} {value:g} is the largest tried")
            elif value == min(values) and value > 0:
                notes.append(f"{name} {value:g} is the smallest tried")
    return (
        f"The winner is on the edge of the grid: {' and '.join(notes)}. A wider one may do better."
        if notes
        else ""
    )
