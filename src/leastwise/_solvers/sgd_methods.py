"""The two methods of stochastic gradient descent, and the compiled updates that both make.

`FixedStep` is the textbook one (Robbins and Monro, 1951): b ← b + step · wᵢ·ψ(rᵢ)·aᵢ for a random row i.

`SVRG` needs no tuning (Johnson and Zhang, 2013). Each pass takes the gradient over all the rows, and random
rows then only correct it for the distance travelled, which removes their noise. The move is the minimum of
the objective over the span of where they lead, the gradient and the last few moves, so it cannot diverge.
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
from .._problem.sgd_options import SGD
from .sgd_objective import AffineSet, Iterate, Objective, Progress, StandardisedMatrix

_SAMPLE_ENTRIES = 2**20
_MOST_ENTRIES = 2**23  # Updated in one pass.
_UPDATES_PER_TERM = 1000
_THOROUGH_DIRECTIONS = 64
_QUICK_DIRECTIONS = 4


@dataclass
class SVRG:
    objective: Objective
    options: SGD
    random: np.random.Generator
    multiplier: float = 0  # The ball's.
    flat_somewhere: bool = False  # Whether it met a direction whose curvature is lost in rounding.
    _last_change: float = 0  # That the robust scale called for,
    _damping: float = 1  # and the share of such a change that is made.

    @property
    def most_passes(self) -> int:
        return 1000

    def passes(self, current: Iterate) -> Iterator[Progress]:
        """For ever, from a start. Each says whether it is time to stop."""
        objective, rows, freedom = self.objective, self.objective.rows, self.objective.feasible.freedom
        coupled = any(length.couples for length in (objective.penalty, objective.ball_norm) if length)
        thorough = coupled or rows.rows * rows.entries <= _thresholds.SMALL_SGD_ENTRIES
        sample = _Sample(objective, self.options.batch or 1, self.random)
        # Where updates reach every direction, what they would gain is what is left. Elsewhere some may hide.
        trusted = not thorough and sample.lengthen_to_converge(current)
        thorough = thorough or (not trusted and freedom <= _THOROUGH_DIRECTIONS)
        tol, patience = (1e-6, 1) if trusted else (1e-14, 8) if thorough else (1e-9, 3)
        tol = tol if self.options.tol is None else self.options.tol
        earlier: list[Array] = []
        quiet, (led, steepest, _) = 0, self._proposals(sample, current)
        while True:
            outwards = [current.coef - objective.feasible.point] if objective.ball else []
            most = min((_THOROUGH_DIRECTIONS if thorough else _QUICK_DIRECTIONS) + len(outwards), freedom)
            directions = orthonormal(
                [led, *earlier[:1], steepest, *outwards, *earlier[1:]], most, objective.feasible
            )
            mixture = best_mixture(objective, current, directions)
            self.multiplier, earlier = mixture.multiplier, [mixture.move, *directions.T]
            self.flat_somewhere |= mixture.flat
            current = self._moved(current, mixture.move)
            (led, steepest, expected_gain), enough = (
                self._proposals(sample, current),
                tol * objective.size_at(current),
            )
            quiet = quiet + 1 if (expected_gain if trusted else mixture.gain) <= enough else 0
            done = quiet >= patience or (quiet and directions.shape[1] == freedom)
            yield Progress(current, sample.updates, "" if done else None)

    def _proposals(self, sample: _Sample, current: Iterate) -> tuple[Array, Array, float]:
        """Where the updates lead, where the gradient does, and what the first should gain."""
        downhill, penalty_diagonal = (
            self.objective.downhill(current, self.multiplier),
            self.objective.penalty_diagonal(self.multiplier),
        )
        led = sample.lead(current, downhill, penalty_diagonal)
        penalty, curvature = self.objective.penalty, current.curvature or 1
        if penalty and penalty.couples:
            steepest = penalty.solve_shifted(downhill, curvature, self.objective.strength)
        else:
            steepest = downhill / (curvature + penalty_diagonal)
        return led, steepest, abs(np.einsum("j,j", downhill, led))

    def _moved(self, current: Iterate, move: Array) -> Iterate:
        """The next iterate. The move is halved while a custom loss steepens faster than its squares."""
        objective = self.objective

        def slope(at: Iterate) -> float:
            return float(np.einsum("j,j", objective.downhill(at, self.multiplier), move))

        for _ in range(30 if objective.loss and not objective.loss.criterion.majorised else 0):
            if slope(objective.evaluate(current.coef + move, current.scale)) >= -0.5 * abs(slope(current)):
                break
            move = move / 2
        scale = objective.scale_at(current.coef + move)
        change = scale - current.scale
        if abs(change + self._last_change) < 0.2 * abs(change):  # It swings to and fro.
            self._damping = max(self._damping / 2, 1 / 16)
        self._last_change = change
        return objective.evaluate(current.coef + move, scale - (1 - self._damping) * change)


class _Sample:
    """Random rows to update on. One draw serves all the passes, since the gradient guides them."""

    def __init__(self, objective: Objective, batch: int, random: np.random.Generator) -> None:
        rows, terms = objective.rows, len(objective.feasible.point)
        self._land, self._batch, self._random = objective, batch, random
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

    def lead(self, current: Iterate, downhill: Array, penalty_diagonal: Array) -> Array:
        """The mean of the later updates, as a change to the coefficients."""
        return self._run(current, 0 * downhill, downhill, penalty_diagonal)[1]

    def lengthen_to_converge(self, current: Iterate) -> bool:
        """Lengthen the run until it forgets a random start in every direction, and say whether it does."""
        start, penalty_diagonal, shortest = (
            self._random.normal(size=len(current.coef)),
            self._land.penalty_diagonal(0),
            self._count,
        )
        if self._block.rows < 20 * len(start):
            return False
        while (left := np.linalg.norm(self._run(current, start, 0, penalty_diagonal)[0])) > 1e-3:
            if 3 * self._count * self._land.rows.entries > _MOST_ENTRIES or not np.isfinite(left):
                self._count = shortest
                return False
            self._count *= 3
        return True

    def _run(self, current: Iterate, start: Array, drift: Array | float, decay: Array) -> tuple[Array, Array]:
        objective, weights = self._land, weights_of(self._block)
        if objective.loss:
            weights = (
                weights
                * objective.linearised(
                    objective.residuals(self._block, current.coef), self._block, current.scale
                )[1]
            )
        curvature = current.curvature or 1
        self._updates.aim(self._step, drift / curvature, decay / curvature)
        order = self._random.integers(self._block.rows, size=self._count)
        return self._updates.run(
            start, self._zeros, weights / (weights.mean() or 1), order, self._batch, True
        )


_ENTRIES_AT_ONCE = 2**20
_DIVERGED = 100  # Times the squares that it began with.
_PLATEAU = 10  # Passes with no new lowest loss.


@dataclass
class FixedStep:
    objective: Objective
    options: SGD
    random: np.random.Generator
    multiplier: float = 0
    flat_somewhere: bool = False

    @property
    def most_passes(self) -> int:
        return int(np.clip(10**6 / self.objective.rows.rows, 100, 10_000))

    def passes(self, current: Iterate) -> Iterator[Progress]:
        objective, tol, count = self.objective, self.options.tol, self.objective.rows.rows
        if objective.ball:
            raise InputError("SGD keeps within a Ball only when it chooses its own step. Leave out step.")
        variance = objective.evaluate(0 * current.coef, current.scale).squares
        worst, lowest, stale = _DIVERGED * max(current.squares, variance), np.inf, 0
        while True:
            coef = self._pass(current)
            if not abs(coef).max() < 1e100:
                raise self._divergence(current)
            before, current = current, objective.evaluate(coef, objective.scale_at(coef))
            if current.squares > worst:
                raise self._divergence(before)
            value = current.loss * objective.unit**2 + objective.penalty_value(coef)
            lowest, stale = (value, 0) if value < lowest * (1 - 1e-6) else (lowest, stale + 1)
            change = np.linalg.norm(coef - before.coef)
            done = stale >= _PLATEAU if tol is None else change <= tol * variance**0.5
            updates = -(-count // (self.options.batch or 1))
            yield Progress(current, updates, self._failure(current, variance) if done else None)

    def _pass(self, current: Iterate) -> Array:
        rows, coef = self.objective.rows, current.coef
        size = max(int(_ENTRIES_AT_ONCE / rows.entries) // (batch := self.options.batch or 1), 1) * batch
        for done in range(0, rows.rows, size):
            block = rows.draw(min(size, rows.rows - done), self.random)
            whole = block.rows == rows.rows
            order = (
                self.random.integers(rows.rows, size=rows.rows)
                if whole
                else self.random.permutation(block.rows)
            )
            coef = self._updated(block, order, coef, current.scale)
        return coef

    def _updated(self, block: Block, order: Array, coef: Array, scale: float) -> Array:
        objective, step, batch = self.objective, self.options.step or 0, self.options.batch or 1
        weights, updates = (
            weights_of(block) * (objective.rows.rows / objective.rows.weight),
            Updates(objective.rows, block),
        )
        targets, coupled = (
            objective.rows.targets(block, objective.target),
            objective.penalty and objective.penalty.couples,
        )
        if not (objective.loss or coupled or objective.feasible.freedom < len(coef)):
            drift = -objective.strength * objective.penalty.gradient(0 * coef) if objective.penalty else 0
            updates.aim(step, drift, objective.penalty_diagonal(0))
            return updates.run(coef, targets, weights, order, batch, False)[0]
        # What the kernel lacks is done between its updates, one at a time.
        for first in range(0, len(order), batch):
            some = block.take(chosen := order[first : first + batch])
            psi = objective.linearised(objective.residuals(some, coef), some, scale)[0] * weights[chosen]
            downhill = objective.downhill(
                Iterate(coef, scale, objective.rows.rmatvec(some, psi / len(chosen)), 0, 0, 0), 0
            )
            coef = coef + step * downhill
            if not abs(coef).max() < 1e100:
                break
        return coef

    def _divergence(self, current: Iterate) -> InputError:
        objective = self.objective
        block = objective.rows.draw(int(_ENTRIES_AT_ONCE / objective.rows.entries) + 1, self.random)
        weights = weights_of(block) * (objective.rows.rows / objective.rows.weight)
        longest = (weights * objective.rows.squared_lengths(block)).max() * max(
            current.curvature, objective.loss is None
        )
        safe = 0.2 / (
            longest
            + (objective.penalty_diagonal(0).sum() if objective.penalty and objective.penalty.couples else 0)
        )
        return InputError(
            f"SGD diverges with a step of {self.options.step:g}. Try step={safe:.1g}, "
            f"or leave it out to have it chosen."
        )

    def _failure(self, current: Iterate, variance: float) -> str:
        """Why stopping here is no convergence, if it is not. A small change can also mean a small step."""
        objective = self.objective
        gain = best_mixture(
            objective, current, orthonormal([objective.downhill(current, 0)], 1, objective.feasible)
        ).gain
        if gain <= max(0.25 * objective.size_at(current), 1e-3 * variance * current.curvature):
            return ""
        return "stopped while the loss could still fall a good deal. Change the step, or lower tol"


_FLATTEST = 1e-14  # Curvature below this share of the largest is rounding.


class Mixture(NamedTuple):
    move: Array
    gain: float  # By how much it lowers the objective, if the loss is the square.
    multiplier: float  # The strength of the ridge that does what the ball does.
    flat: bool  # Whether some mixture has next to no curvature.


def orthonormal(directions: list[Array], most: int, feasible: AffineSet) -> Array:
    """The first so many directions that add something within the affine set, as orthonormal columns."""
    basis = np.empty((most, len(directions[0])))
    count = 0
    for direction in directions:
        largest = abs(direction).max()
        if count < most and 0 < largest < np.inf:
            direction = direction / largest
            for _ in range(2):
                direction = feasible.projected(direction)
                direction -= np.einsum("k,kj", np.einsum("kj,j", basis[:count], direction), basis[:count])
            if (length := np.sqrt(np.einsum("j,j", direction, direction))) > 1e-10:
                basis[count], count = direction / length, count + 1
    return basis[:count].T


def best_mixture(objective: Objective, current: Iterate, directions: Array) -> Mixture:
    """The minimum of the quadratic model over some directions, within the ball if there is one."""
    if not directions.size:
        return Mixture(0 * current.coef, 0, 0, False)
    values, vectors = np.linalg.eigh(objective.quadratic(current, directions))
    roots = np.sqrt(np.maximum(values, _FLATTEST * max(values[-1], current.curvature, 1e-200)))
    # Each part of the objective is ‖R·x + r‖², for some rows [R r].
    gradient = vectors.T @ np.einsum("j,jk", current.downhill, directions)
    rows = np.column_stack([(vectors * roots).T, -gradient / roots])
    if objective.penalty:
        rows = np.vstack([objective.penalty.along(current.coef, directions) * objective.strength**0.5, rows])
    ball_norm = objective.ball_norm.along(current.coef, directions) if objective.ball_norm else rows[:0]

    def solved(multiplier: float) -> Array:
        stacked = np.vstack([ball_norm * multiplier**0.5, rows])
        upper = triangle(stacked[np.argsort(-abs(stacked[:, :-1]).max(axis=1))])[: len(values)]
        return np.append(np.linalg.solve(upper[:, :-1], -upper[:, -1]), 1)

    def excess(power: float) -> float:
        return float(np.linalg.norm(ball_norm @ solved(10**power))) - objective.radius

    multiplier = 0.0
    if objective.ball_norm and excess(-np.inf) > 0:
        from scipy.optimize import brentq

        middle = np.log10(roots[-1] ** 2 / max((ball_norm[:, :-1] ** 2).sum(), 1e-300))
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

    def __init__(self, rows: StandardisedMatrix, block: Block) -> None:
        self._rows, (self._entries, shift) = rows, rows.stored(block)
        self._slots = np.zeros((len(shift) + 1, 8))
        self._terms = self._slots[not rows.design.intercept :]
        self._slots[1:, _SHIFT], self._terms[:, _FACTOR] = shift, rows.factors

    def aim(self, step: float, drift: Array | float, decay: Array | float) -> None:
        presence = np.maximum(self._rows.presence, 1 / self._rows.rows)
        self._terms[:, _DRIFT], self._terms[:, _DECAY] = drift / presence, decay / presence
        self._terms[:, _RATE], self._step = step / (1 + step * decay / presence), step

    def run(
        self, coef: Array, targets: Array, weights: Array, order: Array, batch: int, cautious: bool
    ) -> tuple[Array, Array]:
        """The last coefficients, and their mean over the second half. A `cautious` step cannot overshoot."""
        self._terms[:, _COEF] = self._terms[:, _AVERAGE] = coef
        residuals, caution = np.empty((1, min(batch, len(order)))), self._step * cautious
        _update(*self._entries.arrays, targets, weights, order, caution, self._slots, residuals)
        return self._terms[:, _COEF].copy(), self._terms[:, _AVERAGE].copy()


@helper
def _move(slots: Array, j: Any, gradient: float, share: float, lasting: float) -> None:
    change = share * slots[j, _RATE] * (gradient + slots[j, _DRIFT] - slots[j, _DECAY] * slots[j, _COEF])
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
    residuals: Array,
) -> None:
    """Slot 0 is the intercept's, and stays 0 without one."""
    for first in range(0, len(order), residuals.shape[1]):
        count = min(residuals.shape[1], len(order) - first)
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
            residuals[0, member] = weights[i] * (targets[i] - fitted) / (1 + caution * weights[i] * length)
        share, lasting = 1 / count, min(1.0, 2 - 2 * first / len(order))
        for member in range(count):
            i, residual = order[first + member], residuals[0, member]
            _move(slots, np.uint64(0), residual, share, lasting)
            for k in range(np.uint64(starts[i]), np.uint64(ends[i])):
                j = np.uint64(columns[k] + 1)
                _move(slots, j, residual * (values[k] - slots[j, _SHIFT]) * slots[j, _FACTOR], share, lasting)
