"""Finding a strength, or a number of components or terms, that the user left open.

A grid spans the strengths at which the penalty acts, evenly in log λ. It is extended while its end has the
lowest loss. The minimum is then bracketed more and more finely, and last a parabola is put through it.
A lasso's path costs little more than its end and has kinks, so its grid is fine from the start.
"""

from __future__ import annotations

import math
from collections.abc import Generator
from functools import partial

import numpy as np

from .._design.products import has_smooths
from .._errors import InputError
from .._kernels.float64 import Array
from .._problem.constraints import Bounds, Constraint, Principal, Subset, parts_of
from .._problem.problem import Problem
from .._solvers.dispatch import Estimator
from .candidates import Candidate, check_candidate_count
from .joint import JointValidator
from .scores import Score
from .validator import CrossValidator

_MARGIN = 100  # At the ends of the range, every direction is within 1% of untouched, or of gone.
_PER_DECADE = 4
_MOST_POINTS, _MOST_COARSE_POINTS = 60, 12
_LASSO_POINTS = 100
_FIRST_COUNTS = 20  # Of a subset's terms, or of PLS components, unless there are at most twice as many.
_MOST_EXTENSIONS = 6
# The share of the loss that the last step gained, if smooth or not.
_WORTH_EXTENDING = {True: 1e-6, False: 3e-4}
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
        if candidate.open_count:
            searches[place] = count_search(*_counts(validator, candidate))
        elif (grid := _grid(validator, candidate)) is not None:
            searches[place] = search(grid, len(grid) != _LASSO_POINTS)

    def line(place: int, values: Array) -> list[Candidate]:
        candidate = given[place]
        return list(map(candidate.with_count if candidate.open_count else candidate.at, values.tolist()))

    asked = {place: line(place, next(steps)) for place, steps in searches.items()}
    shown = {place: [candidate] for place, candidate in enumerate(given) if place not in searches}
    known: dict[Candidate, Score] = {}
    fresh = [candidate for own in (shown | asked).values() for candidate in own]
    optional = {one for place, own in asked.items() for one in own if not given[place].open_count} - set(
        given
    )
    while fresh := [candidate for candidate in dict.fromkeys(fresh) if candidate not in known]:
        known |= zip(fresh, validator.results(fresh, optional), strict=True)
        for place in list(asked):
            while place in asked and all(candidate in known for candidate in asked[place]):
                try:
                    more = searches[place].send(np.array([known[c].loss[criteria] for c in asked[place]]))
                    asked[place] = line(place, more)
                except StopIteration as end:
                    del asked[place]
                    found = line(place, end.value)
                    shown[place] = found if given[place].open_count else _trimmed(found, known, criteria)
        fresh = [candidate for own in asked.values() for candidate in own]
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
    first = int((abs(df - df[0]) < _SETTLED_DF).cumprod().sum()) - 1
    last = len(df) - int((abs(df - df[-1]) < _SETTLED_DF)[::-1].cumprod().sum())
    if line[0].penalty and line[0].penalty.selects:  # It goes on shrinking the terms that it has.
        first = 0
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
    if candidate.penalty and candidate.penalty.selects:
        has_path = all(isinstance(part, Bounds) for part in parts_of(candidate.constraint, Constraint))
        has_path &= not (validator.estimator.iterates or has_smooths(candidate.term_list.terms))
        return np.geomspace(least, most, _LASSO_POINTS if has_path else _MOST_COARSE_POINTS)
    low, high = math.floor(math.log10(min(least, most) / _MARGIN)), math.ceil(math.log10(most * _MARGIN))
    points = (
        _MOST_COARSE_POINTS if validator.estimator.iterates or candidate.term_list.unknown else _MOST_POINTS
    )
    step = math.ceil((high - low) * _PER_DECADE / points) / _PER_DECADE
    return 10 ** np.arange(low, high + step, step)


def with_counts(
    validator: JointValidator, candidates: list[Candidate], search_later: bool = False
) -> list[Candidate]:
    """Each open number of components or terms becomes those that are worth a first look.

    Those that may need more stay open if `scored` is to `search_later`.
    """
    found = []
    for candidate in candidates:
        if not candidate.open_count:
            found.append(candidate)
            continue
        first, every = _counts(validator, candidate)
        stays = search_later and first != every and not candidate.has_open_strength
        found += [candidate] if stays else map(candidate.with_count, first)
    check_candidate_count(len(found))
    return found


def _counts(validator: JointValidator, candidate: Candidate) -> tuple[range, range]:
    """The numbers to try first, and all that the folds may have the rows for."""
    if validator.estimator.sgd:
        Estimator(constraint=candidate.constraint).check_for_sgd()
    return min(validator.each(partial(_own_counts, candidate)), key=lambda ranges: tuple(map(len, ranges)))


def _own_counts(candidate: Candidate, validator: CrossValidator) -> tuple[range, range]:
    solver, part = validator.direct_solver(candidate), candidate.open_count
    terms = (
        int(solver.design.groups.max(initial=-1)) + 1
        if isinstance(part, Subset)
        else len(solver.design.groups)
    )
    most = min(terms, validator.splits.least_training - 1)
    wanted = most if isinstance(part, Principal) or most <= 2 * _FIRST_COUNTS else _FIRST_COUNTS
    if not isinstance(part, Principal):
        rank = wanted and solver.selector.rank(wanted)
    elif most and solver.selector.finds_leading_axes() and solver.selector.rank(most) == most:
        rank = most
    else:
        reduces = solver.reduces(Problem())
        own = solver.reduction(part.standardize)[1] if reduces else solver
        statistics = own.statistics_for(part.standardize and not reduces)
        rank = (
            most
            and (
                statistics.quick_axes if statistics.quick_axes.rank >= most else statistics.precise_axes
            ).rank
        )
    least = 0 if isinstance(part, Subset) else min(1, wanted, rank)
    first = range(least, min(wanted, rank) + 1)
    return first, first if rank < wanted else range(least, most + 1)


def count_search(first: range, every: range) -> Search:
    """Try twice as many while the lowest loss is among the last quarter."""
    counts = np.array(first)
    losses = yield counts
    while counts[-1] < every[-1] and 4 * np.nan_to_num(losses, nan=np.inf).argmin(axis=0).max() > 3 * len(
        counts
    ):
        more = np.arange(counts[-1] + 1, min(2 * counts[-1], every[-1]) + 1)
        counts, losses = np.append(counts, more), np.vstack([losses, (yield more)])
    return counts


def search(grid: Array, is_smooth: bool) -> Search:
    """Go beyond the grid while that gains, and then close in on the minimum of each criterion."""
    known = _Known(grid, (yield grid))
    if len(known.strengths) < 3:
        return known.strengths if len(known.strengths) else grid[:1]
    for _ in range(_MOST_EXTENSIONS):
        further, worth = 10 ** (np.arange(1, 9) / (2 if is_smooth else 8)), _WORTH_EXTENDING[is_smooth]
        beyond = [known.strengths[0] / further] * known.gains_at(0, 1, worth)
        beyond += [known.strengths[-1] * further] * known.gains_at(-1, -2, worth)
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
    if is_smooth and len(more := np.setdiff1d(known.vertices(), known.strengths)):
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

    def gains_at(self, end: int, inside: int, share: float) -> bool:
        """Whether the loss at an `end` is the lowest, and this `share` under its neighbour's `inside`."""
        losses = self.losses
        lowest = losses[end] == losses.min(axis=0)
        return bool((lowest & (losses[end] < (1 - share) * losses[inside])).any())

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
