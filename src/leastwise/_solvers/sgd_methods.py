"""Descent that needs no tuning.

Each pass takes the gradient over all the rows, and then updates on random rows with that gradient as their
guide, which removes their noise (SVRG: Johnson and Zhang, 2013). The move is the best mixture of where they
lead, the gradient and the last moves, so it cannot diverge.

Descent as the textbooks give it: a fixed step against the gradient of a random row.

The best mixture of a few directions, within the ball if there is one.

The updates themselves: draw a row, and step against its gradient.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import _thresholds
from .._errors import InputError
from .._kernels.dense import triangle
from .._kernels.float64 import Array
from .._kernels.jit import FLOAT, INDICES, OUT, VECTOR, helper, kernel
from .._kernels.matvec import SPARSE
from .._kernels.simd import prefetch_entry
from .._problem.moments import Block, weights_of
from .dispatch import SGD
from .sgd_objective import Flat, Landscape, Pass, Position, Standard

_SAMPLE_ENTRIES = 2**20
_MOST_ENTRIES = 2**23  # Updated in one pass.
_UPDATES_PER_TERM = 1000
_THOROUGH_DIRECTIONS = 64
_QUICK_DIRECTIONS = 4


@dataclass
class Automatic:
    land: Landscape
    options: SGD
    random: np.random.Generator
    multiplier: float = 0  # The ball's.
    flat_somewhere: bool = False  # Whether it met a direction whose curvature is lost in rounding.
    _last_change: float = 0  # That the robust scale called for,
    _damping: float = 1  # and the share of such a change that is made.

    @property
    def most_passes(self) -> int:
        return 1000

    def passes(self, here: Position) -> Iterator[Pass]:
        land, rows, freedom = self.land, self.land.rows, self.land.flat.freedom
        coupled = any(length.couples for length in (land.penalty, land.reach) if length)
        thorough = coupled or rows.rows * rows.entries <= _thresholds.SMALL_SGD_ENTRIES
        sample = _Sample(land, self.options.batch or 1, self.random)
        # Where updates reach every direction, what they would gain is what is left. Elsewhere some may hide.
        trusted = not thorough and sample.lengthen_until_it_forgets(here)
        thorough = thorough or (not trusted and freedom <= _THOROUGH_DIRECTIONS)
        tol, patience = (1e-6, 1) if trusted else (1e-14, 8) if thorough else (1e-9, 3)
        tol = tol if self.options.tol is None else self.options.tol
        earlier: list[Array] = []
        quiet, (led, steepest, _) = 0, self._proposals(sample, here)
        while True:
            outwards = [here.coef - land.flat.point] if land.ball else []
            most = min((_THOROUGH_DIRECTIONS if thorough else _QUICK_DIRECTIONS) + len(outwards), freedom)
            directions = orthonormal([led, *earlier[:1], steepest, *outwards, *earlier[1:]], most, land.flat)
            mixture = best_mixture(land, here, directions)
            self.multiplier, earlier = mixture.multiplier, [mixture.move, *directions.T]
            self.flat_somewhere |= mixture.flat
            here = self._moved(here, mixture.move)
            (led, steepest, hope), enough = self._proposals(sample, here), tol * land.at_stake(here)
            quiet = quiet + 1 if (hope if trusted else mixture.gain) <= enough else 0
            done = quiet >= patience or (quiet and directions.shape[1] == freedom)
            yield Pass(here, sample.updates, "" if done else None)

    def _proposals(self, sample: _Sample, here: Position) -> tuple[Array, Array, float]:
        """Where the updates lead, where the gradient does, and what the first should gain."""
        downhill, stiffness = self.land.downhill(here, self.multiplier), self.land.stiffness(self.multiplier)
        led = sample.lead(here, downhill, stiffness)
        penalty, curvature = self.land.penalty, here.curvature or 1
        if penalty and penalty.couples:
            steepest = penalty.resisted(downhill, curvature, self.land.strength)
        else:
            steepest = downhill / (curvature + stiffness)
        return led, steepest, abs(np.einsum("j,j", downhill, led))

    def _moved(self, here: Position, move: Array) -> Position:
        """A loss of the user's may steepen faster than the squares that stood in for it."""
        land = self.land

        def slope(at: Position) -> float:
            return float(np.einsum("j,j", land.downhill(at, self.multiplier), move))

        for _ in range(30 if land.loss and not land.loss.criterion.bounded_by_squares else 0):
            if slope(land.survey(here.coef + move, here.scale)) >= -0.5 * abs(slope(here)):
                break
            move = move / 2
        scale = land.scale_at(here.coef + move)
        change = scale - here.scale
        if abs(change + self._last_change) < 0.2 * abs(change):  # It swings to and fro.
            self._damping = max(self._damping / 2, 1 / 16)
        self._last_change = change
        return land.survey(here.coef + move, scale - (1 - self._damping) * change)


