"""Finding a strength, or the numbers of components, that the user left open.

A grid spans the strengths at which the penalty acts, evenly in log λ. It is extended while its end has the
lowest loss. The minimum is then bracketed more and more finely, and last a parabola is put through it.
"""

from __future__ import annotations

import math
from collections.abc import Generator
from dataclasses import replace
from functools import partial, reduce
from operator import and_

import numpy as np

from .._errors import InputError
from .._kernels.float64 import Array
from .._problem.constraints import Principal, parts_of
from .._problem.problem import Problem
from .._solvers.dispatch import Estimator
from .candidates import Candidate, check_candidate_count
from .joint import JointValidator
from .scores import Score
from .validator import CrossValidator

_MARGIN = 100  # At the ends of the range, every direction is within 1% of untouched, or of gone.
_PER_DECADE = 4
_MOST_POINTS, _MOST_COARSE_POINTS = 60, 12
_MOST_EXTENSIONS = 6
_WORTH_EXTENDING = 1e-6  # The share of the loss that the last step gained.
_FINE_RATIO = 1.6  # Between strengths this close, a parabola finds the minimum.
_SETTLED_DF = 0.003  # Strengths whose degrees of freedom are this near the last one's are not shown.

# Yields strengths and is sent their losses, as (strengths, criteria). Returns those worth showing.
Search = Generator[Array, Array, Array]


def scored(
    validator: JointValidator, given: list[Candidate], criteria: Array
) -> tuple[list[Candidate], list[Score]]:
    """The candidates, with each open strength replaced by those that its search shows, and their scores.

    `criteria` are the places, in a score's losses, of those to minimise. The searches run in step, so that
    each round's candidates share their passes.
    """
    searches: dict[int, Search] = {}
    for place, candidate in enumerate(given):
        if (grid := _grid(validator, candidate)) is not None:
            searches[place] = search(grid)
    asked = {place: [given[place].at(s) for s in next(steps)] for place, steps in searches.items()}
    shown = {place: [candidate] for place, candidate in enumerate(given) if place not in searches}
    known: dict[Candidate, Score] = {}
    fresh = [candidate for line in (shown | asked).values() for candidate in line]
    optional = {candidate for line in asked.values() for candidate in line} - set(given)
    while fresh := [candidate for candidate in dict.fromkeys(fresh) if candidate not in known]:
        known |= zip(fresh, validator.results(fresh, optional), strict=True)
        for place in list(asked):
            while place in asked and all(candidate in known for candidate in asked[place]):
                try:
                    more = searches[place].send(np.array([known[c].loss[criteria] for c in asked[place]]))
                    asked[place] = [given[place].at(strength) for strength in more]
                except StopIteration as end:
                    del asked[place]
                    shown[place] = _trimmed([given[place].at(s) for s in end.value], known, criteria)
        fresh = [candidate for line in asked.values() for candidate in line]
    candidates = [candidate for place in sorted(shown) for candidate in shown[place]]
    return candidates, [known[candidate] for candidate in candidates]


def _grid(validator: JointValidator, candidate: Candidate) -> Array | None:
    try:
        return strength_grid(validator, candidate)
    except InputError:
        return np.ones(1)  # Scoring it meets the same error, and shows it.


def _trimmed(line: list[Candidate], known: dict[Candidate, Score], criteria: Array) -> list[Candidate]:
    """Without the flat ends of a search's range."""
    df = np.array([known[candidate].effective_df for candidate in line])
    lowest = np.nan_to_num([known[candidate].loss[criteria] for candidate in line], nan=np.inf).argmin(axis=0)
    first = int((abs(df - df[0]) < _SETTLED_DF).sum()) - 1
    last = len(df) - int((abs(df - df[-1]) < _SETTLED_DF).sum())
    return line[max(min(first, int(lowest.min()) - 2), 0) : max(last, int(lowest.max()) + 2) + 1]


def strength_grid(validator: JointValidator, candidate: Candidate) -> Array | None:
    """The strengths to start from, if the candidate leaves its own open.

    They are few if each needs an iteration.
    """
    if not candidate.has_open_strength:
        return None
    least, most = validator.strength_range(candidate)
    if not 0 < least < np.inf or not 0 < most < np.inf:
        return np.zeros(1)  # The penalty has nothing to act on.
    low, high = math.floor(math.log10(min(least, most) / _MARGIN)), math.ceil(math.log10(most * _MARGIN))
    points = _MOST_COARSE_POINTS if validator.estimator.iterates else _MOST_POINTS
    step = math.ceil((high - low) * _PER_DECADE / points) / _PER_DECADE
    return 10 ** np.arange(low, high + step, step)


