"""Ridge regression with more terms than rows, in its dual form (Saunders, Gammerman and Vovk, 1998).

For the penalised terms X, in the user's units, and the kernel K = X·Xᵀ,

    β = Xᵀα,   where   (K + λ·Σw·W⁻¹)·α = y,

and a free intercept asks that Σα = 0. No terms × terms matrix is formed. That system is the normal equations
of a least-squares problem whose columns are our rows, so it has the same factor and refinement as any other.

At λ = 0 it gives the interpolant of minimum norm, if the rows are independent.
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
from .._design.design import Design
from .._kernels.dense import eigen, product, row_norms, scale_for
from .._kernels.double_double import DD, FLOOR, Numbers, concatenate, rounded
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import apply_maps, matmul, transposed
from .._kernels.threads import ordered_map
from .._problem.matrix import MapReduce, ModelMatrix, NotFinite, from_user, input_noise
from .._problem.moments import Block, Moments, Scaling, written_out
from .augmented import AugmentedMatrix, PenaltyRows
from .cholesky import FOR_LARGE, MOST_REFINEMENTS, TO_THE_LIMIT, CholeskyFactor
from .solution import Coefficients, NullSpace, Regularisation, Solution, flushed_to_zero

_NEGLIGIBLE = 1e-22  # Beside the length of all the coefficients.
_MOST_UNLIKE = 2**10  # Beside much larger terms, a small one would be lost to the probe.
_SEED = 0x1EA57  # Not one that made the rows.
_CLEAR = 1e6  # How many times their noise the rows must differ from each other's span by.


def in_users_terms(block: Block, design: Design, intercept: bool) -> Block:
    """The block with the user's columns, such as plain powers, in the place of the design's."""
    columns = written_out(block.columns)
    if maps := design.from_user():
        ones = np.ones((int(intercept), block.rows))
        columns = apply_maps(transposed(maps), concatenate([ones, columns]))[intercept:]
    return block._replace(columns=columns)


def users_block(matrix: ModelMatrix, design: Design) -> Block:
    """The one block of a wide matrix, likewise."""
    return in_users_terms(matrix.only_block(), design, matrix.scaling.intercept)


@dataclass(frozen=True)
class DualForm:
    """The dual system of a wide matrix, for any strength. Its parts are computed once, when first needed."""

    primal: ModelMatrix
    design: Design
    shrink_intercept: bool
    standardize: bool
    training: Index = field(default_factory=lambda: slice(None))  # The rows to standardise by.

    @cached_property
    def block(self) -> Block:
        return users_block(self.primal, self.design)

    @property
    def free_intercept(self) -> bool:
        return self.primal.scaling.intercept and not self.shrink_intercept

    @cached_property
    def columns(self) -> Numbers:
        """X, as (penalised terms, rows)."""
        columns = written_out(self.block.columns)
        ones = np.ones((int(self.primal.scaling.intercept and self.shrink_intercept), self.block.rows))
        return concatenate([ones, columns]) if len(ones) else columns

    @cached_property
    def weights(self) -> DD:
        """(rows, 1)"""
        return DD.of(self.block.weights_or_ones()).T

    @cached_property
    def pivot(self) -> int:
        """The heaviest row. With a free intercept, the others are measured from it."""
        return int(self.weights.hi.argmax())

    @cached_property
    def targets(self) -> DD:
        """(rows, targets), scaled."""
        return DD.of(self.block.targets).T * self.primal.scaling.target_scale

    @cached_property
    def centred_targets(self) -> Array:
        """The targets in float64, less any constant that the intercept takes."""
        return (self.targets - self.targets[self.pivot] * float(self.free_intercept)).hi

    @cached_property
    def term_scales(self) -> Array:
        """What each term is multiplied by in K, as (terms, 1) or (1, 1).

        It is 1 / the term's standard deviation if they are standardised, times a power of two that keeps K
        near 1.
        """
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
        noise = input_noise(self.design, scaling, np.zeros(scaling.terms), 1) / scaling.scale[: scaling.terms]
        noise = np.maximum(noise[self.free_intercept :], 4 * ROUNDOFF * abs(rounded(columns)[:, 0]))
        return np.where(deviations > noise, deviations, 1)[:, None]

    @cached_property
    def _unit(self) -> float:
        """That power of two."""
        return math.ldexp(1, round(math.log2(self.term_scales[0, 0] * self._deviations[0, 0])))

    def ridge_diagonal(self, strength: float) -> DD:
        """λ·Σw / wᵢ in the units of K, as (rows, 1)."""
        return DD.of(strength * self._unit) * self._unit * float(self.weights.hi.sum()) / self.weights

    def _map(self, function: Callable[[Block], Any]) -> Iterator[Any]:
        """A function's answers for blocks of the transposed problem, whose rows are our terms."""

        def answer(part: slice) -> Any:
            columns, weights = (
                self.columns[part].T,
                self._deviations.T[:, part] ** -2 if self.standardize else None,
            )
            with np.errstate(all="ignore"):
                return function(Block(columns, np.zeros((1, columns.shape[1])), weights))

        return ordered_map(answer, blocks(len(self.columns), 1, 2 * self.block.rows))

    @cached_property
    def _needs_no_copy(self) -> bool:
        """Whether the terms can be multiplied with no shift or scale, and so with no copy."""
        if self.standardize or isinstance(self.columns, DD) or not 1e-100 < self._unit < 1e100:
            return False
        apart = row_norms(self.columns[None, :, self.pivot - 1] - self.columns[:, self.pivot])[0]
        return not self.free_intercept or apart * self._unit > 0.25

    def _rounded(self) -> Iterator[tuple[Array, float]]:
        """Stretches of the terms in float64, each with the factor that it still lacks of `term_scales`."""
        if self._needs_no_copy:
            yield rounded(self.columns), self._unit
            return
        for part in blocks(len(self.columns), 1, 4 * self.block.rows):
            # Since α sums to 0, a shift changes nothing but the rounding.
            values = rounded(self.columns[part] - self.columns[part, self.pivot, None] * self.free_intercept)
            values *= self.term_scales[part if self.standardize else 0]
            yield values, 1.0

    @cached_property
    def kernel(self) -> Array:
        """K. This product is BLAS's, since the eigenvectors that often follow start its threads anyway."""
        kernel = functools.reduce(add, (values.T @ values * scale**2 for values, scale in self._rounded()))
        if not (np.isfinite(kernel).all() and np.isfinite(self.targets.hi).all()):
            raise NotFinite
        return kernel

    def system(self, strength: float, thorough: bool = False) -> AugmentedMatrix:
        """As a matrix to factor: to a few roundings if `thorough`, or else well enough to refine with."""
        passes = MapReduce(lambda function, *_: functools.reduce(add, self._map(function)))
        rows, span = self.block.rows, None
        if self.free_intercept:
            contrasts = np.delete(np.eye(rows), self.pivot, axis=1)
            contrasts[self.pivot] = -1
            span = DD.of(contrasts)
        scaling = Scaling(False, rows, np.zeros(rows + 1), np.full(rows + 1, self._unit))
        matrix = ModelMatrix(passes, scaling, thorough, self.standardize)
        moments = Moments(len(self.columns), len(self.columns), self.kernel, np.zeros((rows, 1)), np.zeros(1))
        return AugmentedMatrix.of(
            matrix, moments, (PenaltyRows([], self.ridge_diagonal(strength)),), DD.zeros(rows, 1), span
        )

    @property
    def has_spectrum(self) -> bool:
        return "spectrum" in vars(self)

    @cached_property
    def spectrum(self) -> tuple[Array, Array, float]:
        """Z, v and the error of v, where the system's inverse is Z·diag(1 / (v + λ·Σw))·Zᵀ for every λ."""
        roots = np.sqrt(self.weights.hi)
        matrix = self.kernel * roots * roots.T
        size = matrix.diagonal().max()
        if self.free_intercept:
            # Project out the constant, and send it to the bottom of the spectrum.
            constant = roots / np.sqrt(self.weights.hi.sum())
            along_constant = np.vecdot(matrix, constant.T)[:, None]
            along_constant -= constant * ((along_constant * constant).sum() - size) / 2
            matrix -= along_constant * constant.T + constant * along_constant.T
        values, vectors = eigen(matrix)
        kept = slice(self.free_intercept, None)
        return roots * vectors[:, kept], np.maximum(values[kept], 0), 8 * ROUNDOFF * max(size, values[-1])

    def strength_range(self) -> tuple[float, float]:
        """The least and the greatest eigenvalue of K, as strengths."""
        (_, values, error), unit = self.spectrum, (self.ridge_diagonal(1) * self.weights).hi[0, 0]
        least = values.min(initial=np.inf)
        if least < 1000 * error:
            free = self.system(0)
            root = free.factorise(2.0**-50 * free.first.norms).orthonormal.hi
            least = 1 / (root**2 / self.weights.hi).sum()
        return least / unit, values.max(initial=0) / unit

    def coef(self, alpha: DD) -> DD:
        """β = Xᵀα, for the penalised terms, in double-double."""
        scaled = alpha.T * self._unit * self._unit
        coef = DD.of(concatenate(list(self._map(lambda block: matmul(scaled, written_out(block.columns)).T))))
        return coef * self._deviations**-2 if self.standardize else coef

    def rounded_coef(self, alpha: Array) -> Array:
        """The same in float64."""
        found = np.hstack(
            [[vector * scale @ values.T for vector in alpha.T] for values, scale in self._rounded()]
        )
        return found.T * self.term_scales


