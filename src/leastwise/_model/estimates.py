"""The numbers that a fit reports."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from .._design.expression import Expression, label
from .._numerics.dense import row_norms
from .._numerics.jit import Array
from .._sources.column import UNITS
from .curve import Curve


@dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    """A fitted model. It holds no rows. See `Fit` for what each number means."""

    rank: int
    rows: int
    rows_dropped: int
    digits: float
    method: str
    weighting: Literal["none", "weights", "sigma"]
    curve: Curve
    responses: tuple[Expression, ...]
    single: bool  # Whether y was 1-D, so that results have no axis for the targets.
    _coef: Array  # (terms, targets)
    _root: Array  # root · rootᵀ is the covariance for unit noise.
    _residual_norm: Array  # √(Σ w r²) for each target, with the weights divided by root_weight².
    _total_norm: Array  # The same for the residuals of the mean, or of 0 without an intercept.
    _weight: float  # Σ w, likewise.
    _root_weight: float

    def shaped(self, values: Array) -> Any:
        """Drop the last axis, that of the targets, if y had none."""
        values = values[..., 0] if self.single else values
        return float(values) if values.ndim == 0 else values

    def _frozen(self, values: Array) -> Any:
        values.flags.writeable = False
        return self.shaped(values)

    @property
    def names(self) -> list[str]:
        return list(self.curve.design.names)

    @property
    def inputs(self) -> list[str]:
        return list(self.curve.design.inputs)

    @property
    def targets(self) -> list[str]:
        return [label(response) for response in self.responses]

    @property
    def units(self) -> dict[str, str]:
        design = self.curve.design
        return {
            name: UNITS[kind] for name, kind in zip(design.inputs, design.kinds, strict=True) if kind in UNITS
        }

    @property
    def redundant(self) -> list[str]:
        return [name for name, is_open in zip(self.names, self._undetermined, strict=True) if is_open]

    @property
    def coef(self) -> Array:
        return self._frozen(self._coef)

    @cached_property
    def stderr(self) -> Array:
        return self._frozen(
            np.outer(np.where(self._undetermined, np.nan, row_norms(self._root)), self._noise)
        )

    @cached_property
    def cov(self) -> Array:
        root = np.where(self._undetermined[:, None], np.nan, self._root)
        with np.errstate(over="ignore", under="ignore"):
            return self._frozen(
                np.stack([(root * noise) @ (root * noise).T for noise in self._noise], axis=-1)
            )

    @property
    def t_values(self) -> Array:
        with np.errstate(all="ignore"):
            return self.coef / self.stderr

    @property
    def p_values(self) -> Array:
        from scipy.special import ndtr, stdtr

        tail = -abs(self.t_values)
        return 2 * (ndtr(tail) if self.weighting == "sigma" else stdtr(self.residual_df, tail))

    @property
    def residual_df(self) -> int:
        return self.rows - self.rank

    @property
    def residual_sd(self) -> Any:
        return self._frozen(self._scatter * self._root_weight)

    @property
    def r_squared(self) -> Any:
        with np.errstate(all="ignore"):
            return self._frozen(np.maximum(1 - (self._residual_norm / self._total_norm) ** 2, 0))

    @property
    def r_squared_kind(self) -> Literal["centred", "uncentred"]:
        return "centred" if self.curve.design.intercept else "uncentred"

    @property
    def train_loss(self) -> Any:
        with np.errstate(all="ignore"):
            return self._frozen(self._residual_norm**2 / self._weight)

    @property
    def _scatter(self) -> Array:
        return self._residual_norm / (self.residual_df**0.5 or np.nan)

    @property
    def _noise(self) -> Array:
        """The standard deviation of a row of unit weight, for each target: known, or estimated."""
        return (
            np.full(len(self.responses), 1 / self._root_weight)
            if self.weighting == "sigma"
            else self._scatter
        )

    @property
    def _undetermined(self) -> Array:
        null_space = self.curve.null_space
        return null_space.undetermined if null_space else np.zeros(len(self._coef), dtype=bool)
