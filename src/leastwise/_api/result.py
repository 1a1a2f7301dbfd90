"""What `fit` returns."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from .._data.column import is_single_value
from .._data.convert import labels_of_rows, source_of
from .._data.dask_store import by_partition, is_dask_frame
from .._data.dataset import Rows
from .._data.gpu import check_one_device, like_input, naming_a_full_device, on_cpu
from .._errors import InputError
from .._inference.intervals import Band, check_kind, interval
from .._inference.matching import as_new, conformed, matched_inputs
from .._inference.model import Estimates
from .._inference.new_rows import fitted_rows, new_rows, observed_rows, robust_weights
from .._inference.predictor import predicted_or_nan
from .._output import records as frames
from .._output import saving
from .._output.blocks import Blocks, Shown
from .._output.equation import equation
from .._output.languages import export
from .._output.saved_models import fit_record
from .._output.summary import summary
from .._problem.checks import weights_or_sigma
from .diagnose import Diagnostics, diagnose
from .invert import Inversion, invert

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class Fit(Estimates, Shown):
    """A fitted model: a small, frozen value that holds no rows.

    With a 2-D y, each number below gains a last axis, with one entry per target. A number that the
    data do not define is NaN.

    Attributes
    ----------
    coef, names
        The coefficients in the user's variables and units: the intercept first, powers ascending.
    stderr, cov, t_values, p_values
        Their standard errors and covariance, and two-sided tests of their being 0.
    errors
        As given, with the lags that `NeweyWest` chose; or `Autoregressive`, with the order of the serial
        correlation that was found and allowed for.
    log_likelihood, aic, bic
        For normal noise. They count `effective_df` parameters, and not the noise's variance.
    chi_squared, chi_squared_p
        With `sigma`, Σ (r / sigma)², and the chance that the noise alone would give more.
    residual_sd, residual_df
        √(Σ w r² / residual_df), and rows − effective_df.
    r_squared, r_squared_kind
        1 − Σ w r² / Σ w (y − ȳ)², "centred"; without an intercept ȳ is 0, "uncentred".
    train_loss
        Σ w r² / Σ w, or the same mean of another loss.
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
    method, origin
        How the fit was computed and, for a file, how that was read.
    inputs, targets, units
        The names of the columns of x and of y, and the unit of each input that holds dates or durations.
    ranges
        The lowest and highest value of each numeric input, in that unit.
    """

    def predict(self, x: Any, missing: Literal["raise", "nan"] = "raise") -> Any:
        """f(x), of shape (rows,) or (rows, targets). One number in gives one number out.

        A frame or dict is matched to `inputs` by name, and an array by position. A 1-D array is one
        row if the model has several inputs. Warns with `RankWarning` if the data do not determine a
        prediction. CuPy, PyTorch or a Dask array in gives the same out, on the same device. A Dask frame
        gives a Dask series that is aligned with it. A row that lacks a value, or has a level that the fit
        never saw, is an error or, with `missing="nan"`, gets NaN.
        """
        if missing not in ("raise", "nan"):
            raise InputError(f'missing must be "raise" or "nan", not {missing!r}.')
        if is_dask_frame(x):
            matched_inputs(self.curve.design, x._meta)  # A missing column is an error now, not on computing.
            return by_partition(partial(self.predict, missing=missing), self.targets, self.single, x)
        curve, table = self.curve, matched_inputs(self.curve.design, as_new(self.curve.design, x))
        predict = curve.predict if missing == "raise" else partial(predicted_or_nan, curve)
        if table.parts:
            source = source_of(Rows(table, table.only(())))
            return self.shaped(
                source.stacked(lambda rows: predict(conformed(curve.design, rows.x)), self._row_shape)
            )
        check_one_device(x=table)
        with naming_a_full_device():
            values = predict(conformed(curve.design, table if missing == "raise" else on_cpu(table)))
        if is_single_value(x) and len(values) == 1:
            return self.shaped(values[0])
        return like_input(values.T[0] if self.single else values, x)

    def interval(
        self,
        x: Any,
        kind: Literal["prediction", "confidence"] = "prediction",
        level: float = 0.95,
        *,
        weights: Any = None,
        sigma: Any = None,
    ) -> tuple[Any, Any]:
        """(lower, upper) for a new observation at each row of x or, with "confidence", for f(x) itself.

        For a weighted fit, give the new rows' `weights` or `sigma`. By default they follow from the column
        or the expression that was named in fitting.
        """
        check_kind(self, kind)
        role, given = weights_or_sigma(weights, sigma)
        if is_dask_frame(x) and (
            is_dask_frame(given) or given is None or is_single_value(given) or isinstance(given, dict)
        ):
            matched_inputs(self.curve.design, x._meta)

            def end(side: int, rows: Any, own: Any = given) -> Any:
                return self.interval(rows, kind, level, **{role: own})[side]

            frames = [x, *[given] * is_dask_frame(given)]
            lower, upper = (by_partition(partial(end, k), self.targets, self.single, *frames) for k in (0, 1))
            return lower, upper
        band, rows = Band.of(self, level), new_rows(self, x, weights, sigma)

        def of_rows(rows: Rows) -> Any:
            return interval(band, kind, rows._replace(x=conformed(self.curve.design, rows.x)))

        found = source_of(rows).stacked(of_rows, (3, *self._row_shape))
        found = found[0] if is_single_value(x) and rows.x.rows == 1 else found
        return self.shaped(found[..., 1, :]), self.shaped(found[..., 2, :])

    def invert(
        self,
        y: Any,
        level: float = 0.95,
        *,
        repeats: float = 1,
        within: tuple[Any, Any] | None = None,
        given: Any = None,
        weights: Any = None,
        sigma: Any = None,
    ) -> Inversion:
        """(x, lower, upper): where the curve has each y, and the x around it whose prediction intervals do.

        y is on the scale of `predict`. No solution, or several, is an `InputError`.

        Parameters
        ----------
        repeats
            How many readings each y is the mean of. With infinity, y is exact.
        within : (low, high), optional
            Where to search. By default it is the range of the data, and 5% more for a y not reached there.
        given : dict, optional
            The values of all the other inputs, and of any other column that the weights follow from.
        weights, sigma
            Of one reading. By default the expression that was named in fitting is evaluated at each x.

        Examples
        --------
        >>> import leastwise as lw
        >>> line = lw.fit([0, 1, 2, 3], [0.1, 2.0, 3.9, 6.0])
        >>> [round(x, 3) for x in line.invert(3)]
        [1.5, 1.309, 1.691]
        """
        return invert(self, y, level, repeats, within, given, weights, sigma)

    def diagnose(self, x: Any, y: Any = None, *, weights: Any = None, sigma: Any = None) -> Diagnostics:
        """Residuals, leverages and Cook's distances of the rows that were fitted, which it needs again.

        Pass them as for `plot`, with the same `weights` or `sigma` unless those were named or an expression.
        """
        return diagnose(self, fitted_rows(self, x, y, weights, sigma), labels_of_rows(x, y))

    def report(
        self, x: Any, y: Any = None, *, path: str | os.PathLike[str], weights: Any = None, sigma: Any = None
    ) -> None:
        """Write one self-contained HTML page. The other arguments are those of `diagnose`."""
        from .._output.page import write_page

        write_page(Path(path), self, fitted_rows(self, x, y, weights, sigma), None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As JSON with no rows, for `load`. A failed write leaves the old file whole."""
        saving.write(path, "fit", fit_record(self))

    def export(self, to: Literal["c", "python", "excel", "sql", "latex"], *, name: str = "predict") -> str:
        """The model as source text, in the well-scaled form of `equation`. A function gets this `name`."""
        return export(self, to, name)

    def to_frame(self) -> Any:
        """A pandas frame with a row for each term, and for each target if there are several."""
        return frames.of_fit(self)

    def robust_weights(self, x: Any, y: Any = None, *, weights: Any = None, sigma: Any = None) -> Any:
        """How much the loss lets each row count: 1 on the curve, falling towards 0 for an outlier.

        The arguments are those of `diagnose`, for any rows. A row that lacks a value gets NaN.
        """
        given = weights_or_sigma(weights, sigma)[1]
        if (
            is_dask_frame(x)
            and (y is None or is_dask_frame(y))
            and isinstance(given, str | dict | float | int | None)
        ):
            of_rows = partial(self.robust_weights, weights=weights, sigma=sigma)
            return by_partition(of_rows, self.targets, self.single, x, *[y] * (y is not None))
        source = source_of(observed_rows(self, x, y, weights, sigma))
        return self.shaped(source.stacked(partial(robust_weights, self), self._row_shape))

    @property
    def _row_shape(self) -> tuple[int]:
        return (len(self.responses),)

    @property
    def equation(self) -> str:
        """The model as arithmetic that reproduces `predict`, a line per target. `**` is a power."""
        return "\n".join(equation(self, target) for target in range(len(self.responses)))

    def plot(
        self,
        x: Any,
        y: Any = None,
        *,
        until: Any = None,
        ax: Axes | None = None,
        path: str | os.PathLike[str] | None = None,
    ) -> Figure:
        """Draw the points, the curve and its band, or predicted against observed for several inputs.

        Pass `x` and `y`, or one table that holds both. The figure is drawn on `ax` if given, and saved
        to `path` if given. With neither, it is a new pyplot figure. The curve goes on `until`
        a number or a date beyond the data.
        """
        from .._output.plot import plot_fits

        return plot_fits([self], ["fit"], x, y, ax, path, until)

    def plot_history(self, *, ax: Axes | None = None, path: str | os.PathLike[str] | None = None) -> Figure:
        """Draw the training loss of SGD against its updates. `ax` and `path` are as for `plot`."""
        from .._output.plot import plot_history

        return plot_history(self, ax, path)

    def _blocks(self) -> Blocks:
        return summary(self)