class _DualSolution(NamedTuple):
    alpha: DD
    coef: DD  # Of the penalised terms.
    error: Array
    root: Array  # root · rootᵀ is the inverse of the system.
    refinements: int = 0
    precise: bool = False


def solve_dual(dual: DualForm, strength: float, targets: Array, least: float = 0) -> Solution | None:
    """Ridge for these targets.

    None if the system is singular at this strength, or has a pivot under `least`.
    """
    ridge_diagonal, answer = dual.ridge_diagonal(strength), None
    if dual.has_spectrum:  # Cross-validation has paid for it.
        directions, values, _ = dual.spectrum
        answer = _quickly(
            dual,
            directions / np.sqrt(values + (ridge_diagonal * dual.weights).hi[0]),
            ridge_diagonal,
            targets,
        )
    if not answer:
        factor = dual.system(strength).factorise()
        root = factor.orthonormal.hi
        if not factor.full_rank or least * row_norms(root).max() > 1:
            return None
        # Without a penalty, each coefficient is held to its own size.
        answer = _quickly(dual, root, ridge_diagonal, targets) if strength else None
        answer = answer or _refined(dual, factor, targets)

    y, coef, error, residuals = (
        dual.targets[:, targets],
        answer.coef,
        answer.error,
        answer.alpha * ridge_diagonal,
    )
    if dual.free_intercept:
        row = dual.columns[:, dual.pivot][None]
        intercept = (y - residuals)[dual.pivot][None] - matmul(coef.T, row.T).T
        intercept_error = row_norms((error * abs(rounded(row).T)).T) + FLOOR * abs(y.hi[dual.pivot])
        coef, error = DD.of(concatenate([intercept, coef])), np.vstack([intercept_error, error])
    scaling, block = dual.primal.of_targets(targets).scaling, dual.block
    working, squares = (
        apply_maps(from_user(dual.design, scaling), coef),
        (residuals.hi**2 * dual.weights.hi).sum(axis=0),
    )
    estimate = Coefficients(
        working, coef.hi, error, np.empty((len(coef), 0)), squares, answer.refinements, None
    )
    constant = scaling.select(np.arange(scaling.intercept), scaling.terms + np.arange(len(targets)))
    totals = Moments.of(Block(np.empty((0, len(y))), block.targets[targets], block.weights), constant)
    regularisation = Regularisation.of(len(y) - (ridge_diagonal.hi * answer.root**2).sum(), True, coef.shape)
    return Solution(scaling, estimate, totals, scaling.terms, answer.precise, None, regularisation)


