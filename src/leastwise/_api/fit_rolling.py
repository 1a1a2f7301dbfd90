"""The public `fit_rolling`."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from .._data.column import Column, Kind
from .._data.convert import as_table, labels_of_rows
from .._data.dataset import InMemory, Rows, check_finite
from .._data.engine import progress
from .._data.gpu import on_cpu
from .._data.groups import present_labels
from .._data.store import in_memory
from .._data.table import Table
from .._data.windows import Span, Windows, sorted_order
from .._design.bases import Basis
from .._design.design import learn_design
from .._design.formula import TermList
from .._design.variables import VariableStats
from .._errors import InputError, RankWarning, counted, listing
from .._inference.batches import estimates_of
from .._inference.covariance import Autoregressive, Independent
from .._inference.joint import in_target_order
from .._inference.serial import LEAST_DATES, with_serial_errors
from .._inference.windows import WindowTable
from .._kernels.float64 import Array
from .._kernels.threads import kept_threads, ordered_map
from .._output import records
from .._problem.checks import switch
from .._problem.frame import ModelFrame
from .._problem.penalties import Ridge
from .._public import public
from .._solvers.batched import on_own_rows
from .._solvers.dispatch import Estimator
from .._solvers.windows import MovingFits, WindowNumbers
from .arguments import Inputs, RowOptions, check_kinds, model_in, read_inputs
from .fit import estimate
from .groupings import keys_in

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MANY_REFITS = 200


@public
@dataclass(frozen=True, eq=False, repr=False)
class RollingFits(WindowTable):
    """A fit for the window that ends at each row, in the rows' own order. A 2-D y adds a last axis.

    A number is NaN until the window fills, and for a row that is dropped or has no weight.

    Attributes
    ----------
    coef, stderr, names
        A row for each row of x, and the names of its columns. The errors are those of independent noise.
    residual_sd, r_squared
        One for each row.
    forecast
        The prediction for the row from the window that ended before it, or NaN if that leaves it open.
    rows
        How many the window holds. With a `halflife`, their effective number.
    undetermined
        Where the window's rows leave some coefficient open, so that `coef` is the shortest solution.
    """

    def to_frame(self) -> pd.DataFrame:
        """A pandas frame with the index of x, and a row for each target if there are several."""
        return records.of_windows(self)

    def plot(self, *, target: str | None = None, path: str | os.PathLike[str] | None = None) -> Figure:
        """Draw each coefficient over time, with its 95% band or a line for each group."""
        from .._output.plot_many import plot_windows

        return plot_windows(self, target, path)

    def __repr__(self) -> str:
        return f"<Rolling fits of {listing(self.names)} at {counted(len(self.coef), 'row')}>"


class _Moving(NamedTuple):
    """How the windows move."""

    by: Any
    window: Span | None
    grows: bool
    halflife: Span | None

    @property
    def is_in_time(self) -> bool:
        return any(span and span.is_time for span in (self.window, self.halflife))


@public
def fit_rolling(
    x: Any,
    y: Any = None,
    window: Any = None,
    *,
    by: Any = None,
    groups: Any = None,
    halflife: Any = None,
    expanding: bool = False,
    data: Any = None,
    basis: Basis | None = None,
    intercept: bool = True,
    weights: Any = None,
    sigma: Any = None,
    counts: Any = None,
    penalty: Ridge | None = None,
    errors: Independent | None = None,
    missing: Literal["raise", "drop"] = "raise",
) -> RollingFits:
    """Fit the window that ends at each row. Each result equals a fresh fit of its window.

    The other arguments are those of `fit`. Knots, centres and levels come from all the rows.

    Parameters
    ----------
    window : a number of usable rows, or a length of time such as "90D"
        A window in time leaves out its far end, and has all the rows of its last time.
    by : a time for each row, or the name of a column
        The order of the rows, which need not be sorted. For a length of time, it is by default pandas' index
        of dates, or else the model's one date input.
    groups : as for `fit_groups`
        Each group has its own windows.
    halflife : a number of rows, or a length of time
        In place of a window: all the rows so far, with weights that halve every so often.
    expanding
        If so, or with no `window`, each fit has all the rows so far, and they span at least a `window`.
    errors : Independent, optional
        By default, a model in one date whose residuals are serially correlated has NaN for the standard
        errors of windows of 20 rows or more, since those of independent noise would be too small.

    Examples
    --------
    >>> fit_rolling([1, 2, 3, 4], [1, 2, 4, 8], 2).coef[:, 1]
    array([nan,  1.,  2.,  4.])
    """
    check_kinds(basis=basis, penalty=penalty)
    if penalty and not (isinstance(penalty, Ridge) and penalty.strength is not None):
        raise InputError(f"fit_rolling takes a Ridge with a strength, as in Ridge(0.1), not {penalty!r}.")
    if not isinstance(errors, Independent | None):
        raise InputError(f"fit_rolling has the default errors or Independent(), not {errors!r:.80}.")
    if halflife is not None and (window is not None or expanding):
        raise InputError("A halflife takes the place of a window, so pass one or the other.")
    spans = (
        None if one is None else Span.of(one, name)
        for name, one in (("window", window), ("halflife", halflife))
    )
    moving = _Moving(by, next(spans), switch("expanding", expanding) or window is None, next(spans))
    formulas, model = model_in(x, basis)
    index = labels_of_rows(x, y, data)
    if by is None and moving.is_in_time and getattr(getattr(index, "dtype", None), "kind", "") in ("M", "m"):
        by = index
    with np.errstate(all="ignore"), kept_threads():
        options = RowOptions(data, intercept, weights, sigma, missing, counts, keys=keys_in(groups, x))
        inputs = read_inputs(x, y, formulas, options, by, moving)
        on_cpu(inputs.dataset.rows.x)
        inputs = _in_memory(inputs).repeated("fit_rolling")
        stats, term_list = VariableStats(inputs.dataset.only_usable()), inputs.term_list(model)
        if term_list.absorbed:
            raise InputError("fit_rolling absorbs no categories. Write them as terms, as in C(g).")
        if (design := learn_design(stats, term_list)).smooth_curves:
            raise InputError("fit_rolling takes no smooth terms. Use spline(x, 5), say, or fit_groups.")
        rows, found = inputs.dataset.rows, []
        dates = rows.x.only(design.dates) if moving.is_in_time and len(design.dates) == 1 else None
        for part in inputs.parts:
            if inputs.is_blank(part):
                found.append(
                    (part.response, _blank(rows.x.rows, len(design.names), len(part.response.places)))
                )
                continue
            frame = replace(part, dataset=part.dataset.only_usable()).frame(design)
            with frame.naming_bad_values():
                numbers = _fitted(frame, rows.groups or dates, term_list, stats, Estimator(penalty), moving)
                if design.dates and not (errors or penalty) and _is_serial(frame):
                    numbers.stderr[
                        np.broadcast_to(numbers.rows[:, None] >= LEAST_DATES, numbers.stderr.shape)
                    ] = np.nan
            found.append((part.response, numbers))
    numbers = WindowNumbers._make(
        in_target_order([(one, getattr(each, name)) for one, each in found]) for name in WindowNumbers._fields
    )
    if (undetermined := numbers.undetermined.any(axis=1)).any():
        warnings.warn(
            f"In {counted(int(undetermined.sum()), 'window')} (the first ends in "
            f"{rows.x.place(int(undetermined.argmax()))}) the rows do not determine every coefficient. The "
            f"shortest of the equally good solutions is reported.",
            RankWarning,
            stacklevel=2,
        )
    shaped = inputs.response.shaped
    return RollingFits(
        shaped(numbers.coef),
        shaped(numbers.stderr),
        shaped(numbers.residual_sd),
        shaped(numbers.r_squared),
        shaped(numbers.forecast),
        rows=shaped(numbers.rows) if inputs.apart else numbers.rows[:, 0],
        undetermined=undetermined,
        names=list(design.names),
        targets=inputs.response.names,
        _index=index,
        _times=_copy(rows.groups or dates),
        _keys=_copy(rows.keys),
        _axes=inputs.response.axes,
        _known_noise=sigma is not None,
    )


def _is_serial(frame: ModelFrame) -> bool:
    """Whether `fit` would allow for serial correlation, which the windows' sums cannot."""
    return isinstance(with_serial_errors(estimate(frame, Estimator()), frame).errors, Autoregressive)


