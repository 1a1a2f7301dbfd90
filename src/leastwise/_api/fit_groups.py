"""The public `fit_groups`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .. import _thresholds
from .._data.dataset import Dataset
from .._data.engine import progress
from .._data.gpu import on_cpu
from .._data.groups import Time, batches_of_groups, group_numbers, group_sizes, split_by_groups
from .._design.bases import Basis
from .._design.design import Design, learn_design
from .._design.formula import TermList
from .._design.variables import VariableStats
from .._errors import InputError, counted
from .._inference.covariance import Errors, Independent
from .._inference.groups import GroupTable
from .._inference.model import FittedModel
from .._inference.serial import LEAST_DATES
from .._kernels.batched import SOLVED
from .._kernels.float64 import Array
from .._nonlinear.fitting import check_pairing, fit_unknowns
from .._nonlinear.groups import estimates_by_group
from .._nonlinear.separable import Separable
from .._output import records
from .._output.blocks import Blocks, Shown
from .._output.tables import group_table
from .._problem.constraints import Constraint
from .._problem.frame import ModelFrame
from .._problem.losses import BaseLoss
from .._problem.penalties import Penalty
from .._public import public
from .._solvers.batched import MOST_BATCHED_TERMS, on_own_rows, solve_groups
from .._solvers.dispatch import Estimator
from .arguments import RowOptions, check_kinds, model_in, read_inputs
from .fit import estimate, of_all_targets, with_enough_knots, with_errors

if TYPE_CHECKING:
    import pandas as pd


@public
@dataclass(frozen=True, eq=False, repr=False)
class GroupFits(GroupTable, Shown):
    """A model for each group. It prints as a table. With a 2-D y, its numbers gain a last axis.

    Attributes
    ----------
    keys, rows
        The groups' labels in sorted or declared order, and the rows that each used.
    coef, stderr, names
        A row for each group, and the names of its columns.
    residual_sd, r_squared
        One for each group.
    problems
        The reason, by key, for each group that has no fit and is NaN, or whose fit is in doubt.
    """

    def to_frame(self) -> pd.DataFrame:
        """A pandas frame with a row for each group, and for each target if there are several."""
        return records.of_groups(self)

    def _blocks(self) -> Blocks:
        return group_table(self, most=30)


@public
def fit_groups(
    x: Any,
    y: Any = None,
    groups: Any = None,
    *,
    data: Any = None,
    basis: Basis | None = None,
    intercept: bool = True,
    weights: Any = None,
    sigma: Any = None,
    counts: Any = None,
    unknown: Mapping[str, Any] | None = None,
    penalty: Penalty | None = None,
    constraint: Constraint | None = None,
    loss: BaseLoss | None = None,
    errors: Independent | None = None,
    missing: Literal["raise", "drop"] = "raise",
) -> GroupFits:
    """Fit the same model to each group of rows. `groups` has a label for each row, or names a column.

    The other arguments are those of `fit`. Knots, centres and the levels of categories come from all the
    rows, so that a coefficient means the same in every group. Each group finds its own unknowns.

    Examples
    --------
    >>> fit_groups([1, 2, 1, 2], [3, 5, 1, 0], ["a", "a", "b", "b"]).coef
    array([[ 1.,  2.],
           [ 2., -1.]])
    """
    check_kinds(basis=basis, penalty=penalty, constraint=constraint, loss=loss)
    if not isinstance(errors, Independent | None):
        raise InputError(f"fit_groups has the default errors or Independent(), not {errors!r:.80}.")
    if groups is None:
        raise InputError("fit_groups needs groups: a label for each row, or the name of a column.")
    formulas, model = model_in(x, basis)
    with np.errstate(all="ignore"):
        inputs = read_inputs(
            x, y, formulas, RowOptions(data, intercept, weights, sigma, missing, counts, unknown), groups
        )
        on_cpu(inputs.dataset.rows.x)
        inputs, estimator = inputs.suited_to(loss), Estimator(penalty, constraint, loss)
        dataset, stats, term_list = inputs.dataset, VariableStats(inputs.dataset), inputs.term_list(model)
        if term_list.absorbed:
            raise InputError("fit_groups absorbs no categories. Write them as terms, as in C(g).")
        term_list = with_enough_knots(inputs, term_list, stats, loss)
        design: Design
        if term_list.unknown:
            if inputs.apart:
                raise InputError("Targets share unknowns in groups only if they share their rows and sigma.")
            design = (separable := Separable(term_list, stats)).design
            tables = [_table_with_unknowns(separable, inputs.frame(design), estimator, errors)]
        else:
            design = learn_design(stats, term_list)
            tables = [
                _table(part.frame(design), term_list, stats, estimator, errors) for part in inputs.parts
            ]
    table = tables[0]
    if inputs.apart:
        table, _ = _blank(ModelFrame(dataset, design, inputs.response), group_sizes(dataset, True))
        for part, own in zip(inputs.apart, tables, strict=True):
            table.take_targets(own, part.response.places)
    if np.isnan(table.coef).all() and (penalty or constraint or loss):
        raise InputError(next(iter(table.problems.values())))
    table = replace(table, of_curves=tuple(k for one in design.smooth_curves for k in one.columns.tolist()))
    order = dataset.on_sample(lambda rows: rows.groups[rows.groups.names[0]].order if rows.groups else ())
    return table.finished(
        GroupFits, inputs.response.single, dataset.dropped(int(table.rows.sum())), dataset.origin, order
    )


def _table(
    frame: ModelFrame, term_list: TermList, stats: VariableStats, estimator: Estimator, errors: Errors | None
) -> GroupTable:
    """Of targets that share their rows."""
    dataset = frame.dataset
    with frame.naming_bad_values():
        if any(estimator) or frame.design.smooth_curves or len(frame.design.names) > MOST_BATCHED_TERMS:
            table, left = _blank(frame, group_sizes(dataset, dataset.counted))
        else:
            table, left = _at_once(frame)
            left |= _series(table, dataset, errors)
        if not (estimator.penalty or estimator.constraint or frame.design.smooth_curves):
            _mark_too_few(table, left)

        def fit_alone(rows: Dataset) -> FittedModel:
            alone = on_own_rows(frame, term_list, stats, rows)
            return with_errors(estimate(alone, estimator), alone, errors)

        _fit_each(table, left, dataset, fit_alone)
    return table


def _table_with_unknowns(
    separable: Separable, frame: ModelFrame, estimator: Estimator, errors: Errors | None
) -> GroupTable:
    check_pairing(separable, estimator, frame.targets)
    dataset, is_plain = frame.dataset, not (any(estimator) or frame.design.smooth_curves)
    table, left = _blank(frame, group_sizes(dataset, dataset.counted), separable.names)
    if not (estimator.penalty or estimator.constraint or frame.design.smooth_curves):
        _mark_too_few(table, left)
    series = _series(table, dataset, errors)
    small = {
        k: at for k, at in left.items() if table.rows[at] <= _thresholds.SEARCHED_ROWS and k not in series
    }
    if is_plain and frame.targets == 1 and small:
        for some, batch in batches_of_groups(dataset, _stored_sizes(table, small, dataset)):
            codes = group_numbers(some, {key: small[key] for key in batch})
            with frame.naming_bad_values():
                each = list(estimates_by_group(separable, frame, some.block(), codes))
            for places, *numbers, problems in each:
                _enter_numbers(table, places, frame, *(values[..., None] for values in numbers))
                table.problems.update({table.keys[place]: why for place, why in problems.items()})
                for place in {*places.tolist(), *problems}:
                    del left[table.keys[place]]

    def fit_alone(rows: Dataset) -> FittedModel:
        fits = fit_unknowns(separable.on(rows), [replace(frame, dataset=rows)], estimator)
        return of_all_targets([with_errors(*pair, errors) for pair in fits], rows)

    _fit_each(table, left, dataset, fit_alone)
    return table


def _series(table: GroupTable, dataset: Dataset, errors: Errors | None) -> dict[Any, int]:
    """The groups that need their own test for serial correlation."""
    if errors or not Time.of(dataset.rows.x, False):
        return {}
    return {key: place for place, key in enumerate(table.keys) if table.rows[place] >= LEAST_DATES}


def _stored_sizes(table: GroupTable, places: dict[Any, int], dataset: Dataset) -> dict[Any, int]:
    stored = group_sizes(dataset) if dataset.counted and places else {}
    return {key: stored.get(key, int(table.rows[place])) for key, place in places.items()}


def _fit_each(
    table: GroupTable, left: dict[Any, int], dataset: Dataset, fit_alone: Callable[[Dataset], FittedModel]
) -> None:
    each = split_by_groups(dataset, _stored_sizes(table, left, dataset))
    with progress("Fitting", "groups", len(left)) as advance:
        for (key, place), rows in zip(left.items(), each, strict=True):
            try:
                _enter(table, key, place, fit_alone(rows))
            except InputError as error:
                table.problems[key] = str(error)
            advance("")


def _blank(
    frame: ModelFrame, sizes: dict[Any, int], unknown: Sequence[str] = ()
) -> tuple[GroupTable, dict[Any, int]]:
    """A table of NaN, and the place of each group in it."""
    names, targets = [*frame.design.names, *unknown], frame.response.names
    table = GroupTable.blank(list(sizes), np.array(list(sizes.values())), names, targets)
    return table, {key: place for place, key in enumerate(sizes)}


def _at_once(frame: ModelFrame) -> tuple[GroupTable, dict[Any, int]]:
    """The table, and the groups that are left to be fitted alone."""
    found = solve_groups(frame)
    sizes = dict(zip(found.labels, found.counts.tolist(), strict=True))
    table, _ = _blank(
        frame, sizes | dict(group_sizes(frame.dataset, True)) if frame.dataset.counted else sizes
    )
    sure = (
        (found.status == SOLVED) & (table.rows >= len(table.names)) & np.isfinite(found.coef).all(axis=(1, 2))
    )
    numbers = found.coef, found.roots[..., None], found.residual_norms, found.total_norms
    _enter_numbers(table, sure, frame, *(values[sure] for values in numbers))
    return table, {found.labels[place]: place for place in np.flatnonzero(~sure).tolist()}


def _enter_numbers(
    table: GroupTable, places: Array, frame: ModelFrame, coef: Array, roots: Array, left: Array, total: Array
) -> None:
    """Given the errors for unit noise, and the norms of the residuals and of y about its mean."""
    freedom, unit = table.rows[places, None] - len(table.names), frame.response.weight_scale.root
    scatter = left / np.sqrt(np.where(freedom > 0, freedom, np.nan))
    noise = np.full(scatter.shape, 1 / unit) if frame.response.weighting == "sigma" else scatter
    table.coef[places], table.stderr[places] = coef, roots * noise[:, None]
    table.residual_sd[places], table.r_squared[places] = (
        scatter * unit,
        np.maximum(1 - (left / total) ** 2, 0),
    )


def _mark_too_few(table: GroupTable, left: dict[Any, int]) -> None:
    for key, place in list(left.items()):
        if table.rows[place] < len(table.names):
            table.problems[key] = (
                f"Too few rows: {table.rows[place]:,} for {counted(len(table.names), 'term')}."
            )
            del left[key]


def _enter(table: GroupTable, key: Any, place: int, fit: FittedModel) -> None:
    for name in ("coef", "stderr", "residual_sd", "r_squared"):
        column = getattr(table, name)
        column[place] = np.reshape(getattr(fit, name), column.shape[1:])
    if messages := fit.warnings():
        table.problems[key] = " ".join(map(str, messages))
