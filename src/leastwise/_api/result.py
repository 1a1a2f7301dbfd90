"""What `fit` returns."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np

from .._data.column import is_single_value
from .._data.convert import dataset_of, labels_of_rows
from .._data.dask_store import by_partition, is_dask_frame, without_rows
from .._data.dataset import Rows
from .._data.gpu import check_one_device, like_input, naming_a_full_device, on_cpu
from .._data.table import Table
from .._inference.covariance import Errors
from .._inference.intervals import Band, check_kind, interval
from .._inference.matching import conformed, matched_inputs, needed_inputs
from .._inference.model import FittedModel
from .._inference.new_rows import fitted_rows, new_rows, observed_rows, robust_weights
from .._inference.original import in_original_units, original_names
from .._inference.predictor import predicted_or_nan
from .._inference.wald import overall
from .._kernels.double_double import DD
from .._kernels.float64 import Array, PerTarget
from .._output import records, saving
from .._output.blocks import Blocks, Shown
from .._output.equation import equation
from .._output.languages import export
from .._output.summary import summary
from .._problem.checks import weights_or_sigma
from .._problem.constraints import Constraint
from .._problem.losses import BaseLoss
from .._problem.penalties import Penalty
from .._problem.sgd_options import SGD, EarlierFit
from .._public import public
from .arguments import check_missing
from .diagnose import Diagnostics, diagnose
from .hypotheses import Anova, FTest, anova_of, for_each_target, test_of, vif_of
from .invert import Inversion, invert
from .means import Means, means_of
from .questions import Estimate, Extremum, derivative_of, estimate_of, extremum_of, integral_of

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class _FromModel[Value]:
    """A read-only attribute of a `Fit`, which its model has under the same name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, fit: Fit | None, owner: type) -> Value:
        return cast(Value, self if fit is None else fit._model.shown(self._name))