def _copy(table: Table | None) -> Table | None:
    """So that the result does not change with the user's arrays."""
    if table is None:
        return None
    columns = {name: replace(table[name], stored=np.array(table[name].values)) for name in table.names}
    return Table.of(columns, table.rows)


def _fitted(
    frame: ModelFrame,
    times: Table | None,
    term_list: TermList,
    stats: VariableStats,
    estimator: Estimator,
    moving: _Moving,
) -> WindowNumbers:
    """Here each has a first axis for the user's rows, and a last for the targets."""
    dataset, windows = _sorted(frame.dataset, times, moving)
    frame, terms = replace(frame, dataset=dataset), len(frame.design.names)
    windows = _only_full(windows, 1 if estimator.penalty else terms, moving)

    def on_rows(rows: slice) -> ModelFrame:
        return on_own_rows(frame, term_list, stats, dataset.take(rows))

    fits = MovingFits.blank(frame, estimator, windows, on_rows)
    unsure = fits.solve_together()
    doubted = len(unsure) + (fits.found.undetermined & windows.is_full).sum()
    if doubted > _MANY_REFITS and doubted == windows.is_full.sum() and not estimator.penalty:
        _refuse_if_redundant(frame)
    with progress("Refitting", "windows", len(unsure)) as advance:
        for window in unsure.tolist():
            _fit_alone(fits, window)
            advance("")
    found = fits.finished()
    each = [
        *found[:4],
        *(np.broadcast_to(one, found.r_squared.shape) for one in (found.undetermined, found.rows)),
    ]
    if len(windows.ends) < dataset.count:
        each = [values.repeat(np.diff(windows.ends, prepend=0), axis=-1) for values in each]
    return _by_row(WindowNumbers._make([*each, found.forecast]), dataset)


