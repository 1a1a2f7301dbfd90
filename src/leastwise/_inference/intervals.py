"""How far a fitted curve, or a new observation, may lie from a prediction."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._errors import InputError, listing
from .._model.estimates import Estimates
from .._numerics.dense import product
from .._numerics.double_double import rounded
from .._numerics.jit import Array
from .._sources.rows import Rows
from .._sources.source import blocks
from .._sources.table import Table
from .._sources.threads import ordered_map
from .projection import Projection, squared_lengths

KINDS = ("prediction", "confidence")


@dataclass(frozen=True)
class Band:
    """Half the width of an interval, as a function of the inputs."""

    fit: Estimates
    projection: Projection
    multiple: float  # Of a standard error.

    @staticmethod
    def of(fit: Estimates, level: float) -> Band:
        multiple = fit.multiple(level)
        return Band(fit, Projection.of(fit), multiple)

    def reach(self, table: Table, variances: Array | float) -> Array:
        """(rows, targets), where new rows add these `variances`, in units of that of a row of weight 1."""
        fit, projection, design = self.fit, self.projection, self.fit.curve.design
        reach, variances = np.empty((table.rows, len(fit.responses))), np.broadcast_to(variances, table.rows)
        units = fit.curve.scaling.target_scale  # The squares of the user's own could overflow.
        noise, scatter = (fit._noise * units) ** 2, (fit.row_noise * units) ** 2

        @np.errstate(all="ignore")
        def fill(index: slice) -> None:
            directions = projection.directions(design.columns(table.take(index), projection.precise))
            if fit._sandwich:
                roots = fit._sandwich.roots * units[:, None, None]
                squares = np.array([squared_lengths(product(root.T, directions)) for root in roots]).T
            else:
                squares = squared_lengths(directions)[:, None] * noise
            reach[index] = np.sqrt(squares + variances[index, None] * scatter) * (self.multiple / units)

        for _ in ordered_map(fill, blocks(table.rows, len(design.names), 4 * design.width)):
            pass
        return reach


def check_kind(fit: Estimates, kind: str) -> None:
    if kind not in KINDS:
        raise InputError(f"kind must be one of {listing(KINDS)}, not {kind!r}.")
    if kind == "prediction" and fit.loss:
        raise InputError(
            f"{fit.loss!r} sets the outliers aside, so it cannot say where new rows fall. "
            f'Use kind="confidence", or fit two quantiles.'
        )


def new_variances(fit: Estimates, rows: Rows, sigma: bool) -> Array | float:
    """Of new rows with these weights or sigmas, or else of the fitted rows' mean weight."""
    if rows.weights is None:
        return fit.rows / fit._weight
    if fit.weighting == "none":
        raise InputError(
            "The fit had no weights or sigma, so those of new rows have nothing to compare with."
        )
    rows.with_weight(sigma)  # It names a bad one.
    given = rounded(rows.weights.numbers())[0]
    with np.errstate(divide="ignore"):
        return (given * fit._root_weight) ** 2 if sigma else fit._root_weight / given * fit._root_weight


def interval(band: Band, kind: str, rows: Rows, sigma: bool) -> Array:
    """(rows, 3, targets): the prediction, the lower end and the upper, which are infinite if it is open."""
    values, open_rows = band.fit.curve.checked(rows.x)
    reach = band.reach(rows.x, new_variances(band.fit, rows, sigma) if kind == "prediction" else 0)
    reach[open_rows] = np.inf
    found = np.empty((3, *values.shape))
    found[0] = values
    np.subtract(values, reach, out=found[1])
    np.add(values, reach, out=found[2])
    return found.transpose(1, 0, 2)
