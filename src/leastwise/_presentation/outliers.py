"""The rows that a robust loss discounts, as text."""

from typing import Any

import numpy as np

from .._controls.losses import Quantile
from .._errors import counted
from .._model.estimates import Estimates
from .._model.matching import matched_rows
from .._model.residuals import DISCOUNTED, robust_weights
from .._sources.table import Table
from .summary import printable

_MOST_SHOWN = 5
_MOST_LISTED = 1000


def discounts(fit: Estimates) -> bool:
    """A quantile counts every row by its side alone, so it singles none out."""
    return fit.loss is not None and not isinstance(fit.loss, Quantile)


def downweighted(fit: Estimates, data: Table) -> list[dict[str, Any]]:
    """The lowest weights under 1, for any target, lowest first."""
    return _lowest(_weights(fit, data), data, 1, _MOST_LISTED)


def outliers(fit: Estimates, data: Table) -> str:
    weights = _weights(fit, data)
    count = int((weights < DISCOUNTED).sum())
    lines = [
        f"  {row['weight']:.3f} in {row['place']}" for row in _lowest(weights, data, DISCOUNTED, _MOST_SHOWN)
    ]
    heading = f"The loss gives a weight below {DISCOUNTED} to {counted(count, 'row')}{':' if count else '.'}"
    return "\n".join(map(printable, [heading, *lines, *["  ..."] * (count > _MOST_SHOWN)]))


def _weights(fit: Estimates, data: Table) -> Any:
    with np.errstate(all="ignore"):
        return robust_weights(fit, matched_rows(fit.curve.design, fit.responses, data, None)).min(axis=1)


def _lowest(weights: Any, data: Table, below: float, most: int) -> list[dict[str, Any]]:
    rows = [row for row in weights.argsort(kind="stable")[:most].tolist() if weights[row] < below]
    return [{"row": row, "place": data.place(row), "weight": float(weights[row])} for row in rows]
