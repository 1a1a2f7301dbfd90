"""What SGD minimises, in memory that grows only with the terms.

The terms are centred and scaled to unit variance, which is where descent is quick. In those standard
coefficients b, and in the working units of y, one target's objective is

    Σ w·loss(y − A·b) / Σ w  +  λ·‖M·b + m‖²,   for b in an affine set, and perhaps in a ball.

M stays a sparse product of maps, and the affine set is held as thin orthonormal bases.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from .._design.design import Design
from .._kernels.dense import row_norms, scale_for, triangle
from .._kernels.double_double import DD, rounded
from .._kernels.float64 import Array
from .._kernels.matvec import column_moments, combinations, correlations
from .._kernels.precise import Sparse, apply_maps, transposed
from .._kernels.sparse import SparseRows
from .._problem.losses import MAD_OF_NORMAL, RowLoss
from .._problem.matrix import MapReduce, NotFinite, OnSample, from_user
from .._problem.moments import Block, Extent, Moments, Scaling, joined_blocks, weights_of, written_out
from .._problem.problem import InfeasibleError, NormBound, Problem, QuadraticPenalty
from .dual import in_users_terms
from .irls import quantile


@dataclass(frozen=True)
class StandardisedMatrix:
    """A, whose terms are (column − shift) · scale / spread. A sparse column is shifted only if it is full."""

    reduce: MapReduce
    design: Design
    on_sample: OnSample
    weighted: bool
    rows: int
    weight: float
    entries: float  # In a row, on average.
    scaling: Scaling
    spreads: Array  # Of the working terms.
    deviations: Array  # Of the design's columns, and 0 for those that are constant.
    presence: Array  # The share of the rows that store each term.

    @staticmethod
    def of(reduce: MapReduce, on_sample: OnSample, design: Design, weighted: bool) -> StandardisedMatrix:
        """It takes one pass, for the columns' means and variances."""
        shift, scale, middles, reaches = on_sample(partial(_rough_scaling, intercept=design.intercept))

        def sums(block: Block) -> Array:
            weights = weights_of(block)
            columns, left = _floats(block, shift)
            # The last column is for the rows as a whole. Its first entry shows a NaN in y.
            totals = [[(rounded(block.targets) * 0).sum()], [0], [weights.sum()], [block.rows]]
            return np.hstack([column_moments(columns, left, scale, weights), totals])

        found = reduce(sums, False, 2)
        if not np.isfinite(found).all():
            raise NotFinite
        (first, second, stored, counts), (weight, rows) = found[:, :-1], found[2:, -1]
        absent = np.where(counts < rows, weight - stored, 0) * (shift * scale)
        drift = (first - absent) / weight
        variances = np.maximum((second + absent * (shift * scale)) / weight - drift**2, 1e-15 * drift**2)
        means, deviations = shift + drift / scale, np.sqrt(variances) / scale
        deviations[deviations <= 4 * design.noise(means)] = 0
        centres = np.where(design.intercept & (counts == rows), means, 0)
        # A constant column keeps the size that it came with, so that its rounding stays rounding.
        sizes = np.hypot(deviations, means - centres)
        sizes = np.where(sizes > 0, sizes, np.maximum(abs(means), 1))

        ones = [1.0] * design.intercept
        scales = scale_for(np.concatenate([sizes, reaches]))
        shifts = np.concatenate([[0.0] * design.intercept, centres, middles])
        scaling = Scaling(design.intercept, len(design.names), shifts, np.append(ones, scales))
        spreads, presence = np.append(ones, sizes * scales[: len(sizes)]), np.append(ones, counts / rows)
        entries = max(presence.sum(), 1)
        return StandardisedMatrix(
            reduce,
            design,
            on_sample,
            weighted,
            int(rows),
            weight,
            entries,
            scaling,
            spreads,
            deviations,
            presence,
        )

    @cached_property
    def shift(self) -> Array:
        return self.scaling.shift[self.design.intercept : self.scaling.terms]

    @cached_property
    def factors(self) -> Array:
        return self.scaling.scale[: self.scaling.terms] / self.spreads

    @property
    def to_columns(self) -> list[Sparse]:
        """The maps from standard coefficients to those of the design's columns."""
        return [Sparse.diagonal(1 / self.spreads), self.scaling.undo]

    @property
    def to_user(self) -> list[Sparse]:
        return [*self.to_columns, *self.design.to_user()]

    @property
    def from_user(self) -> list[Sparse]:
        return [*from_user(self.design, self.scaling), Sparse.diagonal(self.spreads)]

    @cached_property
    def users_deviations(self) -> Array:
        """The standard deviations of the user's terms but the intercept. A constant one counts as 1."""
        deviations, design = self.deviations, self.design
        if not design.plain:
            change = partial(in_users_terms, design=design, intercept=design.intercept)
            reduce = self.reduce.through(change, 4 * len(design.names), always_precise=True)

            def on_sample(function: Callable[[Block], Any]) -> Any:
                return self.on_sample(lambda block: function(change(block)))

            deviations = StandardisedMatrix.of(reduce, on_sample, design, self.weighted).deviations
        return np.where(deviations > 0, deviations, 1)

    def matvec(self, block: Block, coef: Array) -> Array:
        """A·coef, as (combinations, rows)."""
        offset = self.design.intercept
        sums = combinations(*_floats(block, self.shift), (coef * self.factors[:, None])[offset:])
        return np.add(sums, coef[:1].T, out=sums) if offset else sums

    def rmatvec(self, block: Block, values: Array) -> Array:
        """Aᵀ·values, as (terms,)."""
        sums = correlations(*_floats(block, self.shift), values)
        return np.append([values.sum()] * self.design.intercept, sums) * self.factors

    def targets(self, block: Block, target: int) -> Array:
        """One target's working values, as (rows,)."""
        place = self.scaling.terms + target
        return rounded(block.targets[target] - self.scaling.shift[place]) * self.scaling.scale[place]

    def draw(self, count: int, random: np.random.Generator) -> Block:
        """So many rows at random from all over the data, or all of them if there are no more."""
        positions = None if count >= self.rows else np.sort(random.integers(self.rows, size=count))
        return joined_blocks(self.reduce.among(positions)(lambda block: [block], False))

    def squared_lengths(self, block: Block) -> Array:
        entries, shift = self.stored(block)
        (rows, columns, values), factors = entries.entries(), self.factors[self.design.intercept :]
        squares = ((values - shift[columns]) * factors[columns]) ** 2
        return self.design.intercept + np.bincount(rows, squares, block.rows)

    def stored(self, block: Block) -> tuple[SparseRows, Array]:
        """The columns entry by entry, and the shift that they still need."""
        columns, shift = _floats(block, self.shift)
        return columns if isinstance(columns, SparseRows) else SparseRows.of(columns), shift


