"""The numeric problem. This is the one place where penalties and constraints become matrices.

For each target, and the user's coefficients β, a solver must

    minimise     Σ wᵢ·loss(rᵢ) / Σ wᵢ  +  Σₖ λₖ·‖Pₖβ‖²
    subject to   Cβ = d,   β in some spans,   lower ≤ β ≤ upper,   lower ≤ Bβ ≤ upper,   ‖β‖ ≤ radius,
                 and β in the span of the first few principal components.

Solvers see only this, and never a `Ridge` or a `Bounds`. So a new penalty that is a sum of squares needs
its P in `QuadraticPenalty.of` and, if P depends on the rows, `Penalty.follows_rows` or `ranged`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._design.curvature import Curve
from .._design.design import Design
from .._design.shapes import shape_rows
from .._errors import InputError
from .._kernels.double_double import DD, Numbers, concatenate
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import ROUNDED_INPUT, Sparse, eliminate
from .checks import matched
from .constraints import Ball, Between, Bounds, Constraint, Equal, Principal, Shape, Subspace, check_order
from .losses import RowLoss
from .penalties import Penalty, Ridge, Smooth

RIDGE = "ridge"  # Its label among the strengths.
_CURVATURE_ERROR = 32 * ROUNDOFF  # Empirical: of the quadrature and differences behind a roughness penalty.


class QuadraticPenalty(NamedTuple):
    """λ·‖Pβ‖²."""

    strengths: tuple[float, ...]  # λ, for each target. NaN leaves it to the data.
    matrix: Sparse | None = None  # P. None is the identity, which the dual form needs.
    shrink_intercept: bool = False  # Whether that identity covers the intercept.
    standardize: bool = False  # Whether each of β is first multiplied by its term's standard deviation.
    on_columns: bool = False  # Whether P takes the coefficients of the design's own columns, and not β.
    error: float = 0  # Of the entries of P, as a share of each.
    curve: Curve | None = None  # If it is that of one term, whose strength and df are to be reported.

    @staticmethod
    def of(penalty: Penalty, design: Design, targets: int) -> QuadraticPenalty:
        strengths = penalty.strengths(targets)
        if isinstance(penalty, Smooth):
            every = [matrix for curve in design.curves(penalty.on) for matrix in curve.roughness]
            nothing = Sparse.of(np.zeros((1, len(design.names))))
            stacked = Sparse.stacked([nothing, *every], len(design.names))
            return QuadraticPenalty(strengths, stacked, on_columns=True, error=_CURVATURE_ERROR)
        if not isinstance(penalty, Ridge):
            raise InputError(
                "A penalty is a Ridge or a Smooth. For a sum of squares of your own, use Ridge(matrix=)."
            )
        matrix = None
        if penalty.matrix is not None:
            given = matched("The ridge matrix", penalty.matrix, design.names)
            matrix = Sparse.of(given) if given.ndim == 2 else Sparse.diagonal(given)
        if design.smooth_curves:  # They have their own penalties.
            free = np.arange(len(design.names)) < (design.intercept and not penalty.shrink_intercept)
            matrix = matrix or Sparse.diagonal(~free)
            smooth = np.isin(
                matrix.columns, np.concatenate([curve.columns for curve in design.smooth_curves])
            )
            matrix = matrix._replace(values=matrix.values * ~smooth)
        return QuadraticPenalty(strengths, matrix, penalty.shrink_intercept, penalty.standardize)

    @property
    def strength(self) -> float:
        """Where the targets share one."""
        return self.strengths[0]

    def at(self, strength: float) -> QuadraticPenalty:
        return self._replace(strengths=(strength,) * len(self.strengths))

    def maps(self, design: Design, deviations: Array | None) -> list[Sparse]:
        """From coefficients of the design's columns to Pβ.

        To `standardize`, it needs the terms' deviations.
        """
        if self.matrix is not None and self.on_columns:
            return [self.matrix]
        scales = (
            [] if deviations is None else [Sparse.diagonal(np.append([1.0] * design.intercept, deviations))]
        )
        free = design.intercept and not self.shrink_intercept
        return [
            *design.to_user(),
            *scales,
            self.matrix or Sparse.diagonal(np.arange(len(design.names)) >= free),
        ]


def _penalties(design: Design, targets: int, penalty: Penalty | None) -> tuple[QuadraticPenalty, ...]:
    """The user's, and those of the smooth terms. A `Smooth` with a strength gives it to them too."""
    if not (design.smooth_curves or (penalty and penalty.strength is None)):
        return (QuadraticPenalty.of(penalty, design, targets),) if penalty else ()
    given = penalty.strengths(targets) if penalty and penalty.strength is not None else (np.nan,) * targets
    covered = design.curves(penalty.on) if isinstance(penalty, Smooth) else []
    labels = {curve.label for curve in covered if curve.df is None}
    others = [curve for curve in design.smooth_curves if not any(curve is one for one in covered)]
    found = [
        QuadraticPenalty(
            given if curve.label in labels else (np.nan,) * targets,
            matrix,
            on_columns=True,
            error=_CURVATURE_ERROR,
            curve=curve,
        )
        for curve in (*covered, *others)
        for matrix in curve.roughness
    ]
    if penalty and not isinstance(penalty, Smooth):
        ridge = QuadraticPenalty.of(penalty.at(1), design, targets)
        found.append(ridge._replace(strengths=given, curve=_as_curve(ridge, design)))
    return tuple(found)


