"""The public `f_test`."""

from typing import Any, NamedTuple

import numpy as np

from .._controls.errors import Autoregressive
from .._errors import InputError
from .._inference.nested import is_nested
from .result import Fit


class FTest(NamedTuple):
    """A small `p_value` says that the larger model fits better than chance would make it."""

    statistic: Any
    p_value: Any
    df: tuple[int, float]  # With `sigma`, the second is infinite, and this is the test of the fall in χ².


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
    from scipy.special import chdtrc, fdtrc

    for fit in (first, second):
        if not isinstance(fit, Fit):
            raise InputError(f"f_test takes two fits, not {type(fit).__name__}.")
        if isinstance(fit.errors, Autoregressive):
            raise InputError(
                "The noise is serially correlated, so the F test would find effects that are not there. "
                "Use the terms' p values, or Forward folds. To test anyway, fit with errors=Independent()."
            )
        if other := fit.loss or fit.solver or (fit._sandwich and fit.errors):
            raise InputError(f"The F test is for direct least squares with plain errors, not with {other!r}.")
        if fit.biased.any():
            raise InputError(f"The F test does not hold here: {fit.why_no_errors}. Compare them with select.")
    small, large = sorted([first, second], key=lambda fit: fit.rank)
    _check_same_rows(small, large)
    if small._is_exact.any() and not small.noise_is_known:
        raise InputError("The smaller fit is already exact, so there is only rounding left to explain.")
    gain = (small._residual_norm / large._residual_norm) ** 2 - 1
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
        fall = np.maximum(np.atleast_1d(small.chi_squared - large.chi_squared), 0)
        return FTest(large.shaped(fall / extra), large.shaped(chdtrc(extra, fall)), (extra, np.inf))
    if not (freedom := large.residual_df):
        raise InputError("The larger fit has as many terms as rows, which leaves no noise to test against.")
    statistic = np.maximum(gain, 0) * freedom / extra
    return FTest(large.shaped(statistic), large.shaped(fdtrc(extra, freedom, statistic)), (extra, freedom))


def _check_same_rows(small: Fit, large: Fit) -> None:
    if small.rows != large.rows:
        raise InputError(
            f"The fits have {small.rows:,} and {large.rows:,} rows. Drop incomplete rows first, so that both "
            f"have the same."
        )
    weights = [(fit._weight, fit._root_weight, fit._log_weight + fit.rows) for fit in (small, large)]
    comparable = small.r_squared_kind == large.r_squared_kind
    if (
        (small.weighting, len(small.targets)) != (large.weighting, len(large.targets))
        or not np.allclose(weights[0], weights[1], rtol=1e-9, atol=0)
        or not np.allclose(small._plain_norm, large._plain_norm, rtol=1e-9, atol=0)
        or (comparable and not np.allclose(small._total_norm, large._total_norm, rtol=1e-6, atol=0))
    ):
        raise InputError("The fits differ in their targets or their weights.")