def _floats(block: Block, shift: Array) -> tuple[Array | SparseRows, Array]:
    """The columns in float64, and the shift that they still need."""
    columns = block.columns if isinstance(block.columns, SparseRows) else written_out(block.columns)
    return ((columns - shift[:, None]).hi, 0 * shift) if isinstance(columns, DD) else (columns, shift)


def _rough_scaling(sample: Block, intercept: bool) -> tuple[Array, Array, Array, Array]:
    """A shift and scale under which the columns' squares keep their digits, and y's middle and reach."""
    y, columns = rounded(sample.targets), sample.columns
    middles = np.median(y, axis=1) * intercept
    reaches = np.maximum(abs(y - middles[:, None]).mean(axis=1), 1e-16 * abs(middles))
    if not isinstance(columns, SparseRows):
        scaling = Scaling.of(Extent.of(sample), True, len(y))
        return scaling.shift[1 : scaling.terms], scaling.scale[1 : scaling.terms], middles, reaches
    largest = abs(columns.entries()[2]).max(initial=0) or 1
    return columns.take(slice(1)).dense()[:, 0], np.full(columns.width, 1 / largest), middles, reaches


_INDEPENDENT = 1e-13


@dataclass(frozen=True)
class PenaltyNorm:
    """‖M·b + m‖, whose square is a penalty of strength 1."""

    matrix: Any  # From scipy.sparse.
    offset: Array

    @staticmethod
    def of(rows: StandardisedMatrix, penalties: Sequence[QuadraticPenalty], origin: Array) -> PenaltyNorm:
        """Several are stacked, each by its share of the greatest strength."""
        from scipy.sparse import csr_array, vstack

        design, greatest, blocks = rows.design, max(penalty.strength for penalty in penalties), []
        for penalty in penalties:
            maps = [
                *rows.to_columns,
                *penalty.maps(design, rows.users_deviations if penalty.standardize else None),
            ]
            square = (len(design.names),) * 2
            factors = [csr_array((m.values.hi, (m.rows, m.columns)), shape=m.shape or square) for m in maps]
            blocks.append(
                reduce(lambda so_far, then: then @ so_far, factors) * (penalty.strength / greatest) ** 0.5
            )
        matrix = vstack(blocks, format="csr")
        return PenaltyNorm(matrix, matrix @ origin)

    def values(self, coef: Array) -> Array:
        return self.matrix @ coef + self.offset

    def gradient(self, coef: Array) -> Array:
        """Mᵀ(M·b + m), the gradient of half its square."""
        return self.matrix.T @ self.values(coef)

    @property
    def diagonal(self) -> Array:
        return (self.matrix * self.matrix).sum(axis=0)

    @property
    def couples(self) -> bool:
        """Whether MᵀM has entries off its diagonal."""
        return bool(np.diff(self.matrix.indptr).max() > 1)

    def solve_shifted(self, downhill: Array, curvature: float, strength: float) -> Array:
        """x in (curvature + strength·MᵀM)·x = downhill, without forming that product, which may be dense."""
        from scipy.sparse import block_array, eye_array
        from scipy.sparse.linalg import splu

        matrix, (rows, terms) = self.matrix * (strength / curvature) ** 0.5, self.matrix.shape
        system = block_array([[eye_array(terms), matrix.T], [matrix, -eye_array(rows)]], format="csc")
        return splu(system).solve(np.append(downhill / curvature, np.zeros(rows)))[:terms]

    def along(self, coef: Array, directions: Array) -> Array:
        """A few rows [R r], with the square ‖R·x + r‖² at coef + directions · x."""
        return triangle(np.column_stack([self.matrix @ directions, self.values(coef)]))


