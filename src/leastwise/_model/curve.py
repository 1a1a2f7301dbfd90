"""The fitted function, kept in its well-scaled form."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._design.design import Design
from .._errors import InputError, RankWarning, counted, listing
from .._numerics.double_double import DD, Numbers, rounded
from .._numerics.jit import Array
from .._numerics.precise import combine
from .._numerics.scaling import Scaling
from .._solvers.solution import NullSpace
from .._sources.column import Column, Kind, parsed_dates
from .._sources.convert import as_table
from .._sources.source import blocks
from .._sources.table import Table
from .._sources.threads import ordered_map

# If the terms are at most this many times the size of their sum, float64 adds them up well enough.
MOST_CANCELLATION = 1000


@dataclass(frozen=True, eq=False)
class Curve:
    design: Design
    scaling: Scaling
    working: DD  # (working terms, targets), for targets that are scaled but not shifted.
    null_space: NullSpace | None

    @cached_property
    def coef(self) -> DD:
        """Of the design's columns, for the targets as they came."""
        return self.scaling.undo.times(self.working) / self.scaling.scale[self.scaling.terms :]

    @cached_property
    def sizes(self) -> tuple[Array, Array]:
        """Roughly how large the design's columns get, and the targets."""
        sizes = abs(self.scaling.shift) + 1 / self.scaling.scale
        return sizes[: self.scaling.terms], sizes[self.scaling.terms :]

    @cached_property
    def _cancels(self) -> bool:
        terms, targets = self.sizes
        return bool((terms @ abs(self.coef.hi) > MOST_CANCELLATION * targets).any())

    def inputs(self, x: object) -> Table:
        """The user's x as the table that the design expects, matched by name where x has names."""
        names = self.design.inputs
        if len(names) > 1 and hasattr(x, "to_dict") and np.ndim(x) == 1 and set(names) <= set(x.keys()):  # type: ignore[attr-defined,arg-type]
            x = x.to_dict()  # One row of a pandas frame.
        table = as_table(x, "x")
        if table.labelled and (self.design.labelled or set(names) <= set(table.names)):
            table = table.only(names)
        elif len(table.names) == len(names):
            table = table.renamed(names)
        elif not names:
            table = table.only(())
        elif len(table.names) == 1 and table.rows == len(names) and np.ndim(x) == 1:  # type: ignore[arg-type]
            table = as_table(
                np.ma.asarray(x, dtype=None if table.matrix is not None else object)[None], "x"
            ).renamed(names)
        else:
            raise InputError(
                f"The model takes {counted(len(names), 'column')} ({listing(names)}), but x has {len(table.names)}."
            )
        if table.kinds() == self.design.kinds or not table.rows:
            return table
        columns = {
            name: _as_kind(table[name], name, kind)
            for name, kind in zip(names, self.design.kinds, strict=True)
        }
        return Table(names, table.rows, columns.__getitem__, table.place)

    def predict(self, table: Table) -> Array:
        """(rows, targets), with a warning if the data do not determine some of the rows."""
        values, open_rows = self.evaluate(table)
        if open_rows.any():
            warnings.warn(
                f"The data do not determine the prediction for {counted(int(open_rows.sum()), 'row')} of x "
                f"(first: {table.place(int(open_rows.argmax()))}): other coefficients fit equally well and predict "
                f"something else.",
                RankWarning,
                stacklevel=3,
            )
        return values

    def evaluate(self, table: Table) -> tuple[Array, Array]:
        """The predictions, and which of them the data leave open."""
        values = np.empty((table.rows, self.working.shape[1]))
        open_rows = np.zeros(table.rows, dtype=bool)

        def fill(index: slice) -> None:
            rows = table.take(index)
            with np.errstate(all="ignore"):
                if not self.design.plain:
                    self.design.check(rows, "")
                columns = self.design.columns(rows, self._cancels)
                values[index] = self._sum(columns).T
                if not np.isfinite(values[index]).all():
                    self.design.check(rows, "")
                    row = int(np.isfinite(values[index]).all(axis=1).argmin())
                    raise InputError(f"The prediction for {rows.place(row)} is beyond the range of float64.")
                if self.null_space:
                    open_rows[index] = self._left_open(columns, self.null_space)

        for _ in ordered_map(fill, blocks(table.rows, len(self.design.names), self.design.width)):
            pass
        return values, open_rows

    def _sum(self, columns: Numbers) -> Array:
        scaling = self.scaling
        if self._cancels:
            sums = combine(self.working.T, columns, scaling.shift, scaling.scale, scaling.intercept)
            return sums.hi / scaling.scale[scaling.terms :, None]
        coef = self.coef.hi
        sums = coef[scaling.intercept :].T @ rounded(columns)
        return sums + coef[0, :, None] if scaling.intercept else sums

    def _left_open(self, columns: Numbers, null_space: NullSpace) -> Array:
        scaling, probes = self.scaling, null_space.probes
        moves = combine(probes.T, columns, scaling.shift, scaling.scale, scaling.intercept).hi
        reach = abs(scaling.apply(columns)).max(axis=0, initial=1)
        blur = (1e-10 + 16 * null_space.noise) @ abs(probes)
        return (abs(moves) > blur[:, None] * reach).any(axis=0)


def _as_kind(column: Column, name: str, kind: Kind) -> Column:
    if column.kind is kind or (kind is Kind.CATEGORY and column.kind is Kind.NUMBER):
        return column
    dates = parsed_dates(column, name) if column.kind is Kind.CATEGORY else None
    if dates and dates.kind is kind:
        return dates
    raise InputError(
        f"The model was fitted with {kind} in {name!r}, but x has {(dates or column).kind} there."
    )
