"""The numeric problem. This is the one place where penalties and constraints become matrices.

For each target, and the user's coefficients β, a solver must

    minimise     Σ wᵢ·loss(rᵢ) / Σ wᵢ  +  Σₖ λₖ·‖Pₖβ‖²  +  2λ·mix·Σⱼ vⱼ|βⱼ|
    subject to   Cβ = d,   β in some spans,   lower ≤ β ≤ upper,   lower ≤ Bβ ≤ upper,   ‖β‖ ≤ radius,
                 and β in the span of the first few components, or with only so many terms that are not 0.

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
from .._errors import InputError, listing
from .._kernels.double_double import DD, Numbers, concatenate
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import ROUNDED_INPUT, Sparse, eliminate
from .checks import matched
from .constraints import (
    PLS,
    Ball,
    Between,
    Bounds,
    Components,
    Constraint,
    Counted,
    Equal,
    Shape,
    Subset,
    Subspace,
    check_order,
    parts_of,
)
from .losses import RowLoss
from .penalties import ElasticNet, Penalty, Ridge, Smooth

RIDGE = "ridge"  # Its label among the strengths.
MOST_EXACT_SUBSET = 40  # Candidate terms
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
                "A penalty is a Ridge, Smooth, Lasso or ElasticNet. For a sum of squares of your own, "
                "use Ridge(matrix=)."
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


class L1Penalty(NamedTuple):
    """2λ·mix·Σ vⱼ|βⱼ|, where vⱼ is 0, 1 or the term's standard deviation."""

    strengths: tuple[float, ...]  # λ, for each target.
    mix: float
    standardize: bool
    penalised: Array  # Which terms have a v above 0.

    @staticmethod
    def of(penalty: ElasticNet, design: Design, targets: int) -> L1Penalty:
        """Smooth terms have their own penalties."""
        if penalty.strength is None:
            kind = "Lasso" if penalty.mix == 1 else "ElasticNet"
            raise InputError(f"{kind}() has no strength. Give one, as in {kind}(0.1), or let select find it.")
        penalised = np.arange(len(design.names)) >= design.intercept
        for curve in design.smooth_curves:
            penalised[curve.columns] = False
        for name in penalty.keep:
            if not len(places := design.places_of(name)):
                raise InputError(f"keep names {name!r}, but the terms are {listing(design.names)}.")
            penalised[places] = False
        return L1Penalty(penalty.strengths(targets), penalty.mix, penalty.standardize, penalised)

    def ridge(self, intercept: bool) -> tuple[QuadraticPenalty, ...]:
        """The other part of an elastic net, if it has one."""
        if self.mix == 1:
            return ()
        matrix = None if self.penalised[intercept:].all() else Sparse.diagonal(self.penalised)
        strengths = tuple(strength * (1 - self.mix) for strength in self.strengths)
        return (
            QuadraticPenalty(strengths, matrix, False, self.standardize, error=ROUNDOFF * (self.mix > 0)),
        )


def _elastic_net(design: Design, targets: int, penalty: ElasticNet) -> Problem:
    l1 = L1Penalty.of(penalty, design, targets)
    ridge, curves = l1.ridge(design.intercept), _penalties(design, targets, None)
    ridge = tuple(one._replace(curve=_as_curve(one, design)) for one in ridge) if curves else ridge
    return Problem(None, curves + ridge, l1=l1 if l1.mix and any(l1.strengths) else None)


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


