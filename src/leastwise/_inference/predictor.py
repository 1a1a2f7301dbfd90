"""The fitted function f(x) = A(x)·β, kept in the working terms, where its sum does not cancel.

It is summed in float64, and again in double-double for the rows where it is far smaller than its terms. If
the terms depend on each other, a row is determined only if every null vector leaves its prediction unchanged.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._data.column import Column, Kind
from .._data.dataset import blocks, check_finite
from .._data.gpu import arrays_of, device_blocks
from .._data.table import Table
from .._design.design import Design, ProductDesign
from .._design.families import Indicators
from .._design.variables import Variable, numbers_of
from .._errors import InputError, RankWarning, counted
from .._kernels.double_double import DD, Numbers, concatenate, device_of, rounded
from .._kernels.float64 import Array
from .._kernels.functions import ChebyshevColumns
from .._kernels.matvec import predict_into, sum_series_into
from .._kernels.sparse import SparseRows
from .._kernels.threads import ordered_map
from .._problem.moments import Scaling, written_out
from .._solvers.solution import NullSpace
from .effects import Effects

# If the terms are at most this many times the size of their sum, float64 adds them up well enough.
_MOST_CANCELLATION = 1000
_FEW_TARGETS = 3


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    design: Design
    scaling: Scaling
    working: DD  # (working terms, targets), for targets that are scaled but not shifted.
    null_space: NullSpace | None
    effects: Effects | None = None

    @cached_property
    def coef(self) -> DD:
        """The coefficients of the design's columns, in the user's units of y."""
        return self.scaling.undo.times(self.working) / self.scaling.target_scale

    @cached_property
    def null_vectors(self) -> Array:
        """The null space's probes as coefficients of the design's columns. There are none at full rank."""
        if not self.null_space:
            return np.empty((self.scaling.terms, 0))
        return self.scaling.undo.times(DD.of(self.null_space.probes)).hi

    @cached_property
    def sizes(self) -> tuple[Array, Array]:
        """Roughly how large the design's columns get, and the targets."""
        sizes = abs(self.scaling.shift) + 1 / self.scaling.scale
        return sizes[: self.scaling.terms], sizes[self.scaling.terms :]

    @property
    def _few(self) -> bool:
        """Whether each target is best summed on its own."""
        return not self.null_space and self.working.shape[1] <= _FEW_TARGETS

    @cached_property
    def _least(self) -> Array:
        """For each target, the size below which a sum in float64 has lost too many digits."""
        return self.sizes[0] @ abs(self.coef.hi) / _MOST_CANCELLATION

    @cached_property
    def _with_constant(self) -> DD:
        return self.coef if self.design.intercept else DD.of(concatenate([0 * self.coef.hi[:1], self.coef]))

    def predict(self, table: Table) -> Array:
        """(rows, targets), with a warning if the data do not determine some of the rows."""
        return self.checked(table)[0]

    def checked(self, table: Table) -> tuple[Array, Array]:
        """The same, and which rows those are."""
        # A basis or a zero coefficient can hide a bad value, which otherwise shows in the result.
        if not (self.design.plain and self.coef.hi[self.design.intercept :].all()):
            self._check(table)
        values, open_rows, finite = self._evaluated(table)
        if not finite:
            self._check(table)
            row = int(np.isfinite(values).all(axis=1).argmin())
            raise InputError(f"The prediction for {table.place(row)} is beyond the range of float64.")
        warn_of_open_rows(table, open_rows, 5)
        return values, open_rows

    def evaluate(self, table: Table) -> tuple[Array, Array]:
        """The predictions, NaN where a term is undefined, and which of them the data leave open."""
        return self._evaluated(table)[:2]

    def _evaluated(self, table: Table) -> tuple[Array, Array, bool]:
        shape, device = (self.working.shape[1], table.rows), device_of(*arrays_of(table))
        values = device.zeros(shape) if device else np.empty(shape)
        open_rows = np.zeros(table.rows, dtype=bool)

        def fill(index: slice) -> bool:
            some = table.take(index)
            with np.errstate(all="ignore"):
                self._sum(some, values[:, index])
                if offset := self.design.offset:
                    values[:, index] += rounded(numbers_of(offset, some))
                if self.effects and isinstance(self.design, ProductDesign):
                    effects, open_rows[index] = self.effects.at(self.design, some)
                    values[:, index] += effects
                    if self.effects.compensations.size:
                        open_rows[index] |= self.effects.moved_by(self.null_vectors, self.design, some)
                elif self.null_space:
                    columns = self.design.sparse_columns if self._is_sparse(table) else self.design.columns
                    open_rows[index] = self.undetermined(columns(some, True), self.null_space)
            return bool(
                (np.isfinite(values[:, index]).all(axis=1) | np.isnan(self.working.hi[:1]).any(axis=0)).all()
            )

        # Many targets are BLAS's work, on its own threads.
        finite = list(
            (map if device or len(values) > _FEW_TARGETS else ordered_map)(fill, self._blocks(table))
        )
        return values.T, open_rows, all(finite)

    def _is_sparse(self, table: Table) -> bool:
        """Whether its columns are mostly 0, and were fitted as they are."""
        return bool(self.design.entries(table)) and not self.scaling.shift[: self.scaling.terms].any()

    def _blocks(self, table: Table) -> list[slice]:
        if table.devices:
            return device_blocks(table, table.rows, len(self.design.names), 2 * self.design.width)
        if (entries := self.design.entries(table)) and (not self.null_space or self._is_sparse(table)):
            return blocks(
                table.rows,
                entries,
                4 * entries + (2 * self.null_space.probes.shape[1] if self.null_space else 0),
            )
        held = self.design.quick_width(table.take(slice(1))) if self._few else self.design.width
        return blocks(table.rows, len(self.design.names), held + 4 * (not self.design.plain))

    def _check(self, table: Table) -> None:
        for index in self._blocks(table):
            with np.errstate(all="ignore"):
                self.design.check(table.take(index), "")

    def _sum(self, table: Table, sums: Array) -> None:
        """Write the predictions into `sums`, which is (targets, rows)."""
        scaling, coef = self.scaling, self.coef.hi
        if self.design.entries(table):
            sparse = self.design.sparse_columns(table, True)
            sums[:] = rounded(scaling.matvec(self.working, sparse)) / scaling.target_scale[:, None]
            return
        columns = self.design.columns(table, False) if self.design.plain else self.design.quick_columns(table)
        if self._few and self.design.plain and isinstance(columns, np.ndarray):
            for target, row in enumerate(sums):
                predict_into(row, columns, self._with_constant[:, target], self._least[target])
            return
        if self._few and isinstance(columns, ChebyshevColumns) and not table.devices:
            for target, row in enumerate(sums):
                sum_series_into(row, columns, coef[:, target])
        else:
            values = rounded(written_out(columns))
            sums[:] = coef[scaling.intercept :].T @ values + self._with_constant.hi[0, :, None]
        again = np.flatnonzero((abs(sums) < self._least[:, None]).any(axis=0))
        if len(again):
            columns = self.design.columns(table.take(again), True)
            sums[:, again] = rounded(scaling.matvec(self.working, columns)) / scaling.target_scale[:, None]

    def undetermined(self, columns: Numbers | SparseRows, null_space: NullSpace) -> Array:
        """Which rows, given as the design's columns, the null space moves by more than rounding."""
        scaling, probes = self.scaling, null_space.probes
        moves = rounded(scaling.matvec(probes, columns))
        # The further a row lies beyond the data, the more the probes' own errors move it.
        spanning = null_space.kept[scaling.intercept :] - scaling.intercept
        if isinstance(columns, SparseRows):
            scaled = columns.as_scipy()[:, spanning] * scaling.scale[scaling.intercept + spanning]
            reach = np.maximum(abs(scaled).max(axis=1).toarray(), 1)
        else:
            reach = abs(scaling.apply(columns)[spanning]).max(axis=0, initial=1)
        rounding = (1e-10 + 16 * null_space.noise) @ abs(probes)
        return (abs(moves) > rounding[:, None] * reach).any(axis=0)


