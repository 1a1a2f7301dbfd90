"""The rows with their terms centred and scaled to unit variance, which is where descent is quick.

Penalties and constraints, as sparse maps and thin bases for the standard coefficients.

One target's objective, as a function of the standard coefficients. All of it is in y's working units.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from .._design.curvature import curvature
from .._design.design import Design
from .._errors import InputError
from .._kernels.dense import row_norms, triangle
from .._kernels.double_double import DD, rounded
from .._kernels.float64 import Array
from .._kernels.functions import written_out
from .._kernels.matvec import combinations, correlations, moments
from .._kernels.precise import Sparse, apply_maps, transposed
from .._kernels.sparse import SparseRows
from .._problem.constraints import Ball, Bounds, Constraint, Equal, Principal, Subspace, has_any, parts_of
from .._problem.losses import MAD_OF_NORMAL, Criterion, Quantile, RowLoss
from .._problem.matrix import NotFinite, Probe, Reduce
from .._problem.moments import Block, Extent, Scaling, State, joined, scale_for, weights_of
from .._problem.penalties import Penalty, Ridge, Smooth
from .augmented import Contradiction, ridge_matrix
from .dual import in_users_terms
from .irls import quantile
from .solution import from_user, to_user


@dataclass(frozen=True)
class Standard:
    """A standard term is (column − shift) · scale / spread. A sparse column is shifted only if it is full."""

    reduce: Reduce
    design: Design
    probe: Probe
    weighted: bool
    rows: int
    weight: float
    entries: float  # In a row, on average.
    scaling: Scaling
    spreads: Array  # Of the working terms.
    deviations: Array  # Of the design's columns, and 0 for those that are constant.
    presence: Array  # The share of the rows that store each term.

    @staticmethod
    def of(reduce: Reduce, probe: Probe, design: Design, weighted: bool) -> Standard:
        shift, scale, middles, reaches = probe(partial(_rough_frame, intercept=design.intercept))

        def sums(block: Block) -> Array:
            weights = weights_of(block)
            columns, left = _floats(block, shift)
            # The last column is for the rows as a whole. Its first entry shows a NaN in y.
            totals = [[(rounded(block.targets) * 0).sum()], [0], [weights.sum()], [block.rows]]
            return np.hstack([moments(columns, left, scale, weights), totals])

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
        return Standard(
            reduce,
            design,
            probe,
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
    def to_user(self) -> list[Sparse]:
        return [Sparse.diagonal(1 / self.spreads), *to_user(self.design, self.scaling)]

    @property
    def from_user(self) -> list[Sparse]:
        return [*from_user(self.design, self.scaling), Sparse.diagonal(self.spreads)]

    @cached_property
    def users_deviations(self) -> Array:
        """Of the user's terms. A constant one counts as 1."""
        deviations, design = self.deviations, self.design
        if not design.plain:
            change = partial(in_users_terms, terms=design, intercept=design.intercept)
            reduce = self.reduce.through(change, 4 * len(design.names), always_precise=True)

            def probe(function: Callable[[Block], Any]) -> Any:
                return self.probe(lambda block: function(change(block)))

            deviations = Standard.of(reduce, probe, design, self.weighted).deviations
        return np.append([1.0] * design.intercept, np.where(deviations > 0, deviations, 1))

    def times(self, block: Block, coef: Array) -> Array:
        """Combinations of the standard terms, as (combinations, rows)."""
        offset = self.design.intercept
        sums = combinations(*_floats(block, self.shift), (coef * self.factors[:, None])[offset:])
        return np.add(sums, coef[:1].T, out=sums) if offset else sums

    def back(self, block: Block, values: Array) -> Array:
        """Σ values · term, for each standard term."""
        sums = correlations(*_floats(block, self.shift), values)
        return np.append([values.sum()] * self.design.intercept, sums) * self.factors

    def targets(self, block: Block, target: int) -> Array:
        """Shifted and scaled."""
        place = self.scaling.terms + target
        return rounded(block.targets[target] - self.scaling.shift[place]) * self.scaling.scale[place]

    def draw(self, count: int, random: np.random.Generator) -> Block:
        """Rows from all over the data, however they are ordered: all of them, if there are no more."""
        positions = None if count >= self.rows else np.sort(random.integers(self.rows, size=count))
        return joined(self.reduce.among(positions)(lambda block: [block], False))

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


