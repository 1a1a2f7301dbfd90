"""The models of a path on every fold, from moments alone.

A fold's training moments give its coefficients β for the whole path, and its test moments give the held-out
RSS(β) = s − 2βᵀc + βᵀGβ. So no row is read after the first pass, unless that sum cancels too many digits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import batched

import numpy as np

from .._data.selection import Selection
from .._kernels.dense import product
from .._kernels.double_double import DD
from .._kernels.float64 import Array
from .._kernels.precise import matmul
from .._problem.moments import Block, Moments, weights_of
from .folds import WHOLE, Fold, FoldMoments, Splits, folds_at_once, train_test_moments
from .leave_one_out import LeaveOneOutScorer
from .paths import Coordinates, FoldModels, FoldSums, FullData, typical_error
from .scores import HeldOutSums, Scores, Shortcut, Wanted, accept_or_refit, allowed


def score_path(
    per_fold: FoldMoments,
    attempts: Callable[[Wanted], Iterator[Coordinates]],
    models: Array,
    splits: Splits,
    scores: Scores,
) -> None:
    """`models` are the numbers, in the scores, of those that each attempt's coordinates give a path for."""
    accept_or_refit(partial(from_moments, per_fold, attempts, models, splits, scores), models, splits, scores)


def from_moments(
    per_fold: FoldMoments,
    attempts: Callable[[Wanted], Iterable[Coordinates]],
    models: Array,
    splits: Splits,
    scores: Scores,
    wanted: Wanted,
) -> Iterator[Shortcut]:
    per_fold.read(splits.proper)
    return (_FromMoments(per_fold, coords, models, splits, scores) for coords in attempts(wanted))


