"""A fitted model as a value: what a solver found, in the user's units, and the statistics that follow.

It holds no rows. Every number that belongs to a target has a last axis for the targets, even if there is one.
`Fit` is the public view of it, and says what each number means.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from .._data.column import UNITS
from .._design.derivative import solved_for_column
from .._design.design import Design, ProductDesign
from .._design.expression import Expression, Name, names_in
from .._errors import ConvergenceWarning, InputError, RankWarning, counted, listing
from .._kernels.dense import row_norms
from .._kernels.double_double import DD, concatenate
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import apply_maps
from .._problem.absorption import Absorption
from .._problem.checks import numbers
from .._problem.constraints import Constraint, Subset, has_any
from .._problem.frame import ModelFrame, Response, Weighting
from .._problem.losses import BaseLoss, Quantile
from .._problem.matrix import to_user
from .._problem.penalties import Penalty, Smooth
from .._problem.problem import MOST_EXACT_SUBSET, RIDGE
from .._problem.sgd_options import SGD
from .._solvers.dispatch import Estimator
from .._solvers.solution import IterationInfo, Regularisation, Solution, TermFit
from .covariance import Covariance, Errors
from .effects import Effects
from .predictor import LinearPredictor

NORMS = ("residual_norm", "total_norm", "target_norm")
_BIASED = "the penalty or constraint biases the coefficients, which makes them invalid"
_SELECTED = "the data chose the terms, which makes them look stronger than they are"
_MOST_DIGITS = 15.0
_MOST_RANGES = 1000  # With more inputs, almost any new row is outside the range of one.


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    predictor: LinearPredictor
    response: Response
    estimator: Estimator
    covariance: Covariance
    coef: Array  # (terms, targets)
    rank: int
    rows: int
    rows_dropped: int
    digits: float
    method: str
    origin: str
    # These four have the weights as blocks hold them, which is divided by `root_weight`².
    weight: float  # Σ w
    residual_norm: Array  # √(Σ w r²)
    total_norm: Array  # The same for the residuals of the mean, or of 0 without an intercept.
    target_norm: Array  # The same for y itself.
    limits: (
        Array | None
    )  # The lowest and highest value of each input, unless the design has those of these rows.
    regularisation: Regularisation | None
    iterations: tuple[IterationInfo, ...]
    terms: tuple[TermFit, ...]  # If it has smooth terms or has found a strength, it has one target.
    doubts: tuple[str, ...] = field(default=(), kw_only=True)  # Of a search for unknowns.

    @staticmethod
    def of(frame: ModelFrame, estimator: Estimator, solution: Solution) -> FittedModel:
        """With the textbook errors."""
        design, dataset, limits = frame.design, frame.dataset, solution.totals.limits
        if not has_limits(design):
            limits = None
        elif limits is None or limits.shape[1] != len(design.inputs):
            limits = frame.limits()
        rows = round(dataset.total_count()) if dataset.counted else solution.totals.rows
        facts = limits, rows, dataset.dropped(solution.totals.rows), dataset.origin
        model = FittedModel.from_solution(design, frame.response, estimator, solution, *facts)
        return model.with_effects(frame.absorption, list(range(frame.targets))) if frame.absorption else model

    @staticmethod
    def from_solution(
        design: Design,
        response: Response,
        estimator: Estimator,
        solution: Solution,
        limits: Array | None,
        rows: int,
        rows_dropped: int,
        origin: str = "",
    ) -> FittedModel:
        """The same where there are no rows to ask."""
        scaling, estimate, totals = solution.scaling, solution.estimate, solution.totals
        scale = scaling.target_scale
        sizes = abs(coef := estimate.coef / scale)
        if not ((sizes < 1e305) & ((sizes > 1e-305) | (estimate.coef == 0))).all():
            raise InputError("The coefficients are beyond the range of float64. Change the units of x or y.")
        variation = (
            totals.squares - totals.cross[0] ** 2 / totals.weight if scaling.intercept else totals.squares
        )
        mean = scaling.origin[0] + totals.cross[0] / totals.weight if scaling.intercept else 0
        worst = float((estimate.error / np.maximum(abs(estimate.coef), 1e-320)).max()) + ROUNDOFF
        return FittedModel(
            LinearPredictor(design, scaling, estimate.working, solution.null_space),
            response,
            estimator,
            Covariance(estimate.root, estimate.working_root, banded_root=estimate.banded_root),
            coef,
            rank=solution.rank,
            rows=rows,
            rows_dropped=rows_dropped,
            digits=digits_of(worst),
            method=_method(estimator, solution, design),
            origin=origin,
            weight=totals.weight,
            residual_norm=np.sqrt(estimate.squares) / scale,
            total_norm=np.sqrt(variation) / scale,
            target_norm=np.hypot(np.sqrt(abs(variation)), mean * totals.weight**0.5) / scale,
            limits=limits,
            regularisation=solution.regularisation,
            iterations=solution.iterations,
            terms=solution.terms,
        )

    def with_effects(self, absorption: Absorption, targets: list[int]) -> FittedModel:
        """From the fit of what absorbed effects leave, for these of their targets, to the whole model."""
        predictor, effect, root = self.predictor, self.regularisation, self.covariance.root
        effects = Effects.of(absorption, predictor.coef, predictor.null_vectors, targets, self.total_norm)
        # What error the effects have moves the coefficients by its square.
        axes = self.covariance.working_root
        growth = np.linalg.norm(axes.hi) * self.weight**0.5 if axes else 0
        sizes = (
            self.total_norm
            + abs(predictor.working.hi).sum(axis=0) * self.weight**0.5 / predictor.scaling.target_scale
        )
        errors = (self.design.resolution / 100) ** 2 * growth * np.outer(row_norms(root), sizes)
        worst = np.max(errors / np.where(self.coef, abs(self.coef), np.inf))
        return replace(
            self,
            predictor=replace(predictor, effects=effects),
            rank=self.rank + absorption.rank,
            digits=min(self.digits, digits_of(worst + ROUNDOFF)),
            total_norm=absorption.spreads[targets],
            target_norm=absorption.sizes[targets],
            regularisation=effect and replace(effect, effective_df=effect.effective_df + absorption.rank),
        )

    def with_covariance(self, **changes: Any) -> FittedModel:
        return replace(self, covariance=self.covariance._replace(**changes))

    @cached_property
    def written_out(self) -> FittedModel:
        """With dense roots in the place of a banded one."""
        if not (banded := self.covariance.banded_root):
            return self
        working_root = DD.of(banded.dense())
        root = apply_maps(to_user(self.design, self.predictor.scaling), working_root).hi
        return self.with_covariance(root=root, working_root=working_root, banded_root=None)

    @property
    def parts(self) -> Sequence[FittedModel]:
        """The models of the targets that were fitted together."""
        return (self,)

    @property
    def telling_parts(self) -> Sequence[FittedModel]:
        """Those that stand for them all in warnings and notes."""
        return self.parts

    def by_part(self, function: Callable[[FittedModel], Any]) -> Any:
        """A function's answers for the parts, side by side. Their last axis must be for the targets."""
        return function(self)

    def part_of(self, target: int) -> tuple[FittedModel, int]:
        """The part that has a target, and its place there."""
        return self, target

    def refuse_empty_targets(self, asker: str) -> None:
        if not np.all(rows := self.target_rows):
            raise InputError(
                f"{asker} needs a fit of every target, but {self.targets[np.argmin(rows)]!r} had no rows."
            )

    def place_of(self, target: str | None) -> int:
        return place_of_target(self.targets, target)

    def alone(self, target: int) -> FittedModel:
        """The model of one target."""
        part, place = self.part_of(target)
        if len(part.targets) == 1:
            return part
        one, predictor, effect = slice(place, place + 1), part.predictor, part.regularisation
        terms = predictor.scaling.terms
        scaling = predictor.scaling.select(np.arange(terms), np.array([terms + place]))
        norms: dict[str, Any] = {name: getattr(part, name)[one] for name in NORMS}
        return replace(
            part,
            predictor=replace(
                predictor,
                scaling=scaling,
                working=predictor.working[:, one],
                effects=predictor.effects and predictor.effects.of_targets(one),
            ),
            response=part.response.of_targets([place]),
            covariance=part.covariance.of_targets(one),
            coef=part.coef[:, one],
            regularisation=effect and Regularisation(*(values[..., one] for values in vars(effect).values())),
            iterations=part.iterations[one],
            **norms,
        )

    def warnings(self) -> list[Warning]:
        """What the user must be told of it."""
        return [*map(RankWarning, self.doubts), *self.warnings_of_targets()]

    def warnings_of_targets(self) -> list[Warning]:
        redundant = self.predictor.null_space and not self.design.unknown.keys() & set(self.redundant)
        found: list[Warning] = (
            [RankWarning(redundancy_message(self.design, self.redundant, self.rows))] if redundant else []
        )
        found += [RankWarning(self.ties)] * bool(self.ties)
        found += map(RankWarning, {info.ambiguity for info in self.iterations} - {""})
        found += map(ConvergenceWarning, {info.failure for info in self.iterations} - {""})
        return found

    def shaped(self, values: Array) -> Any:
        """With the axes that y had for its targets."""
        values = self.response.shaped(values)
        return float(values) if values.ndim == 0 else values

    def shown(self, name: str) -> Any:
        """An attribute as users get it. What the model keeps, they cannot write to."""
        if name in ("strengths", "term_df", "term_p_values"):
            return {label: self.shaped(values) for label, values in getattr(self, name).items()}
        if not isinstance(value := getattr(self, name), np.ndarray):
            return value
        value = value.view()
        value.flags.writeable = name in ("t_values", "p_values")
        return self.shaped(value)

    # What was fitted

    @property
    def design(self) -> Design:
        return self.predictor.design

    @property
    def penalty(self) -> Penalty | None:
        return self.estimator.penalty

    @property
    def constraint(self) -> Constraint | None:
        return self.estimator.constraint

    @property
    def loss(self) -> BaseLoss | None:
        return self.estimator.loss

    @property
    def solver(self) -> SGD | None:
        return self.estimator.sgd

    @property
    def names(self) -> list[str]:
        return list(self.design.names)

    @property
    def inputs(self) -> list[str]:
        return list(self.design.inputs)

    @property
    def targets(self) -> list[str]:
        return self.response.names

    @property
    def units(self) -> dict[str, str]:
        kinds = zip(self.design.inputs, self.design.kinds, strict=True)
        return {name: UNITS[kind] for name, kind in kinds if kind in UNITS}

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        return ranges_of(self.design, self.limits)

    def precise_coef(self) -> DD:
        """`coef` in double-double."""
        coef = apply_maps(self.design.to_user(), self.predictor.coef)
        return (
            DD.of(concatenate([coef[:-count], self.coef[-count:]])) if (count := len(self.unknown)) else coef
        )

    @property
    def unknown(self) -> dict[str, float]:
        return dict(self.design.unknown)

    # Absorbed categories

    @cached_property
    def effects(self) -> dict[str, dict[Any, Any]]:
        design, found = self.design, self.predictor.effects
        if not (found and isinstance(design, ProductDesign)):
            return {}
        each = found.by_category(design, self.predictor.coef)
        return {
            one.label: dict(
                zip(one.levels, values[:, 0].tolist() if self.response.single else values, strict=True)
            )
            for one, values in zip(design.absorbed, each, strict=True)
        }

    @property
    def absorbed_rank(self) -> int:
        """The degrees of freedom of the effects, which `rank` counts too."""
        return int(self.predictor.effects.ranks.max()) if self.predictor.effects else 0

    @property
    def within_norm(self) -> Array:
        """√RSS without the slopes."""
        return self.predictor.effects.within_norms if self.predictor.effects else self.total_norm

    @property
    @np.errstate(all="ignore")
    def within_r_squared(self) -> Array:
        return 1 - (self.residual_norm / self.within_norm) ** 2 * (1 if self.predictor.effects else np.nan)

    def refuse_if_absorbed(self, asker: str) -> None:
        if absorbed := self.design.absorbed_labels:
            raise InputError(
                f"{asker} needs errors for the effects of {listing(absorbed)}, and absorbed ones have none. "
                f"Write them as terms, as in C({absorbed[0]})."
            )

    # Selection

    @property
    def selects(self) -> bool:
        """Whether the data chose its terms."""
        return bool(self.penalty and self.penalty.selects) or has_any(self.constraint, Subset)

    @property
    def selected(self) -> list[str]:
        first, names = self.design.intercept, self.design.names
        terms = self.coef[first : len(names) - len(self.unknown)]
        return [names[first + k] for k in np.flatnonzero(terms.any(axis=1)).tolist()]

    @property
    def ties(self) -> str:
        """A sentence if other terms could have been selected."""
        if not (self.regularisation and (tied := self.regularisation.tied.any(axis=1)).any()):
            return ""
        names = [self.design.names[k] for k in np.flatnonzero(tied).tolist()]
        return (
            f"The selected terms already span {listing(names)}, which could take the place of some of "
            f"them and fit as well. So the data do not say which of these matter."
        )

    @cached_property
    def pruned(self) -> FittedModel:
        """For predictions and exports: the same function, of only the inputs that its selected terms use."""
        predictor, wanted = self.predictor, self.coef.any(axis=1)
        if not (self.selects and wanted.any()) or predictor.null_space:
            return self
        design, places = self.design.for_terms(wanted)
        if design.inputs == self.design.inputs:
            return self
        scaling = predictor.scaling.select(places, np.arange(len(wanted), len(predictor.scaling.shift)))
        changes: dict[str, Any] = {
            "predictor": LinearPredictor(design, scaling, predictor.working[places], None, predictor.effects),
            "covariance": Covariance(np.empty((len(places), 0)), None),
            "coef": self.coef[places],
            "limits": None
            if self.limits is None
            else self.limits[:, places[design.intercept :] - design.intercept],
            "regularisation": replace(
                self.effect, at_bound=self.at_bound[places], tied=self.effect.tied[places]
            ),
        }
        return FittedModel(**{one.name: getattr(self, one.name) for one in fields(FittedModel)} | changes)

    # Weights

    @property
    def weighting(self) -> Weighting:
        return self.response.weighting

    @property
    def root_weight(self) -> float:
        return self.response.weight_scale.root

    @property
    def equal_weights(self) -> bool:
        return abs(self.response.weight_scale.inequality(self.weight, self.rows)) < 1e-11

    @property
    def standardised(self) -> bool:
        """Whether the loss saw r·√w, so that `scale` is in those units."""
        return any(info.standardised for info in self.iterations)

    @cached_property
    def predictable(self) -> dict[str, tuple[int, Expression]]:
        """For each column that a prediction gives: its target, and the column as a function of that."""
        sides = enumerate(self.response.expressions)
        solved = ((k, side, solved_for_column(side, Name("predicted"))) for k, side in sides)
        return {names_in([side])[0]: (k, inverse) for k, side, inverse in solved if inverse}

    @property
    def weight_columns(self) -> list[str]:
        """The columns that a new row needs, beside its inputs, for the rule to give its weight."""
        needed = names_in([rule] if (rule := self.response.weight_rule) else [])
        return [name for name in needed if name not in self.design.inputs and name not in self.predictable]

    # Rank and degrees of freedom

    @property
    def undetermined(self) -> Array:
        """Which coefficients the data leave open."""
        null_space = self.predictor.null_space
        return null_space.undetermined if null_space else np.zeros(len(self.coef), dtype=bool)

    @property
    def redundant(self) -> list[str]:
        return [name for name, is_open in zip(self.design.names, self.undetermined, strict=True) if is_open]

    @cached_property
    def effect(self) -> Regularisation:
        return self.regularisation or Regularisation.of(self.rank, False, self.coef.shape)

    @property
    def effective_df(self) -> Array:
        return self.effect.effective_df

    @property
    def equivalent_strength(self) -> Array:
        return self.effect.equivalent_strength

    @property
    def at_bound(self) -> Array:
        return self.effect.at_bound

    @property
    def biased(self) -> Array:
        """For each target, whether a penalty or constraint has made the usual standard errors invalid."""
        return self.effect.biased

    @property
    def target_rows(self) -> Array | int:
        return self.rows if self.response.single else np.full(self.coef.shape[1], self.rows)

    @property
    def is_shrunk(self) -> bool:
        """Whether a penalty or a shape has taken degrees of freedom away."""
        return bool(self.terms or (self.effective_df < self.rank).any())

    @property
    def strengths(self) -> dict[str, Any]:
        """By term, each with a last axis for the targets. A surface has two, on a first axis."""
        return {one.label: np.squeeze(one.strengths)[..., None] for one in self.terms}

    @property
    def term_df(self) -> dict[str, Any]:
        return {one.label: np.array([one.df]) for one in self.terms}

    @cached_property
    def term_tests(self) -> dict[str, Array]:
        """For each curve, F and p of the test that it is flat, as (2, targets).

        It is Wald's, under the posterior covariance. Other errors scale it by how much they widen the curve's
        on average (Rao and Scott, 1981).
        """
        from scipy.special import chdtrc, fdtrc

        tests = {}
        for term in (one for one in self.terms if one.label != RIDGE):
            with np.errstate(all="ignore"):
                statistic = (term.gain / self.noise) ** 2 / term.test_df * np.where(self.is_exact, np.nan, 1)
            statistic /= self.inflation(self.curve_columns[term.label])
            known = np.isinf(self.test_df).all()
            p = (
                chdtrc(term.test_df, statistic * term.test_df)
                if known
                else fdtrc(term.test_df, self.test_df, statistic)
            )
            tests[term.label] = np.array([statistic, p])
        return tests

    def inflation(self, columns: Array) -> float:
        """For one target: by how much its errors raise the variance along some columns, on average."""
        if not ((sandwich := self.covariance.sandwich) and (root := self.covariance.working_root)):
            return 1.0
        own = np.linalg.qr(root.hi[columns].T)[0]
        return float(
            np.nan_to_num(((own.T @ sandwich.roots[0] / self.noise) ** 2).sum() / own.shape[1], nan=1)
        )

    @property
    def term_p_values(self) -> dict[str, Any]:
        return {label: test[1] for label, test in self.term_tests.items()}

    @cached_property
    def curve_columns(self) -> dict[str, Array]:
        """Of each of the `terms` that is a curve."""
        curves = (
            self.design.curves(self.penalty.on) if self.terms and isinstance(self.penalty, Smooth) else []
        )
        return {curve.label: curve.columns for curve in (*curves, *self.design.smooth_curves) if self.terms}

    @property
    def shown_terms(self) -> Array:
        """The coefficients that a table lists: not those of a curve, nor any that are not selected."""
        plain = np.delete(
            np.arange(len(self.coef)), np.hstack([[], *self.curve_columns.values()]).astype(int)
        )
        return (
            plain[self.coef[plain].any(axis=1) | (plain < self.design.intercept)] if self.selects else plain
        )

    @property
    def noise_df(self) -> Array:
        """For each target, the degrees of freedom that are left to estimate the noise from."""
        return np.maximum(self.rows - self.effective_df, 0)

    @property
    def residual_df(self) -> Array | int:
        """The same, but one whole number where nothing is shrunk."""
        return self.noise_df if self.biased.any() or self.is_shrunk else self.rows - self.rank

    # The noise, as the standard deviation of a row whose weight in a block is 1

    @property
    def noise_is_known(self) -> bool:
        return self.weighting == "sigma" and not self.iterations

    @property
    def scatter(self) -> Array:
        """That of the residuals: √(RSS / df)."""
        df = self.noise_df
        return self.residual_norm / np.sqrt(np.where(df > 1e-9, df, np.nan))

    @property
    def noise(self) -> Array:
        """σ in the standard errors: known, or estimated. It is NaN where a constraint holds the fit."""
        estimated = np.array([info.noise for info in self.iterations]) if self.iterations else self.scatter
        return np.where(
            self.effect.restricted, np.nan, 1 / self.root_weight if self.noise_is_known else estimated
        )

    @property
    def row_noise(self) -> Array:
        """What a residual is judged by: the robust scale, the known sigma or the scatter."""
        if self.loss:
            return self.scale * (
                1 / self.root_weight if self.standardised else (self.weight / self.rows) ** 0.5
            )
        return (
            np.full(self.coef.shape[1], 1 / self.root_weight) if self.weighting == "sigma" else self.scatter
        )

    @property
    def is_exact(self) -> Array:
        """For each target, whether the residuals are no more than the rounding of y."""
        return self.residual_norm <= 2 * ROUNDOFF * self.target_norm

    # Standard errors and tests

    @property
    def errors(self) -> Errors | None:
        return self.covariance.errors

    @cached_property
    def stderr(self) -> Array:
        lacking = self.undetermined[:, None] | self.biased
        return np.where(lacking, np.nan, self.covariance.standard_errors(self.noise, self.scatter))

    @cached_property
    def cov(self) -> Array:
        return np.where(
            self.biased, np.nan, self.written_out.covariance.matrices(self.noise, self.undetermined)
        )

    @property
    @np.errstate(all="ignore")
    def t_values(self) -> Array:
        # A coefficient that the constraints fix is not estimated, so there is nothing to test.
        return np.where(self.covariance.root.any(axis=1, keepdims=True), self.coef / self.stderr, np.nan)

    @property
    def p_values(self) -> Array:
        from scipy.special import stdtr

        return 2 * stdtr(self.test_df, -abs(self.t_values))

    @property
    def test_df(self) -> Array | float:
        if sandwich := self.covariance.sandwich:
            return sandwich.freedom
        return np.inf if self.noise_is_known else self.residual_df

    @property
    def why_no_errors(self) -> str:
        """The reason that the coefficients have no standard errors, if they have none."""
        return self._why_biased if self.biased.any() else self.why_no_intervals

    @property
    def _why_biased(self) -> str:
        if self.at_bound[len(self.coef) - len(self.unknown) :].any():
            return "an unknown is held at an end of its range, which makes them invalid"
        return _SELECTED if self.selects else _BIASED

    @property
    def why_no_intervals(self) -> str:
        """Likewise for the curve, which under a quadratic penalty has those of its posterior."""
        if self.effect.restricted.any() and not self.solver:
            return self._why_biased
        if self.solver or (self.loss and not self.loss.has_errors):
            return f"{self.solver or self.loss!r} does not find them"
        if np.isnan(self.noise).any():
            return "no scatter is left to estimate the noise from"
        if not self.covariance.has_directions:
            return "with so many terms or targets, a penalised fit keeps no covariance"
        return ""

    def critical_value(self, level: float) -> Array | float:
        """How many standard errors an interval of this level reaches: one number, or one for each target."""
        from scipy.special import stdtrit

        check_level(level)
        _refuse_intervals(self.why_no_intervals)
        return -stdtrit(self.test_df, (1 - level) / 2)

    def coef_interval(self, level: float = 0.95) -> tuple[Array, Array]:
        _refuse_intervals(self.why_no_errors)
        margin = self.critical_value(level) * self.stderr
        return self.coef - margin, self.coef + margin

    # Goodness of fit

    @property
    def residual_sd(self) -> Array:
        return self.scatter * self.root_weight

    @property
    @np.errstate(all="ignore")
    def r_squared(self) -> Array:
        explained = 1 - (self.residual_norm / self.total_norm) ** 2
        # Only a penalty or constraint can do worse than the mean.
        return explained if self.regularisation else np.maximum(explained, 0)

    @property
    @np.errstate(all="ignore")
    def adjusted_r_squared(self) -> Array:
        return 1 - (self.scatter / self.total_norm) ** 2 * (self.rows - self.design.has_constant)

    @property
    def r_squared_kind(self) -> Literal["centred", "uncentred"]:
        return "centred" if self.design.has_constant else "uncentred"

    @property
    @np.errstate(all="ignore")
    def train_loss(self) -> Array:
        if self.iterations:
            return np.array([info.loss for info in self.iterations])
        return self.residual_norm**2 / self.weight

    @property
    @np.errstate(over="ignore")
    def chi_squared(self) -> Array:
        known = self.weighting == "sigma" and not self.loss
        return (self.residual_norm * (self.root_weight if known else np.nan)) ** 2

    @property
    def chi_squared_p(self) -> Array:
        from scipy.special import chdtrc

        return chdtrc(np.where(self.noise_df > 0, self.noise_df, np.nan), self.chi_squared)

    @property
    @np.errstate(all="ignore")
    def log_likelihood(self) -> Array:
        deviance = self.chi_squared
        if self.weighting != "sigma" and not self.loss:
            deviance = self.rows * (2 * np.log(self.residual_norm * self.root_weight / self.rows**0.5) + 1)
        return (self.response.weight_scale.logs - self.rows * np.log(2 * np.pi) - deviance) / 2

    @property
    def aic(self) -> Array:
        return 2 * self.effective_df - 2 * self.log_likelihood

    @property
    @np.errstate(all="ignore")
    def bic(self) -> Array:
        return np.log(self.rows) * self.effective_df - 2 * self.log_likelihood

    # Iteration

    @property
    def converged(self) -> bool:
        return not any(info.failure for info in self.iterations)

    @property
    def passes(self) -> int:
        return max((info.passes for info in self.iterations), default=0)

    @property
    def scale(self) -> Array:
        return np.array([info.scale for info in self.iterations] or [np.nan] * self.coef.shape[1])

    @property
    def history(self) -> Array:
        return self._histories[1]

    @property
    def updates(self) -> Array:
        return self._histories[0].astype(np.int64)

    @property
    def _histories(self) -> Array:
        """(2, passes + 1, targets). A target that finished early repeats its last entry."""
        kept = [info.history for info in self.iterations if info.history is not None]
        padded = [np.pad(one, [(0, self.passes + 1 - len(one)), (0, 0)], mode="edge") for one in kept]
        return np.array(padded).T if kept else np.empty((2, 0, self.coef.shape[1]))


