"""Wald's tests, the analysis of variance and variance inflation, for one target (Fox, 2016).

With S·Sᵀ = (XᵀWX)⁻¹, the hypothesis L·β = 0 has the rows L·S. Let the lower triangular T make those
orthonormal. Then e = T·L·β are independent effects of variance σ², and for q rows

    sum of squares = ‖e‖²,   F = ‖e‖² / (q·σ²).

Each effect is adjusted for those above it. So the sum of squares of a term, in a model without some others,
is that of its own effects when theirs come first. For type 2 the others are the terms that contain it, and
for type 1 all that follow it. Under a sandwich, the effects are made orthonormal once more, for its
covariance, as car does. If terms are redundant, only the combinations that the data determine are tested.

For the covariance C of the slopes, a term's generalised variance inflation factor is det(Cₜₜ)·det((C⁻¹)ₜₜ)
(Fox and Monette, 1992).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._design.products import distinct_names
from .._errors import InputError
from .._kernels.dense import row_norms, scale_for
from .._kernels.double_double import DD, concatenate
from .._kernels.float64 import Array
from .._kernels.precise import apply_maps, matmul
from .._problem.matrix import to_user
from .model import FittedModel

MOST_TERMS = 3000
_MOST_GROWTH = 100  # Of rounding errors, before rows are made orthonormal in double-double.
_SINGULAR = 1e-6  # A sandwich's root is that of a sum of squares, so it has half the digits.


class Test(NamedTuple):
    statistic: float  # F
    p_value: float
    df: float
    residual_df: float  # Infinite if the noise is known.
    sum_squares: float

    @staticmethod
    def of(statistic: float, df: float, residual_df: float, sum_squares: float = np.nan) -> Test:
        from scipy.special import chdtrc, fdtrc

        p = chdtrc(df, statistic * df) if residual_df == np.inf else fdtrc(df, float(residual_df), statistic)
        return Test(float(statistic), float(p), df, residual_df, sum_squares)


class Orthonormal(NamedTuple):
    rows: Array
    carried: DD  # T times some other columns.
    log_determinant: float  # Of the products of the rows as they were.


def orthonormal(rows: DD, carried: DD) -> Orthonormal | None:
    """By QR in float64, repeated in double-double while they are nearly parallel. None if they are."""
    from scipy.linalg import solve_triangular

    logs, sizes = 0.0, np.ones(len(rows))
    for repeats in range(4):
        scale = scale_for(row_norms(rows.hi))
        rows, carried = (DD(one.hi * scale[:, None], one.lo * scale[:, None]) for one in (rows, carried))
        q, r = np.linalg.qr(rows.hi.T)
        if r.shape[0] < len(rows) or not (sizes := sizes * abs(r.diagonal())).min(initial=1) > 1e-28:
            return None
        logs += 2 * float(np.log(abs(r.diagonal()) / scale).sum())
        transform = solve_triangular(r, np.eye(len(r)), trans="T")
        if abs(transform).max(initial=0) < _MOST_GROWTH:
            return Orthonormal(
                q.T, matmul(transform, carried) if repeats else DD.of(transform @ carried.hi), logs
            )
        rows, carried = matmul(transform, rows), matmul(transform, carried)
    return None


@dataclass(frozen=True)
class Wald:
    fit: FittedModel  # Of one target, and `written_out`.

    @staticmethod
    def of(fit: FittedModel, asker: str) -> Wald:
        if fit.why_no_errors:
            raise InputError(f"{asker} needs standard errors, and this fit has none: {fit.why_no_errors}.")
        return Wald.unchecked(fit, asker)

    @staticmethod
    def unchecked(fit: FittedModel, asker: str) -> Wald:
        if len(fit.coef) > MOST_TERMS:
            raise InputError(
                f"{asker} takes at most {MOST_TERMS:,} coefficients. Absorb a large category: 'y ~ x | g'."
            )
        return Wald(fit.written_out)

    @cached_property
    def root(self) -> DD:
        working = self.fit.covariance.working_root
        assert working is not None
        return apply_maps(to_user(self.fit.design, self.fit.predictor.scaling), working)

    @cached_property
    def _coef(self) -> DD:
        return self.fit.precise_coef()

    @cached_property
    def _null_vectors(self) -> tuple[Array, Array] | None:
        """Each coefficient's size in them, and an orthonormal set in those units, if all are known."""
        fit, space = self.fit, self.fit.predictor.null_space
        if not space:
            return np.ones(len(fit.coef)), np.empty((len(fit.coef), 0))
        probes = (
            apply_maps(to_user(fit.design, fit.predictor.scaling), space.probes).hi
            * space.undetermined[:, None]
        )
        sizes = np.where(space.undetermined, row_norms(probes), 1)
        vectors, values, _ = np.linalg.svd(probes / sizes[:, None], full_matrices=False)
        count = int((values > 1e-9 * values[0]).sum())
        return (sizes, vectors[:, :count]) if count == len(fit.coef) - len(space.kept) else None

    def of_terms(self, blocks: list[Array]) -> list[Test]:
        """That the coefficients of each block are 0, in the model without those of the blocks before it."""
        from scipy.linalg import null_space

        undetermined, rows, values = self.fit.undetermined, [], []
        earlier, taken = np.empty((0, len(undetermined))), np.empty(0, int)
        for block in blocks:
            fixed, taken = block[~undetermined[block]], np.append(taken, block[undetermined[block]])
            rows.append(self.root[fixed])
            values.append(self._coef[fixed])
            if len(fixed) == len(block):
                continue
            if not self._null_vectors:
                return [Test(*[np.nan] * 5)] * len(blocks)
            sizes, null = self._null_vectors
            found = null_space(np.vstack([null[taken].T, earlier[:, taken]]), 1e-8).T
            combinations = np.zeros((len(found), len(sizes)))
            combinations[:, taken] = found
            earlier = np.vstack([earlier, combinations])
            if len(found):
                rows[-1] = DD.of(concatenate([rows[-1], matmul(combinations / sizes, self.root)]))
                values[-1] = DD.of(concatenate([values[-1], matmul(combinations / sizes, self._coef)]))
        ends = np.cumsum([0, *map(len, rows)]).tolist()
        tests = self.in_turn(DD.of(concatenate(rows)), DD.of(concatenate(values)), ends)
        return tests or [Test(*[np.nan] * 5)] * len(blocks)

    @np.errstate(all="ignore")
    def in_turn(self, rows: DD, values: DD, ends: list[int]) -> list[Test] | None:
        """For L·S and L·β, in blocks between the `ends`. None if the rows depend on each other."""
        fit, sandwich = self.fit, self.fit.covariance.sandwich
        if not np.isfinite(rows.hi).all() or not (plain := orthonormal(rows, values)):
            return None
        blocks, effects = [slice(*pair) for pair in pairwise(ends)], plain.carried.hi[:, 0]
        scores = [effects[block] / fit.noise[0] for block in blocks]
        if sandwich:
            spread = plain.rows @ sandwich.roots[0]
            together = self._standardised(spread, effects)
            apart = np.isnan(together).any()
            scores = [self._standardised(spread[b], effects[b]) if apart else together[b] for b in blocks]
        unit = np.nan if fit.loss else fit.root_weight
        return [
            Test.of(
                np.nan if fit.is_exact[0] and not fit.noise_is_known else (own @ own) / len(own),
                len(own),
                residual_df(fit),
                float(((effects[block] * unit) ** 2).sum()),
            )
            for own, block in zip(scores, blocks, strict=True)
        ]

    def _standardised(self, spread: Array, effects: Array) -> Array:
        """NaN if their covariance is singular, as it is with fewer clusters than effects."""
        if not (len(effects) and np.isfinite(spread).all()):
            return effects * np.nan
        r = np.linalg.qr(spread.T, mode="r")
        singular = abs(r.diagonal()).min() < _SINGULAR * max(abs(r).max(), 1e-2 * self.fit.scatter[0])
        return effects * np.nan if singular else np.linalg.solve(r.T, effects)

    def determines(self, gradients: Array) -> Array:
        """Which of these combinations of the coefficients no null vector moves."""
        if not (space := self.fit.predictor.null_space):
            return np.ones(len(gradients), bool)
        probes = apply_maps(to_user(self.fit.design, self.fit.predictor.scaling), space.probes).hi
        probes *= space.undetermined[:, None]
        return (abs(gradients @ probes) <= 1e-8 * abs(gradients) @ abs(probes)).all(axis=1)

    def inflation_factors(self) -> list[float]:
        """For each of the design's terms. It is infinite for one that others can stand in for."""
        fit, first = self.fit, int(self.fit.design.intercept)
        space, terms = fit.predictor.null_space, fit.design.terms
        # With redundant terms left out, the others span the same.
        slopes = np.flatnonzero(self.root.hi.any(axis=1))
        slopes = slopes[slopes >= first]
        whole = orthonormal(self.root[slopes], DD.of(np.eye(len(slopes)))) if len(slopes) else None
        found = []
        for _, columns in terms:
            if space and space.undetermined[columns].any():
                found.append(np.inf)
            elif whole and len(columns) and np.isin(columns, slopes).all():
                both = self.root[columns], whole.carried[:, slopes.searchsorted(columns)].T
                parts = [orthonormal(one, DD.zeros(len(columns), 0)) for one in both]
                found.append(float(np.exp(sum(one.log_determinant if one else np.nan for one in parts))))
            else:
                found.append(np.nan)
        return found