def _as_curve(ridge: QuadraticPenalty, design: Design) -> Curve:
    """The terms that it shrinks, and its rank."""
    if (matrix := ridge.matrix) is None:
        columns = np.arange(design.intercept and not ridge.shrink_intercept, len(design.names))
    else:
        columns = np.unique(matrix.columns[matrix.values.hi != 0])
    rank = len(columns)
    if matrix and matrix.shape and rank:
        rank = int(np.linalg.matrix_rank(matrix.times(np.eye(len(design.names))).hi))
    return Curve(RIDGE, columns, (), (), np.ones((rank, 1)))


class Inequalities(NamedTuple):
    """lower ≤ Bβ ≤ upper, in the user's units of y."""

    rows: Array  # B, (inequalities, terms)
    lower: Array
    upper: Array
    is_shape: bool  # Then B takes the coefficients of the design's own columns, and not β.


class Equalities(NamedTuple):
    """Cβ = d, in the user's units of y."""

    rows: DD  # C, (equalities, terms)
    values: Array  # d, (equalities, targets)

    @staticmethod
    def none(terms: int, targets: int) -> Equalities:
        return Equalities(DD.zeros(0, terms), np.empty((0, targets)))

    def __and__(self, other: tuple[Numbers, Array]) -> Equalities:
        return Equalities(DD.of(concatenate([self.rows, other[0]])), np.vstack([self.values, other[1]]))

    def fixing(self, terms: Array, values: Array) -> Equalities:
        """With these coefficients held at these values too."""
        rows = np.equal.outer(terms, np.arange(self.rows.shape[1])).astype(float)
        return self & (rows, values[:, None].repeat(self.values.shape[1], axis=1))


class NormBound(NamedTuple):
    """‖β‖ ≤ radius."""

    radius: float
    shrink_intercept: bool

    def ridge(self, strength: float) -> QuadraticPenalty:
        """The term that it adds to the Lagrangian of one target."""
        return QuadraticPenalty((strength,), shrink_intercept=self.shrink_intercept)


class InfeasibleError(InputError):
    def __init__(self, advice: str = "Drop or change one of them.") -> None:
        super().__init__(f"The constraints contradict each other: no coefficients satisfy them all. {advice}")


class Problem(NamedTuple):
    """With no arguments, it is ordinary least squares."""

    loss: RowLoss | None = None  # None is the square.
    penalties: tuple[QuadraticPenalty, ...] = ()
    equalities: Equalities | None = None
    spans: tuple[Array, ...] = ()  # Each is (terms, directions).
    bounds: tuple[Array, Array] | None = None  # Each is (terms,), and infinite where there is none.
    ball: NormBound | None = None
    components: int | None = None
    inequalities: tuple[Inequalities, ...] = ()
    noise_inflation: float = (
        1  # For finding strengths: how much more than its variance the noise moves a curve.
    )

    @staticmethod
    def of(
        design: Design,
        targets: int,
        penalty: Penalty | None = None,
        constraint: Constraint | None = None,
        loss: RowLoss | None = None,
    ) -> Problem:
        """From the user's choices. It refuses those that do not suit the terms."""
        problem = Problem(loss, _penalties(design, targets, penalty))
        for part in constraint.parts if constraint else ():
            problem = problem._with(part, design, targets)
        return problem

    def _with(self, part: Constraint, design: Design, targets: int) -> Problem:
        names = design.names
        match part:
            case Equal():
                so_far = self.equalities or Equalities.none(len(names), targets)
                return self._replace(equalities=so_far & part.equalities(names, targets))
            case Subspace():
                return self._replace(spans=(*self.spans, part.span(names)))
            case Bounds():
                (low, high), (lower, upper) = (
                    part.limits(names, design.intercept),
                    self.bounds or (-np.inf, np.inf),
                )
                bounds = np.maximum(lower, low), np.minimum(upper, high)
                check_order(*bounds, list(map(repr, names)))
                return self._replace(bounds=bounds)
            case Between():
                return self._replace(
                    inequalities=(*self.inequalities, Inequalities(*part.limits(names), False))
                )
            case Shape():
                rows = part.sign * shape_rows(design, part.along(design), part.order)
                limits = Inequalities(rows, np.zeros(len(rows)), np.full(len(rows), np.inf), True)
                return self._replace(inequalities=(*self.inequalities, limits))
            case Ball():
                return self._replace(ball=NormBound(part.radius, part.shrink_intercept))
            case Principal():
                return self._replace(components=part.count(len(names) - design.intercept))
        raise InputError(f"{type(part).__name__} is no constraint that leastwise knows.")

    @property
    def constrained(self) -> bool:
        by_term = self.equalities or self.spans or self.bounds or self.inequalities
        return bool(by_term or self.ball or self.components is not None)

    @property
    def has_curves(self) -> bool:
        """Whether it has strengths to find or terms to report on, which `reml.py` does first."""
        return any(penalty.curve for penalty in self.penalties)

    def all_equalities(self, terms: int, targets: int) -> Equalities:
        """Its equalities, and those that keep β in its spans."""
        found = self.equalities or Equalities.none(terms, targets)
        for span in self.spans:
            normals = eliminate(DD.of(span.T), ROUNDED_INPUT).null.T
            found &= normals, np.zeros((len(normals), targets))
        return found

    def of_targets(self, targets: Sequence[int]) -> Problem:
        penalties = tuple(
            p._replace(strengths=tuple(p.strengths[k] for k in targets)) for p in self.penalties
        )
        equalities = self.equalities and self.equalities._replace(values=self.equalities.values[:, targets])
        return self._replace(penalties=penalties, equalities=equalities)

    def scaled(self, factor: float) -> Problem:
        """With every strength multiplied by a factor."""
        scaled = (p._replace(strengths=tuple(factor * each for each in p.strengths)) for p in self.penalties)
        return self._replace(penalties=tuple(scaled))