def place_of_target(targets: list[str], target: str | None) -> int:
    """By its name, or else that of the first."""
    if target is not None and target not in targets:
        raise InputError(f"There is no target {target!r}. The targets are {listing(targets)}.")
    return 0 if target is None else targets.index(target)


def check_level(level: float) -> None:
    if not 0 < numbers("The level", level, [0]) < 1:
        raise InputError(f"The level must lie between 0 and 1, as 0.95 does, not {level!r}.")


def _refuse_intervals(reason: str) -> None:
    if reason:
        raise InputError(f"This fit has no standard errors, and so no intervals: {reason}.")


def ranges_of(design: Design, limits: Array | None) -> dict[str, tuple[float, float]]:
    ends = [] if limits is None else limits.T.tolist()
    own = dict(zip(design.inputs, map(tuple, ends), strict=False))
    if not isinstance(design, ProductDesign):
        return own
    plain = {
        v.label: (v.low, v.high) for v in design.variables if isinstance(v.expression, Name) and not v.levels
    }
    return {name: own.get(name, plain[name]) for name in design.inputs if name in plain}


def has_limits(design: Design) -> bool:
    """Whether a fit keeps the ranges of its inputs apart from its design."""
    return design.plain and 0 < len(design.inputs) <= _MOST_RANGES