def with_components(validator: JointValidator, candidates: list[Candidate]) -> list[Candidate]:
    """Each `Principal()` becomes every number of components that all the folds have rows for."""
    found = []
    for candidate in candidates:
        if not (candidate.constraint and Principal() in parts_of(candidate.constraint, Principal)):
            found.append(candidate)
            continue
        if validator.estimator.sgd:
            Estimator(constraint=candidate.constraint).check_for_sgd()
        for count in min(validator.each(partial(_component_counts, candidate)), key=len):
            parts = [Principal(count) if part == Principal() else part for part in candidate.constraint.parts]
            found.append(replace(candidate, constraint=reduce(and_, parts)))
    check_candidate_count(len(found))
    return found


def _component_counts(candidate: Candidate, validator: CrossValidator) -> range:
    solver, training_rows = validator.direct_solver(candidate), validator.splits.least_training
    statistics = (solver.reduction[1] if solver.reduces(Problem()) else solver).statistics
    most = min(len(solver.design.names) - solver.design.intercept, training_rows - 1)
    rank = (
        most
        and (statistics.quick_axes if statistics.quick_axes.rank >= most else statistics.precise_axes).rank
    )
    return range(min(1, most, rank), min(most, rank) + 1)


def search(grid: Array) -> Search:
    """Go beyond the grid while that gains, and then close in on the minimum of each criterion."""
    known = _Known(grid, (yield grid))
    if len(known.strengths) < 3:
        return known.strengths if len(known.strengths) else grid[:1]
    for _ in range(_MOST_EXTENSIONS):
        further = 10 ** np.arange(0.5, 4.1, 0.5)
        beyond = [known.strengths[0] / further] * known.gains_at(0, 1) + [
            known.strengths[-1] * further
        ] * known.gains_at(-1, -2)
        if not beyond:
            break
        more = np.concatenate(beyond)
        known, ends = known.joined(more, (yield more)), known.strengths[[0, -1]]
        if (known.strengths[[0, -1]] == ends).all():
            break
    shown = known.strengths
    while len(wide := [b for b in known.brackets() if b[2] > _FINE_RATIO * b[0]]):
        more = np.setdiff1d([np.geomspace(b[0], b[2], 8)[1:-1] for b in wide], known.strengths)
        known, count = known.joined(more, (yield more)), len(known.strengths)
        if len(known.strengths) == count:
            break
    if len(more := np.setdiff1d(known.vertices(), known.strengths)):
        known = known.joined(more, (yield more))
    return np.union1d(shown, known.strengths[known.losses.argmin(axis=0)])


class _Known:
    """The strengths that have been scored, in order, and their losses as (strengths, criteria)."""

    def __init__(self, strengths: Array, losses: Array) -> None:
        scored = np.isfinite(losses).any(axis=1)
        strengths, losses = strengths[scored], losses[scored]
        order = strengths.argsort()
        self.strengths, self.losses = (
            strengths[order],
            np.nan_to_num(losses[order], nan=np.inf, posinf=np.inf),
        )

    def joined(self, strengths: Array, losses: Array) -> _Known:
        return _Known(np.append(self.strengths, strengths), np.vstack([self.losses, losses]))

    def gains_at(self, end: int, inside: int) -> bool:
        """Whether the loss at an `end` is the lowest, and clearly under that of its neighbour `inside`."""
        losses = self.losses
        lowest = losses[end] == losses.min(axis=0)
        return bool((lowest & (losses[end] < (1 - _WORTH_EXTENDING) * losses[inside])).any())

    def _inner_minima(self) -> list[tuple[slice, int]]:
        lowest = self.losses.argmin(axis=0)
        return [
            (slice(k - 1, k + 2), criterion)
            for criterion, k in enumerate(lowest)
            if 0 < k < len(self.losses) - 1
        ]

    def brackets(self) -> list[Array]:
        return [self.strengths[around] for around, _ in self._inner_minima()]

    def vertices(self) -> list[float]:
        """Of the parabolas through each minimum and its neighbours, in the logarithm of the strength."""
        found = []
        for around, criterion in self._inner_minima():
            x = np.log(self.strengths[around])
            left, right = np.diff(self.losses[around, criterion]) / np.diff(x)
            if 0 < right - left < np.inf:
                found.append(math.exp((x[0] + x[1]) / 2 - left * (x[2] - x[0]) / 2 / (right - left)))
        return found
