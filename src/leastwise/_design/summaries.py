"""Numbers that a formula takes from its data, such as `mean(x)` or the knots of `ns(x, 4)`.

They are learned once, and become constants. As in R, every row counts that has the columns in question, even
if it lacks another. Quantiles are those of R and NumPy by default: Hyndman and Fan's (1996) seventh kind.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from .._data.dataset import Dataset, Rows, check_finite
from .._data.gpu import fetched
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .expression import Expression, names_in
from .variables import check_defined, numbers_of


class Totals(NamedTuple):
    length: float
    sum: float
    min: float
    max: float

    def joined(self, other: Totals) -> Totals:
        ends = min(self.min, other.min), max(self.max, other.max)
        return Totals(self.length + other.length, self.sum + other.sum, *ends)


class Frequencies(NamedTuple):
    values: Array  # Distinct, and ascending.
    counts: Array

    @staticmethod
    def of(values: Array, counts: Array) -> Frequencies:
        distinct, codes = np.unique(values, return_inverse=True)
        return Frequencies(distinct, np.bincount(codes, counts))

    def joined(self, other: Frequencies) -> Frequencies:
        return Frequencies.of(*map(np.concatenate, zip(self, other, strict=True)))

    def between(self, low: float, high: float) -> Frequencies:
        inside = (self.values >= low) & (self.values <= high)
        return Frequencies(self.values[inside], self.counts[inside])

    def quantiles(self, shares: Array) -> Array:
        ends = self.counts.cumsum()
        below = np.floor(places := shares * (ends[-1] - 1))
        low, high = (self.values.take(ends.searchsorted(below + k, "right"), mode="clip") for k in (0, 1))
        return low + (places - below) * (high - low)


class Summaries:
    """Each takes a pass over the dataset that `rows_with` gives for some columns.

    Without that, they are placeholders, for a reading that only asks which columns a formula uses.
    """

    def __init__(self, rows_with: Callable[[list[str]], Dataset] | None = None) -> None:
        self._rows_with = rows_with
        self.columns: list[str] = []  # That it has been asked about.
        self.totals, self.frequencies = cache(self._totals), cache(self._frequencies)

    @property
    def real(self) -> bool:
        return self._rows_with is not None

    def _totals(self, expression: Expression) -> Totals:
        def of(values: Array, counts: Array) -> Totals:
            return Totals(*map(float, (counts.sum(), (values * counts).sum(), values.min(), values.max())))

        return self._reduced(expression, of, Totals.joined)

    def _frequencies(self, expression: Expression) -> Frequencies:
        return self._reduced(expression, Frequencies.of, Frequencies.joined)

    def _reduced[Summary](
        self,
        expression: Expression,
        summary: Callable[[Array, Array], Summary],
        merge: Callable[[Summary, Summary], Summary],
    ) -> Summary:
        self.columns += names_in([expression])
        if not self._rows_with:
            return summary(np.arange(1.0, 4), np.ones(3))

        def of_rows(rows: Rows) -> Summary:
            rows = Rows(*(fetched(table) if table and table.devices else table for table in rows))  # type: ignore[arg-type]
            if not np.isfinite(values := rounded(numbers_of(expression, rows.x))).all():
                check_finite(rows.x)
                check_defined(expression, rows.x)
            return summary(values, rows.copies())

        return self._rows_with(names_in([expression])).reduce(of_rows, held=6, merge=merge)
