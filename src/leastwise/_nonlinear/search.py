"""The search for the lowest minimum, and for any others that come near it, in each group of rows.

The ranges are tried whole, and descents start from the best trials. With several unknowns, those of each term
and each one alone are then tried again with the rest at their best, for as long as that finds a lower
minimum. Of a period and its aliases, which fit alike, the longest wins.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._data.dataset import even_cuts
from .._errors import InputError
from .._kernels.float64 import Array
from .kinks import past_kinks
from .marquardt import Descent, Minima
from .projection import Held, Objective
from .trials import Axis, axes_of, spread

MOST_CONTENDERS = 4
MOST_TRIALS = 2**20  # Along one range.
_TURN = 0.2  # Radians between the trials along one range, and half of that in a cube.
_CUBE_CELLS = 2**24  # Trials times rows.
_TRIALS_AT_ONCE = 2**17
_MOST_ROUNDS = 8
# Rises of the sum of squares, in variances of the noise.
_CONTENDING, _NEARLY_AS_GOOD, _APART = 40, 4, 9


class Found(NamedTuple):
    minima: Minima  # The distinct ones that could be the lowest, by group and with the lowest first.
    flat: Array  # (groups, unknowns): whether most of the range fits about as well as the best.

    @property
    def is_clear(self) -> bool:
        """For one group: whether more rows are unlikely to show another minimum."""
        return 0 < len(self.minima.group) < MOST_CONTENDERS and not self.flat.any()


def firsts(minima: Minima) -> Array:
    """Which are the first of their groups."""
    return np.diff(minima.group, prepend=-1) != 0


def _sorted(minima: Minima) -> Minima:
    minima = minima.take(np.isfinite(minima.squares))
    return minima.take(np.lexsort((minima.squares, minima.group)))


def distinct(minima: Minima, freedom: Array, rise: float = _CONTENDING) -> Minima:
    """A few of each group that are within a `rise` of its lowest, and lie outside each other's errors."""
    minima = _sorted(minima)
    lowest = minima.take(np.flatnonzero(firsts(minima))[firsts(minima).cumsum() - 1])
    left = minima.take(minima.squares <= lowest.squares + rise * lowest.variances(freedom))
    kept = left.take(slice(0))  # type: ignore[arg-type]
    for _ in range(MOST_CONTENDERS):
        kept, leaders = kept.joined(left.take(firsts(left))), np.flatnonzero(firsts(left))
        leader = left.take(leaders[firsts(left).cumsum() - 1])
        moves = np.einsum("bik,bk->bi", leader.root, left.theta - leader.theta)
        if not len((left := left.take((moves**2).sum(axis=1) > _APART * leader.variances(freedom))).group):
            break
    return _sorted(kept)


def followed_down(
    minima: Minima, objective: Objective, descent: Descent, finely: bool, ordered: bool
) -> Minima:
    """To the bottom of this objective: the lowest of each group, and after it those nearly as good."""
    model = objective.model
    minima = _sorted(descent.minima(minima.theta, minima.group, model.low, model.high))
    minima = _as_preferred(past_kinks(minima, objective, descent, finely), objective, ordered)
    near = distinct(minima, objective.freedom, _NEARLY_AS_GOOD)
    return near.take(firsts(near) | near.converged | model.kinked.any())


def _as_preferred(minima: Minima, objective: Objective, ordered: bool) -> Minima:
    """Among equal fits: with exchangeable terms in order, and with a slight handicap for faster waves."""
    theta = objective.model.in_order(minima.theta) if ordered else minima.theta
    if (octaves := objective.model.octaves(theta)).any():
        handicap = 1e-3 * (octaves + 100) * minima.variances(objective.freedom)
        minima = minima._replace(squares=minima.squares + handicap)
    if (swapped := (theta != minima.theta).any(axis=1)).any():
        minima.root[swapped] = objective.local(theta[swapped], minima.group[swapped]).root
    return minima._replace(theta=theta)