def warn_of_open_rows(table: Table, open_rows: Array, stacklevel: int) -> None:
    if open_rows.any():
        count, first = counted(int(open_rows.sum()), "row"), table.place(int(open_rows.argmax()))
        warnings.warn(
            f"The data do not determine the prediction for {count} of x (first: {first}): "
            f"other coefficients fit equally well and predict something else.",
            RankWarning,
            stacklevel=stacklevel,
        )


def categories_of(design: Design) -> list[Variable]:
    return [one for one in design.variables if one.levels] if isinstance(design, ProductDesign) else []


def random_rows(
    design: Design,
    ranges: Mapping[str, tuple[float, float]],
    count: int,
    more: Mapping[str, Any] | None = None,
) -> Table:
    """Seeded inputs within these ranges, with each level of its categories and of any `more`."""
    random = np.random.default_rng(0)
    columns = {
        name: Column(Kind.NUMBER, random.uniform(*ranges.get(name, (0, 1)), count)) for name in design.inputs
    }
    for name, levels in (dict(more or {}) | design.categories).items():
        codes = random.permutation(count) % len(levels)
        is_text = any(isinstance(level, str) for level in levels)
        columns[name] = (
            Column(Kind.CATEGORY, codes, levels) if is_text else Column(Kind.NUMBER, np.array(levels)[codes])
        )
    return Table.of(columns, count)