def _quickly(dual: DualForm, root: Array, ridge_diagonal: DD, targets: Array) -> _DualSolution | None:
    """α in float64, if that is accurate enough for a large problem.

    Two random errors in α show those of β.
    """
    if dual.primal.thorough:
        return None
    norms, random = (
        np.sqrt(dual.kernel.diagonal()[:, None] + ridge_diagonal.hi),
        np.random.default_rng(0).standard_normal,
    )
    solved = product(
        root, product(root.T, np.hstack([dual.centred_targets[:, targets], norms * random((len(root), 2))]))
    )
    alpha, perturbations = solved[:, :-2], solved[:, -2:] + random((len(root), 2)) / norms / len(root) ** 0.5
    found = dual.rounded_coef(np.hstack([alpha, perturbations]))
    coef, sizes = found[:, :-2], row_norms((norms * alpha).T)
    error = 64 * ROUNDOFF * np.maximum(abs(found[:, -2:-1]), abs(found[:, -1:])) * sizes
    close = row_norms((error / dual.term_scales).T) <= FOR_LARGE.of_size * row_norms(
        (coef / dual.term_scales).T
    )
    return (
        _DualSolution(DD.of(alpha), DD.of(coef), error, root)
        if close.all() and (error <= abs(coef)).all()
        else None
    )


