"""Ridge strengths with more terms than rows, from one rows × rows factorisation for all the folds.

Let M be the inverse of the dual system K + λ·Σw·W⁻¹, and α = M·y. If the rows T are left out, their residuals
are

    r_T = (M_TT)⁻¹·α_T,   and so   rᵢ = αᵢ / Mᵢᵢ   for one row

(An, Liu and Venkatesh, 2007). Unlike r / (1 − h), nothing in this cancels as λ goes to 0.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._data.selection import positions_of
from .._kernels.dense import eigen, product
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import matmul
from .._solvers.dual import DualForm
from .folds import MOST_CELLS_HELD, WHOLE, Fold, Splits
from .paths import filter_factors, reference_strengths
from .scores import TOLERANCE, Scores, Shortcut, Wanted, accept_or_refit, allowed


def score_dual(dual: DualForm, strengths: Array, models: Array, splits: Splits, scores: Scores) -> None:
    """`models` are the numbers, in the scores, of the ridges with these strengths."""

    def shortcuts(wanted: Wanted) -> Iterator[Shortcut]:
        yield _DualScorer(_Inverse.quick(dual, strengths), models, scores)
        for reference, _ in reference_strengths(strengths, wanted):
            if inverse := _Inverse.near(dual, reference, strengths):
                yield _DualScorer(inverse, models, scores)

    # With weights, each row's fold has a strength of its own.
    accept_or_refit(shortcuts, models, splits if dual.block.weights is None else splits.spelled_out(), scores)


class _DualScorer(NamedTuple):
    inverse: _Inverse
    models: Array
    scores: Scores

    def score_folds(self, wanted: dict[Fold, Array]) -> Iterator[tuple[Fold, Array]]:
        return (
            (fold, self.inverse.score(fold, self.models, some, self.scores)) for fold, some in wanted.items()
        )

    def score_leave_one_out(self, wanted: Array) -> Array:
        return self.inverse.score(None, self.models, wanted, self.scores)


@dataclass(frozen=True)
class _Inverse:
    """M for every strength, as D·diag(1 / (data_squares + multiple·penalty_squares))·Dᵀ."""

    dual: DualForm
    directions: Array
    data_squares: Array
    penalty_squares: Array
    effects: Array  # (directions, targets): y along each.
    multiples: Array
    diagonal: Array  # The addition to the system's diagonal, for a multiple of 1.
    errors: tuple[float, float]  # Of `data_squares` and of `penalty_squares`.

    @staticmethod
    def quick(dual: DualForm, strengths: Array) -> _Inverse:
        """From the eigenvectors of K."""
        (directions, values, error), diagonal = dual.spectrum, dual.ridge_diagonal(1)
        penalty_squares, effects = (
            np.full(len(values), (diagonal * dual.weights).hi[0]),
            product(directions.T, dual.centred_targets),
        )
        return _Inverse(
            dual, directions, values, penalty_squares, effects, strengths, diagonal.hi, (error, 0)
        )

    @staticmethod
    def near(dual: DualForm, reference: float, strengths: Array) -> _Inverse | None:
        """Accurate at strengths near the reference, however nearly dependent the rows are."""
        system = dual.system(reference, thorough=True)
        factor = system.factorise()
        if not factor.full_rank:
            return None
        basis, (penalty,) = factor.orthonormal, system.penalties
        rows = penalty.times(basis)
        penalty_squares, turn = eigen(product(rows.T, rows))
        penalty_squares, effects = (
            penalty_squares.clip(0, 1),
            product(turn.T, matmul(dual.targets.T, basis).hi.T),
        )
        multiples = strengths / reference if reference else np.where(strengths, np.nan, 0)
        errors = 4 * factor.error, 8 * ROUNDOFF * penalty_squares.max()
        directions = product(basis.hi, turn)
        return _Inverse(
            dual,
            directions,
            1 - penalty_squares,
            penalty_squares,
            effects,
            multiples,
            penalty.weight.hi,
            errors,
        )

    def score(self, fold: Fold | None, models: Array, wanted: Array, scores: Scores) -> Array:
        """Enter the `wanted` models that come out accurate, and say which. No fold means each row alone."""
        weights, scaling = self.dual.weights.hi[:, 0], self.dual.primal.scaling
        count = len(weights)
        out, kept = np.arange(count), count - 1 if fold is None else weights.sum()
        if fold is not None and fold is not WHOLE:
            training = positions_of(fold.training(count), count)
            out, kept = np.delete(out, training), weights[training].sum()
            if len(out) + len(training) > count:  # It repeats rows, as a bootstrap does.
                return np.zeros_like(wanted)
        multiples = self.multiples * (kept / weights.sum())
        gains, shrinkage = filter_factors(self.data_squares, self.penalty_squares, multiples)
        relative = gains.max(axis=0) * (self.errors[0] + multiples * self.errors[1])
        accepted = wanted & (relative < TOLERANCE)
        if not accepted.any():
            return accepted
        gains, directions = gains[:, accepted], self.directions[out]
        alpha = product(directions, (gains[..., None] * self.effects[:, None]).reshape(len(gains), -1))
        alpha = alpha.reshape(len(out), gains.shape[1], -1).transpose(1, 2, 0)
        residuals, sensitivity, growth = (_alone if fold is None or fold is WHOLE else _together)(
            directions, gains, alpha
        )
        if fold is WHOLE:
            diagonal = multiples[accepted, None] * self.diagonal[:, 0]
            residuals, sensitivity = alpha * diagonal[:, None], diagonal / sensitivity
            scores.effective_df[models[accepted]] = count - shrinkage[:, accepted].sum(axis=0)
        typical = np.sqrt(product(gains.T, self.effects**2) / len(gains))
        errors = relative[accepted, None, None] * (
            typical[..., None] * sensitivity[:, None] + growth[:, None, None] * abs(residuals)
        )
        test = slice(None) if fold is None else np.searchsorted(out, positions_of(fold.test, count))
        residuals, errors, weights = residuals[..., test], errors[..., test], weights[out][test]

        def norm(values: Array) -> Array:
            return np.sqrt(np.einsum("...u,u->...", values**2, weights))

        spread = self.dual.centred_targets.std(axis=0) * weights.sum() ** 0.5
        fine = (norm(errors) <= allowed(norm(residuals), spread)).all(axis=1)
        accepted[accepted] = fine
        if fine.any():
            fold = fold or Fold(out)
            held = scores.held(residuals[fine] * scores.units(scaling), weights)
            scores.add_rows(fold, models[accepted], held, count)
            for model in models[accepted & (multiples == 0)] if fold is not WHOLE else ():
                scores.undetermined_positions[model] += positions_of(fold.test, count).tolist()
        return accepted


def _alone(directions: Array, gains: Array, alpha: Array) -> tuple[Array, Array, Array]:
    """For single rows: the residuals, how far an error in α moves each, and how M's errors grow."""
    blocks = product(gains.T, directions.T**2)
    return alpha / blocks[:, None], blocks**-0.5, np.ones(len(alpha))


def _together(directions: Array, gains: Array, alpha: Array) -> tuple[Array, Array, Array]:
    """The same for the rows of one fold, by inverting their block of M."""
    found = []
    for some in np.array_split(
        np.arange(len(alpha)), min(len(alpha), len(alpha) * directions.size // MOST_CELLS_HELD + 1)
    ):
        blocks = directions * gains.T[some, None] @ directions.T
        sizes = np.sqrt(blocks.diagonal(axis1=1, axis2=2))
        # The nudge keeps a singular block from raising. Its growth then disqualifies it.
        inverses = np.linalg.inv(
            blocks / sizes[:, None] / sizes[..., None] + 2.0**-50 * np.eye(len(directions))
        )
        inflation = abs(inverses.diagonal(axis1=1, axis2=2))
        residuals = alpha[some] / sizes[:, None] @ inverses / sizes[:, None]
        found.append((residuals, np.sqrt(inflation) / sizes, inflation.max(axis=1)))
    residuals, sensitivity, growth = map(np.concatenate, zip(*found, strict=True))
    return residuals, sensitivity, growth
