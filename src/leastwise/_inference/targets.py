"""One model of many targets that were solved together, though they differ in their rows, weights or bounds.

Its numbers come from their sums, for all at once. The model of one target is made only when it is needed.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._data.lazy import Lazy
from .._kernels.double_double import DD
from .._kernels.float64 import ROUNDOFF, Array
from .._solvers.solution import Regularisation, flushed_to_zero
from .batches import SummedFits, estimates_of
from .joint import JointModel, joined
from .model import NORMS, FittedModel, digits_of

_ROUNDING = 2.0**-98  # Of the sums.
_MOST_PROBED = 8  # Targets whose redundant terms are looked for in new rows.


def _of_all(name: str) -> Any:
    return property(lambda model: getattr(model.at_once, name))


@dataclass(frozen=True, eq=False, repr=False)
class BatchedModel(JointModel):
    summed: SummedFits
    refitted: dict[int, FittedModel]  # The targets whose sums would not do.
    at_once: FittedModel  # Its rows, weight and rank are arrays, so its formulas serve all the targets.
    roots: Array  # (terms, targets): the standard errors for unit noise.
    doubted: Sequence[FittedModel]  # Those that may have something to warn of.

    residual_df, noise_df, noise, scatter = map(_of_all, ("residual_df", "noise_df", "noise", "scatter"))
    residual_sd, r_squared, train_loss = map(_of_all, ("residual_sd", "r_squared", "train_loss"))
    chi_squared, log_likelihood, bic = map(_of_all, ("chi_squared", "log_likelihood", "bic"))
    adjusted_r_squared, within_r_squared = map(_of_all, ("adjusted_r_squared", "within_r_squared"))

    @property
    def target_rows(self) -> Array:
        return self.summed.rows

    @cached_property
    def stderr(self) -> Array:
        return self._with_refitted("stderr", self.roots * self.noise)

    @cached_property
    def test_df(self) -> Array:
        own = np.inf if self.noise_is_known else self.at_once.residual_df
        return self._with_refitted("test_df", np.full(len(self.members), own, dtype=float))

    def _with_refitted(self, name: str, values: Array) -> Array:
        """Those may have other errors."""
        for target, model in self.refitted.items():
            values[..., target : target + 1] = getattr(model, name)
        return values

    @property
    @np.errstate(all="ignore")
    def t_values(self) -> Array:
        return np.where(self.roots, self.coef / self.stderr, np.nan)

    def __reduce__(self) -> tuple[Any, ...]:
        """For other processes, to which the functions that make its members cannot go."""
        facts = self.summed, self.refitted, self.rows, self.rows_dropped, self.origin
        return batched_model, facts, {"covariance": self.covariance}

    def part_of(self, target: int) -> tuple[FittedModel, int]:
        return self.members[target], 0

    @property
    def telling_parts(self) -> Sequence[FittedModel]:
        return self.doubted


@np.errstate(all="ignore")
def batched_model(
    summed: SummedFits, refitted: dict[int, FittedModel], rows: int, rows_dropped: int, origin: str
) -> BatchedModel:
    """A target with no rows is NaN. At least one must have some."""
    solutions, response, count = summed.solutions, summed.response, len(summed.rows)
    assert summed.of_targets is not None
    is_empty, weights = summed.rows == 0, summed.sums.hi[0]

    def make(target: int) -> FittedModel:
        own, dropped = response.of_targets([target]), rows + rows_dropped - int(summed.rows[target])
        if is_empty[target]:
            return replace(
                _without_numbers(members[int(is_empty.argmin())]), response=own, rows_dropped=dropped
            )
        return refitted.get(target) or summed.model(target, own, dropped, origin)

    members = Lazy(count, make)
    coef, roots, residual_norm, total_norm, df = (values.copy() for values in solutions.estimates())
    coef, residual_norm, total_norm = coef[:, 0], residual_norm[0], total_norm[0]
    scales, shifts = summed.of_targets
    sums_of_y = summed.sums.hi[-summed.shape.size] * summed.design.intercept
    target_norm = np.hypot(total_norm, (shifts + sums_of_y / weights) / scales * weights**0.5)
    error = _ROUNDING * solutions.answers.growth * solutions.roots * target_norm
    coef, error = flushed_to_zero(coef, error, 1e-22 * solutions.roots * target_norm)
    if bounds := summed.estimator.problem(summed.design, response).bounds:
        coef = coef.clip(*(end[:, None] for end in bounds))
    of_columns, at_bound = solutions.of_columns[not summed.design.intercept :, 0] * 1.0, solutions.at_bound
    is_summed = ~is_empty
    is_summed[list(refitted)] = False
    digits = digits_of(
        float((error / np.where(coef, abs(coef), np.inf))[:, is_summed].max(initial=0)) + ROUNDOFF
    )
    for target, model in refitted.items():
        numbers = coef, roots, residual_norm, total_norm, df
        for column, own in zip(numbers, estimates_of(model), strict=True):
            column[..., target] = own.reshape(column.shape[:-1])
        of_columns[:, target], at_bound[:, target] = model.predictor.coef[:, 0], model.at_bound[:, 0]
        # It has its own scale for the weights.
        ratio = model.root_weight / response.weight_scale.root
        residual_norm[target], total_norm[target] = residual_norm[target] * ratio, total_norm[target] * ratio
        roots[:, target] /= ratio
    for values in (coef, roots, residual_norm, total_norm, df, of_columns.hi):
        values[..., is_empty] = np.nan

    redundant = [k for k in solutions.redundant.tolist() if is_summed[k]][:_MOST_PROBED]
    doubted = [members[k] for k in sorted({*redundant, *refitted} or {int(is_empty.argmin())})]
    telling, restricted = joined(doubted, rows, rows_dropped), at_bound.any(axis=0)
    scaling = telling.predictor.scaling.with_targets(shifts / scales, scales)
    working = scaling.redo.times(DD(of_columns.hi * scales, of_columns.lo * scales))
    effect = Regularisation(
        df, restricted | solutions.is_shrunk, np.zeros(count), at_bound, restricted, at_bound & False
    )
    merged: dict[str, Any] = {one.name: getattr(telling, one.name) for one in fields(FittedModel)} | {
        "predictor": replace(telling.predictor, scaling=scaling, working=working),
        "response": response,
        "coef": coef,
        "rank": max(telling.rank, int(np.nanmax(df).round())),
        "rows": rows,
        "rows_dropped": rows_dropped,
        "digits": min([digits, *(model.digits for model in refitted.values())]),
        "regularisation": effect,
        **dict(zip(NORMS, (residual_norm, total_norm, target_norm), strict=True)),
    }
    scale = response.weight_scale._replace(logs=summed.logs)  # type: ignore[arg-type]
    each: dict[str, Any] = {
        "rows": summed.rows,
        "weight": weights,
        "rank": df,
        "response": response._replace(weight_scale=scale),
    }
    at_once = FittedModel(**merged | each)
    return BatchedModel(
        **merged,
        members=members,
        summed=summed,
        refitted=refitted,
        at_once=at_once,
        roots=roots,
        doubted=doubted,
    )


def _without_numbers(model: FittedModel) -> FittedModel:
    predictor = replace(model.predictor, working=model.predictor.working * np.nan, null_space=None)
    numbers: dict[str, Any] = {name: getattr(model, name) * np.nan for name in ("coef", *NORMS)}
    covariance = model.covariance._replace(root=model.covariance.root * np.nan, sandwich=None)
    return replace(model, predictor=predictor, covariance=covariance, rows=0, **numbers)