@public
@dataclass(frozen=True, eq=False, repr=False)
class Fit(Shown, EarlierFit):
    """A fitted model: a small, frozen value that holds no rows.

    With a 2-D y, each number below gains a last axis, with one entry per target. A number that the
    data do not define is NaN.

    Attributes
    ----------
    coef, names
        The coefficients in the user's variables and units: the intercept first, powers ascending.
    unknown
        The value of each unknown, by name. They are also the last of `coef`, for every target.
    selected
        The names, but for the intercept, whose coefficient is not 0 for every target.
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
    adjusted_r_squared, overall
        The same with each sum over its degrees of freedom; and the `FTest` that all but the intercept are 0.
    effects, within_r_squared
        For the categories after a bar: a dict by category of dicts by level; and the R² of what they leave.
    vif
        A dict by term: by how much the other terms inflate its variance. For a term of several columns it
        is the generalised factor, whose root of order 2·df compares with the square root of the others'.
    train_loss
        Σ w r² / Σ w, or the same mean of another loss.
    loss, scale
        As given, and for a loss other than the square, the robust scale of the residuals.
    solver, converged, passes
        As given; whether an iteration reached the answer; and its passes or rounds, 0 if there was none.
    history, updates
        For SGD, the training loss before the first pass and after each, and the updates made by then.
    penalty, constraint, effective_df
        As given, and the trace of the hat matrix. A penalty, a subset, components, and a ball or bound
        that acts all bias the coefficients, so their standard errors are NaN.
    strengths, term_df, term_p_values
        Dicts by smooth term, such as "smooth(age)": the strength of its penalty, its effective degrees of
        freedom, and the p value of its being flat. A surface has a strength for each input. A `Ridge()`
        whose strength was found is there as "ridge".
    equivalent_strength, at_bound
        The strength of the ridge that does what a `Ball` did, and which coefficients `Bounds` hold.
    rank, redundant
        The number of independent terms and absorbed levels, and the terms that the data do not determine.
    rows, target_rows, rows_dropped, weighting
        The rows that any target used, those that each did, those left out for a missing value, and whether
        they had "weights", "sigma" or "none". A row counts as often as its `counts` say.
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

    _model: FittedModel

    coef = _FromModel[Array]()
    stderr = _FromModel[Array]()
    cov = _FromModel[Array]()
    t_values = _FromModel[Array]()
    p_values = _FromModel[Array]()
    at_bound = _FromModel[Array]()
    history = _FromModel[Array]()
    updates = _FromModel[Array]()
    log_likelihood = _FromModel[PerTarget]()
    aic = _FromModel[PerTarget]()
    bic = _FromModel[PerTarget]()
    chi_squared = _FromModel[PerTarget]()
    chi_squared_p = _FromModel[PerTarget]()
    residual_sd = _FromModel[PerTarget]()
    residual_df = _FromModel[PerTarget]()
    r_squared = _FromModel[PerTarget]()
    adjusted_r_squared = _FromModel[PerTarget]()
    within_r_squared = _FromModel[PerTarget]()
    effects = _FromModel[dict[str, dict[Any, PerTarget]]]()
    train_loss = _FromModel[PerTarget]()
    scale = _FromModel[PerTarget]()
    effective_df = _FromModel[PerTarget]()
    equivalent_strength = _FromModel[PerTarget]()
    names = _FromModel[list[str]]()
    selected = _FromModel[list[str]]()
    redundant = _FromModel[list[str]]()
    inputs = _FromModel[list[str]]()
    targets = _FromModel[list[str]]()
    rank = _FromModel[int]()
    rows = _FromModel[int]()
    target_rows = _FromModel[int | Array]()
    rows_dropped = _FromModel[int]()
    passes = _FromModel[int]()
    digits = _FromModel[float]()
    converged = _FromModel[bool]()
    method = _FromModel[str]()
    origin = _FromModel[str]()
    r_squared_kind = _FromModel[Literal["centred", "uncentred"]]()
    weighting = _FromModel[Literal["none", "weights", "sigma"]]()
    errors = _FromModel[Errors | None]()
    penalty = _FromModel[Penalty | None]()
    constraint = _FromModel[Constraint | None]()
    loss = _FromModel[BaseLoss | None]()
    solver = _FromModel[SGD | None]()
    strengths = _FromModel[dict[str, PerTarget]]()
    term_df = _FromModel[dict[str, PerTarget]]()
    term_p_values = _FromModel[dict[str, PerTarget]]()
    unknown = _FromModel[dict[str, float]]()
    units = _FromModel[dict[str, str]]()
    ranges = _FromModel[dict[str, tuple[float, float]]]()

    def coef_interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """(lower, upper) for each coefficient."""
        lower, upper = map(self._model.shaped, self._model.coef_interval(level))
        return lower, upper

    def predict(self, x: Any, missing: Literal["raise", "nan"] = "raise", *, original: bool = False) -> Any:
        """f(x), of shape (rows,) or (rows, targets). One number in gives one number out.

        A frame or dict is matched to `inputs` by name, and an array by position. A 1-D array is one
        row if the model has several inputs. Warns with `RankWarning` if the data do not determine a
        prediction. CuPy, PyTorch or a Dask array in gives the same out, on the same device. A Dask frame
        gives a Dask series that is aligned with it. A row that lacks a value, or has a level that the fit
        never saw, is an error or, with `missing="nan"`, gets NaN. A lasso or a subset needs only the inputs
        of its `selected` terms. With a left side such as `log(y)`, `original` gives y itself: its median.
        """
        check_missing(missing, "nan")
        predictor = self._model.pruned.predictor
        if is_dask_frame(x):
            # A missing column is an error now, not on computing.
            needed_inputs(self._model.design, predictor.design, without_rows(x))
            return by_partition(
                partial(self.predict, missing=missing, original=original),
                self._names(original),
                self._model.response.single,
                x,
            )
        table = needed_inputs(self._model.design, predictor.design, x)
        response = self._model.response

        def predict(table: Table) -> Array:
            values = predictor.predict(table) if missing == "raise" else predicted_or_nan(predictor, table)
            return in_original_units(response, values) if original else values

        if table.parts:
            dataset = dataset_of(Rows(table, table.only(())))
            return self._model.shaped(
                dataset.stacked(lambda rows: predict(conformed(predictor.design, rows.x)), self._row_shape)
            )
        check_one_device(x=table)
        with naming_a_full_device():
            values = predict(conformed(predictor.design, table if missing == "raise" else on_cpu(table)))
        if is_single_value(x) and len(values) == 1:
            return self._model.shaped(values[0])
        return like_input(values.T[0] if response.single else response.shaped(values), x)

    def interval(
        self,
        x: Any,
        kind: Literal["prediction", "confidence"] = "prediction",
        level: float = 0.95,
        *,
        weights: Any = None,
        sigma: Any = None,
        original: bool = False,
    ) -> tuple[Any, Any]:
        """(lower, upper) for a new observation at each row of x or, with "confidence", for f(x) itself.

        For a weighted fit, give the new rows' `weights` or `sigma`. By default they follow from the column
        or the expression that was named in fitting. `original` is as for `predict`.
        """
        check_kind(self._model, kind)
        role, given = weights_or_sigma(weights, sigma)
        if is_dask_frame(x) and (
            is_dask_frame(given) or given is None or is_single_value(given) or isinstance(given, dict)
        ):
            matched_inputs(self._model.design, without_rows(x))

            def end(side: int, rows: Any, weights_given: Any = given) -> Any:
                return self.interval(rows, kind, level, original=original, **{role: weights_given})[side]

            frames = [x, *[given] * is_dask_frame(given)]
            lower, upper = (
                by_partition(partial(end, k), self._names(original), self._model.response.single, *frames)
                for k in (0, 1)
            )
            return lower, upper

        def of_part(part: FittedModel) -> Any:
            if part.why_no_intervals and not self._model.why_no_intervals:  # The other targets have theirs.
                return np.full((new_rows(part, x, weights, sigma).x.rows, 3, len(part.targets)), np.nan)
            band, rows = Band.of(part, level), new_rows(part, x, weights, sigma)
            return dataset_of(rows).stacked(
                lambda some: interval(band, kind, some._replace(x=conformed(part.design, some.x)), original),
                (3, len(part.targets)),
            )

        found = self._model.by_part(of_part)
        found = found[0] if is_single_value(x) and len(found) == 1 else found
        return self._model.shaped(found[..., 1, :]), self._model.shaped(found[..., 2, :])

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
        original: bool = False,
    ) -> Inversion:
        """(x, lower, upper): where the curve has each y, and the x around it whose prediction intervals do.

        y is on the scale of `predict`, with the same `original`. For one reading, no solution or several is
        an `InputError`. In a list, such a reading gets NaN, and its entry of `.reasons` says why.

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
        return invert(self._model, y, level, repeats, within, given, weights, sigma, original)

    def derivative(self, x: Any, order: int = 1, of: str | None = None, level: float = 0.95) -> Estimate:
        """The exact derivative of f at each row of x, with respect to the input that it is `of`.

        x is as for `predict`. `of` can be left out if there is one numeric input. For dates it is per day.

        Examples
        --------
        >>> import leastwise as lw
        >>> lw.fit([0, 1, 2, 3], [0, 1, 4, 9], basis=lw.Polynomial(2)).derivative(5).value
        10.0
        """
        return derivative_of(self._model, x, order, of, level)

    def integral(self, a: Any, b: Any, level: float = 0.95, *, given: Any = None) -> Estimate:
        """The area under f from a to b, which may be arrays. Other inputs are `given`, as for `invert`."""
        return integral_of(self._model, a, b, given, level)

    def maximum(
        self, level: float = 0.95, *, within: tuple[Any, Any] | None = None, given: Any = None
    ) -> Extremum:
        """Where f is highest in the range of the data, or `within` another, and its `height` there.

        It searches all the numeric inputs that are not `given`. Categories must be.
        """
        return extremum_of(self._model, 1, within, given, level)

    def minimum(
        self, level: float = 0.95, *, within: tuple[Any, Any] | None = None, given: Any = None
    ) -> Extremum:
        """As `maximum`, for where f is lowest."""
        return extremum_of(self._model, -1, within, given, level)

    def estimate(self, expression: str, level: float = 0.95) -> Estimate:
        """Arithmetic on the coefficients, by their `names`, with an error by the delta method.

        A name such as `x^2` or `g[b]` stands for that term's coefficient. For a square, write `x*x`.

        Examples
        --------
        >>> import leastwise as lw
        >>> round(lw.fit([1, 2, 3, 4], [-1, 0.9, 3.1, 5]).estimate("-intercept/x").value, 3)
        1.51
        """
        return estimate_of(self._model, expression, level)

    def means(self, of: Any = None, level: float = 0.95, *, given: Any = None) -> Means:
        """The marginal mean for each level of a category, or for each cell of a list of them.

        The levels of other categories count alike, and numeric inputs are at their means, unless a dict
        says that they are `given` a value. `.pairs()` compares the means.

        Examples
        --------
        >>> import leastwise as lw
        >>> lw.fit("y ~ g", {"g": ["a", "a", "b", "b"], "y": [1, 3, 6, 8]}).means("g").value
        array([2., 7.])
        """
        return means_of(self._model, of, level, given)

    def test(self, *hypotheses: str) -> FTest:
        """Wald's test that all these equations in the coefficients hold, under the fit's own errors.

        Each is like "a = b", "a = b = 0" or "a/b = 2", with names as for `estimate`. The name of a category
        stands for all its coefficients being 0.

        Examples
        --------
        >>> import leastwise as lw
        >>> round(lw.fit([1, 2, 3, 4], [1.1, 1.9, 3.2, 3.9]).test("intercept = 0", "x = 1").p_value, 2)
        0.9
        """
        return test_of(self._model, hypotheses)

    def anova(self, type: int = 2) -> Anova:
        """Test each term after all that do not contain it or, for `type` 1, after those before it."""
        return anova_of(self._model, type)

    @property
    def overall(self) -> FTest:
        """The test that all the coefficients but the intercept are 0, under the fit's own errors."""
        return for_each_target(self._model, overall)

    @property
    def vif(self) -> dict[str, PerTarget]:
        """The variance inflation factor of each term. Under a penalty or a constraint it is NaN."""
        return vif_of(self._model)

    def diagnose(
        self, x: Any, y: Any = None, *, weights: Any = None, sigma: Any = None, counts: Any = None
    ) -> Diagnostics:
        """Residuals, leverages and Cook's distances of the rows that were fitted, which it needs again.

        Pass them as for `plot`, with the same `weights`, `sigma` and `counts` unless those were named or an
        expression.
        """
        rows_of = partial(fitted_rows, x=x, y=y, weights=weights, sigma=sigma, counts=counts)
        return diagnose(self._model, rows_of, labels_of_rows(x, y))

    def report(
        self,
        x: Any,
        y: Any = None,
        *,
        path: str | os.PathLike[str],
        weights: Any = None,
        sigma: Any = None,
        counts: Any = None,
    ) -> None:
        """Write one self-contained HTML page. The other arguments are those of `diagnose`."""
        from .._output.page import write_page

        rows_of = partial(fitted_rows, x=x, y=y, weights=weights, sigma=sigma, counts=counts)
        write_page(Path(path), self._model, rows_of, None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As JSON with no rows, for `load`. A failed write leaves the old file whole."""
        from .._output.saved_batches import model_record

        saving.write(path, "fit", model_record(self._model))

    def export(
        self,
        to: Literal["c", "python", "excel", "sql", "latex"],
        *,
        name: str = "predict",
        original: bool = False,
        precision: Literal["double", "float"] = "double",
    ) -> str:
        """The model as source text, in the well-scaled form of `equation`. A function gets this `name`.

        `original` is as for `predict`. C can have the `precision` of `float`, and then states its error.
        """
        return export(self._model, to, name, original, precision)

    def to_frame(self) -> pd.DataFrame:
        """A pandas frame with a row for each term, and for each target if there are several."""
        return records.of_fit(self._model)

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
            return by_partition(of_rows, self.targets, self._model.response.single, x, *[y] * (y is not None))

        def of_part(part: FittedModel) -> Any:
            dataset = dataset_of(observed_rows(part, x, y, weights, sigma))
            return dataset.stacked(partial(robust_weights, part), (len(part.targets),))

        return self._model.shaped(self._model.by_part(of_part))

    def _names(self, original: bool) -> list[str]:
        return original_names(self._model.response) if original else self.targets

    @property
    def _row_shape(self) -> tuple[int]:
        return (len(self.targets),)

    @property
    def equation(self) -> str:
        """The model as arithmetic that reproduces `predict`, a line per target. `**` is a power."""
        return "\n".join(equation(self._model, target) for target in range(len(self.targets)))

    def plot(
        self,
        x: Any,
        y: Any = None,
        *,
        until: Any = None,
        sigma: Any = None,
        original: bool = False,
        ax: Axes | None = None,
        path: str | os.PathLike[str] | None = None,
    ) -> Figure:
        """Draw the points with the curve or the means of categories, or else predicted against observed.

        Pass `x` and `y`, or one table that holds both. The figure is drawn on `ax` if given, and saved
        to `path` if given. With neither, it is a new pyplot figure. The curve goes on `until`
        a number or a date beyond the data. In a figure of its own, a curve has its residuals below it.
        Points have error bars if the fit had `sigma`, which it needs again if that was an array. `original`
        is as for `predict`.
        """
        from .._output.plot import plot_fits

        return plot_fits([self._model], ["fit"], x, y, ax, path, until, sigma, original)

    def plot_terms(
        self, x: Any, y: Any = None, *, target: str | None = None, path: str | os.PathLike[str] | None = None
    ) -> Figure:
        """Draw a panel for each term, with the other inputs at their means. The arguments are as for `plot`.

        A curve has its 95% band and its partial residuals, and a surface has contours. Of several targets,
        the first is drawn by default.
        """
        from .._output.plot_terms import plot_terms

        return plot_terms(self._model.alone(self._model.place_of(target)), x, y, path)

    def plot_history(self, *, ax: Axes | None = None, path: str | os.PathLike[str] | None = None) -> Figure:
        """Draw the training loss of SGD against its updates. `ax` and `path` are as for `plot`."""
        from .._output.plot import plot_history

        return plot_history(self._model, ax, path)

    def _blocks(self) -> Blocks:
        return summary(self._model)

    def _as_start(self) -> tuple[list[str], DD]:
        return self.names, self._model.precise_coef()


def model_of(fit: Fit) -> FittedModel:
    """What lies behind a fit, for the command line and the estimators."""
    return fit._model
