"""The public `fit_rolling`."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .._data.convert import labels_of_rows
from .._data.dataset import Dataset, InMemory, Rows
from .._data.engine import progress
from .._data.gpu import on_cpu
from .._design.bases import Basis
from .._design.design import learn_design
from .._design.formula import TermList
from .._design.variables import VariableStats
from .._errors import InputError, RankWarning, check_count, counted, listing
from .._inference.joint import in_target_order
from .._kernels.batched import HAS_CONSTANT, SOLVED, UNSURE
from .._kernels.float64 import Array
from .._kernels.threads import kept_threads
from .._output import records
from .._problem.checks import switch
from .._problem.frame import ModelFrame
from .._public import public
from .._selection.schemes import kept_positions
from .._solvers.batched import on_own_rows, solve_moving
from .._solvers.dispatch import Estimator
from .arguments import Inputs, RowOptions, check_kinds, model_in, read_inputs
from .fit import estimate

if TYPE_CHECKING:
    import pandas as pd

_MANY_REFITS = 200


@public
@dataclass(frozen=True, eq=False, repr=False)
class RollingFits:
    """A fit for the window that ends at each row. With a 2-D y, its numbers gain a last axis.

    Attributes
    ----------
    coef, names
        A row for each row of x: NaN until the window fills, and for a row that is dropped or has no weight.
    residual_sd
        One for each row. It is NaN also where `undetermined`.
    undetermined
        Where the window's rows leave some coefficient open, so that `coef` is the shortest solution.
    """

    coef: Array
    names: list[str]
    residual_sd: Array
    undetermined: Array
    targets: list[str]
    _index: Any = None  # pandas', if the rows had one.

    def to_frame(self) -> pd.DataFrame:
        """A pandas frame with a row for each row of x, and for each target if there are several."""
        keys = range(len(self.coef)) if self._index is None else self._index
        return records.of_models(keys, "row", self, {"residual_sd": self.residual_sd})

    def __repr__(self) -> str:
        return f"<Rolling fits of {listing(self.names)} at {counted(len(self.coef), 'row')}>"


@public
def fit_rolling(
    x: Any,
    y: Any = None,
    window: int | None = None,
    *,
    expanding: bool = False,
    data: Any = None,
    basis: Basis | None = None,
    intercept: bool = True,
    weights: Any = None,
    sigma: Any = None,
    counts: Any = None,
    missing: Literal["raise", "drop"] = "raise",
) -> RollingFits:
    """Fit the last `window` usable rows, at every row. Each result equals a fresh fit of its window.

    If `expanding`, or with no `window`, each fit has all the rows so far, and at least `window` of them.
    The other arguments are those of `fit`. Knots, centres and levels come from all the rows.

    Examples
    --------
    >>> fit_rolling([1, 2, 3, 4], [1, 2, 4, 8], 2).coef[:, 1]
    array([nan,  1.,  2.,  4.])
    """
    check_kinds(basis=basis)
    formulas, model = model_in(x, basis)
    with np.errstate(all="ignore"), kept_threads():
        inputs = read_inputs(x, y, formulas, RowOptions(data, intercept, weights, sigma, missing, counts))
        on_cpu(inputs.dataset.rows.x)
        inputs = _in_memory(inputs).repeated("fit_rolling")
        stats, term_list = VariableStats(inputs.dataset.only_usable()), inputs.term_list(model)
        if term_list.absorbed:
            raise InputError("fit_rolling absorbs no categories. Write them as terms, as in C(g).")
        design, grows = learn_design(stats, term_list), switch("expanding", expanding) or window is None
        if design.smooth_curves:
            raise InputError("fit_rolling takes no smooth terms. Use spline(x, 5), say, or fit_groups.")
        found = []
        for part in inputs.parts:
            frame = replace(part, dataset=part.dataset.only_usable()).frame(design)
            with frame.naming_bad_values():
                found.append((part.response, _windows(frame, term_list, stats, window, grows)))
    coef, scatter = (in_target_order([(one, each[k]) for one, each in found]) for k in (0, 1))
    if (undetermined := np.any([each[2] for _, each in found], axis=0)).any():
        last = inputs.dataset.rows.x.place(int(undetermined.argmax()))
        warnings.warn(
            f"In {counted(int(undetermined.sum()), 'window')} (the first ends in {last}) the rows do not "
            f"determine every coefficient. The shortest of the equally good solutions is reported.",
            RankWarning,
            stacklevel=2,
        )
    axis = 0 if inputs.response.single else slice(None)
    labels = labels_of_rows(x, y, data)
    return RollingFits(
        coef[..., axis], list(design.names), scatter[..., axis], undetermined, inputs.response.names, labels
    )


def _windows(
    frame: ModelFrame, term_list: TermList, stats: VariableStats, window: int | None, grows: bool
) -> tuple[Array, Array, Array]:
    """For each of the user's rows: the coefficients, the residual sd, and whether they are undetermined."""
    dataset, root = frame.dataset, frame.response.weight_scale.root
    least = _checked(window, len(frame.design.names), dataset.count)
    length = dataset.count if grows else least

    def on_rows(rows: slice) -> ModelFrame:
        return on_own_rows(frame, term_list, stats, dataset.take(rows))

    coef, norms, status = solve_moving(frame, length, on_rows)
    status[: least - 1], coef[: least - 1], norms[: least - 1] = SOLVED, np.nan, np.nan
    (unsure,) = (status == UNSURE).nonzero()
    if len(unsure) > _MANY_REFITS and (redundant := estimate(frame, Estimator()).redundant):
        raise InputError(
            f"No window can determine {listing(redundant)}, since all the rows do not. Drop a term."
        )
    with progress("Refitting", "windows", len(unsure)) as advance:
        for end in unsure.tolist():
            fit = estimate(on_rows(slice(max(end + 1 - length, 0), end + 1)), Estimator())
            coef[end], status[end] = fit.coef, HAS_CONSTANT if fit.warnings() else SOLVED
            norms[end] = fit.residual_sd * fit.residual_df**0.5 / root
            advance("")
    freedom = np.minimum(np.arange(1.0, dataset.count + 1), length) - len(frame.design.names)
    freedom[(freedom <= 0) | (undetermined := status != SOLVED)] = np.nan
    norms *= (root / np.sqrt(freedom))[:, None]
    return (
        _by_row(coef, dataset, np.nan),
        _by_row(norms, dataset, np.nan),
        _by_row(undetermined, dataset, False),
    )


