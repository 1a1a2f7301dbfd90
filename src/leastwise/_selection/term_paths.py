"""Paths that are no linear function of y: lassos, subsets, and components that each fold must find again.

Each is a method that takes the centred terms of some folds, and gives their coefficients. The terms come from
the folds' moments where those are summed, and `path_cv.py` then scores the models from the test moments. For
a wide matrix they come from the rows, with a weight of 0 for those that a fold holds out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched
from typing import NamedTuple

import numpy as np

from .._data.dataset import blocks
from .._data.selection import positions_of
from .._kernels.dense import product, row_norms
from .._kernels.double_double import DD
from .._kernels.float64 import Array
from .._kernels.threads import ordered_map
from .._problem.problem import Problem
from .._solvers.augmented import AugmentedMatrix
from .._solvers.centred import CentredTerms, GramTerms, RowTerms, TermPath
from .._solvers.lasso import LassoProblem, lasso_path
from .._solvers.leading_axes import leading_axes
from .._solvers.pls import partial_least_squares, pls_paths
from .._solvers.selector import Selector
from .._solvers.subset import subset_path
from .folds import WHOLE, Fold, FoldMoments, Splits, folds_at_once, train_test_moments
from .path_cv import from_moments
from .paths import Coordinates, FoldModels, FoldSums, FullData, typical_error
from .scores import Scores, Shortcut, Wanted, allowed

_WORTH_THREADS = 24  # Terms


class Batch(NamedTuple):
    """The terms of each target of each of a few folds."""

    each: list[CentredTerms]
    targets: int
    has_whole: bool  # Whether the first is of all the rows, whose degrees of freedom are wanted.

    @staticmethod
    def of(folds: Sequence[Fold], terms: Sequence[CentredTerms]) -> Batch:
        targets = len(terms[0].squares)
        return Batch([own.of_target(k) for own in terms for k in range(targets)], targets, folds[0] is WHOLE)

    def map(self, function: Callable[[int], TermPath]) -> Iterator[TermPath]:
        """Over the places in `each`."""

        def quietly(place: int) -> TermPath:
            with np.errstate(all="ignore"):
                return function(place)

        large = len(self.each[0].lengths) > _WORTH_THREADS
        return ordered_map(quietly, range(len(self.each))) if large else map(function, range(len(self.each)))


Method = Callable[[Batch], Iterable[TermPath]]


def lassos(problem: Problem, strengths: Array, batch: Batch) -> Iterable[TermPath]:
    order, l1 = np.argsort(-strengths, kind="stable"), problem.l1
    in_order = (np.diff(order) > 0).all()
    assert l1

    def path(place: int) -> TermPath:
        terms, with_df = batch.each[place], batch.has_whole and place < batch.targets
        found = lasso_path(terms, LassoProblem.of(terms, l1, problem.bounds, strengths[order]), None, with_df)
        return found if in_order else TermPath(*(part[order.argsort()] for part in found))

    return batch.map(path)


def subsets(groups: Array, sizes: Array, batch: Batch) -> Iterable[TermPath]:
    return batch.map(lambda place: subset_path(batch.each[place], groups, sizes))


def pls(selector: Selector, standardize: bool, counts: Array, batch: Batch) -> Iterable[TermPath]:
    """Twins are costly where the rows are read, so there those of the first fold serve all."""
    each, steps = batch.each, max(int(counts.max()), 1)
    krylov = partial_least_squares(
        each, standardize, steps, batch.targets if selector.solver.wide else len(each)
    )
    for target in range(batch.targets * batch.has_whole):
        selector.krylovs[target, standardize] = krylov.take([target, len(each) + target], steps)
    return pls_paths(each, krylov, counts)


def principal_components(standardize: bool, counts: Array, batch: Batch) -> Iterable[TermPath]:
    *axes, twin = leading_axes(batch.each[:: batch.targets], standardize, int(counts.max()))
    ours, theirs = (one.path(batch.each[0], counts).coef for one in (axes[0], twin))
    missed = row_norms(ours - theirs) > 1e-6 * row_norms(ours)  # Some eigenvalue is repeated.
    for place, terms in enumerate(batch.each):
        path = axes[place // batch.targets].path(terms, counts, for_folds=True)
        yield path._replace(errors=np.where(missed[:, None], np.nan, path.errors))


def shortcuts_by(
    method: Method,
    standardize: bool,
    per_fold: FoldMoments,
    models: Array,
    splits: Splits,
    scores: Scores,
    wanted: Wanted,
) -> Iterator[Shortcut]:
    """`standardize` says whether the method needs each fold's standard deviations."""
    if per_fold.solver.wide:
        return iter([_FromRows(method, per_fold, models, scores)])

    def attempts(_: Wanted) -> Iterator[Coordinates]:
        matrix, first = per_fold.solver.first_pass()
        rows = AugmentedMatrix.of(matrix, first, (), DD.zeros(matrix.scaling.terms, len(first.squares)), None)
        yield _Centred(rows, False, typical_error(rows, False), method, standardize, per_fold)

    return from_moments(per_fold, attempts, models, splits, scores, wanted)


