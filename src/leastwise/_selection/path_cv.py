"""A line of models on every fold, from states alone. What this cannot vouch for is left to be refitted."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._kernels.dense import product
from .._kernels.double_double import DD
from .._kernels.float64 import Array
from .._kernels.precise import matmul
from .._problem.moments import Block, State, weights_of
from .folds import WHOLE, Fold, Plan, Study, fold_states
from .leave_one_out import Leverages
from .paths import Frame, Path, Wanted, Whole, typical_error
from .scores import Held, Tally, allowed, residuals_of


def run_line(
    study: Study, frames: Callable[[Wanted], Iterator[Frame]], models: Array, plan: Plan, tally: Tally
) -> None:
    """`models` are the numbers, in the tally, of those that the frames give paths for."""
    study.read(plan.proper)
    left = Left(plan, models)
    for frame in frames(left.wanted):
        view = _View(study, frame, tally)
        whole = study.solver.first[1]
        for fold, first, state, test in view.states(left.open_folds()):
            path = frame.path(state, view.whole, first, first.weight)
            sound = view.score(fold, path, test, models, left.folds[fold])
            left.folds[fold] &= ~sound
            if fold is WHOLE:
                tally.effective_df[models[sound]] = path.effective_df[sound]
        if left.rows.any():
            # With weights, each row takes its own share from the total that strengths count.
            weight = whole.weight - (not frame.rows.weighted)
            path = frame.path(view.whole.state, view.whole, whole, weight)
            squares, spread = view.whole_sizes(path)
            errors = frame.error * path.errors
            chosen = left.rows & (errors <= allowed(np.sqrt(squares), spread)).all(axis=1)
            if chosen.any():
                leverages = Leverages(frame, path, chosen, errors[chosen], spread / whole.weight**0.5)
                leverages.run(models[chosen], plan, tally)
                left.rows &= ~chosen
    left.refer(tally)


class Left:
    """Which models still lack each fold, and which lack the single rows."""

    def __init__(self, plan: Plan, models: Array) -> None:
        self._plan, self._models = plan, models
        self.folds = {fold: np.ones(len(models), dtype=bool) for fold in plan.folds}
        self.rows = np.full(len(models), bool(plan.singles))

    def wanted(self) -> Array:
        return np.any([self.rows, *self.folds.values()], axis=0)

    def open_folds(self) -> list[Fold]:
        return [fold for fold, lacking in self.folds.items() if lacking.any()]

    def refer(self, tally: Tally) -> None:
        for fold in self.open_folds():
            tally.pending[fold] += self._models[self.folds[fold]].tolist()
        for fold in self._plan.single_folds() if self.rows.any() else ():
            tally.pending[fold] += self._models[self.rows].tolist()


@dataclass(frozen=True)
class _View:
    """A study as one frame sees it."""

    study: Study
    frame: Frame
    tally: Tally

    def states(self, folds: Sequence[Fold]) -> Iterator[tuple[Fold, State, State, State]]:
        """Each fold, its first training state, its training state in the frame, and its first test state."""
        rows, proper = self.frame.rows, [fold for fold in folds if fold is not WHOLE]
        if len(proper) < len(folds):
            yield WHOLE, rows.first, self.whole.state, rows.first
        read: Iterable[tuple[State, State] | None] = [None] * len(proper)
        if self.frame.precise:
            read = fold_states(
                proper,
                self.study.rows,
                rows.scaling.terms,
                lambda each: [replace(rows, rows=rows.rows.of_rows(some)).state(rows.span) for some in each],
            )
        for fold, (train, test), precise in zip(proper, self.study.states(proper), read, strict=True):
            yield fold, train, precise[0] if precise else self._from_first(train)[0], test

    def _from_first(self, first: State) -> tuple[State, Array]:
        state, span = first.about(self.frame.rows.start.hi), self.frame.rows.span
        return (state, state.norms) if span is None else state.combined(span.hi)

    @cached_property
    def whole(self) -> Whole:
        rows = self.frame.rows
        if self.frame.precise:
            state = rows.state(rows.span)
            return Whole(state, state.norms, state.squares)
        squares = rows.first.without_guess().uncancelled(rows.start.hi)
        return Whole(*self._from_first(rows.first), squares)

    def whole_sizes(self, path: Path) -> tuple[Array, Array]:
        """What Σ w r² is at least for each model, and the norm of y."""
        squares, errors = self._from_state(self.frame.rows.first, self._working(path.coef))
        return np.maximum(np.sqrt(squares) - errors, 0) ** 2, self._spread

    @cached_property
    def _spread(self) -> Array:
        return np.sqrt(self.frame.rows.first.without_guess().squares)

    @cached_property
    def _first_error(self) -> float:
        return typical_error(self.frame.rows, False)

    def _working(self, coef: Array) -> Array:
        rows = self.frame.rows
        start = np.tile(rows.start.hi, coef.shape[1] // rows.start.shape[1])
        return start + (coef if rows.span is None else product(rows.span.hi, coef))

    def _from_state(self, test: State, coef: Array) -> tuple[Array, Array]:
        """Σ w r² as (models, targets), and the error of its root."""
        targets = len(test.squares)
        test = test.of_targets(np.arange(coef.shape[1]) % targets)
        squares, error = np.maximum(test.about(coef).squares, 0), self._first_error
        cancelled = error * test.uncancelled(coef)
        rounded = error * np.sqrt(((test.norms[:, None] * coef) ** 2).sum(axis=0))
        errors = cancelled / np.sqrt(squares + cancelled + 1e-300) + rounded
        return squares.reshape(-1, targets), errors.reshape(-1, targets)

    def score(self, fold: Fold, path: Path, test: State, models: Array, wanted: Array) -> Array:
        """Tally the `wanted` models whose path is accurate enough, and say which those are."""
        rows, tally, coef = self.frame.rows, self.tally, path.coef
        share = (test.weight / rows.first.weight) ** 0.5
        errors, spread, units = (
            share * self.frame.error * path.errors,
            share * self._spread,
            tally.units(rows.scaling),
        )
        squares, doubts = self._from_state(test, self._working(coef))
        hopeful = wanted & (errors <= allowed(np.sqrt(squares) + doubts, spread)).all(axis=1)
        # Reading a small problem's rows is cheap, so its sums may cancel less.
        limit = allowed(np.sqrt(squares), spread) / (100 if rows.small else 1)
        sound = hopeful & (doubts <= limit).all(axis=1) & (not tally.needs_rows(fold))
        tally.add_squares(fold, models[sound], squares[sound] * units.T**2, test.weight)
        (again,) = (hopeful & ~sound).nonzero()
        if len(again):
            chosen = coef.reshape(len(coef), len(models), -1)[:, again].reshape(len(coef), -1)
            change = DD.of(chosen) if rows.span is None else matmul(rows.span, chosen)
            working = change + rows.start[:, np.arange(chosen.shape[1]) % len(units)]

            def of_block(block: Block) -> Held:
                return tally.held(residuals_of(block, rows.scaling, working) * units, weights_of(block))

            held = rows.reduce.among(fold.test)(of_block, True, 6 * chosen.shape[1])
            sizes = np.sqrt(held.sums[:, : len(units), 0]) / units.T
            fine = (errors[again] <= allowed(sizes, spread)).all(axis=1)
            if fine.any():
                tally.add_rows(
                    fold, models[again[fine]], replace(held, sums=held.sums[fine]), self.study.rows
                )
            sound[again[fine]] = True
        return sound
