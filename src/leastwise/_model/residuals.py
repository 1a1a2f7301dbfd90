"""What a fit makes of each of some rows."""

import numpy as np

from .._design.variable import rows_of
from .._numerics.double_double import rounded
from .._numerics.jit import ROUNDOFF, Array
from .._sources.rows import Rows
from .estimates import Estimates
from .matching import conformed_rows
from .new_rows import row_variances

DISCOUNTED = 0.5  # A row with a lower robust weight is pointed out.


def residuals(fit: Estimates, rows: Rows) -> tuple[Array, Array]:
    """And the predictions, each as (rows, targets). A row that lacks a value gets NaN."""
    predicted = np.full((rows.x.rows, len(fit.responses)), np.nan)
    (complete,) = (~rows.x.missing()).nonzero()
    predicted[complete] = fit.curve.evaluate(
        rows.x if len(complete) == rows.x.rows else rows.x.take(complete)
    )[0]
    observed = rows_of(fit.responses, rows.y)
    return rounded(observed.T - predicted), predicted


@np.errstate(all="ignore")
def robust_weights(fit: Estimates, rows: Rows) -> Array:
    left, predicted = residuals(fit, conformed_rows(fit.curve.design, fit.responses, rows))
    # Beside a scale of 0, the rounding of a prediction must not pass for an outlier.
    left[abs(left) <= 8 * ROUNDOFF * np.maximum(abs(predicted), fit.curve.sizes[1])] = 0
    if fit._standardised:
        present = np.flatnonzero(~rows.weights.missing()) if rows.weights else slice(None)
        roots = np.full(len(left), np.nan)
        roots[present] = fit._root_weight / np.sqrt(row_variances(fit, rows.take(present)))
        left *= roots[:, None]
    known, weights = np.isfinite(left), np.full(left.shape, np.nan)
    for target, scale in enumerate(np.atleast_1d(fit.scale)):
        own = known[:, target]
        weights[own, target] = fit.loss.influences(left[own, target], max(scale, 1e-150)) if fit.loss else 1
    return weights
