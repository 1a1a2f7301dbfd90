"""Confidence and prediction intervals.

For a row with the orthonormal coordinates z, and the middle N of the covariance, half the width is
t·√(‖Nᵀz‖² + v), where v is 0 for the curve itself, and the row's own variance for a new observation.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._data.dataset import Rows, blocks
from .._data.table import Table
from .._errors import InputError, listing
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .._kernels.threads import ordered_map
from .leverage import Projection
from .model import FittedModel
from .new_rows import row_variances
from .original import interval_in_original_units

KINDS = ("prediction", "confidence")


@dataclass(frozen=True)
class Band:
    """Half the width of an interval, as a function of the inputs."""

    fit: FittedModel
    projections: list[Projection]  # One for all the targets, or one for each.
    noise: Array  # What their lengths are in units of. Like `scatter`, it is a variance of a scaled target.
    scatter: Array  # (targets, 1 or 2): within the fitted dates and, if it is more there, beyond them.
    critical_value: Array | float  # Of a standard error.

    @staticmethod
    def of(fit: FittedModel, level: float) -> Band:
        fit.refuse_if_absorbed("An interval for a row")
        critical_value, projection, units = (
            fit.critical_value(level),
            Projection.of(fit),
            fit.predictor.scaling.target_scale,
        )
        projections, noise = [projection], (fit.noise * units) ** 2
        if fit.covariance.sandwich:
            projections = [
                projection.times(root) for root in fit.covariance.sandwich.roots * units[:, None, None]
            ]
            noise = np.ones(len(units))
        scatter = (
            fit.row_noise[None]
            if not fit.covariance.sandwich or fit.covariance.sandwich.scatter is None
            else fit.covariance.sandwich.scatter
        )
        return Band(fit, projections, noise, (scatter * units).T ** 2, critical_value)

    def half_width(self, table: Table, variances: Array | float) -> Array:
        """(rows, targets), where new rows add these `variances`, in units of that of a row of weight 1."""
        design, units = self.fit.design, self.fit.predictor.scaling.target_scale[:, None]
        half_width, precise = np.empty((len(units), table.rows)), self.projections[0].precise

        @np.errstate(all="ignore")
        def fill(index: slice) -> None:
            columns, part = self.projections[0].columns(some := table.take(index)), half_width[:, index]
            lengths = [projection.lengths(columns) for projection in self.projections]
            np.multiply(lengths if lengths[1:] else lengths[0], self.noise[:, None], out=part)
            part += self._scatter_of(some) * (
                variances[index] if isinstance(variances, np.ndarray) else variances
            )
            np.sqrt(part, out=part)
            part *= np.reshape(self.critical_value, (-1, 1)) / units

        held = design.quick_width(table) if design.plain and not precise else 4 * self.projections[0].width
        for _ in ordered_map(
            fill, blocks(table.rows, min(len(design.names), self.projections[0].width), held + 8)
        ):
            pass
        return half_width.T

    def _scatter_of(self, table: Table) -> Array:
        fit = self.fit
        if self.scatter.shape[1] == 1:
            return self.scatter
        (name,) = fit.design.dates
        (low, high), days = fit.ranges.get(name, (-np.inf, np.inf)), rounded(table[name].numbers())
        return self.scatter[:, 1 * ((days < low) | (days > high))]


def check_kind(fit: FittedModel, kind: str) -> None:
    if kind not in KINDS:
        raise InputError(f"kind must be one of {listing(KINDS)}, not {kind!r}.")
    if kind == "prediction" and fit.loss:
        raise InputError(
            f"{fit.loss!r} sets the outliers aside, so it cannot say where new rows fall. "
            f'Use kind="confidence", or fit two quantiles.'
        )


def interval(band: Band, kind: str, rows: Rows, original: bool = False) -> Array:
    """(rows, 3, targets): the prediction, the lower end and the upper, which are infinite if it is open."""
    values, open_rows = band.fit.predictor.checked(rows.x)
    half_width = band.half_width(rows.x, row_variances(band.fit, rows) if kind == "prediction" else 0)
    half_width[np.flatnonzero(open_rows)] = np.inf
    found = np.empty((3, *values.shape))
    found[0] = values
    np.subtract(values, half_width, out=found[1])
    np.add(values, half_width, out=found[2])
    found = found.transpose(1, 0, 2)
    return interval_in_original_units(band.fit.response, found) if original else found
