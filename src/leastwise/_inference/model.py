"""The numbers that a fit reports."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from .._data.column import UNITS
from .._design.derivative import solved_for_column
from .._design.design import ProductDesign
from .._design.expression import Expression, Name, label, names_in
from .._errors import InputError
from .._kernels.dense import row_norms
from .._kernels.double_double import DD
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import apply_maps
from .._problem.checks import numbers
from .._problem.constraints import Constraint
from .._problem.losses import Criterion
from .._problem.penalties import Penalty
from .._solvers.dispatch import SGD
from .._solvers.solution import Control, Run
from .covariance import Errors, Independent
from .predictor import Curve


class Sandwich(NamedTuple):
    errors: Errors | None  # None for those of a loss that rejects rows.
    roots: Array  # For each target, a square matrix that takes the place of the noise beside the root.
    freedom: Array  # For each target.
    scatter: Array | None = None  # In place of `row_noise`: within the fitted dates, and beyond them.


@dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    """A fitted model. It holds no rows. See `Fit` for what each number means."""

    rank: int
    rows: int
    rows_dropped: int
    digits: float
    method: str
    origin: str
    weighting: Literal["none", "weights", "sigma"]
    penalty: Penalty | None
    constraint: Constraint | None
    loss: Criterion | None
    solver: SGD | None
    curve: Curve
    responses: tuple[Expression, ...]
    single: bool  # Whether y was 1-D, so that results have no axis for the targets.
    _coef: Array  # (terms, targets)
    _root: Array  # root · rootᵀ is the covariance for unit noise.
    _residual_norm: Array  # √(Σ w r²) for each target, with the weights divided by root_weight².
    _total_norm: Array  # The same for the residuals of the mean, or of 0 without an intercept.
    _plain_norm: Array  # The same for y itself.
    _weight: float  # Σ w, likewise.
    _root_weight: float
    _log_weight: float  # Σ log w, as the weights came.
    _weight_rule: Expression | None  # What gave the weights or sigmas, if they were no array.
    _axes: DD | None  # The root for the working terms, if the solver has one.
    _limits: Array | None  # Of the inputs of a plain design.
    _sandwich: Sandwich | None
    _independence: Literal["assumed", "given", "tested"]  # Of the noise, if there is no sandwich.
    _control: Control | None
    _runs: tuple[Run, ...]  # One for each target, if the fit took iteration.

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
    def dated(self) -> bool:
        return any(kind.is_date for kind in set(self.curve.design.kinds))

    @property
    def redundant(self) -> list[str]:
        return [name for name, is_open in zip(self.names, self._undetermined, strict=True) if is_open]

    @property
    def coef(self) -> Array:
        return self._frozen(self._coef)

    @cached_property
    def stderr(self) -> Array:
        if self._sandwich:
            errors = np.array([row_norms(self._root @ own) for own in self._sandwich.roots]).T
            # Such as a cluster's own mean, whose residuals add up to 0 whatever the noise.
            errors[errors < 1e-9 * np.outer(row_norms(self._root), self._scatter)] = np.nan
        else:
            errors = np.outer(row_norms(self._root), self._noise)
        return self._frozen(np.where(self._undetermined[:, None], np.nan, errors))

    @cached_property
    def cov(self) -> Array:
        root = np.where(self._undetermined[:, None], np.nan, self._root if self._root.size else 0.0)
        with np.errstate(over="ignore", under="ignore"):
            roots = root @ self._sandwich.roots if self._sandwich else (root * noise for noise in self._noise)
            return self._frozen(np.stack([own @ own.T for own in roots], axis=-1))

    @property
    def t_values(self) -> Array:
        with np.errstate(all="ignore"):
            ratios = self.coef / self.stderr
        # A coefficient that the constraints fix is not estimated, so there is nothing to test.
        ratios[~self._root.any(axis=1)] = np.nan
        return ratios

    @property
    def p_values(self) -> Array:
        from scipy.special import stdtr

        return 2 * stdtr(self._test_df, -abs(self.t_values))

    @property
    def errors(self) -> Errors | None:
        return (
            self._sandwich.errors
            if self._sandwich
            else Independent()
            if self._independence == "given"
            else None
        )

    @property
    def _test_df(self) -> Any:
        return (
            self.shaped(self._sandwich.freedom)
            if self._sandwich
            else np.inf
            if self.noise_is_known
            else self.residual_df
        )

    @property
    def why_no_errors(self) -> str:
        """The reason that the fit has no standard errors and intervals, if it has none."""
        if self.biased.any():
            return "the penalty or constraint biases the coefficients, which makes them invalid"
        if self.solver or (self.loss and not self.loss.has_errors):
            return f"{self.solver or self.loss!r} does not find them"
        if np.isnan(self._noise).any():
            return "no scatter is left to estimate the noise from"
        return ""

    def multiple(self, level: float) -> Any:
        """Of a standard error, for an interval of this level. It is an array if it differs by target."""
        from scipy.special import stdtrit

        if not 0 < numbers("The level", level, [0]) < 1:
            raise InputError(f"The level must lie between 0 and 1, as 0.95 does, not {level!r}.")
        if self.why_no_errors:
            raise InputError(f"This fit has no standard errors, and so no intervals: {self.why_no_errors}.")
        multiples = -stdtrit(self._test_df, (1 - level) / 2)
        return multiples if np.ptp(multiples) else float(np.max(multiples))

    def coef_interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """(lower, upper) for each coefficient."""
        reach = self.multiple(level) * self.stderr
        return self.coef - reach, self.coef + reach

    @property
    def _is_exact(self) -> Array:
        """Whether the residuals are no more than the rounding of y."""
        return self._residual_norm <= 2 * ROUNDOFF * self._plain_norm

    @property
    def _standardised(self) -> bool:
        """Whether the loss saw r·√w, so that `scale` is in those units."""
        return any(run.standardised for run in self._runs)

    @cached_property
    def _predictable(self) -> dict[str, tuple[int, Expression]]:
        """For each column that a prediction gives: its target, and it as a function of that."""
        solved = ((k, one, solved_for_column(one, Name("predicted"))) for k, one in enumerate(self.responses))
        return {names_in([one])[0]: (k, own) for k, one, own in solved if own}

    @property
    def _weight_columns(self) -> list[str]:
        """Those that a new row needs, beside its inputs, for the rule to give its weight."""
        needed = names_in([self._weight_rule] if self._weight_rule else [])
        return [name for name in needed if name not in self.inputs and name not in self._predictable]

    @property
    def _equal_weights(self) -> bool:
        """Only then is their geometric mean their mean."""
        mean = math.log(self._weight / self.rows) + 2 * math.log(self._root_weight)
        return abs(mean - self._log_weight / self.rows) < 1e-11

    @property
    def row_noise(self) -> Array:
        """The standard deviation of a row of unit scaled weight, whether or not the fit is biased."""
        if self.loss:
            unit = 1 / self._root_weight if self._standardised else (self._weight / self.rows) ** 0.5
            return np.array([run.scale for run in self._runs]) * unit
        return (
            np.full(len(self.responses), 1 / self._root_weight)
            if self.weighting == "sigma"
            else self._scatter
        )

    @property
    def chi_squared(self) -> Any:
        known = self.weighting == "sigma" and not self.loss
        with np.errstate(over="ignore"):
            return self._frozen((self._residual_norm * (self._root_weight if known else np.nan)) ** 2)

    @property
    def chi_squared_p(self) -> Any:
        from scipy.special import chdtrc

        return self._frozen(
            chdtrc(np.where(self._residual_df > 0, self._residual_df, np.nan), self.chi_squared)
        )

    @property
    @np.errstate(all="ignore")
    def log_likelihood(self) -> Any:
        misfit = np.atleast_1d(self.chi_squared)
        if self.weighting != "sigma" and not self.loss:
            misfit = self.rows * (2 * np.log(self._residual_norm * self._root_weight / self.rows**0.5) + 1)
        return self._frozen((self._log_weight - self.rows * np.log(2 * np.pi) - misfit) / 2)

    @property
    def aic(self) -> Any:
        return 2 * self.effective_df - 2 * self.log_likelihood

    @property
    def bic(self) -> Any:
        return math.log(self.rows) * self.effective_df - 2 * self.log_likelihood

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        design = self.curve.design
        if isinstance(design, ProductDesign):
            own = {v.label: v for v in design.variables if isinstance(v.expression, Name) and not v.levels}
            return {name: (own[name].low, own[name].high) for name in design.inputs if name in own}
        limits = [] if self._limits is None else self._limits.T.tolist()
        return dict(zip(design.inputs, map(tuple, limits), strict=False))

    @property
    def noise_is_known(self) -> bool:
        return self.weighting == "sigma" and not self._runs

    @property
    def effective_df(self) -> Any:
        return self._frozen(self._effect.effective_df)

    @property
    def equivalent_strength(self) -> Any:
        return self._frozen(self._effect.equivalent_strength)

    @property
    def at_bound(self) -> Array:
        return self._frozen(self._effect.at_bound)

    @property
    def biased(self) -> Array:
        """For each target, whether a penalty or constraint has made the usual standard errors invalid."""
        return self._effect.biased

    @property
    def residual_df(self) -> Any:
        return self._frozen(self._residual_df) if self.biased.any() else self.rows - self.rank

    @property
    def residual_sd(self) -> Any:
        return self._frozen(self._scatter * self._root_weight)

    @property
    def r_squared(self) -> Any:
        with np.errstate(all="ignore"):
            explained = 1 - (self._residual_norm / self._total_norm) ** 2
        # Only a penalty or constraint can do worse than the mean.
        return self._frozen(explained if self._control else np.maximum(explained, 0))

    @property
    def r_squared_kind(self) -> Literal["centred", "uncentred"]:
        return "centred" if self.curve.design.intercept else "uncentred"

    @property
    def converged(self) -> bool:
        return not any(run.shortfall for run in self._runs)

    @property
    def passes(self) -> int:
        return max((run.passes for run in self._runs), default=0)

    @property
    def history(self) -> Array:
        return self._frozen(self._histories[1])

    @property
    def updates(self) -> Array:
        return self._frozen(self._histories[0].astype(np.int64))

    @property
    def _histories(self) -> Array:
        """A target that finished early repeats its last entry."""
        kept = [run.history for run in self._runs if run.history is not None]
        padded = [np.pad(one, [(0, self.passes + 1 - len(one)), (0, 0)], mode="edge") for one in kept]
        return np.array(padded).T if kept else np.empty((2, 0, len(self.responses)))

    @property
    def scale(self) -> Any:
        return self._frozen(np.array([run.scale for run in self._runs] or [np.nan] * len(self.responses)))

    def precise_coef(self) -> DD:
        """`coef` in double-double, as (terms, targets)."""
        return apply_maps(self.curve.design.to_user(), self.curve.coef)

    @property
    def train_loss(self) -> Any:
        if self._runs:
            return self._frozen(np.array([run.loss for run in self._runs]))
        with np.errstate(all="ignore"):
            return self._frozen(self._residual_norm**2 / self._weight)

    @property
    def _scatter(self) -> Array:
        return self._residual_norm / np.sqrt(np.where(self._residual_df > 1e-9, self._residual_df, np.nan))

    @property
    def _effect(self) -> Control:
        return self._control or Control.of(self.rank, False, self._coef.shape)

    @property
    def _residual_df(self) -> Array:
        return np.maximum(self.rows - self._effect.effective_df, 0)

    @property
    def _noise(self) -> Array:
        """The standard deviation of a row of unit weight, for each target: known, or estimated."""
        noise = np.array([run.noise for run in self._runs]) if self._runs else self._scatter
        return np.where(self.biased, np.nan, 1 / self._root_weight if self.noise_is_known else noise)

    @property
    def _undetermined(self) -> Array:
        null_space = self.curve.null_space
        return null_space.undetermined if null_space else np.zeros(len(self._coef), dtype=bool)
