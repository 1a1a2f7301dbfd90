"""The test for lack of fit, where rows repeat their inputs (Draper and Smith, 1998, chapter 2).

With g distinct rows of inputs, RSS splits into the part that their own means would remove, and pure error:

    lack = Σₘ (Σ w·r)² / Σ w over the groups m,   F = (lack / (g − p)) / ((RSS − lack) / (n − g)).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._data.table import Table
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .model import FittedModel
from .predictor import categories_of

MOST_GROUPS = 100_000
_MOST_INPUTS = 100
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class Replicates(NamedTuple):
    keys: Array  # A hash of the inputs of each group.
    sums: Array  # (1 + targets, groups): of w, and of w·r.

    @staticmethod
    def of(fit: FittedModel, x: Table, weights: Array, residuals: Array) -> Replicates | None:
        """Of some rows, whose residuals are (rows, targets). None if there are too many groups."""
        keys, categories = np.zeros(x.rows, np.uint64), {one.label: one for one in categories_of(fit.design)}
        for name in fit.inputs:
            values = categories[name].positions(x) if name in categories else rounded(x[name].numbers())
            keys = (keys ^ (values + 0.0).view(np.uint64)) * _MULTIPLIER
            keys ^= keys >> np.uint64(29)
        return Replicates._summed(keys, np.vstack([weights, residuals.T * weights]))

    @staticmethod
    def _summed(keys: Array, values: Array) -> Replicates | None:
        present, codes = np.unique(keys, return_inverse=True)
        if len(present) > MOST_GROUPS:
            return None
        return Replicates(present, np.array([np.bincount(codes, row) for row in values]))

    @staticmethod
    def joined(ours: Replicates | None, theirs: Replicates | None) -> Replicates | None:
        return (
            Replicates._summed(*map(np.hstack, zip(ours, theirs, strict=True))) if ours and theirs else None
        )


def can_lack_fit(fit: FittedModel) -> bool:
    """The test needs least squares, and noise that is independent and of one size."""
    unusual = fit.loss or fit.solver or fit.covariance.sandwich or fit.biased.any() or fit.design.absorbed
    return not unusual and len(fit.inputs) <= _MOST_INPUTS


@np.errstate(all="ignore")
def lack_of_fit(fit: FittedModel, replicates: Replicates | None) -> Array:
    """F, p and the two degrees of freedom, as (4, targets). They are NaN if there is no test."""
    from scipy.special import fdtrc

    found = np.full((4, len(fit.targets)), np.nan)
    if replicates:
        groups, (weights, *sums) = len(replicates.keys), replicates.sums
        share = ((np.array(sums) / fit.residual_norm[:, None]) ** 2 / weights).sum(axis=1)
        df, freedom = fit.noise_df - (fit.rows - groups), np.full(len(share), fit.rows - groups)
        statistic = share / df / ((1 - share) / freedom)
        # Rows that are copies of each other have no pure error.
        valid = (df > 0.5) & (freedom > 0) & (share < 1 - 1e-12) & ~fit.is_exact
        found[:, valid] = np.array([statistic, fdtrc(df, freedom, statistic), df, freedom])[:, valid]
    return found