@dataclass(frozen=True)
class AffineSet:
    """The coefficients that satisfy the equalities: `point`, plus what `projected` leaves of anything."""

    point: Array
    span: Array | None  # Orthonormal. None is everything.
    normals: Array  # Orthonormal, within the span.
    zeros: Array  # Which of the user's coefficients a subspace leaves out.

    @staticmethod
    def of(rows: StandardisedMatrix, problem: Problem, origin: Array, unit: float) -> AffineSet:
        """`unit` is the scale of y."""
        names = rows.design.names
        span, zeros = None, np.zeros(len(names), dtype=bool)
        for given in problem.spans:
            zeros |= ~given.any(axis=1)
            basis = _orthonormal(apply_maps(rows.from_user, given).hi)
            span = basis if span is None else _shared(span, basis)
        feasible = AffineSet(0 * origin if span is None else -origin, span, np.empty((len(names), 0)), zeros)
        if not (equalities := problem.equalities):
            return feasible
        normals = apply_maps(transposed(rows.to_user), equalities.rows.T).hi
        lengths = np.maximum(row_norms(normals.T), 1e-300)
        normals, values = normals / lengths, equalities.values[:, 0] * unit / lengths
        within = feasible.projected(normals)
        wanted = values - (feasible.point + origin) @ normals
        move = np.linalg.lstsq(within.T, wanted, rcond=_INDEPENDENT)[0]
        if (abs(move @ within - wanted) > 1e-9 * abs(wanted).max()).any():
            raise InfeasibleError
        return AffineSet(feasible.point + move, span, _orthonormal(within), zeros)

    def projected(self, changes: Array) -> Array:
        changes = changes if self.span is None else self.span @ (self.span.T @ changes)
        return changes - self.normals @ (self.normals.T @ changes) if self.normals.size else changes

    def nearest(self, coef: Array) -> Array:
        return self.point + self.projected(coef - self.point)

    @property
    def freedom(self) -> int:
        return (len(self.point) if self.span is None else self.span.shape[1]) - self.normals.shape[1]


def _orthonormal(columns: Array) -> Array:
    left, values, _ = np.linalg.svd(columns / np.maximum(row_norms(columns.T), 1e-300), full_matrices=False)
    return left[:, values > _INDEPENDENT]


def _shared(span: Array, other: Array) -> Array:
    _, sines, turns = np.linalg.svd(span - other @ (other.T @ span), full_matrices=False)
    return span @ turns[sines < 1e-9].T


_FINEST = 1e-11  # Beside the fit, residuals this small are 0 to descent.


class Iterate(NamedTuple):
    """Some coefficients, and what a pass finds there. Each number is a weighted mean over the rows."""

    coef: Array
    scale: float
    downhill: Array  # Minus half the gradient of the loss.
    loss: float  # In the units of y.
    squares: float
    curvature: float  # Of the squares that majorise the loss.


class Progress(NamedTuple):
    """What a method yields after each pass."""

    current: Iterate
    updates: int
    ending: str | None  # None to go on. Otherwise why it stops short of the answer, or nothing.


