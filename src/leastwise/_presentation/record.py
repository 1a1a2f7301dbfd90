"""Results as plain data, ready for JSON."""

from typing import Any

import numpy as np

from .._model.comparison import Comparison
from .._model.estimates import Estimates
from .._model.many import NUMBERS, GroupEstimates
from .equation import equation

_DESCRIPTIONS = (
    "targets",
    "inputs",
    "units",
    "names",
    "redundant",
    "r_squared_kind",
    "weighting",
    "method",
    "origin",
)
_CHOICES = ("penalty", "constraint", "loss", "solver", "errors")
_COUNTS = ("rank", "rows", "rows_dropped", "digits", "converged", "passes")
_NUMBERS = ("coef", "stderr", "t_values", "p_values", "residual_sd", "residual_df", "r_squared", "train_loss")
_LIKELIHOODS = ("log_likelihood", "aic", "bic", "chi_squared", "chi_squared_p")
_EFFECTS = ("effective_df", "equivalent_strength", "at_bound", "scale", "history", "updates")
_LOSSES = ("loss", "loss_se", "train_loss", "target_loss", "effective_df", "best_index", "lowest_index")
_MOST_TERMS_WITH_COV = 1000


def record(fit: Estimates) -> dict[str, Any]:
    """The attributes by name. Arrays are lists, and a number that is not finite is None."""
    numbers = _NUMBERS + _LIKELIHOODS + _EFFECTS + ("cov",) * (len(fit.names) <= _MOST_TERMS_WITH_COV)
    return {
        "equation": "\n".join(equation(fit, target) for target in range(len(fit.targets))),
        **{name: getattr(fit, name) for name in _DESCRIPTIONS + _COUNTS},
        "ranges": {name: list(ends) for name, ends in fit.ranges.items()},
        **{name: _finite(np.asarray(getattr(fit, name))) for name in numbers},
        **{name: getattr(fit, name) and str(getattr(fit, name)) for name in _CHOICES},
    }


def choice_record(choice: Comparison) -> dict[str, Any]:
    return {
        "candidates": list(map(str, choice.candidates)),
        "settings": {name: np.array(values).tolist() for name, values in choice.settings},
        **{name: _finite(np.asarray(getattr(choice, name))) for name in _LOSSES},
        **{
            name: getattr(choice, name)
            for name in ("unsupported", "rule", "measure", "edge", "caution", "rows", "targets")
        },
        "cv": repr(choice.cv),
    }


def groups_record(fits: GroupEstimates) -> dict[str, Any]:
    return {
        **{name: getattr(fits, name).tolist() for name in ("keys", "rows")},
        **{name: getattr(fits, name) for name in ("names", "targets", "rows_dropped")},
        **{name: _finite(getattr(fits, name)) for name in NUMBERS},
        "problems": {str(key): why for key, why in fits.problems.items()},
    }


def _finite(values: Any) -> Any:
    return np.where(np.isfinite(values), values, np.array(None)).tolist()
