"""A fit as plain data, ready for JSON."""

from typing import Any

import numpy as np

from .._model.estimates import Estimates
from .equation import equation

_DESCRIPTIONS = ("targets", "inputs", "units", "names", "redundant", "r_squared_kind", "weighting", "method")
_COUNTS = ("rank", "rows", "rows_dropped", "residual_df", "digits")
_NUMBERS = ("coef", "stderr", "t_values", "p_values", "residual_sd", "r_squared", "train_loss")
_MOST_TERMS_WITH_COV = 1000


def record(fit: Estimates) -> dict[str, Any]:
    """The attributes by name. Arrays are lists, and a number that is not finite is None."""
    numbers = (*_NUMBERS, "cov") if len(fit.names) <= _MOST_TERMS_WITH_COV else _NUMBERS
    return {
        "equation": "\n".join(equation(fit, target) for target in range(len(fit.targets))),
        **{name: getattr(fit, name) for name in _DESCRIPTIONS + _COUNTS},
        **{name: _finite(np.asarray(getattr(fit, name))) for name in numbers},
    }


def _finite(values: Any) -> Any:
    return np.where(np.isfinite(values), values, np.array(None)).tolist()