@dataclass(frozen=True)
class Objective:
    rows: StandardisedMatrix
    target: int
    loss: RowLoss | None
    strength: float
    penalty: PenaltyNorm | None
    ball: NormBound | None
    ball_norm: PenaltyNorm | None  # What the ball limits.
    feasible: AffineSet
    held_scale: float | None = None  # In the units of y, if it is not found anew at each pass.

    @cached_property
    def unit(self) -> float:
        return float(self.rows.scaling.target_scale[self.target])

    @property
    def radius(self) -> float:
        return self.ball.radius * self.unit if self.ball else np.inf

    def residuals(self, block: Block, coef: Array) -> Array:
        targets = self.rows.targets(block, self.target)
        return targets - self.rows.matvec(block, coef[:, None])[0] if coef.any() else targets

    def linearised(self, residuals: Array, block: Block, scale: float) -> tuple[Array, Array | float]:
        """ψ(r), and the weights of the squares that majorise the loss."""
        if self.loss is None:
            return residuals, 1.0
        psi, weights = self.loss.linearised(residuals / self.unit, weights_of(block), scale / self.unit)
        return psi * self.unit, weights

    def scale_at(self, coef: Array) -> float:
        """The robust scale of the residuals of these coefficients, if the loss has one."""
        if (loss := self.loss) is None:
            return np.nan
        if loss.fixed_scale:
            return self.unit * loss.fixed_scale
        if self.held_scale:
            return max(self.unit * self.held_scale, _FINEST * float(abs(coef).max()), 1e-60)
        rows = self.rows
        size = quantile(
            rows.reduce,
            lambda block: loss.sizes(self.residuals(block, coef), weights_of(block)),
            0.5,
            rows.rows,
            rows.weighted and not loss.root,
            False,
        )
        return max(size / MAD_OF_NORMAL, _FINEST * float(abs(coef).max()), 1e-60)

    def evaluate(self, coef: Array, scale: float) -> Iterate:
        """The loss and its gradient, by one pass."""

        def sums(block: Block) -> Array:
            residuals, weights = self.residuals(block, coef), weights_of(block)
            psi, curvatures = self.linearised(residuals, block, scale)
            squares = np.einsum("i,i,i", residuals, residuals, weights)
            loss = squares / self.unit / self.unit
            if self.loss:
                loss = np.einsum(
                    "i,i", self.loss.values(residuals / self.unit, weights, scale / self.unit), weights
                )
            return np.append(
                self.rows.rmatvec(block, psi * weights), [loss, squares, (curvatures * weights).sum()]
            )

        means = self.rows.reduce(sums, False, 5) / self.rows.weight
        return Iterate(coef, scale, means[:-3], *means[-3:])

    def downhill(self, current: Iterate, multiplier: float) -> Array:
        """Minus half the gradient of the Lagrangian within the affine set, given the ball's `multiplier`."""
        downhill = current.downhill
        for length, strength in ((self.penalty, self.strength), (self.ball_norm, multiplier)):
            downhill = (
                downhill - strength * length.gradient(current.coef) if length and strength else downhill
            )
        return self.feasible.projected(downhill)

    def penalty_diagonal(self, multiplier: float) -> Array:
        """The diagonal of half the Hessian of the penalty and of the ball's term."""
        pairs = (self.penalty, self.strength), (self.ball_norm, multiplier)
        return sum(
            (strength * length.diagonal for length, strength in pairs if length), 0 * self.feasible.point
        )

    def penalty_value(self, coef: Array) -> float:
        return self.strength * float((self.penalty.values(coef) ** 2).sum()) if self.penalty else 0

    def size_at(self, current: Iterate) -> float:
        """What a gain is judged against: the objective, less any outliers."""
        typical = current.squares if self.loss is None else min(current.squares, current.scale**2)
        return (
            typical + (_FINEST * abs(current.coef).max()) ** 2 * 1e6
        ) * current.curvature + self.penalty_value(current.coef)

    def quadratic(self, current: Iterate, directions: Array) -> Array:
        """Dᵀ·H·D for some directions D and half the Hessian H of the loss, by one pass."""

        def sums(block: Block) -> Array:
            moves, weights = self.rows.matvec(block, directions), weights_of(block)
            if self.loss:
                weights = (
                    weights * self.linearised(self.residuals(block, current.coef), block, current.scale)[1]
                )
            return Moments.of(
                Block(moves, moves[:1], weights[None] if self.loss or self.rows.weighted else None), plain
            ).gram

        count = directions.shape[1]
        plain = Scaling.identity(count, 1)
        return self.rows.reduce(sums, False, count + 4) / self.rows.weight