def digits_of(relative_error: float) -> float:
    """Rounded down to a tenth."""
    if not relative_error < 1:
        return 0.0
    return min(math.floor(-10 * math.log10(relative_error)) / 10, _MOST_DIGITS)


def _method(estimator: Estimator, solution: Solution, design: Design) -> str:
    if estimator.sgd:
        return "variance-reduced SGD" if estimator.sgd.step is None else "SGD with a fixed step"
    steps = ["active set"] * bool(estimator.penalty and estimator.penalty.selects)
    if estimator.constraint and has_any(estimator.constraint, Subset):
        exact = design.groups.max(initial=0) < MOST_EXACT_SUBSET
        steps = ["branch and bound" if exact else "forward steps and swaps"]
        steps = [f"{steps[0]} at each round's weights"] if estimator.loss else steps
    if estimator.loss:
        iteration = "interior point" if isinstance(estimator.loss, Quantile) else "reweighted least squares"
        return ", ".join([iteration, *steps])
    if solution.by_iteration:
        steps = [solution.by_iteration]
    else:
        steps.append("preconditioned Cholesky" if solution.preconditioned else "Cholesky")
    steps = ["absorption"] * bool(design.absorbed) + steps
    steps += ["REML"] * bool(solution.terms and (not estimator.penalty or estimator.penalty.strength is None))
    if solution.estimate.refinements:
        steps.append("refined")
    if solution.null_space:
        steps.append("shortest solution")
    return ", ".join(steps)


def redundancy_message(design: Design, names: list[str], rows: int) -> str:
    slopes = [name for name in names if name != "intercept"]
    if absorbed := design.absorbed_labels:
        cause = f"The effects of {listing(absorbed)} explain {listing(slopes)}"
        cause += ", or a combination of them" * bool(slopes[1:])
    elif len(design.names) > rows:
        cause = f"There are {len(design.names):,} terms but only {counted(rows, 'row')}"
    elif len(slopes) == 1:
        cause = f"{slopes[0]!r} is {'constant' if len(names) == 2 else 'zero'}, to within rounding"
    else:
        cause = "Some terms are combinations of others"
    return (
        f"{cause}, so the data do not determine the coefficient{'s' * (len(names) > 1)} of {listing(names)}. "
        f"The shortest of the equally good solutions is reported, without standard errors for these."
    )