@dataclass(frozen=True)
class _FromMoments:
    """The shortcut in one set of coordinates."""

    per_fold: FoldMoments
    coords: Coordinates
    models: Array
    splits: Splits
    scores: Scores

    def score_folds(self, wanted: dict[Fold, Array]) -> Iterator[tuple[Fold, Array]]:
        for folds in batched(
            self._moments(list(wanted)), folds_at_once(4 * self.coords.matrix.scaling.terms**2)
        ):
            for (fold, *_, test), path in zip(folds, self.coords.models(folds, self._whole), strict=True):
                accepted = self._score(fold, path, test, wanted[fold])
                if fold is WHOLE:
                    self.scores.effective_df[self.models[accepted]] = path.effective_df[accepted]
                yield fold, accepted

    def score_leave_one_out(self, wanted: Array) -> Array:
        coords, first = self.coords, self.coords.matrix.first
        # A fold's strength counts the weight of its own rows. Unequal weights are taken off row by row.
        weight = first.weight if coords.matrix.weighted else first.weight - 1
        path = coords.path(self._whole.moments, self._whole, first, weight)
        squares, norm_errors = self._squares(first, self._working(path.coef))
        errors, least_norms = coords.error * path.errors, np.maximum(np.sqrt(squares) - norm_errors, 0)
        accepted = wanted & (errors <= allowed(least_norms, self._spread)).all(axis=1)
        if accepted.any():
            scorer = LeaveOneOutScorer(
                coords, path, accepted, errors[accepted], self._spread / first.weight**0.5
            )
            scorer.run(self.models[accepted], self.splits, self.scores)
        return accepted

    def _moments(self, folds: Sequence[Fold]) -> Iterator[FoldSums]:
        matrix, proper = self.coords.matrix, [fold for fold in folds if fold is not WHOLE]
        if len(proper) < len(folds):
            yield FoldSums(WHOLE, matrix.first, self._whole.moments, matrix.first)

        def read(selections: list[Selection]) -> list[Moments]:
            return [
                replace(matrix, data=matrix.data.of_rows(some)).moments(matrix.span) for some in selections
            ]

        again: Iterable[tuple[Moments, Moments] | None] = [None] * len(proper)
        if self.coords.precise:
            again = train_test_moments(proper, self.per_fold.rows, matrix.scaling.terms, read)
        for fold, (train, test), precise in zip(proper, self.per_fold.moments(proper), again, strict=True):
            yield FoldSums(fold, train, precise[0] if precise else self._transformed(train)[0], test)

    def _transformed(self, moments: Moments) -> tuple[Moments, Array]:
        """In these coordinates, with no pass, and the norms that their errors are relative to."""
        moments, span = moments.about(self.coords.matrix.start.hi), self.coords.matrix.span
        return (moments, moments.norms) if span is None else moments.transformed(span.hi)

    @cached_property
    def _whole(self) -> FullData:
        matrix = self.coords.matrix
        if self.coords.precise:
            moments = matrix.moments(matrix.span)
            return FullData(moments, moments.norms, moments.squares)
        return FullData(
            *self._transformed(matrix.first), matrix.first.without_guess().rss_error_scale(matrix.start.hi)
        )

    @cached_property
    def _spread(self) -> Array:
        """The norm of each working target."""
        return np.sqrt(self.coords.matrix.first.without_guess().squares)

    @cached_property
    def _first_error(self) -> float:
        return typical_error(self.coords.matrix, False)

    def _working(self, coef: Array) -> Array:
        """From these coordinates to working coefficients."""
        matrix = self.coords.matrix
        start = np.tile(matrix.start.hi, coef.shape[1] // matrix.start.shape[1])
        return start + (coef if matrix.span is None else product(matrix.span.hi, coef))

    def _squares(self, test: Moments, coef: Array) -> tuple[Array, Array]:
        """RSS on some rows, and the error of its root, each as (models, targets)."""
        targets = len(test.squares)
        test = test.of_targets(np.arange(coef.shape[1]) % targets)
        squares, error = np.maximum(test.about(coef).squares, 0), self._first_error
        cancelled = error * test.rss_error_scale(coef)
        of_coef = error * np.sqrt(((test.norms[:, None] * coef) ** 2).sum(axis=0))
        errors = cancelled / np.sqrt(squares + cancelled + 1e-300) + of_coef
        return squares.reshape(-1, targets), errors.reshape(-1, targets)

    def _score(self, fold: Fold, path: FoldModels, test: Moments, wanted: Array) -> Array:
        """Enter the `wanted` models whose path is accurate enough on this fold, and say which those are."""
        matrix, scores, models = self.coords.matrix, self.scores, self.models
        share = (test.weight / matrix.first.weight) ** 0.5
        errors, spread, units = (
            share * self.coords.error * path.errors,
            share * self._spread,
            scores.units(matrix.scaling),
        )
        squares, norm_errors = self._squares(test, self._working(path.coef))
        promising = wanted & (errors <= allowed(np.sqrt(squares) + norm_errors, spread)).all(axis=1)
        # Reading a small problem's rows is cheap, so its sums may cancel less.
        limit = allowed(np.sqrt(squares), spread) / (100 if matrix.thorough else 1)
        accepted = promising & (norm_errors <= limit).all(axis=1) & (not scores.needs_rows(fold))
        scores.add_squares(fold, models[accepted], squares[accepted] * units.T**2, test.weight)
        if len(again := np.flatnonzero(promising & ~accepted)):
            # Their coefficients may be good, and only the sum of squares in doubt. The rows will tell.
            coef = path.coef.reshape(len(path.coef), len(models), -1)[:, again].reshape(len(path.coef), -1)
            held = self._by_pass(fold, coef)
            norms = np.sqrt(held.sums[:, : len(units), 0]) / units.T
            if (fine := (errors[again] <= allowed(norms, spread)).all(axis=1)).any():
                scores.add_rows(
                    fold, models[again[fine]], replace(held, sums=held.sums[fine]), self.per_fold.rows
                )
            accepted[again[fine]] = True
        return accepted

    def _by_pass(self, fold: Fold, coef: Array) -> HeldOutSums:
        """By a pass over the fold's test rows."""
        matrix, scores = self.coords.matrix, self.scores
        units, change = (
            scores.units(matrix.scaling),
            DD.of(coef) if matrix.span is None else matmul(matrix.span, coef),
        )
        working = change + matrix.start[:, np.arange(coef.shape[1]) % len(units)]

        def of_block(block: Block) -> HeldOutSums:
            return scores.held(matrix.scaling.residuals(working, block) * units, weights_of(block))

        return matrix.reduce.among(fold.test)(of_block, True, 6 * coef.shape[1])
