"""The public `select`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from .._controls.constraints import Ball, Constraint, Principal, parts_of
from .._controls.losses import Criterion
from .._controls.penalties import Penalty
from .._controls.sgd import SGD
from .._controls.values import switch
from .._design.bases import Basis
from .._design.notation import label
from .._errors import InputError, counted
from .._model.candidates import Candidate, settings_of
from .._numerics.jit import Array
from .._validation.schemes import HoldOut, KFold, LeaveOneOut
from .._validation.search import Search, search
from .._validation.tally import Score
from .arguments import Reading
from .choice import Choice
from .contest import Contest, at_strength

_FEW_ROWS = 0.05  # A candidate is scored if it leaves open no more than this share of the held-out rows.
_SETTLED_DF = 0.003  # Strengths whose degrees of freedom are this near the last one's are not shown.
_FOR_FORECASTS = (
    "These folds show how well gaps between dates are filled. The winner may forecast badly: "
    "for that, choose by Forward folds (--cv forward:5)."
)


def select(
    x: Any,
    y: Any = None,
    *,
    data: Any = None,
    basis: Basis | Iterable[Basis | None] | None = None,
    intercept: bool = True,
    weights: Any = None,
    sigma: Any = None,
    penalty: Penalty | Iterable[Penalty | None] | None = None,
    constraint: Constraint | Iterable[Constraint | None] | None = None,
    loss: Criterion | None = None,
    solver: SGD | None = None,
    missing: Literal["raise", "drop"] = "raise",
    cv: Any = None,
    rule: Literal["min", "1se"] = "min",
    per_target: bool = False,
) -> Choice:
    """Cross-validate several models, choose one, and fit it to all the rows.

    The arguments are those of `cross_validate`. `basis`, `penalty` and `constraint` may be lists, and a
    formula may be a list, or hold ranges as in `y ~ poly(x, 0..8)`. The candidates are their product,
    the last varying fastest. `Ridge()`, `Smooth()` and `Principal()` with no number are searched for it.

    Parameters
    ----------
    rule : "min" or "1se"
        Choose the lowest loss, or the fewest degrees of freedom within one standard error of it.
    per_target : bool
        Choose a strength for each target. The candidates must then differ in nothing else.

    Examples
    --------
    >>> import leastwise as lw
    >>> choice = lw.select("time ~ poly(year, 0..8)", lw.olympics())
    >>> choice.candidates[choice.best_index]
    time ~ poly(year, 3)
    """
    if rule not in ("min", "1se"):
        raise InputError(f'rule must be "min" or "1se", not {rule!r}.')
    with np.errstate(all="ignore"):
        reading = Reading(data, intercept, weights, sigma, missing)
        contest = Contest.of(x, y, basis, penalty, constraint, loss, solver, reading, cv)
        targets = len(contest.inputs.responses)
        criteria = np.arange(targets) if switch("per_target", per_target) else np.array([-1])
        with contest.validator.task.naming_bad_values():
            candidates = contest.with_components()
            if per_target:
                _check_only_strengths(candidates)
            candidates, scores = _scored(contest, candidates, criteria)
            unsupported = _unsupported(candidates, scores, contest.validator.plan.held_out)
            numbers = np.array([score[:3] for score in scores])
            numbers[list(unsupported), :2] = np.nan
            losses, loss_se, df = numbers[:, 0], numbers[:, 1], np.array([s.effective_df for s in scores])
            sizes = (
                np.where(
                    np.isnan(df),
                    [
                        0 if k in unsupported else _rough_size(contest, one)
                        for k, one in enumerate(candidates)
                    ],
                    df,
                )
                if solver
                else df
            )
            floors = contest.validator.negligible_losses()[criteria]
            lowest = _simplest(losses[:, criteria], sizes, floors)
            best = _simplest(
                losses[:, criteria],
                sizes,
                floors + np.nan_to_num(loss_se[lowest, criteria]) * (rule == "1se"),
            )
            winner = candidates[best[0]]
            if per_target:
                penalised = next(candidate for candidate in candidates if candidate.penalty)
                winner = at_strength(penalised, [getattr(candidates[k].penalty, "strength", 0) for k in best])
            fit = contest.fit(winner)
    contest.warn_about(scores, [scores[index] for index in best])
    for values in (numbers, df):
        values.flags.writeable = False
    return Choice(
        candidates=candidates,
        loss=numbers[:, 0, -1],
        loss_se=numbers[:, 1, -1],
        train_loss=numbers[:, 2, -1],
        target_loss=numbers[:, 0, :targets],
        effective_df=df,
        unsupported=unsupported,
        best_index=best if per_target else int(best[0]),
        lowest_index=lowest if per_target else int(lowest[0]),
        rule=rule,
        edge=_edge(contest, candidates, best, len(fit.names) - winner.recipe.intercept),
        caution=_FOR_FORECASTS if fit.dated and _looks_ahead(contest.cv) else "",
        cv=contest.cv,
        measure=contest.measure,
        rows=fit.rows,
        targets=[label(response) for response in contest.inputs.responses],
        best=fit,
    )


def _scored(contest: Contest, given: list[Candidate], criteria: Array) -> tuple[list[Candidate], list[Score]]:
    """The searches run in step, so that each round's candidates share their passes."""
    searches: dict[int, Search] = {}
    for place, candidate in enumerate(given):
        if (grid := _grid(contest, candidate)) is not None:
            searches[place] = search(grid)
    asked = {place: [at_strength(given[place], s) for s in next(steps)] for place, steps in searches.items()}
    shown = {place: [candidate] for place, candidate in enumerate(given) if place not in searches}
    known: dict[Candidate, Score] = {}
    fresh = [candidate for line in (shown | asked).values() for candidate in line]
    optional = {candidate for line in asked.values() for candidate in line} - set(given)
    while fresh := [candidate for candidate in dict.fromkeys(fresh) if candidate not in known]:
        known |= zip(fresh, contest.validator.tally(fresh, optional=optional).scores(), strict=True)
        for place in list(asked):
            while place in asked and all(candidate in known for candidate in asked[place]):
                try:
                    more = searches[place].send(np.array([known[c].loss[criteria] for c in asked[place]]))
                    asked[place] = [at_strength(given[place], strength) for strength in more]
                except StopIteration as end:
                    del asked[place]
                    shown[place] = _trimmed(
                        [at_strength(given[place], s) for s in end.value], known, criteria
                    )
        fresh = [candidate for line in asked.values() for candidate in line]
    candidates = [candidate for place in sorted(shown) for candidate in shown[place]]
    return candidates, [known[candidate] for candidate in candidates]