def residual_df(fit: FittedModel) -> float:
    """Of its tests, as a whole number if it is one."""
    df = float(np.ravel(fit.test_df)[0])
    return int(df) if df.is_integer() else df


def analysis_of_variance(fit: FittedModel, sequential: bool) -> dict[str, Test]:
    """For each term. The terms that lie in a curve have the curve's own test."""
    curved = np.hstack([[], *fit.curve_columns.values()])
    if fit.constraint and not fit.why_no_errors:
        raise InputError("A constraint ties the terms together, so anova cannot test each. Use test.")
    if sequential and len(curved):
        raise InputError("A sequential table does not hold for smooth terms. Use type 2.")
    wald, terms = Wald.of(fit, "anova"), [t for t in fit.design.terms if not np.isin(t.columns, curved).any()]
    if sequential:
        tests = wald.of_terms([term.columns for term in reversed(terms)])[::-1] if terms else []
    else:
        crossed = [(set(term.factors), term.columns) for term in terms if len(term.factors) > 1]
        tests = []
        for term in terms:
            above = [columns for factors, columns in crossed if set(term.factors) < factors]
            tests.append(wald.of_terms([np.hstack([np.empty(0, int), *above]), term.columns])[1])
    curves = {
        label: Test(*values[:, 0].tolist(), float(fit.term_df[label][0]), residual_df(fit), np.nan)  # type: ignore[call-arg]
        for label, values in fit.term_tests.items()
    }
    return dict(zip(distinct_names([term.label for term in terms]), tests, strict=True)) | curves


@np.errstate(all="ignore")
def overall(fit: FittedModel) -> Test:
    """That all the coefficients but the intercept are 0."""
    df, freedom = fit.rank - fit.design.intercept - fit.absorbed_rank, residual_df(fit)
    if fit.why_no_errors or fit.constraint or fit.is_shrunk or fit.unknown or df < 1:
        return Test(np.nan, np.nan, df, freedom, np.nan)
    if fit.covariance.sandwich or fit.loss:
        if len(fit.coef) > MOST_TERMS:
            return Test(np.nan, np.nan, df, freedom, np.nan)
        test = Wald.of(fit, "overall").of_terms([np.arange(fit.design.intercept, len(fit.coef))])[0]
        return test._replace(df=df, residual_df=freedom)
    total, left = fit.within_norm[0] / fit.noise[0], fit.residual_norm[0] / fit.noise[0]
    exact = fit.is_exact[0] and not fit.noise_is_known
    return Test.of(np.nan if exact else max((total - left) * (total + left), 0) / df, df, freedom)
