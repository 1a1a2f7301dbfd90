"""Which candidate of `select` wins, and what to bear in mind about it."""

from __future__ import annotations

import numpy as np

from .._api.contest import Contest
from .._inference.leverage import greatest_leverage
from .._kernels.float64 import Array
from .._problem.constraints import Ball, Principal, parts_of
from .._selection.candidates import Candidate, settings_of
from .._selection.schemes import HoldOut, KFold, LeaveOneOut

_MOST_LEVERAGE = 3
_FOR_FORECASTS = (
    "These folds show how well gaps between dates are filled. The winner may forecast badly: "
    "for that, choose by Forward folds (--cv forward:5)."
)


def loose_candidates(
    contest: Contest, candidates: list[Candidate], losses: Array, errors: Array, df: Array, rule: int
) -> dict[int, str]:
    """Those that would win, but that the data do not pin down between their rows, with the reason.

    `rule` is 0 for the lowest loss, and 1 for the simplest within its error.
    """
    loose: dict[int, float] = {}
    left, mean = losses.copy(), np.array([-1])
    while not np.isnan(left[:, -1]).all():
        best = int(winners(contest, candidates, left, errors, df, mean)[rule][0])
        leverage = greatest_leverage(contest.plain_fit(candidates[best])[0], contest.task(candidates[best]))
        if leverage <= _MOST_LEVERAGE:
            # A curve will do if, at its loosest, it errs half as much as the next one does at the rows.
            spread = 2 if contest.validator.task.loss else 1  # Such losses are sizes, and not their squares.
            return {
                k: f"The data do not pin its curve down between the rows (leverage {own:.2g})."
                for k, own in loose.items()
                if not 4 * own * losses[k, -1] ** spread < losses[best, -1] ** spread
            }
        loose[best], left[best] = leverage, np.nan
    return {}


def winners(
    contest: Contest, candidates: list[Candidate], losses: Array, errors: Array, df: Array, criteria: Array
) -> tuple[Array, Array]:
    """For each criterion: the lowest loss, and the simplest within its standard error of that."""
    sizes = df.copy()
    if contest.validator.task.sgd:
        for k in np.flatnonzero(np.isnan(df) & ~np.isnan(losses).all(axis=1)):
            sizes[k] = _rough_size(contest, candidates[k])
    floors = contest.validator.negligible_losses()[criteria]
    lowest = _simplest(losses[:, criteria], sizes, floors)
    return lowest, _simplest(losses[:, criteria], sizes, floors + np.nan_to_num(errors[lowest, criteria]))


def _rough_size(contest: Contest, candidate: Candidate) -> float:
    """SGD does not find the degrees of freedom under a penalty or a ball. This puts them in order.

    The terms count first, and then the strength, whose logarithm is too small to outweigh a term.
    """
    radius = min((ball.radius for ball in parts_of(candidate.constraint, Ball)), default=np.inf)
    strength = max(np.max(getattr(candidate.penalty, "strength", 0)), 1 / np.float64(radius))
    return len(contest.validator.design(candidate.recipe).names) - 0.5 - np.log(strength) / 2000


def _simplest(losses: Array, df: Array, margins: Array) -> Array:
    """For each criterion, the fewest degrees of freedom among the losses within its margin of the lowest."""
    lowest = np.nanmin(losses, axis=0)
    near = losses <= lowest + 1e-13 * abs(lowest) + margins
    return np.where(near, df[:, None], np.inf).argmin(axis=0)


def caution_for_dates(cv: object) -> str:
    """If it trains on rows that come after those it holds out."""
    looks_ahead = isinstance(cv, LeaveOneOut | KFold) or (isinstance(cv, HoldOut) and cv.seed is not None)
    return _FOR_FORECASTS * looks_ahead


def edge_of(contest: Contest, candidates: list[Candidate], winners: Array, terms: int) -> str:
    """Says so if a winner is at an end of a grid of the user's, and the grid could have gone on."""
    searched = {"strength" for c in contest.candidates if c.penalty and c.penalty.strength is None}
    searched |= {"components" for c in contest.candidates if Principal() in parts_of(c.constraint, Principal)}
    notes = []
    for name, values in (s for s in settings_of(candidates) if s.numeric and s.name not in searched):
        for value in dict.fromkeys(values[winner] for winner in winners):
            if value == max(values) and (name, value) != ("components", terms):
                notes.append(f"{name} {value:g} is the largest tried")
            elif value == min(values) and value > 0:
                notes.append(f"{name} {value:g} is the smallest tried")
    return (
        f"The winner is on the edge of the grid: {' and '.join(notes)}. A wider one may do better."
        if notes
        else ""
    )
