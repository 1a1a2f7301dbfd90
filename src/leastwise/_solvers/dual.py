"""A wide problem with its rows and terms trading places.

With K = A·Aᵀ, ridge's coefficients are Aᵀα where (K + strength·Σw / w)·α = y, and a free intercept asks
that α sum to 0. That system is the `objective` of a least-squares problem whose terms are our rows.

Ridge with more terms than rows, through the rows × rows system of a `RowSpace`.

The shortest coefficients that pass through every row, where rows are independent and fewer than terms.

This is ridge at strength 0, in the row space. One more target is made from random coefficients. What the fit
does not recover of them is a direction in the null space.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import add
from typing import Any, NamedTuple

import numpy as np

from .._data.column import Index
from .._data.dataset import blocks
from .._kernels.dense import eigen, product, row_norms
from .._kernels.double_double import DD, FLOOR, Numbers, concatenate, rounded
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.functions import written_out
from .._kernels.precise import apply_maps, matmul, transposed
from .._kernels.threads import ordered_map
from .._problem.matrix import NotFinite, Problem, Reduce
from .._problem.moments import Block, Scaling, State, scale_for
from .augmented import Objective, PenaltyRows
from .cholesky import FOR_LARGE, MOST_REFINEMENTS, TO_THE_LIMIT, Estimate, Factorisation
from .solution import Control, NullSpace, Solution, Terms, from_user, rounding_noise


def in_users_terms(block: Block, terms: Terms, intercept: bool) -> Block:
    columns = written_out(block.columns)
    if maps := terms.from_user():
        ones = np.ones((int(intercept), block.rows))
        columns = apply_maps(transposed(maps), concatenate([ones, columns]))[intercept:]
    return block._replace(columns=columns)


def users_block(problem: Problem, terms: Terms) -> Block:
    """The one block of a wide problem."""
    return in_users_terms(problem.only_block(), terms, problem.scaling.intercept)


@dataclass(frozen=True)
class RowSpace:
    primal: Problem
    terms: Terms
    shrink_intercept: bool
    standardize: bool
    training: Index = field(default_factory=lambda: slice(None))  # The rows to standardise by.

    @cached_property
    def block(self) -> Block:
        return users_block(self.primal, self.terms)

    @property
    def free_intercept(self) -> bool:
        return self.primal.scaling.intercept and not self.shrink_intercept

    @cached_property
    def columns(self) -> Numbers:
        """The penalised terms."""
        columns = written_out(self.block.columns)
        ones = np.ones((int(self.primal.scaling.intercept and self.shrink_intercept), self.block.rows))
        return concatenate([ones, columns]) if len(ones) else columns

    @cached_property
    def weights(self) -> DD:
        return DD.of(self.block.weights_or_ones()).T

    @cached_property
    def pivot(self) -> int:
        """The row that the others are measured from."""
        return int(self.weights.hi.argmax())

    @cached_property
    def targets(self) -> DD:
        """(rows, targets), scaled."""
        return DD.of(self.block.targets).T * self.primal.scaling.target_scale

    @cached_property
    def moves(self) -> Array:
        """The targets in float64, less any constant that the intercept takes."""
        return (self.targets - self.targets[self.pivot] * float(self.free_intercept)).hi

    @cached_property
    def reach(self) -> Array:
        """Each term counts in K times this, as a column or for all. It keeps K near 1 too."""
        sample = rounded(self.columns)[:, :: self.block.rows // 3 + 1] / self._deviations
        return scale_for(row_norms(sample.T).max()) / self._deviations

    @cached_property
    def _deviations(self) -> Array:
        if not self.standardize:
            return np.ones((1, 1))
        weights, columns = self.weights.hi[self.training], self.columns[:, self.training]
        shares, moved = weights / weights.sum(), rounded(columns - columns[:, weights.argmax(), None])
        deviations = row_norms((moved - moved @ shares) * np.sqrt(shares.T))
        scaling = self.primal.scaling
        noise = (
            rounding_noise(self.terms, scaling, np.zeros(scaling.terms), 1) / scaling.scale[: scaling.terms]
        )
        noise = np.maximum(noise[self.free_intercept :], 4 * ROUNDOFF * abs(rounded(columns)[:, 0]))
        return np.where(deviations > noise, deviations, 1)[:, None]

    @cached_property
    def _unit(self) -> float:
        return math.ldexp(1, round(math.log2(self.reach[0, 0] * self._deviations[0, 0])))

    def charges(self, strength: float) -> DD:
        """What a strength adds to the diagonal of K, as a column."""
        return DD.of(strength * self._unit) * self._unit * float(self.weights.hi.sum()) / self.weights

    def _map(self, function: Callable[[Block], Any]) -> Iterator[Any]:
        def answer(part: slice) -> Any:
            columns, weights = (
                self.columns[part].T,
                self._deviations.T[:, part] ** -2 if self.standardize else None,
            )
            with np.errstate(all="ignore"):
                return function(Block(columns, np.zeros((1, columns.shape[1])), weights))

        return ordered_map(answer, blocks(len(self.columns), 1, 2 * self.block.rows))

    @cached_property
    def _as_they_stand(self) -> bool:
        """Whether the terms can be multiplied with no shift or scale, and so with no copy."""
        if self.standardize or isinstance(self.columns, DD) or not 1e-100 < self._unit < 1e100:
            return False
        apart = row_norms(self.columns[None, :, self.pivot - 1] - self.columns[:, self.pivot])[0]
        return not self.free_intercept or apart * self._unit > 0.25

    def _rounded(self) -> Iterator[tuple[Array, float]]:
        """Stretches of the terms in float64, and the factor that they still lack of their `reach`."""
        if self._as_they_stand:
            yield rounded(self.columns), self._unit
            return
        for part in blocks(len(self.columns), 1, 4 * self.block.rows):
            # Since α sums to 0, a shift changes nothing but the rounding.
            values = rounded(self.columns[part] - self.columns[part, self.pivot, None] * self.free_intercept)
            values *= self.reach[part if self.standardize else 0]
            yield values, 1.0

    @cached_property
    def kernel(self) -> Array:
        """K. This product is BLAS's, since the eigenvectors that often follow start its threads anyway."""
        kernel = functools.reduce(add, (values.T @ values * scale**2 for values, scale in self._rounded()))
        if not (np.isfinite(kernel).all() and np.isfinite(self.targets.hi).all()):
            raise NotFinite
        return kernel

    def objective(self, strength: float, thorough: bool = False) -> Objective:
        """Its factor is good to a few roundings if `thorough`, and otherwise good enough to refine with."""
        passes = Reduce(lambda function, *_: functools.reduce(add, self._map(function)))
        rows, span = self.block.rows, None
        if self.free_intercept:
            contrasts = np.delete(np.eye(rows), self.pivot, axis=1)
            contrasts[self.pivot] = -1
            span = DD.of(contrasts)
        scaling = Scaling(False, rows, np.zeros(rows + 1), np.full(rows + 1, self._unit))
        problem = Problem(passes, scaling, thorough, self.standardize)
        state = State(len(self.columns), len(self.columns), self.kernel, np.zeros((rows, 1)), np.zeros(1))
        return Objective.of(
            problem, state, (PenaltyRows([], self.charges(strength)),), DD.zeros(rows, 1), span
        )

    @property
    def has_spectrum(self) -> bool:
        return "spectrum" in vars(self)

    @cached_property
    def spectrum(self) -> tuple[Array, Array, float]:
        """Directions Z and values v with the inverse Z·diag(1 / (v + charge·w))·Zᵀ, and the error of v."""
        roots = np.sqrt(self.weights.hi)
        matrix = self.kernel * roots * roots.T
        size = matrix.diagonal().max()
        if self.free_intercept:
            # Project out the constant, and send it to the bottom of the spectrum.
            constant = roots / np.sqrt(self.weights.hi.sum())
            pulled = np.vecdot(matrix, constant.T)[:, None]
            pulled -= constant * ((pulled * constant).sum() - size) / 2
            matrix -= pulled * constant.T + constant * pulled.T
        values, vectors = eigen(matrix)
        own = slice(self.free_intercept, None)
        return roots * vectors[:, own], np.maximum(values[own], 0), 8 * ROUNDOFF * max(size, values[-1])

    def coef(self, alpha: DD) -> DD:
        """Of the penalised terms."""
        scaled = alpha.T * self._unit * self._unit
        coef = DD.of(concatenate(list(self._map(lambda block: matmul(scaled, written_out(block.columns)).T))))
        return coef * self._deviations**-2 if self.standardize else coef

    def rounded_coef(self, alpha: Array) -> Array:
        """The same in float64."""
        found = np.hstack(
            [[vector * scale @ values.T for vector in alpha.T] for values, scale in self._rounded()]
        )
        return found.T * self.reach