@dataclass(frozen=True)
class _Centred(Coordinates):
    """The working terms themselves."""

    method: Method
    standardize: bool
    per_fold: FoldMoments

    def models(self, folds: Sequence[FoldSums], whole: FullData) -> Iterable[FoldModels]:
        basis, deviations = self.per_fold.solver.selector.basis, self._deviations([one.fold for one in folds])
        terms = [GramTerms.of(one.transformed, basis, self.error, deviations.get(one.fold)) for one in folds]
        batch = Batch.of([one.fold for one in folds], terms)
        for pairs in batched(zip(batch.each, self.method(batch), strict=True), batch.targets):
            coef, errors = (
                np.stack([own.working(path[part], bool(part)) for own, path in pairs], axis=2)  # type: ignore[attr-defined]
                for part in (0, 1)
            )
            flat = errors.reshape(len(errors), -1)
            moved = np.sqrt(abs((flat * product(whole.moments.gram, flat)).sum(axis=0))).reshape(
                coef.shape[1:]
            )
            df = np.mean([path.df for _, path in pairs], axis=0) + basis.scaling.intercept
            yield FoldModels(coef.reshape(len(coef), -1), moved / self.error, df)

    def _deviations(self, folds: list[Fold]) -> dict[Fold, Array]:
        """Moments without an intercept do not have the means, so those take another pass."""
        solver, proper = self.per_fold.solver, [fold for fold in folds if fold is not WHOLE]
        if solver.design.intercept or not self.standardize:
            return {}
        statistics = solver.statistics
        read = partial(statistics.matrix.moments_of_each, guess=None)
        pairs = train_test_moments(proper, self.per_fold.rows, statistics.matrix.scaling.terms, read)
        basis = solver.selector.basis_about_means
        found = {
            fold: GramTerms.of(train, basis, self.error).deviations
            for fold, (train, _) in zip(proper, pairs, strict=True)
        }
        return found | {WHOLE: statistics.deviations[0]}


@dataclass(frozen=True)
class _FromRows:
    method: Method
    per_fold: FoldMoments
    models: Array
    scores: Scores

    def score_leave_one_out(self, wanted: Array) -> Array:
        return np.zeros_like(wanted)

    def score_folds(self, wanted: dict[Fold, Array]) -> Iterator[tuple[Fold, Array]]:
        selector, rows = self.per_fold.solver.selector, self.per_fold.rows
        ordered = sorted(wanted, key=lambda fold: fold is not WHOLE)
        cells = 10 * (rows + len(selector.held.units)) * len(selector.held.targets)
        for folds in batched(ordered, folds_at_once(cells)):
            copies = np.array(
                [np.bincount(positions_of(one.training(rows), rows), minlength=rows) for one in folds]
            )
            terms = selector.terms_of_folds(copies)
            batch = Batch.of(folds, terms)
            for fold, own, paths in zip(
                folds, terms, batched(self.method(batch), batch.targets), strict=True
            ):
                yield fold, self._score(fold, own, paths, wanted[fold])

    @cached_property
    def _spread(self) -> Array:
        """The standard deviation of each working target."""
        return self.per_fold.solver.selector.held.targets.std(axis=1)

    def _score(self, fold: Fold, terms: RowTerms, paths: Sequence[TermPath], wanted: Array) -> Array:
        """Enter the `wanted` models that are accurate on this fold, and say which those are."""
        rows, scores, accepted = self.per_fold.rows, self.scores, wanted.copy()
        test = slice(None) if fold is WHOLE else positions_of(fold.test, rows)
        weights, observed = terms.held.weights[test], terms.targets[:, test]
        units = scores.units(self.per_fold.solver.matrix.scaling)
        for some in blocks(len(accepted), 1, observed.size):
            both = [terms.fitted_by_each([path.coef[some], path.errors[some]], test) for path in paths]
            fitted, errors = np.stack(both, axis=2)
            residuals = observed - fitted
            size, error = (np.sqrt(np.vecdot(values * weights, values)) for values in (residuals, errors))
            accepted[some] &= (error <= allowed(size, self._spread * weights.sum() ** 0.5)).all(axis=1)
            if (fine := accepted[some]).any():
                scores.add_rows(
                    fold, self.models[some][fine], scores.held(residuals[fine] * units, weights), rows
                )
        if fold is WHOLE:
            df = np.mean([path.df for path in paths], axis=0) + terms.held.intercept
            scores.effective_df[self.models[accepted]] = df[accepted]
        return accepted
