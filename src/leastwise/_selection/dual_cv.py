"""Ridge strengths with more terms than rows, from one rows × rows factorisation for all the folds.

With M the inverse of the dual system and α = M·y, the residuals of rows that are left out are M⁻¹α, for
just their block of M. Nothing cancels in that as the strength goes to 0.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain

import numpy as np

from .._data.selection import positions_of
from .._kernels.dense import eigen, product
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import matmul
from .._solvers.dual import RowSpace
from .folds import MOST_CELLS_HELD, WHOLE, Fold, Plan
from .path_cv import Left
from .paths import anchors, pencil
from .scores import TOLERANCE, Tally, allowed


def run_wide(space: RowSpace, strengths: Array, models: Array, plan: Plan, tally: Tally) -> None:
    # With weights, each row's fold has a strength of its own.
    left = Left(plan if space.block.weights is None else plan.spelled_out(), models)
    thorough = (_Inverse.near(space, anchor, strengths) for anchor, _ in anchors(strengths, left.wanted))
    for inverse in filter(None, chain([_Inverse.quick(space, strengths)], thorough)):
        for fold in left.open_folds():
            left.folds[fold] &= ~inverse.score(fold, models, left.folds[fold], tally)
        if left.rows.any():
            left.rows &= ~inverse.score(None, models, left.rows, tally)
    left.refer(tally)


@dataclass(frozen=True)
class _Inverse:
    """M for every strength, as directions · diag(1 / (seen + multiple · charged)) · directionsᵀ."""

    space: RowSpace
    directions: Array
    seen: Array
    charged: Array
    along: Array  # (directions, targets): y along each.
    multiples: Array
    charges: Array  # The addition to the system's diagonal, for a multiple of 1.
    errors: tuple[float, float]  # Of `seen` and of `charged`.

    @staticmethod
    def quick(space: RowSpace, strengths: Array) -> _Inverse:
        (directions, values, error), charges = space.spectrum, space.charges(1)
        charged, along = (
            np.full(len(values), (charges * space.weights).hi[0]),
            product(directions.T, space.moves),
        )
        return _Inverse(space, directions, values, charged, along, strengths, charges.hi, (error, 0))

    @staticmethod
    def near(space: RowSpace, anchor: float, strengths: Array) -> _Inverse | None:
        """Accurate at strengths near the anchor, however nearly dependent the rows are."""
        objective = space.objective(anchor, thorough=True)
        factor = objective.factorise(0)
        if len(factor.kept) < len(factor.step):
            return None
        basis, (penalty,) = factor.orthonormal, objective.penalties
        rows = penalty.of(basis)
        charged, turn = eigen(product(rows.T, rows))
        charged, along = charged.clip(0, 1), product(turn.T, matmul(space.targets.T, basis).hi.T)
        multiples = strengths / anchor if anchor else np.where(strengths, np.nan, 0)
        errors = 4 * factor.error, 8 * ROUNDOFF * charged.max()
        directions = product(basis.hi, turn)
        return _Inverse(space, directions, 1 - charged, charged, along, multiples, penalty.weight.hi, errors)

    def score(self, fold: Fold | None, models: Array, wanted: Array, tally: Tally) -> Array:
        """Tally the `wanted` models that come out accurate, and say which. No fold is each row alone."""
        weights, scaling = self.space.weights.hi[:, 0], self.space.primal.scaling
        count = len(weights)
        out, kept = np.arange(count), count - 1 if fold is None else weights.sum()
        if fold is not None and fold is not WHOLE:
            training = positions_of(fold.training(count), count)
            out, kept = np.delete(out, training), weights[training].sum()
            if len(out) + len(training) > count:  # It repeats rows, as a bootstrap does.
                return np.zeros_like(wanted)
        multiples = self.multiples * (kept / weights.sum())
        gains, shrinkage = pencil(self.seen, self.charged, multiples)
        relative = gains.max(axis=0) * (self.errors[0] + multiples * self.errors[1])
        sound = wanted & (relative < TOLERANCE)
        if not sound.any():
            return sound
        gains, directions = gains[:, sound], self.directions[out]
        alpha = product(directions, (gains[..., None] * self.along[:, None]).reshape(len(gains), -1))
        alpha = alpha.reshape(len(out), gains.shape[1], -1).transpose(1, 2, 0)
        residuals, reach, growth = (_alone if fold is None or fold is WHOLE else _together)(
            directions, gains, alpha
        )
        if fold is WHOLE:
            charges = multiples[sound, None] * self.charges[:, 0]
            residuals, reach = alpha * charges[:, None], charges / reach
            tally.effective_df[models[sound]] = count - shrinkage[:, sound].sum(axis=0)
        typical = np.sqrt(product(gains.T, self.along**2) / len(gains))
        errors = relative[sound, None, None] * (
            typical[..., None] * reach[:, None] + growth[:, None, None] * abs(residuals)
        )
        test = slice(None) if fold is None else np.searchsorted(out, positions_of(fold.test, count))
        residuals, errors, weights = residuals[..., test], errors[..., test], weights[out][test]

        def norm(values: Array) -> Array:
            return np.sqrt(np.einsum("...u,u->...", values**2, weights))

        spread = self.space.moves.std(axis=0) * weights.sum() ** 0.5
        fine = (norm(errors) <= allowed(norm(residuals), spread)).all(axis=1)
        sound[sound] = fine
        if fine.any():
            fold = fold or Fold(out)
            held = tally.held(residuals[fine] * tally.units(scaling), weights)
            tally.add_rows(fold, models[sound], held, count)
            for model in models[sound & (multiples == 0)] if fold is not WHOLE else ():
                tally.open_positions[model] += positions_of(fold.test, count).tolist()
        return sound


def _alone(directions: Array, gains: Array, alpha: Array) -> tuple[Array, Array, Array]:
    """The residuals, how far an error in α moves each, and how the blocks' own errors grow."""
    diagonal = product(gains.T, directions.T**2)
    return alpha / diagonal[:, None], diagonal**-0.5, np.ones(len(alpha))


def _together(directions: Array, gains: Array, alpha: Array) -> tuple[Array, Array, Array]:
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
    residuals, reach, growth = map(np.concatenate, zip(*found, strict=True))
    return residuals, reach, growth
