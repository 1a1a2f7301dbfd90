"""Least squares for many groups, windows or targets of one design, from their sums in double-double.

`_kernels/batched_ldl.py` solves them. This module puts a design and a problem into the form that it takes,
and its answers into the user's terms. The caller refits any whose status is `UNSURE`.
Every array has its last axis for the problems.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._data.dataset import Dataset, blocks
from .._design.design import Design, learn_design
from .._design.families import Indicators
from .._design.formula import TermList
from .._design.powers import ChebyshevBasis
from .._design.variables import VariableStats
from .._kernels import batched_ldl as ldl
from .._kernels.batched import Shape, picked_sums
from .._kernels.batched_ldl import REDUNDANT, SOLVED, UNSURE, Answers, System
from .._kernels.dense import scale_for
from .._kernels.double_double import DD, Numbers, concatenate, rounded
from .._kernels.float64 import Array
from .._kernels.precise import apply_maps, matmul
from .._kernels.threads import ordered_map
from .._problem.constraints import Bounds, Equal
from .._problem.frame import ModelFrame, Response, WeightScale
from .._problem.matrix import NotFinite
from .._problem.moments import Block, written_out
from .._problem.penalties import Ridge
from .._problem.problem import Problem
from .dispatch import Estimator

MOST_BATCHED_TERMS = 40  # With more, a fit of each one's own is quicker.
_MOST_INEQUALITY = 1e6  # Of the largest weight to the usual one. Beside a heavier row, others seem redundant.


def data_of(block: Block) -> Numbers:
    """The columns, targets and weights as one (count, rows) array."""
    data = concatenate([written_out(block.columns), block.targets, block.weights_or_ones()])
    if not np.isfinite(rounded(data)).all():
        raise NotFinite
    return data


def transform_for(values: Array, intercept: bool) -> Array:
    """Scales and shifts for some columns. They are medians, on which one group's outlier has no effect."""
    shifts = np.median(values, axis=1) * intercept
    spreads = np.median(abs(values - shifts[:, None]), axis=1)
    scales = scale_for(np.where(spreads > 0, spreads, abs(values).max(axis=1)))
    # Unshifted, a column of zeros stays one.
    return np.array([scales, np.where(abs(shifts * scales) > 2, shifts * scales, 0)])


def shape_of(frame: ModelFrame) -> Shape:
    design = frame.design
    transform = frame.on_sample(lambda block: transform_for(rounded(data_of(block))[:-1], design.intercept))
    return Shape(design.intercept, len(design.names) - design.intercept, frame.targets, transform)


def on_own_rows(frame: ModelFrame, term_list: TermList, stats: VariableStats, dataset: Dataset) -> ModelFrame:
    """The frame of some of its rows, with their own ranges if that changes no coefficient's meaning."""
    if frame.design.plain or frame.design.ranged or frame.design.smooth_curves:
        return replace(frame, dataset=dataset)
    own = VariableStats(dataset, categories=stats.categories, partial=True)
    return replace(frame, dataset=dataset, design=learn_design(own, term_list))


def suits(estimator: Estimator, design: Design) -> bool:
    """Whether the choices are of the kinds that are solved together: a ridge, bounds and equalities."""
    penalty, constraint = estimator.penalty, estimator.constraint
    if estimator.iterates or design.smooth_curves or design.absorbed or design.unknown:
        return False
    by_sums = not penalty or (isinstance(penalty, Ridge) and penalty.strength is not None)
    return by_sums and all(
        isinstance(part, Bounds | Equal) for part in (constraint.parts if constraint else ())
    )


def has_even_weights(scale: WeightScale, rows: float) -> bool:
    return 2 * math.log(scale.root) - scale.logs / rows < math.log(_MOST_INEQUALITY)


class Estimates(NamedTuple):
    """What the statistics of some fits follow from."""

    coef: Array  # (terms, targets, problems)
    roots: Array  # (terms, problems): the standard errors for unit noise, or NaN.
    residual_norms: Array  # (targets, problems)
    total_norms: Array
    df: Array

    def statistics(self, rows: Array, response: Response) -> tuple[Array, Array, Array, Array]:
        """The coefficients, their standard errors, the residual sd and R²."""
        freedom, unit = rows - self.df, response.weight_scale.root
        scatter = self.residual_norms / np.sqrt(np.where(freedom > 1e-9, freedom, np.nan))
        noise = np.full(scatter.shape, 1 / unit) if response.weighting == "sigma" else scatter
        explained = 1 - (self.residual_norms / self.total_norms) ** 2
        return self.coef, self.roots[:, None] * noise, scatter * unit, explained

    def reweighted(self, factors: Array) -> Estimates:
        """With all the weights of each problem multiplied by a factor."""
        roots = np.sqrt(factors)
        return Estimates(
            self.coef, self.roots / roots, self.residual_norms * roots, self.total_norms * roots, self.df
        )