def _blank(rows: int, terms: int, targets: int) -> WindowNumbers:
    """The same for targets that have no rows."""
    coef, each = np.full((rows, terms, targets), np.nan), np.full((rows, targets), np.nan)
    return WindowNumbers(coef, coef, each, each, np.zeros(each.shape, bool), np.zeros(each.shape, int), each)


def _refuse_if_redundant(frame: ModelFrame) -> None:
    if redundant := estimate(frame, Estimator()).redundant:
        raise InputError(
            f"No window can determine {listing(redundant)}, since all the rows do not. Drop a term."
        )


def _sorted(dataset: Any, times: Table | None, moving: _Moving) -> tuple[InMemory, Windows]:
    if not dataset.count:
        raise dataset.why_empty()

    def usable(table: Table) -> Table:
        return table if dataset.positions is None else table.take(dataset.positions)

    column: Column | None = None
    ticks = None
    codes = present_labels(Rows(keys, keys, keys=usable(keys)))[0] if (keys := dataset.rows.keys) else None
    if times:
        check_finite(times := usable(times))
        column = times[times.names[0]]
        ticks = column.values if column.kind is Kind.NUMBER else column.values.view(np.int64)
    if (order := sorted_order(codes, ticks)) is not None:
        dataset, codes, column = (
            dataset.take(order),
            None if codes is None else codes[order],
            column and column.take(order),
        )
    return dataset, Windows.of(dataset.count, codes, column, *moving[1:])


def _only_full(windows: Windows, least: int, moving: _Moving) -> Windows:
    """Those with fewer rows than the `least` are not. It is an error if none is."""
    span, most = moving.window, int((windows.ends - windows.starts).max())
    if span and not span.is_time and span.size < least:
        raise InputError(f"A window of {span.shown} cannot determine {counted(least, 'term')}. Widen it.")
    if not (is_full := windows.is_full & (windows.ends - windows.starts >= least)).any():
        shown = span.shown if span else counted(least, "row")
        needs = f", for {counted(least, 'term')}" * (most < least)
        raise InputError(f"A window of {shown} never fills: there are {most:,} rows in the fullest{needs}.")
    return windows._replace(is_full=is_full)


def _fit_alone(fits: MovingFits, window: int) -> None:
    windows, dataset = fits.windows, fits.frame.dataset
    frame = fits.on_rows(slice(windows.starts[window], windows.ends[window]))
    if windows.halflife:
        decayed = frame.dataset.block()._replace(counts=as_table(windows.decays(window), "decay"))
        frame = replace(frame, dataset=InMemory(decayed, sigma=dataset.sigma))
    model = estimate(frame, fits.estimator)
    fits.enter(slice(window, window + 1), estimates_of(model))
    fits.found.undetermined[window] = model.undetermined.any()
    if (after := fits.next_rows(window, window)).stop > after.start:
        values, is_open = model.predictor.evaluate(dataset.take(after).block().x)
        fits.found.forecast[:, after] = np.where(is_open, np.nan, values.T)


def _in_memory(inputs: Inputs) -> Inputs:
    if isinstance(dataset := inputs.dataset, InMemory):
        return inputs
    if dataset.remote:
        raise InputError(
            "fit_rolling has a result for every row, so it needs them in memory. Compute them first."
        )
    whole: list[Any] = [table and in_memory(table) for table in dataset.rows]
    held = InMemory(Rows(*whole), dataset.drop_missing, dataset.sigma)
    return replace(inputs, dataset=held, apart=tuple(map(_in_memory, inputs.apart)))


def _by_row(numbers: WindowNumbers, dataset: InMemory) -> WindowNumbers:
    """From a last axis for the sorted rows to a first for the user's.

    A repeated row gets the window that ends at its last copy, and the forecast for its first.
    """
    if (positions := dataset.positions) is not None:
        last = np.full(dataset.rows.x.rows, -1)
        np.maximum.at(last, positions, np.arange(len(positions)))
        first = last if dataset.left_out is None else last + 1 - np.bincount(positions, minlength=len(last))

        def placed(values: Array) -> Array:
            full = values.take(first if values is numbers.forecast else last, axis=-1)
            full[..., unused] = np.nan if full.dtype.kind == "f" else 0
            return full

        (unused,) = (last < 0).nonzero()
        numbers = WindowNumbers._make(ordered_map(placed, numbers))
    return WindowNumbers._make(np.moveaxis(values, -1, 0) for values in numbers)
