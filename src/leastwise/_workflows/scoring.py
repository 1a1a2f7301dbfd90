"""Scoring the candidates of `select`, with a search for each strength that is left open."""

from __future__ import annotations

import numpy as np

from .._errors import InputError, counted
from .._model.candidates import Candidate
from .._numerics.jit import Array
from .._validation.search import Search, search
from .._validation.tally import Score
from .contest import Contest, at_strength

_FEW_ROWS = 0.05  # A candidate is scored if it leaves open no more than this share of the held-out rows.
_SETTLED_DF = 0.003  # Strengths whose degrees of freedom are this near the last one's are not shown.


def scored(contest: Contest, given: list[Candidate], criteria: Array) -> tuple[list[Candidate], list[Score]]:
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


def unsupported_among(candidates: list[Candidate], scores: list[Score], rows: int) -> dict[int, str]:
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