@dataclass(frozen=True)
class BatchSolver:
    design: Design
    shape: Shape
    system: System

    @staticmethod
    def of(design: Design, shape: Shape, problem: Problem, even_weights: bool) -> BatchSolver | None:
        """For choices that it `suits`. None if they touch the intercept, or bound a computed term."""
        terms, first = shape.columns + 1, int(not design.intercept)
        scales = np.append(1.0, shape.transform[0, : shape.columns])
        unscaled, to_user = np.diag(scales)[first:], DD.zeros(terms, terms)
        to_user[first:] = apply_maps(design.to_user(), unscaled)
        facts, own = np.zeros((ldl.FACTS, terms)), np.zeros(shape.columns)
        facts[ldl.NOISE, 1:] = design.noise(own) * scales[1:]
        facts[ldl.RELATIVE_NOISE, 1:] = design.noise(own + 1) - design.noise(own)
        facts[ldl.ORIGIN, 1:] = _origins(design, to_user.hi[0, 1:]) if even_weights else np.nan
        facts[ldl.UNIT] = 1 / scale_for(abs(to_user.hi).max(axis=1))
        facts[ldl.LOWER], facts[ldl.UPPER] = -np.inf, np.inf
        ridge, equalities = DD.zeros(0, terms), DD.zeros(0, terms + shape.targets)
        for penalty in problem.penalties:
            slopes = to_user.hi[1:, 1:]
            is_diagonal = np.count_nonzero(slopes) == shape.columns and penalty.matrix is None
            rows = apply_maps(penalty.maps(design, None), unscaled)
            if (
                len(set(penalty.strengths)) > 1
                or rows.hi[:, 0].any()
                or (penalty.standardize and not is_diagonal)
            ):
                return None
            if penalty.standardize:
                facts[ldl.FLAT_VARIANCE, 1:], rows = slopes.diagonal() ** 2, DD.of(np.eye(terms)[1:])
            ridge = matmul(rows.T, rows) * penalty.strength if penalty.strength else ridge
        if problem.equalities:
            rows, values = matmul(problem.equalities.rows, to_user[first:]), problem.equalities.values
            if rows.hi[:, 0].any() or (values.shape[1] > shape.targets and np.ptp(values, axis=1).any()):
                return None
            equalities = DD.of(concatenate([rows.T, values.T[: shape.targets]])).T
            equalities *= scale_for(abs(rows.hi).max(axis=1))[:, None]
        if problem.bounds:
            ends = np.array(problem.bounds)
            if not design.plain or shape.targets > 1 or np.isfinite(ends[:, : design.intercept]).any():
                return None
            facts[[ldl.LOWER, ldl.UPPER], 1:] = ends[:, design.intercept :] / scales[1:]
        matrices = to_user / facts[ldl.UNIT][:, None], ridge, equalities
        return BatchSolver(
            design, shape, System(facts, *(np.vstack([one.hi, one.lo]).copy() for one in matrices))
        )

    @property
    def shared_targets(self) -> Array:
        """(2 · targets, 1): their scales, and then their shifts."""
        return self.shape.transform[:, self.shape.columns :].reshape(-1, 1)

    def solve(self, sums: DD, of_targets: Array | None = None) -> Solutions:
        """By default the problems have the `shared_targets`."""
        given, shape = self.shared_targets if of_targets is None else of_targets, self.shape
        each = np.broadcast_to(given, (len(given), sums.shape[1]))

        def of_some(some: slice) -> Array:
            found = np.empty((ldl.answer_rows(shape), some.stop - some.start))
            ldl.solve_sums(shape, self.system, sums[:, some], each[:, some], found)
            return found

        found = np.hstack(
            list(ordered_map(of_some, blocks(sums.shape[1], 1, shape.entries * shape.size // 4)))
        )
        return Solutions(self, Answers.of(shape, found), given[: shape.targets])


def _origins(design: Design, at_zero: Array) -> Array:
    """For each column: its value where the user's term is 0, or far off if it takes only a few values.

    It is NaN for a computed one, such as a power, that can be all but redundant on a short stretch.
    """
    if design.plain:
        return np.zeros(len(at_zero))

    def is_discrete(owner: object) -> bool:
        if not isinstance(owner, ChebyshevBasis):
            return isinstance(owner, Indicators)
        x = owner.variable
        return owner.highest == 1 and ((not x.noise and x.size < 1e4) or (x.low, x.high) == (0, 1))

    origins = np.full(len(at_zero), np.nan)
    each = [[owner for owner, _ in term] for term in design.working_terms[design.intercept :]]
    for place, owners in enumerate(each):
        varying = [owner for owner in owners if not is_discrete(owner)]
        is_slope = len(varying) == 1 and isinstance(varying[0], ChebyshevBasis) and varying[0].highest == 1
        if is_slope and len(owners) == 1:
            origins[place] = at_zero[place]
        elif not varying or (
            is_slope and varying in each
        ):  # A level's slope is vouched for by the common one.
            origins[place] = 1e100
    return origins


@dataclass(frozen=True)
class Solutions:
    solver: BatchSolver
    answers: Answers
    units: Array  # The scales of the targets, as (targets, 1 or problems).

    @cached_property
    def _scales(self) -> Array:
        shape = self.solver.shape
        return np.append(1.0, shape.transform[0, : shape.columns])

    @cached_property
    def of_columns(self) -> DD:
        """The coefficients of 1 and of the design's columns, as (1 + columns, targets, problems)."""
        factors, coef = self._scales[:, None, None] / self.units, self.answers.coef
        return DD(coef.hi * factors, coef.lo * factors)

    @property
    def _terms(self) -> slice:
        return slice(not self.solver.design.intercept, None)

    @cached_property
    def coef(self) -> Array:
        coef, maps = self.of_columns[self._terms], self.solver.design.to_user()
        flat = DD(coef.hi.reshape(len(coef), -1), coef.lo.reshape(len(coef), -1))
        return apply_maps(maps, flat).hi.reshape(coef.shape)

    @cached_property
    def is_sure(self) -> Array:
        return (self.answers.status != UNSURE) & np.isfinite(self.coef.sum(axis=(0, 1)))

    @cached_property
    def redundant(self) -> Array:
        """The places of the problems that have redundant terms."""
        return np.flatnonzero(self.answers.status == REDUNDANT)

    @cached_property
    def undetermined(self) -> Array:
        """(terms, redundant problems)"""
        shape, null = self.solver.shape, self.answers.marks[:, self.redundant]
        sizes = np.full(null.shape, abs(null[1:]).max(axis=0, initial=0))
        sizes[0] += 1e-3 * abs(shape.transform[1, : shape.columns]) @ abs(null[1:])
        to_user = self.solver.system.to_user[: len(null)][self._terms]
        return abs(to_user @ null) > 1e-9 * abs(to_user) @ sizes

    @property
    def at_bound(self) -> Array:
        return (self.answers.marks[self._terms] != 0) & (self.answers.status == SOLVED)

    @property
    def is_shrunk(self) -> bool:
        return len(self.solver.system.ridge) > 0

    @property
    def is_constrained(self) -> bool:
        system = self.solver.system
        return len(system.equalities) > 0 or bool(np.isfinite(system.terms[[ldl.LOWER, ldl.UPPER]]).any())

    @property
    def roots(self) -> Array:
        """Of the variances for unit noise, valid or not."""
        return (np.sqrt(self.answers.variances) * self.solver.system.terms[ldl.UNIT][:, None])[self._terms]

    def estimates(self) -> Estimates:
        answers, roots = self.answers, self.roots
        roots[:, self.redundant] = np.where(self.undetermined, np.nan, roots[:, self.redundant])
        if self.is_shrunk or self.is_constrained:
            roots[:, self.is_shrunk | self.at_bound.any(axis=0)] = np.nan
        squares = answers.squares if self.is_constrained else np.minimum(answers.squares, answers.variations)
        norms = (np.sqrt(abs(one)) / self.units for one in (squares, answers.variations))
        return Estimates(self.coef, roots, *norms, answers.df)  # type: ignore[call-arg]

    def predicted(self, picks: Array, columns: Numbers) -> tuple[Array, Array]:
        """(rows, targets) from the design's columns, each row by the problem that it picks.

        Also the rows that redundant terms leave open.
        """
        (doubted,) = (
            (self.answers.status[picks] == REDUNDANT).nonzero() if len(self.redundant) else [picks[:0]]
        )
        null = self.answers.marks[:, picks[doubted]]
        values = np.vstack([np.ones(len(doubted)), rounded(columns)[:, doubted]]) * self._scales[:, None]
        rounding = (abs(null) * (1e-9 + 1e-13 * abs(values))).sum(axis=0)
        return picked_sums(self.of_columns, picks, columns), doubted[
            abs((null * values).sum(axis=0)) > rounding
        ]
