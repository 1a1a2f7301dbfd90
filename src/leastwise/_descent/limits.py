"""Penalties and constraints, as sparse maps and thin bases for the standard coefficients."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from .._controls.constraints import Ball, Bounds, Constraint, Equal, Principal, Subspace, has_any, parts_of
from .._controls.losses import Criterion, Quantile
from .._controls.penalties import Penalty, Ridge, Smooth
from .._design.curvature import curvature
from .._errors import InputError
from .._numerics.dense import row_norms, triangle
from .._numerics.jit import Array
from .._numerics.maps import Sparse, apply_maps, transposed
from .._solvers.affine import Contradiction
from .._solvers.objective import ridge_matrix
from .standard import Standard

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