def _rough_frame(sample: Block, intercept: bool) -> tuple[Array, Array, Array, Array]:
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


def check_supported(constraint: Constraint | None, loss: Criterion | None = None) -> None:
    if isinstance(loss, Quantile):
        raise InputError(
            f"SGD needs a loss with a derivative, and {loss!r} has a kink. Solve directly, or use Huber."
        )
    if has_any(constraint, Bounds, Principal) or (has_any(constraint, Ball) and has_any(constraint, Equal)):
        raise InputError(
            f"SGD takes Subspace, and Equal or Ball, but not {constraint!r}. "
            f"Only the direct solver takes that."
        )


@dataclass(frozen=True)
class Length:
    """‖matrix · coef + offset‖, for a penalty of strength 1."""

    matrix: Any  # From scipy.sparse.
    offset: Array

    @staticmethod
    def of(rows: Standard, penalty: Penalty, origin: Array) -> Length:
        from scipy.sparse import csr_array

        design, maps = rows.design, rows.to_user
        if isinstance(penalty, Smooth):
            maps = [*maps[:2], Sparse.of(curvature(design, penalty.on))]
        elif isinstance(penalty, Ridge):
            maps += [Sparse.diagonal(rows.users_deviations)] if penalty.standardize else []
            maps.append(ridge_matrix(penalty, design))
        square = (len(design.names),) * 2
        matrices = [csr_array((m.values.hi, (m.rows, m.columns)), shape=m.shape or square) for m in maps]
        matrix = reduce(lambda so_far, then: then @ so_far, matrices)
        return Length(matrix, matrix @ origin)

    def values(self, coef: Array) -> Array:
        return self.matrix @ coef + self.offset

    def gradient(self, coef: Array) -> Array:
        """Of half its square."""
        return self.matrix.T @ self.values(coef)

    @property
    def diagonal(self) -> Array:
        return (self.matrix * self.matrix).sum(axis=0)

    @property
    def couples(self) -> bool:
        """Whether it ties coefficients together."""
        return bool(np.diff(self.matrix.indptr).max() > 1)

    def resisted(self, downhill: Array, curvature: float, strength: float) -> Array:
        """x in (curvature + strength · MᵀM) · x = downhill, without that product, which may be dense."""
        from scipy.sparse import block_array, eye_array
        from scipy.sparse.linalg import splu

        matrix, (rows, terms) = self.matrix * (strength / curvature) ** 0.5, self.matrix.shape
        system = block_array([[eye_array(terms), matrix.T], [matrix, -eye_array(rows)]], format="csc")
        return splu(system).solve(np.append(downhill / curvature, np.zeros(rows)))[:terms]

    def along(self, coef: Array, directions: Array) -> Array:
        """A few rows [R r], with the square ‖R·x + r‖² at coef + directions · x."""
        return triangle(np.column_stack([self.matrix @ directions, self.values(coef)]))


@dataclass(frozen=True)
class Flat:
    """The coefficients that satisfy the equalities: `point`, plus what `projected` leaves of anything."""

    point: Array
    span: Array | None  # Orthonormal. None is everything.
    normals: Array  # Orthonormal, within the span.
    zeros: Array  # Which of the user's coefficients a subspace leaves out.

    @staticmethod
    def of(rows: Standard, constraint: Constraint | None, origin: Array, unit: float) -> Flat:
        """`unit` is the scale of y."""
        names = rows.design.names
        span, zeros = None, np.zeros(len(names), dtype=bool)
        for part in parts_of(constraint, Subspace):
            given = part.span(names)
            zeros |= ~given.any(axis=1)
            own = _orthonormal(apply_maps(rows.from_user, given).hi)
            span = own if span is None else _shared(span, own)
        flat = Flat(0 * origin if span is None else -origin, span, np.empty((len(names), 0)), zeros)
        if not (pairs := [part.equalities(names, 1) for part in parts_of(constraint, Equal)]):
            return flat
        normals = np.hstack([apply_maps(transposed(rows.to_user), C.T).hi for C, _ in pairs])
        lengths = np.maximum(row_norms(normals.T), 1e-300)
        normals, values = normals / lengths, np.vstack([d for _, d in pairs])[:, 0] * unit / lengths
        within = flat.projected(normals)
        wanted = values - (flat.point + origin) @ normals
        move = np.linalg.lstsq(within.T, wanted, rcond=_INDEPENDENT)[0]
        if (abs(move @ within - wanted) > 1e-9 * abs(wanted).max()).any():
            raise Contradiction
        return Flat(flat.point + move, span, _orthonormal(within), zeros)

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