def _grid(contest: Contest, candidate: Candidate) -> Array | None:
    try:
        return contest.grid(candidate)
    except InputError:
        return np.ones(1)  # Scoring it meets the same error, and shows it.


def _trimmed(line: list[Candidate], known: dict[Candidate, Score], criteria: Array) -> list[Candidate]:
    """Without the flat ends of a search's range."""
    df = np.array([known[candidate].effective_df for candidate in line])
    lowest = np.nan_to_num([known[candidate].loss[criteria] for candidate in line], nan=np.inf).argmin(axis=0)
    first = int((abs(df - df[0]) < _SETTLED_DF).sum()) - 1
    last = len(df) - int((abs(df - df[-1]) < _SETTLED_DF).sum())
    return line[max(min(first, lowest.min() - 2), 0) : max(last, lowest.max() + 2) + 1]


def _check_only_strengths(candidates: list[Candidate]) -> None:
    penalties = [candidate.penalty for candidate in candidates if candidate.penalty]
    alike = (
        len({replace(candidate, penalty=None) for candidate in candidates})
        == len({p.form for p in penalties})
        == 1
    )
    if not alike or any(isinstance(penalty.strength, tuple) for penalty in penalties):
        raise InputError(
            "per_target chooses a strength for each target, so the candidates must be one model with one "
            "penalty at several strengths. For other choices, select each target alone."
        )


def _unsupported(candidates: list[Candidate], scores: list[Score], rows: int) -> dict[int, str]:
    """Rows that no candidate can predict count against none, and a ridge of strength 0 has its limit."""
    fitted = [set(score.open_rows) for score in scores if not score.failure]
    if not fitted:
        raise InputError(scores[0].failure)
    least = min(map(len, fitted))
    reasons = {}
    for index, (candidate, score) in enumerate(zip(candidates, scores, strict=True)):
        if score.failure:
            reasons[index] = score.failure
        elif (count := len(set(score.open_rows))) > least + _FEW_ROWS * rows and candidate.penalty is None:
            reasons[index] = (
                f"The training rows do not determine its prediction for {counted(count, 'held-out row')}."
            )
    return reasons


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


def _looks_ahead(cv: object) -> bool:
    """Whether it trains on rows that come after those it holds out."""
    return isinstance(cv, LeaveOneOut | KFold) or (isinstance(cv, HoldOut) and cv.seed is not None)


def _edge(contest: Contest, candidates: list[Candidate], winners: Array, terms: int) -> str:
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