class ComponentSpan(NamedTuple):
    """β lies in the span of the first so many components of the terms."""

    components: int
    standardize: bool
    supervised: bool  # Whether they are those of partial least squares, and not the principal ones.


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
    components: ComponentSpan | None = None
    inequalities: tuple[Inequalities, ...] = ()
    # For finding strengths: how much more than its variance the noise moves a curve.
    noise_inflation: float = 1
    l1: L1Penalty | None = None  # Its ridge is the last of the `penalties`.
    subset: int | None = None  # How many of the design's `groups` may have coefficients.

    @staticmethod
    def of(
        design: Design,
        targets: int,
        penalty: Penalty | None = None,
        constraint: Constraint | None = None,
        loss: RowLoss | None = None,
    ) -> Problem:
        """From the user's choices. It refuses those that do not suit the terms."""
        if isinstance(penalty, ElasticNet):
            problem = _elastic_net(design, targets, penalty)._replace(loss=loss)
        else:
            problem = Problem(loss, _penalties(design, targets, penalty))
        if constraint:
            _check_pairing(problem, penalty, constraint)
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
            case Components():
                if (count := part.count(len(names) - design.intercept)) is None:
                    return self
                return self._replace(components=ComponentSpan(count, part.standardize, isinstance(part, PLS)))
            case Subset():
                part.count(int(design.groups.max(initial=-1)) + 1)
                return self._replace(subset=part.size)
        raise InputError(f"{type(part).__name__} is no constraint that leastwise knows.")

    @property
    def constrained(self) -> bool:
        by_term = self.equalities or self.spans or self.bounds or self.inequalities
        return bool(by_term or self.ball or self.components or self.subset is not None)

    @property
    def is_plain(self) -> bool:
        """Whether it has neither a penalty nor a constraint."""
        return not (self.penalties or self.l1 or self.constrained)

    @property
    def learns_from_y(self) -> bool:
        """Whether each target chooses its own terms or components."""
        return bool(self.l1 or self.subset is not None or (self.components and self.components.supervised))

    def is_centred(self, intercept: bool) -> bool:
        """Whether it is one of those that `centred.py` serves, with nothing beside it.

        Those are a lasso or an elastic net with any bounds on the slopes, a subset, and components.
        """
        if not self.l1:
            rest = self._replace(subset=None, components=None)
            return rest.is_plain and not self.is_plain
        free = not (self.bounds and intercept and np.isfinite([end[0] for end in self.bounds]).any())
        alone = len(self.penalties) == (self.l1.mix < 1) and not self._replace(bounds=None).constrained
        return free and alone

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
        l1 = self.l1 and self.l1._replace(strengths=tuple(self.l1.strengths[k] for k in targets))
        return self._replace(
            penalties=penalties, equalities=equalities, l1=l1 if l1 and any(l1.strengths) else None
        )

    def of_terms(self, slopes: Array, intercept: bool) -> Problem:
        """A lasso that `is_centred`, on any intercept and some of the terms after it."""
        assert self.l1
        places = np.append(np.arange(intercept), intercept + slopes)
        l1 = self.l1._replace(penalised=self.l1.penalised[places])
        bounds = self.bounds and (self.bounds[0][places], self.bounds[1][places])
        return Problem(None, l1.ridge(intercept), bounds=bounds, l1=l1)

    def scaled(self, factor: float) -> Problem:
        """With every strength multiplied by a factor."""
        scaled = (p._replace(strengths=tuple(factor * each for each in p.strengths)) for p in self.penalties)
        l1 = self.l1 and self.l1._replace(strengths=tuple(factor * each for each in self.l1.strengths))
        return self._replace(penalties=tuple(scaled), l1=l1 if factor else None)


def _check_pairing(problem: Problem, penalty: Penalty | None, constraint: Constraint) -> None:
    others = [part for part in constraint.parts if isinstance(part, Counted | Between | Shape)]
    if problem.l1 and others:
        raise InputError(
            f"{penalty!r} cannot be combined with {others[0]!r}. It takes Bounds, Equal, Subspace and Ball."
        )
    if (subsets := parts_of(constraint, Subset)) and (len(constraint.parts) > 1 or problem.has_curves):
        beside = "smooth terms or a strength to find" if problem.has_curves else "other constraints"
        raise InputError(f"{subsets[0]!r} cannot search beside {beside}. A Lasso can.")