class _Answer(NamedTuple):
    alpha: DD
    coef: DD  # Of the penalised terms.
    error: Array
    root: Array  # root · rootᵀ is the inverse of the system.
    refinements: int = 0
    precise: bool = False


def solve_dual(space: RowSpace, strength: float, targets: Array, least: float = 0) -> Solution | None:
    """None if the rows are so nearly dependent that this strength does not tell them apart by the `least`."""
    charges, answer = space.charges(strength), None
    if space.has_spectrum:  # Cross-validation has paid for it.
        directions, values, _ = space.spectrum
        answer = _quickly(
            space, directions / np.sqrt(values + (charges * space.weights).hi[0]), charges, targets
        )
    if not answer:
        objective = space.objective(strength)
        factor = objective.factorise(0)
        root = factor.orthonormal.hi
        if len(factor.kept) < len(factor.step) or least * row_norms(root).max() > 1:
            return None
        # Without a penalty, each coefficient is held to its own size.
        answer = _quickly(space, root, charges, targets) if strength else None
        answer = answer or _refined(space, objective, factor, targets)

    y, coef, error, residuals = space.targets[:, targets], answer.coef, answer.error, answer.alpha * charges
    if space.free_intercept:
        row = space.columns[:, space.pivot][None]
        intercept = (y - residuals)[space.pivot][None] - matmul(coef.T, row.T).T
        doubt = row_norms((error * abs(rounded(row).T)).T) + FLOOR * abs(y.hi[space.pivot])
        coef, error = DD.of(concatenate([intercept, coef])), np.vstack([doubt, error])
    scaling, block = space.primal.of_targets(targets).scaling, space.block
    working, squares = (
        apply_maps(from_user(space.terms, scaling), coef),
        (residuals.hi**2 * space.weights.hi).sum(axis=0),
    )
    estimate = Estimate(working, coef.hi, error, np.empty((len(coef), 0)), squares, answer.refinements, None)
    constant = scaling.select(np.arange(scaling.intercept), scaling.terms + np.arange(len(targets)))
    totals = State.of(Block(np.empty((0, len(y))), block.targets[targets], block.weights), constant)
    control = Control.of(len(y) - (charges.hi * answer.root**2).sum(), True, coef.shape)
    return Solution(scaling, estimate, totals, scaling.terms, answer.precise, None, control)