def _refined(dual: DualForm, factor: CholeskyFactor, targets: Array) -> _DualSolution:
    """α by iterative refinement, with the system's residuals in double-double."""
    y, term_scales, root = dual.targets[:, targets], dual.term_scales, factor.orthonormal.hi
    tolerance = (TO_THE_LIMIT if dual.primal.thorough else FOR_LARGE).of_size
    norms = factor.moments.norms[:, None]
    inflation = np.sqrt(((norms * factor.r_inv) ** 2).sum())
    alpha, gradient = DD.zeros(*y.shape), y
    for refinements in range(MOST_REFINEMENTS + 1):
        along = gradient if factor.preconditioner is None else matmul(gradient.T, factor.preconditioner).T
        change = product(factor.r_inv, product(factor.r_inv.T, along.hi))
        alpha += factor.lift(change)
        if refinements:
            # As lengths of the error in all the coefficients, which no one coefficient's error exceeds.
            coef, step_error = dual.coef(alpha), factor.error * inflation * row_norms((norms * change).T)
            length = row_norms((coef.hi / term_scales).T)
            floor = FLOOR * (row_norms(alpha.hi.T) + length * row_norms(root).max())
            error = np.zeros(coef.shape) + term_scales * (step_error + floor)
            if (step_error <= floor).all() or (error <= tolerance * abs(coef.hi)).all():
                break
        gradient = y + factor.matrix.gradient_change(alpha)
    zero = flushed_to_zero(coef.hi, error, _NEGLIGIBLE * term_scales * length)[0] == 0
    # Rounded deviations, or a rounded total weight, turn the coefficients a little.
    error += (8 * dual.standardize + (dual.block.weights is not None)) * ROUNDOFF * term_scales * length
    coef[zero], error[zero] = 0.0, 0.0
    return _DualSolution(alpha, coef, error, root, refinements, factor.precise)


def solve_interpolating(matrix: ModelMatrix, design: Design) -> Solution | None:
    """The fit of minimum norm, if it is clear that the rows are independent and fix no coefficient.

    One more target is made from random coefficients. What the fit does not recover of them is a null vector.
    """
    scaling, block = matrix.scaling, matrix.only_block()
    scales = scaling.scale[scaling.intercept : scaling.terms]
    if matrix.weighted or design.to_user() or scales.max() > _MOST_UNLIKE * scales.min():
        return None
    random = np.random.default_rng(_SEED).normal(size=(scaling.terms, 1))
    random[: scaling.intercept] = 0
    made = matmul(random[scaling.intercept :].T, written_out(block.columns))
    unit = scale_for(abs(made.hi).max())
    longer = replace(scaling, shift=np.append(scaling.shift, 0), scale=np.append(scaling.scale, unit))
    both = ModelMatrix.holding(
        block._replace(targets=concatenate([block.targets, made])), longer, False, False
    )
    dual, noise = (
        DualForm(both, design, False, False),
        input_noise(design, scaling, np.ones(scaling.terms), 1),
    )
    least = _CLEAR * np.linalg.norm(noise[scaling.intercept :] / scales * dual.term_scales[0])
    solution = solve_dual(dual, 0, np.arange(len(block.targets) + 1), least)
    if solution is None or abs(random - solution.estimate.coef[:, -1:] / unit).min() < 1e-12:
        return None
    found, targets = solution.estimate, np.arange(len(block.targets))
    probe = apply_maps(from_user(design, scaling), random) - found.working[:, -1:] / unit
    estimate = replace(
        found,
        working=found.working[:, targets],
        coef=found.coef[:, targets],
        error=found.error[:, targets],
        squares=found.squares[targets],
    )
    null_space = NullSpace(np.ones(scaling.terms, bool), np.arange(scaling.terms), probe.hi, noise)
    return Solution(
        scaling,
        estimate,
        solution.totals.of_targets(targets),
        block.rows,
        solution.preconditioned,
        null_space,
    )
