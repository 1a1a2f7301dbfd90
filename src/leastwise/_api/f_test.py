"""The public `f_test`, of nested least-squares fits.

F = ((RSS₀ − RSS₁) / (p₁ − p₀)) / (RSS₁ / (n − p₁)). With known sigma, the fall in χ² is tested instead.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._data.table import Table
from .._errors import InputError
from .._inference.covariance import Autoregressive
from .._inference.leverage import Projection
from .._inference.model import FittedModel
from .._inference.predictor import random_rows
from .._kernels.float64 import Array
from .._public import public
from .hypotheses import FTest
from .result import Fit, model_of


@public
@np.errstate(all="ignore")
def f_test(first: Fit, second: Fit, *, nested: bool = False) -> FTest:
    """Compare two least-squares fits of the same rows, of which one is a special case of the other.

    Pass `nested=True` if only the columns' values make it so, as with dummies and their category.

    Examples
    --------
    >>> import leastwise as lw
    >>> line, cubic = (lw.fit(f"time ~ poly(year, {degree})", lw.olympics()) for degree in (1, 3))
    >>> test = lw.f_test(line, cubic)
    >>> round(test.p_value, 3), test.df
    (0.002, (2, 23))
    """
    for given in (first, second):
        if not isinstance(given, Fit):
            raise InputError(f"f_test takes two fits, not {type(given).__name__}.")
    one, other = model_of(first), model_of(second)
    if len(one.parts) == len(other.parts) == 1 or len(one.targets) != len(other.targets):
        return _test(one, other, nested)
    tests = [_test(one.alone(k), other.alone(k), nested) for k in range(len(one.targets))]
    statistics, p_values, df = zip(*tests, strict=True)
    extra, freedom = (values[0].item() if len(set(values)) == 1 else values for values in np.transpose(df))
    return FTest(np.hstack(statistics), np.hstack(p_values), (extra, freedom))


def _test(first: FittedModel, second: FittedModel, nested: bool) -> FTest:
    from scipy.special import chdtrc, fdtrc

    for fit in (first, second):
        if isinstance(fit.errors, Autoregressive):
            raise InputError(
                "The noise is serially correlated, so the F test would find effects that are not there. "
                "Use the larger fit's test or anova. To test anyway, fit with errors=Independent()."
            )
        if other := fit.loss or fit.solver or (fit.covariance.sandwich and fit.errors):
            raise InputError(
                f"The F test is for direct least squares with plain errors, not with {other!r}. "
                f"Use the larger fit's test or anova."
            )
        if fit.biased.any():
            raise InputError(f"The F test does not hold here: {fit.why_no_errors}. Compare them with select.")
        if fit.is_shrunk:
            raise InputError(
                "The F test does not hold for smooth terms or shapes. The summary tests each smooth term, "
                "and select or aic compares such fits."
            )
    small, large = sorted([first.written_out, second.written_out], key=lambda fit: fit.rank)
    if (small.unknown or large.unknown) and not nested:
        raise InputError(
            "With unknowns the F test is approximate, and too eager where the smaller fit lacks a whole term "
            "whose unknown was searched for. Compare them with select, or pass nested=True."
        )
    _check_same_rows(small, large)
    if small.is_exact.any() and not small.noise_is_known:
        raise InputError("The smaller fit is already exact, so there is only rounding left to explain.")
    gain = (small.residual_norm / large.residual_norm) ** 2 - 1
    if (
        not (extra := large.rank - small.rank)
        or (gain < -1e-6).any()
        or not (nested or is_nested(small, large))
    ):
        raise InputError(
            "Neither fit is a special case of the other. Compare their aic, or "
            "if the columns' values make it one, pass nested=True."
        )
    if large.noise_is_known:
        fall = np.maximum(small.chi_squared - large.chi_squared, 0)
        return FTest(large.shaped(fall / extra), large.shaped(chdtrc(extra, fall)), (extra, np.inf))
    if not (freedom := large.rows - large.rank):
        raise InputError("The larger fit has as many terms as rows, which leaves no noise to test against.")
    statistic = np.maximum(gain, 0) * freedom / extra
    return FTest(large.shaped(statistic), large.shaped(fdtrc(extra, freedom, statistic)), (extra, freedom))


def _check_same_rows(small: FittedModel, large: FittedModel) -> None:
    if small.rows != large.rows:
        raise InputError(
            f"The fits have {small.rows:,} and {large.rows:,} rows. Drop incomplete rows first, so that both "
            f"have the same."
        )
    weights = [
        (fit.weight, fit.root_weight, fit.response.weight_scale.logs + fit.rows) for fit in (small, large)
    ]
    alike = small.design.offset == large.design.offset or small.targets != large.targets
    comparable = alike and small.r_squared_kind == large.r_squared_kind
    if (
        (small.weighting, len(small.targets)) != (large.weighting, len(large.targets))
        or not np.allclose(weights[0], weights[1], rtol=1e-9, atol=0)
        or (alike and not np.allclose(small.target_norm, large.target_norm, rtol=1e-9, atol=0))
        or (comparable and not np.allclose(small.total_norm, large.total_norm, rtol=1e-6, atol=0))
    ):
        raise InputError("The fits differ in their targets or their weights.")


def is_nested(small: FittedModel, large: FittedModel) -> bool:
    """Whether, at random points in the range of the data, the large model can draw every curve of the small.

    Columns of arrays have no names to match, so there it can only be assumed.
    """
    ours, theirs = small.design, large.design
    if not (ours.labelled and theirs.labelled) and ours.inputs and ours.inputs != theirs.inputs:
        return True
    if not (set(ours.inputs) <= set(theirs.inputs) and _absorbed(small) <= _absorbed(large)):
        return False
    table = random_rows(theirs, large.ranges, 2 * len(large.names) + 50, ours.categories)
    (inner, values), (outer, other) = _curves(small, table), _curves(large, table)
    if (
        large.redundant
    ):  # On other rows than the data's, the terms that were left out add to what it can draw.
        outer = large.predictor.scaling.apply(theirs.columns(table.only(large.inputs), True))
        outer = np.vstack([outer, np.ones((int(theirs.intercept), table.rows))])
    outer = np.vstack([outer, np.ones((int(bool(theirs.absorbed)), table.rows))])
    wanted = np.vstack([inner, values - other]).T
    usable = np.isfinite(wanted).all(axis=1) & np.isfinite(outer).all(axis=0)
    wanted, outer = wanted[usable], outer.T[usable]
    left = wanted - outer @ np.linalg.lstsq(outer, wanted)[0]
    rounding = 1e-13 * np.append(np.zeros(len(inner)), abs(values[:, usable]).max(axis=1, initial=0))
    return bool((abs(left) <= 1e-6 * abs(wanted).max(axis=0, initial=0) + rounding).all())


def _absorbed(fit: FittedModel) -> set[str]:
    return set(fit.design.absorbed_labels)


def _curves(fit: FittedModel, table: Table) -> tuple[Array, Array]:
    """The ways that the curve could move, and where it is but for any absorbed effects."""
    projection, table = Projection.of(fit), table.only(fit.inputs)
    columns = fit.design.columns(table, projection.precise)
    return projection.directions(columns), replace(fit.predictor, effects=None).evaluate(table)[0].T
