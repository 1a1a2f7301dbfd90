"""The inputs, targets and weights of some rows, and what makes a row unusable."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._errors import InputError
from .._numerics.double_double import rounded
from .._numerics.jit import Array
from .column import Index, Kind
from .joining import joined_tables
from .table import Table

DROP_ADVICE = 'Pass missing="drop" to leave such rows out.'


class Rows(NamedTuple):
    """Still in the user's form."""

    x: Table
    y: Table
    weights: Table | None = None
    groups: Table | None = None

    def take(self, index: Index) -> Rows:
        x, y, weights, groups = self
        return Rows(
            x.take(index), y.take(index), weights and weights.take(index), groups and groups.take(index)
        )

    @staticmethod
    def joined(pieces: Sequence[Rows]) -> Rows:
        x, y, weights, groups = zip(*pieces, strict=True)
        return Rows(
            *map(joined_tables, (x, y)), *(own[0] and joined_tables(own) for own in (weights, groups))
        )

    def incomplete(self) -> Array:
        found = self.x.missing()
        for table in filter(None, self[1:]):
            found |= table.missing()
        return found

    def with_weight(self, sigma: bool) -> Rows:
        """Without those of weight 0. A weight that is no weight is an error."""
        if self.weights is None or not self.x.rows:
            return self
        values = rounded(self.weights.numbers())[0]
        least = values.min()
        if not (least > 0 if sigma else least >= 0) or values.max() == np.inf:
            check_finite(self.weights)
            row = int(np.argmax(values <= 0 if sigma else values < 0))
            rule = "A standard deviation must be positive" if sigma else "A weight cannot be negative"
            name, place = self.weights.names[0], self.weights.place(row)
            raise InputError(f"{rule}, but {name!r} is {values[row]:g} in {place}.")
        return self.take(np.flatnonzero(values)) if least == 0 else self


def check_finite(table: Table, advice: str = DROP_ADVICE) -> None:
    """Name the first missing or infinite value, if there is one."""
    if table.matrix is not None and np.isfinite(table.matrix).all():
        return
    if table.sparse:
        bad_rows = table.sparse.rows_with(np.isnan) | table.sparse.rows_with(np.isinf)
        first = table.take(np.flatnonzero(bad_rows)[:1])
        check_finite(replace(first, matrix=rounded(first.numbers()), sparse=None), advice)
        return
    for name in table.names:
        column = table[name]
        missing = column.missing()
        bad = missing | ~np.isfinite(rounded(column.numbers())) if column.kind is Kind.NUMBER else missing
        if bad.any():
            row = int(bad.argmax())
            if missing[row]:
                raise InputError(
                    f"{name!r} has a missing value (NaN) in {table.place(row)}. {advice}".strip()
                )
            raise InputError(f"{name!r} is infinite in {table.place(row)}.")