@dataclass(frozen=True)
class Search:
    objective: Held
    ordered: bool  # Whether exchangeable terms may be swapped, as they may unless something names one.

    @cached_property
    def axes(self) -> dict[int, Axis]:
        axes = axes_of(self.objective)
        for k, axis in axes.items():
            if not axis.length / _TURN <= MOST_TRIALS:
                name, low, high, _ = self.objective.model.sought[k]
                raise InputError(
                    f"The terms change so fast with {name!r} that {low:g} to {high:g} takes over "
                    f"{MOST_TRIALS:,} trials to search. Narrow the range. If it is a period, raise its low "
                    f"end."
                )
        return axes

    @property
    def trials(self) -> int:
        """About how many its finest range takes."""
        return int(max((axis.length for axis in self.axes.values()), default=0) / _TURN) + 1

    @property
    def _alone(self) -> bool:
        """Whether there is one group, which can afford more trials and descents."""
        return len(self.objective.freedom) == 1

    def run(self) -> Found:
        model, freedom = self.objective.model, self.objective.freedom
        groups, ranged = np.arange(len(freedom)), tuple(self.axes)
        starts = np.tile(
            [math.nan if one.start is None else one.start for one in model.sought], (len(groups), 1)
        )
        typical = np.full(starts.shape, np.inf)
        if not ranged:
            return Found(distinct(self._from_starts(starts), freedom), np.isnan(typical))
        minima = self._descended(*self._best_trials(starts, groups, ranged, typical, 0))
        subsets = [tuple(k for k in own if k in ranged) for own in model.by_term]
        subsets = list(
            dict.fromkeys([*(own for own in subsets if own and own != ranged), *((k,) for k in ranged)])
        )
        best = _lowest(minima)
        for round_number in range(1, _MOST_ROUNDS + 1) if len(model.names) > 1 else ():
            if not len(best.group):
                break
            tried = [self._best_trials(best.theta, best.group, own, typical, round_number) for own in subsets]
            minima = minima.joined(self._descended(*map(np.concatenate, zip(*tried, strict=True))))
            now = _lowest(minima.take(np.isin(minima.group, best.group)))
            best = now.take(now.squares < best.squares - 0.01 * now.variances(freedom))
        minima, flat = distinct(minima, freedom), np.zeros(typical.shape, bool)
        best = _lowest(minima)
        # By the best of so many independent trials, noise alone gains about 2·log(count) in deviance.
        chance = [5 + 2 * math.log1p(self.axes[k].length) if k in ranged else 0 for k in range(flat.shape[1])]
        growth = np.exp(np.outer(1 / freedom[best.group], chance))
        flat[best.group] = (
            typical[best.group] < (freedom[best.group] * best.variances(freedom))[:, None] * growth
        )
        # If the data fix one of a term's unknowns, the term is no work of chance.
        for own in ([k for k in term if k in ranged] for term in model.by_term):
            flat[:, own] &= flat[:, own].all(axis=1, keepdims=True)
        return Found(minima, flat)

    def _descended(self, theta: Array, group: Array) -> Minima:
        objective, model = self.objective, self.objective.model
        slack = objective.robust * 0.1 / objective.freedom.max()
        steps = 20 if objective.robust or model.kinked.any() else 500 if self._alone and not self.axes else 60
        descent = Descent(objective.local, 1e-3 / objective.freedom.max() ** 0.5, steps, slack, damping=1e-3)
        return _as_preferred(descent.minima(theta, group, model.low, model.high), objective, self.ordered)

    def _from_starts(self, starts: Array) -> Minima:
        """A descent that gets nowhere is tried again from around its start."""
        found = self._descended(starts, np.arange(len(starts)))
        if len(lost := found.group[~(found.converged & np.linalg.det(found.root).astype(bool))]):
            shares = spread(16 * starts.shape[1], starts.shape[1])
            # A start of 0 says nothing of the size, nor of the sign.
            of_zero = np.sign(shares - 0.5) * 10 ** (12 * abs(shares - 0.5) - 4)
            around = np.where(starts[0], starts[0] * 10 ** (2 * shares - 1), of_zero)
            found = found.joined(self._descended(np.tile(around, (len(lost), 1)), lost.repeat(len(around))))
        # A width, say, fits alike with either sign, and keeps that of its start.
        for k in np.flatnonzero((found.theta * starts[found.group] < 0).any(axis=0)):
            mirrored = found.theta.copy()
            mirrored[:, k] = np.copysign(mirrored[:, k], starts[found.group, k])
            there = self.objective.local(mirrored, found.group)
            alike = there.squares <= found.squares + 1e-3 * found.variances(self.objective.freedom)
            found.theta[alike], found.root[alike] = mirrored[alike], there.root[alike]
        return found

    def _best_trials(
        self, base: Array, groups: Array, varied: Sequence[int], typical: Array, round_number: int
    ) -> tuple[Array, Array]:
        """As starts and their groups. Along one range, the median of the trials is noted as `typical`."""
        axes, whole = [self.axes[k] for k in varied], not round_number
        if len(axes) == 1:
            shares = np.linspace(0, 1, max(int(axes[0].length / _TURN), 128 if self._alone else 12) + 1)[
                :, None
            ]
        else:
            needed = math.prod(axis.length / _TURN / 2 for axis in axes)
            most = max(
                _CUBE_CELLS // (self.objective.rows * len(self.objective.freedom) * (1 if whole else 8)), 256
            )
            count = int(
                min(max(needed, (256 if self._alone else 32) * len(axes)), most, _TRIALS_AT_ONCE // 8)
            )
            shares = spread(count, len(axes), round_number * count)
        points = np.column_stack([axis.at(own) for axis, own in zip(axes, shares.T, strict=True)])
        kept = (8 if len(axes) == 1 else 12 * len(axes) if whole else 6) if self._alone else 2 + len(axes)

        starts, owners = [], []
        for cut in even_cuts(len(groups), _TRIALS_AT_ONCE // len(points) + 1):
            theta, own = np.repeat(base[cut, None], len(points), axis=1), groups[cut]
            theta[:, :, varied] = points
            squares = self.objective.squares(theta.reshape(-1, base.shape[1]), own.repeat(len(points)))
            squares = squares.reshape(len(own), -1)
            if len(axes) == 1:
                typical[own, varied[0]] = np.sort(squares)[:, len(points) // 2]
                squares = _dips(squares, self.objective.freedom[own, None], self._alone)
            best = np.argpartition(squares, kept, axis=1)[:, :kept]
            # Evenly spaced rows give a period any number of aliases, which must not crowd it out.
            bands = np.floor(2 * len(self.objective.model.names) * self.objective.model.octaves(theta[0]))
            if len(axes) == 1 and np.ptp(bands):
                each = (np.flatnonzero(bands == band) for band in np.unique(bands))
                best = np.column_stack([best, *(band[squares[:, band].argmin(axis=1)] for band in each)])
            rows, columns = np.isfinite(np.take_along_axis(squares, best, 1)).nonzero()
            starts.append(theta[rows, best[rows, columns]])
            owners.append(own[rows])
        return np.concatenate(starts), np.concatenate(owners)


def _lowest(minima: Minima) -> Minima:
    return (minima := _sorted(minima)).take(firsts(minima))


def _dips(squares: Array, freedom: Array, every: bool) -> Array:
    """Infinite but at the local minima of each row: at `every` one, or at those that could be the lowest."""
    padded = np.pad(squares, [(0, 0), (1, 1)], constant_values=np.inf)
    dips = (squares < padded[:, :-2]) & (squares <= padded[:, 2:])
    if not every:
        lowest, highest = (
            squares.min(axis=1, keepdims=True),
            np.nan_to_num(squares, posinf=0).max(axis=1, keepdims=True),
        )
        dips &= squares <= lowest * (1 + _CONTENDING / freedom) + 0.1 * (highest - lowest)
    return np.where(dips, squares, np.inf)
