"""How far a fitted curve, or a new observation, may lie from a prediction."""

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
from .model import Estimates
from .new_rows import row_variances

KINDS = ("prediction", "confidence")


@dataclass(frozen=True)
class Band:
    """Half the width of an interval, as a function of the inputs."""

    fit: Estimates
    projections: list[Projection]  # One for all the targets, or one for each.
    noise: Array  # What their lengths are in units of. Like `scatter`, it is a variance of a scaled target.
    scatter: Array  # (targets, 1 or 2): within the fitted dates and, if it is more there, beyond them.
    multiple: Array | float  # Of a standard error.

    @staticmethod
    def of(fit: Estimates, level: float) -> Band:
        multiple, projection, units = fit.multiple(level), Projection.of(fit), fit.curve.scaling.target_scale
        projections, noise = [projection], (fit._noise * units) ** 2
        if fit._sandwich:
            projections = [projection.times(root) for root in fit._sandwich.roots * units[:, None, None]]
            noise = np.ones(len(units))
        scatter = (
            fit.row_noise[None]
            if not fit._sandwich or fit._sandwich.scatter is None
            else fit._sandwich.scatter
        )
        return Band(fit, projections, noise, (scatter * units).T ** 2, multiple)

    def reach(self, table: Table, variances: Array | float) -> Array:
        """(rows, targets), where new rows add these `variances`, in units of that of a row of weight 1."""
        design, units = self.fit.curve.design, self.fit.curve.scaling.target_scale[:, None]
        reach, precise = np.empty((len(units), table.rows)), self.projections[0].precise

        @np.errstate(all="ignore")
        def fill(index: slice) -> None:
            columns, own = design.columns(some := table.take(index), precise), reach[:, index]
            lengths = [projection.lengths(columns) for projection in self.projections]
            np.multiply(lengths if lengths[1:] else lengths[0], self.noise[:, None], out=own)
            own += self._scatter_of(some) * (
                variances[index] if isinstance(variances, np.ndarray) else variances
            )
            np.sqrt(own, out=own)
            own *= np.reshape(self.multiple, (-1, 1)) / units

        held = design.quick_width(table) if design.plain and not precise else 4 * design.width
        for _ in ordered_map(fill, blocks(table.rows, len(design.names), held + 8)):
            pass
        return reach.T

    def _scatter_of(self, table: Table) -> Array:
        fit = self.fit
        if self.scatter.shape[1] == 1:
            return self.scatter
        (name,) = (
            name for name, kind in zip(fit.inputs, fit.curve.design.kinds, strict=True) if kind.is_date
        )
        (low, high), days = fit.ranges.get(name, (-np.inf, np.inf)), rounded(table[name].numbers())
        return self.scatter[:, 1 * ((days < low) | (days > high))]


def check_kind(fit: Estimates, kind: str) -> None:
    if kind not in KINDS:
        raise InputError(f"kind must be one of {listing(KINDS)}, not {kind!r}.")
    if kind == "prediction" and fit.loss:
        raise InputError(
            f"{fit.loss!r} sets the outliers aside, so it cannot say where new rows fall. "
            f'Use kind="confidence", or fit two quantiles.'
        )


def interval(band: Band, kind: str, rows: Rows) -> Array:
    """(rows, 3, targets): the prediction, the lower end and the upper, which are infinite if it is open."""
    values, open_rows = band.fit.curve.checked(rows.x)
    reach = band.reach(rows.x, row_variances(band.fit, rows) if kind == "prediction" else 0)
    reach[np.flatnonzero(open_rows)] = np.inf
    found = np.empty((3, *values.shape))
    found[0] = values
    np.subtract(values, reach, out=found[1])
    np.add(values, reach, out=found[2])
    return found.transpose(1, 0, 2)