class _Sample:
    """Random rows to update on. One draw serves all the passes, since the gradient guides them."""

    def __init__(self, land: Landscape, batch: int, random: np.random.Generator) -> None:
        rows, terms = land.rows, len(land.flat.point)
        self._land, self._batch, self._random = land, batch, random
        self._block = rows.draw(int(_SAMPLE_ENTRIES / rows.entries) + 1, random)
        self._updates, self._zeros = Updates(rows, self._block), np.zeros(self._block.rows)
        # Standard terms give a row the squared length `terms`, on average.
        self._step = min(0.5 * batch / terms, 0.5)
        self._count = max(
            min(_UPDATES_PER_TERM * terms, int(_SAMPLE_ENTRIES / rows.entries), 50 * rows.rows), 1
        )

    @property
    def updates(self) -> int:
        return -(-self._count // self._batch)

    def lead(self, here: Position, downhill: Array, stiffness: Array) -> Array:
        return self._run(here, 0 * downhill, downhill, stiffness)[1]

    def lengthen_until_it_forgets(self, here: Position) -> bool:
        """Whether a run can be long enough to forget a random start, in every direction."""
        start, stiffness, shortest = (
            self._random.normal(size=len(here.coef)),
            self._land.stiffness(0),
            self._count,
        )
        if self._block.rows < 20 * len(start):
            return False
        while (left := np.linalg.norm(self._run(here, start, 0, stiffness)[0])) > 1e-3:
            if 3 * self._count * self._land.rows.entries > _MOST_ENTRIES or not np.isfinite(left):
                self._count = shortest
                return False
            self._count *= 3
        return True

    def _run(self, here: Position, start: Array, drift: Array | float, decay: Array) -> tuple[Array, Array]:
        land, weights = self._land, weights_of(self._block)
        if land.loss:
            weights = (
                weights * land.linearised(land.residuals(self._block, here.coef), self._block, here.scale)[1]
            )
        curvature = here.curvature or 1
        self._updates.aim(self._step, drift / curvature, decay / curvature)
        order = self._random.integers(self._block.rows, size=self._count)
        return self._updates.run(
            start, self._zeros, weights / (weights.mean() or 1), order, self._batch, True
        )


_ENTRIES_AT_ONCE = 2**20
_DIVERGED = 100  # Times the squares that it began with.
_PLATEAU = 10  # Passes with no new lowest loss.


@dataclass
class Textbook:
    land: Landscape
    options: SGD
    random: np.random.Generator
    multiplier: float = 0
    flat_somewhere: bool = False

    @property
    def most_passes(self) -> int:
        return int(np.clip(10**6 / self.land.rows.rows, 100, 10_000))

    def passes(self, here: Position) -> Iterator[Pass]:
        land, tol, count = self.land, self.options.tol, self.land.rows.rows
        if land.ball:
            raise InputError("SGD keeps within a Ball only when it chooses its own step. Leave out step.")
        variance = land.survey(0 * here.coef, here.scale).squares
        worst, lowest, stale = _DIVERGED * max(here.squares, variance), np.inf, 0
        while True:
            coef = self._pass(here)
            if not abs(coef).max() < 1e100:
                raise self._divergence(here)
            before, here = here, land.survey(coef, land.scale_at(coef))
            if here.squares > worst:
                raise self._divergence(before)
            objective = here.loss * land.unit**2 + land.charge(coef)
            lowest, stale = (objective, 0) if objective < lowest * (1 - 1e-6) else (lowest, stale + 1)
            change = np.linalg.norm(coef - before.coef)
            done = stale >= _PLATEAU if tol is None else change <= tol * variance**0.5
            updates = -(-count // (self.options.batch or 1))
            yield Pass(here, updates, self._shortfall(here, variance) if done else None)

    def _pass(self, here: Position) -> Array:
        rows, coef = self.land.rows, here.coef
        size = max(int(_ENTRIES_AT_ONCE / rows.entries) // (batch := self.options.batch or 1), 1) * batch
        for done in range(0, rows.rows, size):
            block = rows.draw(min(size, rows.rows - done), self.random)
            whole = block.rows == rows.rows
            order = (
                self.random.integers(rows.rows, size=rows.rows)
                if whole
                else self.random.permutation(block.rows)
            )
            coef = self._updated(block, order, coef, here.scale)
        return coef

    def _updated(self, block: Block, order: Array, coef: Array, scale: float) -> Array:
        land, step, batch = self.land, self.options.step or 0, self.options.batch or 1
        weights, updates = weights_of(block) * (land.rows.rows / land.rows.weight), Updates(land.rows, block)
        targets, coupled = land.rows.targets(block, land.target), land.penalty and land.penalty.couples
        if not (land.loss or coupled or land.flat.freedom < len(coef)):
            drift = -land.strength * land.penalty.gradient(0 * coef) if land.penalty else 0
            updates.aim(step, drift, land.stiffness(0))
            return updates.run(coef, targets, weights, order, batch, False)[0]
        # What the kernel lacks is done between its updates, one at a time.
        for first in range(0, len(order), batch):
            some = block.take(chosen := order[first : first + batch])
            pulls = land.linearised(land.residuals(some, coef), some, scale)[0] * weights[chosen]
            downhill = land.downhill(
                Position(coef, scale, land.rows.back(some, pulls / len(chosen)), 0, 0, 0), 0
            )
            coef = coef + step * downhill
            if not abs(coef).max() < 1e100:
                break
        return coef

    def _divergence(self, here: Position) -> InputError:
        land = self.land
        block = land.rows.draw(int(_ENTRIES_AT_ONCE / land.rows.entries) + 1, self.random)
        weights = weights_of(block) * (land.rows.rows / land.rows.weight)
        longest = (weights * land.rows.squared_lengths(block)).max() * max(here.curvature, land.loss is None)
        safe = 0.2 / (longest + (land.stiffness(0).sum() if land.penalty and land.penalty.couples else 0))
        return InputError(
            f"SGD diverges with a step of {self.options.step:g}. Try step={safe:.1g}, "
            f"or leave it out to have it chosen."
        )

    def _shortfall(self, here: Position, variance: float) -> str:
        """A small change can also mean a small step, far from the answer."""
        land = self.land
        gain = best_mixture(land, here, orthonormal([land.downhill(here, 0)], 1, land.flat)).gain
        if gain <= max(0.25 * land.at_stake(here), 1e-3 * variance * here.curvature):
            return ""
        return "stopped while the loss could still fall a good deal. Change the step, or lower tol"


_FLATTEST = 1e-14  # Curvature below this share of the largest is rounding.


class Mixture(NamedTuple):
    move: Array
    gain: float  # By how much it lowers the objective, if the loss is the square.
    multiplier: float  # The strength of the ridge that does what the ball does.
    flat: bool  # Whether some mixture has next to no curvature.


def orthonormal(directions: list[Array], most: int, flat: Flat) -> Array:
    """The first so many that add something within the flat, as columns."""
    basis = np.empty((most, len(directions[0])))
    count = 0
    for direction in directions:
        largest = abs(direction).max()
        if count < most and 0 < largest < np.inf:
            direction = direction / largest
            for _ in range(2):
                direction = flat.projected(direction)
                direction -= np.einsum("k,kj", np.einsum("kj,j", basis[:count], direction), basis[:count])
            if (length := np.sqrt(np.einsum("j,j", direction, direction))) > 1e-10:
                basis[count], count = direction / length, count + 1
    return basis[:count].T


def best_mixture(land: Landscape, here: Position, directions: Array) -> Mixture:
    if not directions.size:
        return Mixture(0 * here.coef, 0, 0, False)
    values, vectors = np.linalg.eigh(land.quadratic(here, directions))
    roots = np.sqrt(np.maximum(values, _FLATTEST * max(values[-1], here.curvature, 1e-200)))
    # Each part of the objective is ‖R·x + r‖², for some rows [R r].
    pulls = vectors.T @ np.einsum("j,jk", here.downhill, directions)
    rows = np.column_stack([(vectors * roots).T, -pulls / roots])
    if land.penalty:
        rows = np.vstack([land.penalty.along(here.coef, directions) * land.strength**0.5, rows])
    reach = land.reach.along(here.coef, directions) if land.reach else rows[:0]

    def solved(multiplier: float) -> Array:
        stacked = np.vstack([reach * multiplier**0.5, rows])
        upper = triangle(stacked[np.argsort(-abs(stacked[:, :-1]).max(axis=1))])[: len(values)]
        return np.append(np.linalg.solve(upper[:, :-1], -upper[:, -1]), 1)

    def excess(power: float) -> float:
        return float(np.linalg.norm(reach @ solved(10**power))) - land.radius

    multiplier = 0.0
    if land.reach and excess(-np.inf) > 0:
        from scipy.optimize import brentq

        middle = np.log10(roots[-1] ** 2 / max((reach[:, :-1] ** 2).sum(), 1e-300))
        low, high = middle - 40, middle + 30
        multiplier = 10 ** (brentq(excess, low, high, xtol=1e-13) if excess(low) > 0 > excess(high) else high)
    shares = solved(multiplier)
    change = rows[:, :-1] @ shares[:-1]
    gain = -float(change @ (2 * rows[:, -1] + change))
    return Mixture(
        np.einsum("jk,k", directions, shares[:-1]),
        abs(gain),
        multiplier,
        bool(values[0] < _FLATTEST * values[-1]),
    )


# All that an update needs of a term lies in one cache line.
_COEF, _AVERAGE, _DRIFT, _DECAY, _RATE, _SHIFT, _FACTOR = range(7)


class Updates:
    """On some rows, for the weighted mean of ½r², less drift · coef, plus ½ decay · coef².

    The last two act on a term only in the rows that store it, and so much the more there.
    """

    def __init__(self, rows: Standard, block: Block) -> None:
        self._rows, (self._entries, shift) = rows, rows.stored(block)
        self._slots = np.zeros((len(shift) + 1, 8))
        self._own = self._slots[not rows.design.intercept :]
        self._slots[1:, _SHIFT], self._own[:, _FACTOR] = shift, rows.factors

    def aim(self, step: float, drift: Array | float, decay: Array | float) -> None:
        presence = np.maximum(self._rows.presence, 1 / self._rows.rows)
        self._own[:, _DRIFT], self._own[:, _DECAY] = drift / presence, decay / presence
        self._own[:, _RATE], self._step = step / (1 + step * decay / presence), step

    def run(
        self, coef: Array, targets: Array, weights: Array, order: Array, batch: int, cautious: bool
    ) -> tuple[Array, Array]:
        """The last coefficients, and their mean over the second half. A `cautious` step cannot overshoot."""
        self._own[:, _COEF] = self._own[:, _AVERAGE] = coef
        pulls, caution = np.empty((1, min(batch, len(order)))), self._step * cautious
        _update(*self._entries.arrays, targets, weights, order, caution, self._slots, pulls)
        return self._own[:, _COEF].copy(), self._own[:, _AVERAGE].copy()


@helper
def _move(slots: Array, j: Any, pull: float, share: float, lasting: float) -> None:
    change = share * slots[j, _RATE] * (pull + slots[j, _DRIFT] - slots[j, _DECAY] * slots[j, _COEF])
    slots[j, _COEF] += change
    slots[j, _AVERAGE] += change * lasting


@kernel(*SPARSE, VECTOR, VECTOR, INDICES, FLOAT, OUT, OUT)
def _update(
    values: Array,
    columns: Array,
    starts: Array,
    ends: Array,
    targets: Array,
    weights: Array,
    order: Array,
    caution: float,
    slots: Array,
    pulls: Array,
) -> None:
    """Slot 0 is the intercept's, and stays 0 without one."""
    for first in range(0, len(order), pulls.shape[1]):
        count = min(pulls.shape[1], len(order) - first)
        for member in range(count):
            i, fitted, length = order[first + member], slots[0, _COEF], slots[0, _FACTOR]
            # Random rows are far apart, so ask for them early: first where they lie, and then what they hold.
            later, soon = (
                order[min(first + member + 8, len(order) - 1)],
                order[min(first + member + 4, len(order) - 1)],
            )
            prefetch_entry(starts, later), prefetch_entry(ends, later)
            prefetch_entry(targets, later), prefetch_entry(weights, later)
            for k in range(starts[soon], ends[soon], 8):
                prefetch_entry(values, k), prefetch_entry(columns, k)
            for k in range(np.uint64(starts[i]), np.uint64(ends[i])):
                j = np.uint64(columns[k] + 1)
                term = (values[k] - slots[j, _SHIFT]) * slots[j, _FACTOR]
                fitted, length = fitted + term * slots[j, _COEF], length + term * term
            pulls[0, member] = weights[i] * (targets[i] - fitted) / (1 + caution * weights[i] * length)
        share, lasting = 1 / count, min(1.0, 2 - 2 * first / len(order))
        for member in range(count):
            i, pull = order[first + member], pulls[0, member]
            _move(slots, np.uint64(0), pull, share, lasting)
            for k in range(np.uint64(starts[i]), np.uint64(ends[i])):
                j = np.uint64(columns[k] + 1)
                _move(slots, j, pull * (values[k] - slots[j, _SHIFT]) * slots[j, _FACTOR], share, lasting)
