"""The effects of absorbed categories, as a fit keeps them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._data.table import Table
from .._design.design import ProductDesign
from .._kernels.double_double import DD, rounded
from .._kernels.float64 import Array
from .._kernels.precise import matmul
from .._problem.absorption import Absorption, Numbering

_LEAST_MOVE = 1e-7  # Of the size of its terms. It is well above the error of iterated effects.


@dataclass(frozen=True, eq=False)
class Effects:
    """Levels are in the order of the design's `Numbering`. Each array has a last axis for the targets."""

    values: Array  # Beside the design's own columns, which are centred. NaN where a target has no row.
    probes: Array  # Random effects that change no fitted value. There are none if a constant is all that can.
    ranks: Array
    within_norms: Array  # √RSS of the effects alone.
    compensations: (
        Array  # −E_A·v for each null vector v of the slopes, with which it changes no fitted value.
    )

    @staticmethod
    def of(
        absorption: Absorption, coef: DD, null_vectors: Array, targets: list[int], within_norms: Array
    ) -> Effects:
        """E_Y − E_A·β, for some of the targets."""
        found, terms = absorption.effects, len(coef)
        own = found[terms + np.array(targets)]
        if isinstance(found, DD):
            values = rounded(own - matmul(coef.T, found[:terms])).T
        else:
            values = (rounded(own) - np.einsum("jt,jl->tl", coef.hi, found[:terms])).T
        values[absorption.totals == 0] = np.nan
        connected = (
            absorption.rank == np.count_nonzero(absorption.totals) - len(absorption.numbering.categories) + 1
        )
        probes = np.empty((len(values), 0)) if connected else absorption.probe[:, None]
        compensations = -np.einsum("jk,jl->lk", null_vectors, rounded(found)[:terms])
        return Effects(values, probes, np.full(len(targets), absorption.rank), within_norms, compensations)

    @staticmethod
    def side_by_side(each: list[Effects], order: Array) -> Effects:
        values, probes, ranks, norms, compensations = (
            np.concatenate(own, axis=-1) for own in zip(*(vars(one).values() for one in each), strict=True)
        )
        return Effects(values[:, order], probes, ranks[order], norms[order], compensations)

    def of_targets(self, targets: slice) -> Effects:
        return replace(
            self,
            values=self.values[:, targets],
            ranks=self.ranks[targets],
            within_norms=self.within_norms[targets],
        )

    def at(self, design: ProductDesign, table: Table) -> tuple[Array, Array]:
        """Their sum for each row, as (targets, rows), and the rows for which the data leave that open.

        Those join levels of different connected sets. A level that a target lacks counts as its mean level.
        """
        codes = Numbering.of(design).codes(table)
        values, moves = self.values[codes], self.probes[codes].sum(axis=0)
        if (lacking := np.isnan(values)).any():
            spans = Numbering.of(design).spans.values()
            values = np.where(
                lacking, np.array([np.nanmean(self.values[span], axis=0) for span in spans])[:, None], values
            )
        return values.sum(axis=0).T, (abs(moves) > 1e-5).any(axis=1) | lacking.any(axis=(0, 2))

    def moved_by(self, null_vectors: Array, design: ProductDesign, table: Table) -> Array:
        """The rows whose prediction changes along a null vector of the slopes and its compensation."""
        columns = rounded(design.columns(table, True))
        compensations = self.compensations[Numbering.of(design).codes(table)].sum(axis=0)
        sizes = abs(columns.T) @ abs(null_vectors) + abs(null_vectors).sum(axis=0)
        return (abs(columns.T @ null_vectors + compensations) > _LEAST_MOVE * sizes).any(axis=1)

    def by_category(self, design: ProductDesign, coef: DD) -> list[Array]:
        """Beside the user's terms, for the coefficients of the design's columns."""
        spans = Numbering.of(design).spans
        constant = matmul(design.substitution.constants[None], coef)
        return [
            rounded(constant * float(spans[one].start == 0) + self.values[spans[one]])
            for one in design.absorbed
        ]
