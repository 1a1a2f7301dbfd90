"""Sums over sparse rows, in time that grows with their entries alone.

Shifting the columns would fill them in. So the sums are of the columns as they are, after a column of ones,
and in double-double, which leaves digits to spare for shifting the sums instead.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .block import Block
from .double_double import DD, Numbers, concatenate, rounded
from .error_free import Pair, normalised, plus, times
from .jit import INTEGER, OUT, STRIDED, Array, helper, kernel
from .maps import transposed
from .precise import parts
from .scaling import Scaling
from .sparse_rows import ROWS, SparseRows, entry


@dataclass(frozen=True)
class SparseSums:
    """For A = [1 columns] and the working targets Y, or the residuals of a guess. They merge by `+`."""

    rows: int
    gram: DD  # AᵀWA, with each product on one side of the diagonal only.
    pulls: DD  # AᵀWY, with the diagonal of YᵀWY as one more row.

    @staticmethod
    def of(block: Block, scaling: Scaling, guess: Array | None) -> SparseSums:
        assert isinstance(block.columns, SparseRows)
        hi, lo = np.zeros((2, block.columns.width + 1, block.columns.width + 1))
        _gram(*block.columns.precise_arrays, rounded(block.weights_or_ones()), hi, lo)
        if guess is None:
            targets: Numbers = scaling.apply(block.targets, are_targets=True)
        else:
            targets = _residuals(block, scaling, DD.of(guess))
        return SparseSums(block.rows, DD(hi, lo), _pulls_of(block, targets, False))

    def __add__(self, other: SparseSums) -> SparseSums:
        return SparseSums(self.rows + other.rows, self.gram + other.gram, self.pulls + other.pulls)

    def shifted(self, scaling: Scaling) -> tuple[DD, DD]:
        """Both, for the working terms."""
        own, (working,) = slice(1 - scaling.intercept, None), transposed([scaling.undo])
        gram = self.gram + self.gram.T
        gram[np.diag_indices(len(gram))] *= 0.5
        return working.times(working.times(gram[own, own]).T), _shifted(self.pulls, scaling)


def residual_pulls(block: Block, scaling: Scaling, coef: DD) -> DD:
    """For the working terms, and to 32 digits."""
    return _shifted(_pulls_of(block, _residuals(block, scaling, coef), True), scaling)


def _residuals(block: Block, scaling: Scaling, coef: DD) -> DD:
    assert isinstance(block.columns, SparseRows)
    shifted = DD.of(block.targets) - scaling.shift[scaling.terms :, None]
    scale = scaling.target_scale[:, None]
    return scaling.add_combined(-coef.T, block.columns, DD(shifted.hi * scale, shifted.lo * scale))


def _pulls_of(block: Block, residuals: Numbers, exactly: bool) -> DD:
    assert isinstance(block.columns, SparseRows)
    hi, lo = np.zeros((2, len(residuals), block.columns.width + 2))
    _pulls(*block.columns.precise_arrays, *parts(residuals), *parts(block.weights_or_ones()), exactly, hi, lo)
    return DD(hi, lo).T


def _shifted(pulls: DD, scaling: Scaling) -> DD:
    (working,) = transposed([scaling.undo])
    return DD.of(concatenate([working.times(pulls[1 - scaling.intercept : -1]), pulls[-1:]]))


@helper
def _add(hi: Array, lo: Array, row: int, column: int, value: Pair, exactly: int = True) -> None:
    """Not `exactly`, a long sum keeps over 24 digits, which is enough to round to float64 after a shift."""
    at = np.uint64(row), np.uint64(column)
    total = plus((hi[at], lo[at]), value)
    hi[at], lo[at] = normalised(total) if exactly else total


@kernel(*ROWS, STRIDED, OUT, OUT)
def _gram(
    values: Array, _: Array, columns: Array, starts: Array, ends: Array, weights: Array, hi: Array, lo: Array
) -> None:
    for i in range(len(starts)):
        _add(hi, lo, 0, 0, (weights[0, i], 0.0), False)
        for k in range(np.uint64(starts[i]), np.uint64(ends[i])):
            weighted = times((weights[0, i], 0.0), (values[k], 0.0))
            _add(hi, lo, columns[k] + 1, 0, weighted, False)
            for other in range(np.uint64(starts[i]), k + np.uint64(1)):
                _add(hi, lo, columns[k] + 1, columns[other] + 1, times(weighted, (values[other], 0.0)), False)


@kernel(*ROWS, *[STRIDED] * 4, INTEGER, OUT, OUT)
def _pulls(
    values: Array,
    values_lo: Array,
    columns: Array,
    starts: Array,
    ends: Array,
    residuals_hi: Array,
    residuals_lo: Array,
    weights_hi: Array,
    weights_lo: Array,
    exactly: int,
    hi: Array,
    lo: Array,
) -> None:
    for target in range(len(hi)):
        for i in range(len(starts)):
            residual = residuals_hi[target, i], residuals_lo[target, i] if len(residuals_lo) else 0.0
            pull = times(residual, (weights_hi[0, i], weights_lo[0, i] if len(weights_lo) else 0.0))
            _add(hi, lo, target, 0, pull, exactly)
            _add(hi, lo, target, hi.shape[1] - 1, times(pull, residual), exactly)
            for k in range(np.uint64(starts[i]), np.uint64(ends[i])):
                _add(hi, lo, target, columns[k] + 1, times(pull, entry(values, values_lo, k)), exactly)
        for column in range(hi.shape[1]):
            _add(hi, lo, target, column, (0.0, 0.0))
