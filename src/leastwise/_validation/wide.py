"""Ridge strengths with more terms than rows, from one rows × rows factorisation for all the folds.

With M the inverse of the dual system and α = M·y, the residuals of rows that are left out are M⁻¹α, for
just their block of M. Nothing cancels in that as the strength goes to 0.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._numerics.dense import product
from .._numerics.double_double import DD
from .._numerics.jit import Array
from .._numerics.precise import matmul
from .._solvers.dual import Dual
from .folds import MOST_CELLS_HELD, WHOLE, Fold
from .lines import anchors
from .paths import pencil
from .plan import Plan
from .shortcut import Left
from .tally import TOLERANCE, Held, Tally, allowed


def run_wide(dual: Dual, strengths: Array, models: Array, plan: Plan, tally: Tally) -> None:
    # With weights, each row's fold has a strength of its own.
    plan = plan if dual.block.weights is None else plan.spelled_out()
    left = Left(plan, models)
    for thorough in (False, True):
        for anchor, _ in anchors(strengths, left.wanted):
            if not (inverse := _Inverse.at(dual, anchor, strengths, thorough)):
                continue
            for fold in left.open_folds():
                left.folds[fold] &= ~inverse.score(fold, models, left.folds[fold], tally)
            if left.rows.any():
                left.rows &= ~inverse.score(None, models, left.rows, tally)
    left.refer(tally)


@dataclass(frozen=True)
class _Inverse:
    """M for every strength, as directions · diag(gains) · directionsᵀ."""

    dual: Dual
    directions: Array
    charged: Array  # The anchor's share of each direction.
    along: Array  # (directions, targets): y along each.
    multiples: Array  # Of the anchor.
    charges: Array  # The anchor's addition to the system's diagonal.
    error: float  # At the anchor, relative.

    @staticmethod
    def at(dual: Dual, anchor: float, strengths: Array, thorough: bool) -> _Inverse | None:
        objective = dual.objective(anchor, thorough)
        factor = objective.factorise(0)
        if len(factor.kept) < len(factor.step):
            return None
        basis, (penalty,) = factor.lift(factor.step), objective.penalties
        rows = penalty.of(basis)
        charged, turn = np.linalg.eigh(product(rows.T, rows))
        along = product(turn.T, matmul(basis.T, dual.targets).hi)
        multiples = strengths / anchor if anchor else np.where(strengths, np.nan, 0)
        inflation = ((factor.state.norms[:, None] * factor.step) ** 2).sum() / len(charged) ** 0.5
        error = factor.error / 6 * inflation
        return _Inverse(dual, product(basis.hi, turn), charged.clip(0, 1), along, multiples, penalty.weight.hi, error)

    def score(self, fold: Fold | None, models: Array, wanted: Array, tally: Tally) -> Array:
        """Tally the `wanted` models that come out accurate, and say which. No fold is each row alone."""
        weights, scaling = self.dual.weights.hi[:, 0], self.dual.primal.scaling
        count = len(weights)
        out = np.arange(count) if fold is None or fold is WHOLE else np.delete(np.arange(count), fold.training(count))
        kept = count - 1 if fold is None else weights.sum() if fold is WHOLE else weights[fold.training(count)].sum()
        multiples = self.multiples * (kept / weights.sum())
        gains, shrinkage = pencil(1 - self.charged, self.charged, multiples)
        relative = self.error + 2.0**-52 * gains.max(axis=0) * (1 + multiples * self.charged.max())
        sound = wanted & (relative < TOLERANCE)
        if not sound.any():
            return sound
        gains, directions = gains[:, sound], self.directions[out]
        alpha = product(directions, (gains[..., None] * self.along[:, None]).reshape(len(gains), -1))
        alpha = alpha.reshape(len(out), gains.shape[1], -1).transpose(1, 2, 0)
        residuals, reach, growth = (_alone if fold is None or fold is WHOLE else _together)(directions, gains, alpha)
        if fold is WHOLE:
            charges = multiples[sound, None] * self.charges[:, 0]
            residuals, reach = alpha * charges[:, None], charges / reach
            tally.effective_df[models[sound]] = count - shrinkage[:, sound].sum(axis=0)
        typical = np.sqrt(product(gains.T, self.along**2) / len(gains))
        errors = relative[sound, None, None] * (typical[..., None] * reach[:, None] + growth[:, None, None] * abs(residuals))
        test = slice(None) if fold is None else np.searchsorted(out, fold.positions(count))
        residuals, errors, weights = residuals[..., test], errors[..., test], weights[out][test]

        def norm(values: Array) -> Array:
            return np.sqrt(np.einsum("...u,u->...", values**2, weights))

        spread = (self.dual.targets - DD.of(self.dual.targets.hi[:1])).hi.std(axis=0) * weights.sum() ** 0.5
        fine = (norm(errors) <= allowed(norm(residuals), spread)).all(axis=1)
        sound[sound] = fine
        if fine.any():
            fold = fold or Fold(out)
            held = Held.of(residuals[fine] * tally.units(scaling), weights, tally.keep, [])
            tally.add_rows(fold, models[sound], held, count)
            for model in models[sound & (multiples == 0)] if fold is not WHOLE else ():
                tally.open_rows[model] += fold.positions(count).tolist()
        return sound


def _alone(directions: Array, gains: Array, alpha: Array) -> tuple[Array, Array, Array]:
    """The residuals, how far an error in α moves each, and how the blocks' own errors grow."""
    diagonal = product(gains.T, directions.T**2)
    return alpha / diagonal[:, None], diagonal**-0.5, np.ones(len(alpha))


def _together(directions: Array, gains: Array, alpha: Array) -> tuple[Array, Array, Array]:
    found = []
    for some in np.array_split(np.arange(len(alpha)), min(len(alpha), len(alpha) * directions.size // MOST_CELLS_HELD + 1)):
        blocks = directions * gains.T[some, None] @ directions.T
        sizes = np.sqrt(blocks.diagonal(axis1=1, axis2=2))
        # The nudge keeps a singular block from raising. Its growth then disqualifies it.
        inverses = np.linalg.inv(blocks / sizes[:, None] / sizes[..., None] + 2.0**-50 * np.eye(len(directions)))
        inflation = abs(inverses.diagonal(axis1=1, axis2=2))
        residuals = alpha[some] / sizes[:, None] @ inverses / sizes[:, None]
        found.append((residuals, np.sqrt(inflation) / sizes, inflation.max(axis=1)))
    residuals, reach, growth = map(np.concatenate, zip(*found, strict=True))
    return residuals, reach, growth
