"""What `fit` returns."""

from __future__ import annotations

import os
from functools import partial
from typing import TYPE_CHECKING, Any

from .._model.estimates import Estimates
from .._model.matching import conformed, matched_inputs, matched_rows
from .._model.residuals import robust_weights
from .._presentation.equation import equation
from .._presentation.summary import summary
from .._sources.column import is_single_value
from .._sources.partitioned import source_of
from .._sources.rows import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Fit(Estimates):
    """A fitted model: a small, frozen value that holds no rows.

    With a 2-D y, each number below gains a last axis, with one entry per target. A number that the
    data do not define is NaN.

    Attributes
    ----------
    coef, names
        The coefficients in the user's variables and units: the intercept first, powers ascending.
    stderr, cov, t_values, p_values
        Their standard errors and covariance, and two-sided tests of their being 0.
    residual_sd, residual_df
        √(Σ w r² / residual_df), and rows − effective_df.
    r_squared, r_squared_kind
        1 − Σ w r² / Σ w (y − ȳ)², "centred"; without an intercept ȳ is 0, "uncentred".
    train_loss
        Σ w loss(r) / Σ w.
    loss, scale
        As given, and for a loss other than the square, the robust scale of the residuals.
    solver, converged, passes
        As given; whether an iteration reached the answer; and its passes or rounds, 0 if there was none.
    history, updates
        For SGD, the training loss before the first pass and after each, and the updates made by then.
    penalty, constraint, effective_df
        As given, and the trace of the hat matrix. A penalty, principal components, and a ball or bound
        that acts all bias the coefficients, so their standard errors are NaN.
    equivalent_strength, at_bound
        The strength of the ridge that does what a `Ball` did, and which coefficients `Bounds` hold.
    rank, redundant
        The number of independent terms, and the names of those that the data do not determine.
    rows, rows_dropped
        The rows used, and those left out for a missing value.
    digits
        A cautious estimate, at most 15, of the correct digits in the worst coefficient, beside exact
        arithmetic on the numbers passed in.
    method
        How the fit was computed.
    inputs, targets, units
        The names of the columns of x and of y, and the unit of each input that holds dates or durations.
    """

    def predict(self, x: Any) -> Any:
        """f(x), of shape (rows,) or (rows, targets). One number in gives one number out.

        A frame or dict is matched to `inputs` by name, and an array by position. A 1-D array is one
        row if the model has several inputs. Warns with `RankWarning` if the data do not determine a
        prediction. Dask in gives a Dask array out.
        """
        curve, table = self.curve, matched_inputs(self.curve.design, x)
        if table.parts:
            source = source_of(Rows(table, table.only(())))
            return self.shaped(
                source.stacked(lambda rows: curve.predict(conformed(curve.design, rows.x)), self._row_shape)
            )
        values = curve.predict(conformed(curve.design, table))
        return self.shaped(values[0] if is_single_value(x) and len(values) == 1 else values)

    def robust_weights(self, x: Any, y: Any = None) -> Any:
        """How much the loss lets each row count: 1 on the curve, falling towards 0 for an outlier.

        Pass `x` and `y`, or one table that holds both. A row that lacks a value gets NaN.
        """
        source = source_of(matched_rows(self.curve.design, self.responses, x, y))
        return self.shaped(source.stacked(partial(robust_weights, self), self._row_shape))

    @property
    def _row_shape(self) -> tuple[int]:
        return (len(self.responses),)

    @property
    def equation(self) -> str:
        """The model as arithmetic that reproduces `predict`, a line per target. `**` is a power."""
        return "\n".join(equation(self, target) for target in range(len(self.responses)))

    def plot(
        self, x: Any, y: Any = None, *, ax: Axes | None = None, path: str | os.PathLike[str] | None = None
    ) -> Figure:
        """Draw the points and the curve, or predicted against observed for several inputs.

        Pass `x` and `y`, or one table that holds both. The figure is drawn on `ax` if given, and saved
        to `path` if given. With neither, it is a new pyplot figure.
        """
        from .._presentation.plot import plot_fits

        return plot_fits([self], ["fit"], x, y, ax, path)

    def plot_history(self, *, ax: Axes | None = None, path: str | os.PathLike[str] | None = None) -> Figure:
        """Draw the training loss of SGD against its updates. `ax` and `path` are as for `plot`."""
        from .._presentation.plot_history import plot_history

        return plot_history(self, ax, path)

    def __repr__(self) -> str:
        return summary(self)