def _quickly(space: RowSpace, root: Array, charges: DD, targets: Array) -> _Answer | None:
    """In float64, if that is enough for a large problem. Two random errors in α show the coefficients'."""
    if space.primal.small:
        return None
    norms, random = (
        np.sqrt(space.kernel.diagonal()[:, None] + charges.hi),
        np.random.default_rng(0).standard_normal,
    )
    solved = product(
        root, product(root.T, np.hstack([space.moves[:, targets], norms * random((len(root), 2))]))
    )
    alpha, jolts = solved[:, :-2], solved[:, -2:] + random((len(root), 2)) / norms / len(root) ** 0.5
    found = space.rounded_coef(np.hstack([alpha, jolts]))
    coef, sizes = found[:, :-2], row_norms((norms * alpha).T)
    error = 64 * ROUNDOFF * np.maximum(abs(found[:, -2:-1]), abs(found[:, -1:])) * sizes
    close = row_norms((error / space.reach).T) <= FOR_LARGE.of_size * row_norms((coef / space.reach).T)
    return (
        _Answer(DD.of(alpha), DD.of(coef), error, root)
        if close.all() and (error <= abs(coef)).all()
        else None
    )


def _refined(space: RowSpace, objective: Objective, factor: Factorisation, targets: Array) -> _Answer:
    y, reach, root = space.targets[:, targets], space.reach, factor.orthonormal.hi
    tolerance = (TO_THE_LIMIT if space.primal.small else FOR_LARGE).of_size
    norms = factor.state.norms[:, None]
    inflation = np.sqrt(((norms * factor.step) ** 2).sum())
    alpha, gradient = DD.zeros(*y.shape), y
    for refinements in range(MOST_REFINEMENTS + 1):
        along = gradient if factor.basis is None else matmul(gradient.T, factor.basis).T
        change = product(factor.step, product(factor.step.T, along.hi))
        alpha += factor.lift(change)
        if refinements:
            # As lengths of the error in all the coefficients, which no one coefficient's error exceeds.
            coef, slack = space.coef(alpha), factor.error * inflation * row_norms((norms * change).T)
            length = row_norms((coef.hi / reach).T)
            floor = FLOOR * (row_norms(alpha.hi.T) + length * row_norms(root).max())
            error = np.zeros(coef.shape) + reach * (slack + floor)
            if (slack <= floor).all() or (error <= tolerance * abs(coef.hi)).all():
                break
        gradient = y + objective.gradient_of_shifts(alpha)
    zero = (abs(coef.hi) <= error) & (error <= 1e-22 * reach * length)
    # Rounded deviations, or a rounded total weight, turn the coefficients a little.
    error += (8 * space.standardize + (space.block.weights is not None)) * ROUNDOFF * reach * length
    coef[zero], error[zero] = 0.0, 0.0
    return _Answer(alpha, coef, error, root, refinements, factor.precise)