def unseen(design: Design, table: Table) -> Array:
    """Which complete rows of conformed inputs have a level that the fit never saw."""
    found, variables = np.zeros(table.rows, dtype=bool), categories_of(design)
    (complete,) = (~table.missing() if variables else found).nonzero()
    some = table if len(complete) == table.rows else table.take(complete)
    for variable in variables if len(complete) else ():
        found[complete] |= variable.positions(some) < 0
    return found


def predicted_or_nan(predictor: LinearPredictor, table: Table) -> Array:
    """Predictions, with NaN for the rows that lack a value or have an unseen level."""
    (known,) = (~(table.missing() | unseen(predictor.design, table))).nonzero()
    if len(known) == table.rows:
        return predictor.predict(table)
    values = np.full((table.rows, predictor.working.shape[1]), np.nan)
    if len(known):
        values[known] = predictor.predict(table.take(known))
    return values


def level_shares(design: Design, table: Table, weights: Array | None) -> dict[str, Array]:
    """For each category, the share of the fitted rows' weight that each level has."""
    kept = slice(None) if weights is None else np.flatnonzero(weights)
    table, weights = table.take(kept), None if weights is None else weights[kept]
    sums = {
        one.label: np.bincount(one.codes(table), weights, len(one.levels)) for one in categories_of(design)
    }
    return {name: total / total.sum() for name, total in sums.items()}


def predicted_as_mixtures(predictor: LinearPredictor, table: Table, shares: dict[str, Array]) -> Array:
    """An unseen level counts as the known ones in their `shares`, so it gets their weighted mean."""
    design = predictor.design
    assert isinstance(design, ProductDesign)
    check_finite(table, "")

    def mixed(owner: Indicators, some: Table) -> Array:
        positions, known = owner.variable.positions(some), shares[owner.variable.label]
        return np.where(positions < 0, known[:, None], positions == np.arange(len(known))[:, None])

    def of_rows(some: Table) -> Array:
        values = {
            o: mixed(o, some) if isinstance(o, Indicators) else o.values(some, True) for o in design.owners
        }
        sums = predictor.scaling.matvec(predictor.working, design.multiplied(values, some.rows))
        return rounded(sums).T / predictor.scaling.target_scale

    return np.vstack([of_rows(table.take(index)) for index in blocks(table.rows, design.width, design.width)])
