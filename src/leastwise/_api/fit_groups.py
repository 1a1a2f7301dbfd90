"""The public `fit_groups`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .._data.gpu import on_cpu
from .._data.keys import scalars
from .._design.bases import Basis
from .._errors import InputError
from .._inference.covariance import Errors
from .._inference.groups import GroupTable
from .._inference.matching import conformed
from .._inference.original import in_original_units
from .._inference.predictor import unseen, warn_of_open_rows
from .._kernels.float64 import Array
from .._kernels.threads import kept_threads
from .._output import records, saving
from .._output.blocks import Blocks, Shown
from .._output.saved_batches import groups_record
from .._output.tables import group_table
from .._problem.checks import labelling
from .._problem.constraints import Constraint
from .._problem.losses import BaseLoss
from .._problem.penalties import Penalty
from .._public import public
from .._solvers.dispatch import Estimator
from .arguments import RowOptions, check_errors, check_kinds, check_missing, model_in, read_inputs
from .group_fitting import fit_by_group
from .group_rows import keyed_rows
from .groupings import keys_in
from .result import Fit

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def _of_table(name: str) -> Any:
    return property(lambda fits: getattr(fits._table, name))


def _shaped(name: str) -> Any:
    return property(lambda fits: fits._table.response.shaped(getattr(fits._table, name)))


@public
@dataclass(frozen=True, eq=False, repr=False)
class GroupFits(Shown):
    """A model for each group. It prints as a table, and `fits[key]` is the `Fit` of one group.

    With a 2-D y, its numbers gain a last axis.

    Attributes
    ----------
    keys, rows
        The groups' labels in sorted or declared order, and the rows that each used. Those of several columns
        are tuples.
    coef, stderr, names
        A row for each group, and the names of its columns.
    residual_sd, r_squared
        One for each group.
    problems
        The reason, by key, for each group that has no fit and is NaN, or whose fit is in doubt.
    targets, rows_dropped, origin
        As for a `Fit` of all the rows.
    """

    _table: GroupTable

    keys, rows, names, problems = map(_of_table, ("keys", "rows", "names", "problems_by_key"))
    targets, rows_dropped, origin = map(_of_table, ("targets", "rows_dropped", "origin"))
    coef, stderr, residual_sd, r_squared = map(_shaped, ("coef", "stderr", "residual_sd", "r_squared"))

    def __getitem__(self, key: Any) -> Fit:
        if key not in self:
            raise KeyError(self._table.unknown_key(key))
        return Fit(self._table.model(self._table.by.label_of(key)))

    def __contains__(self, key: Any) -> bool:
        return self._table.by.label_of(key) in self._table.places

    def __iter__(self) -> Iterator[Any]:
        return iter(scalars(self.keys))

    def __len__(self) -> int:
        return len(self.keys)

    def predict(
        self,
        x: Any,
        groups: Any = None,
        missing: Literal["raise", "nan"] = "raise",
        *,
        original: bool = False,
    ) -> Array:
        """Each row by the fit of its own group, or NaN if that has none.

        `groups` is needed only if they were not columns of the data. A row of an unseen group is an error or,
        with `missing="nan"`, gets NaN. The rest is as for `Fit.predict`.
        """
        check_missing(missing, "nan")
        table, design = self._table, self._table.design
        rows = keyed_rows(table, x, None, groups, False)
        inputs, is_unknown = conformed(design, rows.x), rows.codes < 0
        if missing == "raise":
            design.check(inputs, "")
            rows.refuse_unknown(table)
        (known,) = (~(is_unknown | inputs.missing() | unseen(design, inputs))).nonzero()
        values, some = np.full((inputs.rows, len(self.targets)), np.nan), inputs.take(known)
        if len(known):
            with np.errstate(all="ignore"):
                values[known], is_open = table.predict(some, rows.codes[known], rows.labels)
            warn_of_open_rows(some, is_open, 3)
        return table.response.shaped(in_original_units(table.response, values) if original else values)

    def plot(
        self,
        x: Any,
        y: Any = None,
        groups: Any = None,
        *,
        keys: Sequence[Any] | None = None,
        target: str | None = None,
        path: str | os.PathLike[str] | None = None,
    ) -> Figure:
        """Draw a small panel for each of these `keys`, or of the first 24 groups, on shared axes.

        The rows are passed as for `Fit.plot`, and `groups` as for `predict`.
        """
        from .._output.plot_many import MOST_GROUPS, plot_groups

        table = self._table
        fitted = [key for key, coef in zip(self, table.coef, strict=True) if not np.isnan(coef).any()]
        chosen = fitted[:MOST_GROUPS] if keys is None else list(keys)
        rows, panels = keyed_rows(table, x, y, groups, True), []
        for key in chosen:
            model, own = self[key]._model, rows.of_label(table.by.label_of(key))
            panels.append((key, model.alone(model.place_of(target)), rows.x.take(own), rows.y.take(own)))
        return plot_groups(panels, len(self) if keys is None else len(panels), path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As JSON with no rows, for `load`. A failed write leaves the old file whole."""
        saving.write(path, "groups", groups_record(self._table))

    def to_frame(self) -> pd.DataFrame:
        """A pandas frame with a row for each group, and for each target if there are several."""
        return records.of_groups(self._table)

    def _blocks(self) -> Blocks:
        return group_table(self._table, most=30)


def table_of(fits: GroupFits) -> GroupTable:
    """What lies behind them, for the command line."""
    return fits._table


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
    errors: Errors | None = None,
    missing: Literal["raise", "drop"] = "raise",
) -> GroupFits:
    """Fit the same model to each group of rows. `groups` has a label for each row, or names a column.

    It can also list several such. The other arguments are those of `fit`. Knots, centres and the levels of
    categories come from all the rows, so that a coefficient means the same in every group. Each group finds
    its own unknowns.

    Examples
    --------
    >>> fit_groups([1, 2, 1, 2], [3, 5, 1, 0], ["a", "a", "b", "b"]).coef
    array([[ 1.,  2.],
           [ 2., -1.]])
    """
    check_kinds(basis=basis, penalty=penalty, constraint=constraint, loss=loss)
    check_errors(errors, penalty, loss)
    if groups is None:
        raise InputError("fit_groups needs groups: a label for each row, or the name of a column.")
    formulas, model = model_in(x, basis)
    with np.errstate(all="ignore"), kept_threads():
        options = RowOptions(
            data, intercept, weights, sigma, missing, counts, unknown, keys=keys_in(groups, x)
        )
        inputs = read_inputs(x, y, formulas, options, labelling(errors), errors)
        on_cpu(inputs.dataset.rows.x)
        inputs = inputs.suited_to(loss, errors)
        if (term_list := inputs.term_list(model)).absorbed:
            raise InputError("fit_groups absorbs no categories. Write them as terms, as in C(g).")
        table = fit_by_group(inputs, term_list, Estimator(penalty, constraint, loss), errors)
    if np.isnan(table.coef).all() and (penalty or constraint or loss or errors):
        raise InputError(
            next(why for label, why in table.problems.items() if table.rows[table.places[label]])
        )
    return GroupFits(table)