_MOST_UNLIKE = 2**10  # Beside much larger terms, a small one would be lost to the probe.
_SEED = 0x1EA57  # Not one that made the rows.
_CLEAR = 1e6  # How many times their noise the rows must differ from each other's span by.


def solve_interpolating(problem: Problem, terms: Terms) -> Solution | None:
    """None unless it is clear that the rows are independent, and that they determine no coefficient."""
    scaling, block = problem.scaling, problem.only_block()
    scales = scaling.scale[scaling.intercept : scaling.terms]
    if problem.weighted or terms.to_user() or scales.max() > _MOST_UNLIKE * scales.min():
        return None
    random = np.random.default_rng(_SEED).normal(size=(scaling.terms, 1))
    random[: scaling.intercept] = 0
    made = matmul(random[scaling.intercept :].T, written_out(block.columns))
    unit = scale_for(abs(made.hi).max())
    longer = replace(scaling, shift=np.append(scaling.shift, 0), scale=np.append(scaling.scale, unit))
    both = Problem.holding(block._replace(targets=concatenate([block.targets, made])), longer, False, False)
    space, noise = (
        RowSpace(both, terms, False, False),
        rounding_noise(terms, scaling, np.ones(scaling.terms), 1),
    )
    least = _CLEAR * np.linalg.norm(noise[scaling.intercept :] / scales * space.reach[0])
    solution = solve_dual(space, 0, np.arange(len(block.targets) + 1), least)
    if solution is None or abs(random - solution.estimate.coef[:, -1:] / unit).min() < 1e-12:
        return None
    found, own = solution.estimate, np.arange(len(block.targets))
    probe = apply_maps(from_user(terms, scaling), random) - found.working[:, -1:] / unit
    estimate = replace(
        found,
        working=found.working[:, own],
        coef=found.coef[:, own],
        error=found.error[:, own],
        squares=found.squares[own],
    )
    null_space = NullSpace(np.ones(scaling.terms, bool), np.arange(scaling.terms), probe.hi, noise)
    return Solution(
        scaling, estimate, solution.totals.of_targets(own), block.rows, solution.preconditioned, null_space
    )