class Position(NamedTuple):
    """What a pass finds at some coefficients. Each is a weighted mean over the rows."""

    coef: Array
    scale: float
    downhill: Array  # Minus half the gradient of the loss.
    loss: float  # In the units of y.
    squares: float
    curvature: float  # Of the squares that stand in for the loss.


class Pass(NamedTuple):
    here: Position
    updates: int
    ending: str | None  # None to go on. Otherwise why it stops short of the answer, or nothing.


@dataclass(frozen=True)
class Landscape:
    rows: Standard
    target: int
    loss: RowLoss | None
    strength: float
    penalty: Length | None
    ball: Ball | None
    reach: Length | None  # What the ball limits.
    flat: Flat
    held_scale: float | None = None  # In the units of y, if it is not found anew at each pass.

    @cached_property
    def unit(self) -> float:
        return float(self.rows.scaling.target_scale[self.target])

    @property
    def radius(self) -> float:
        return self.ball.radius * self.unit if self.ball else np.inf

    def residuals(self, block: Block, coef: Array) -> Array:
        targets = self.rows.targets(block, self.target)
        return targets - self.rows.times(block, coef[:, None])[0] if coef.any() else targets

    def linearised(self, residuals: Array, block: Block, scale: float) -> tuple[Array, Array | float]:
        if self.loss is None:
            return residuals, 1.0
        pulls, weights = self.loss.linearised(residuals / self.unit, weights_of(block), scale / self.unit)
        return pulls * self.unit, weights

    def scale_at(self, coef: Array) -> float:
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

    def survey(self, coef: Array, scale: float) -> Position:
        def sums(block: Block) -> Array:
            residuals, weights = self.residuals(block, coef), weights_of(block)
            pulls, curvatures = self.linearised(residuals, block, scale)
            squares = np.einsum("i,i,i", residuals, residuals, weights)
            loss = squares / self.unit / self.unit
            if self.loss:
                loss = np.einsum(
                    "i,i", self.loss.values(residuals / self.unit, weights, scale / self.unit), weights
                )
            return np.append(
                self.rows.back(block, pulls * weights), [loss, squares, (curvatures * weights).sum()]
            )

        means = self.rows.reduce(sums, False, 5) / self.rows.weight
        return Position(coef, scale, means[:-3], *means[-3:])

    def downhill(self, here: Position, multiplier: float) -> Array:
        """With the penalty's part, and that of the ball's `multiplier`."""
        downhill = here.downhill
        for length, strength in ((self.penalty, self.strength), (self.reach, multiplier)):
            downhill = downhill - strength * length.gradient(here.coef) if length and strength else downhill
        return self.flat.projected(downhill)

    def stiffness(self, multiplier: float) -> Array:
        """The diagonal of the same two parts' curvature."""
        pairs = (self.penalty, self.strength), (self.reach, multiplier)
        return sum((strength * length.diagonal for length, strength in pairs if length), 0 * self.flat.point)

    def charge(self, coef: Array) -> float:
        return self.strength * float((self.penalty.values(coef) ** 2).sum()) if self.penalty else 0

    def at_stake(self, here: Position) -> float:
        """What a gain is judged against: the objective, less any outliers."""
        typical = here.squares if self.loss is None else min(here.squares, here.scale**2)
        return (typical + (_FINEST * abs(here.coef).max()) ** 2 * 1e6) * here.curvature + self.charge(
            here.coef
        )

    def quadratic(self, here: Position, directions: Array) -> Array:
        """The curvature of the loss between each two directions."""

        def sums(block: Block) -> Array:
            moves, weights = self.rows.times(block, directions), weights_of(block)
            if self.loss:
                weights = weights * self.linearised(self.residuals(block, here.coef), block, here.scale)[1]
            return State.of(
                Block(moves, moves[:1], weights[None] if self.loss or self.rows.weighted else None), plain
            ).gram

        count = directions.shape[1]
        plain = Scaling(False, count, np.zeros(count + 1), np.ones(count + 1))
        return self.rows.reduce(sums, False, count + 4) / self.rows.weight