def _in_memory(inputs: Inputs) -> Inputs:
    if isinstance(dataset := inputs.dataset, InMemory):
        return inputs
    if dataset.remote:
        raise InputError(
            "fit_rolling has a result for every row, so it needs them in memory. Compute them first."
        )
    whole: list[Any] = [
        table.parts.whole(table.names).only(table.names) if table and table.parts else table
        for table in dataset.rows
    ]
    held = InMemory(Rows(*whole), dataset.drop_missing, dataset.sigma)
    return replace(inputs, dataset=held, apart=tuple(map(_in_memory, inputs.apart)))


def _checked(window: int | None, terms: int, rows: int) -> int:
    """The rows in the first window that is fitted."""
    if window is not None:
        check_count("The window", window, 1, 2**62)
    if window is not None and window < terms:
        raise InputError(
            f"A window of {counted(window, 'row')} cannot determine {counted(terms, 'term')}. Widen it."
        )
    if (least := window or terms) > rows:
        raise InputError(f"A window of {counted(least, 'row')} never fills: there are {rows:,}.")
    return int(least)


def _by_row(values: Array, dataset: Dataset, filler: Any) -> Array:
    """A repeated row gets the window that ends at its last copy."""
    if dataset.count == dataset.rows.x.rows and dataset.left_out is None:
        return values
    full = np.full((dataset.rows.x.rows, *values.shape[1:]), filler)
    last = np.diff(kept := kept_positions(dataset), append=len(full)) > 0
    full[kept[last]] = values[last]
    return full
