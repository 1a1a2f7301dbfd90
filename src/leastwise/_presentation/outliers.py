"""The rows that a robust loss discounts, as text."""

from typing import Any

from .._controls.losses import Quantile
from .._errors import counted
from .._model.estimates import Estimates
from .._model.new_rows import observed_rows
from .._model.residuals import DISCOUNTED, robust_weights
from .._sources.partitioned import source_of
from .._sources.rows import Rows
from .blocks import printable

_MOST_SHOWN = 5
_MOST_LISTED = 1000

Lowest = tuple[int, list[tuple[float, str]]]  # How many weights are low, and the lowest with their places.


def discounts(fit: Estimates) -> bool:
    """A quantile counts every row by its side alone, so it singles none out."""
    return fit.loss is not None and not isinstance(fit.loss, Quantile)


def downweighted(fit: Estimates, data: object) -> list[dict[str, Any]]:
    """The lowest weights under 1, for any target, lowest first."""
    return [{"place": place, "weight": weight} for weight, place in _lowest(fit, data, 1, _MOST_LISTED)[1]]


def outliers(fit: Estimates, data: object) -> str:
    count, lowest = _lowest(fit, data, DISCOUNTED, _MOST_SHOWN)
    lines = [f"  {weight:.3f} in {place}" for weight, place in lowest]
    heading = f"The loss gives a weight below {DISCOUNTED} to {counted(count, 'row')}{':' if count else '.'}"
    return "\n".join(map(printable, [heading, *lines, *["  ..."] * (count > _MOST_SHOWN)]))


def _lowest(fit: Estimates, data: object, below: float, most: int) -> Lowest:
    def of_rows(rows: Rows) -> Lowest:
        weights = robust_weights(fit, rows).min(axis=1)
        (low,) = (weights < below).nonzero()
        chosen = low[weights[low].argsort(kind="stable")[:most]].tolist()
        return len(low), [(float(weights[row]), rows.x.place(row)) for row in chosen]

    def merge(ours: Lowest, theirs: Lowest) -> Lowest:
        return ours[0] + theirs[0], sorted(ours[1] + theirs[1], key=lambda pair: pair[0])[:most]

    source = source_of(observed_rows(fit, data, None), drop_missing=True, sigma=fit.weighting == "sigma")
    return source.reduce(of_rows, held=fit.curve.design.width + 8, merge=merge)
