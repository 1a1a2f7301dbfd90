"""Solving with a factor, estimating the error in the user's terms, and refining until it is small."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._numerics.double_double import DD
from .._numerics.jit import Array
from .._numerics.precise import matmul
from .factor import Factor
from .problem import Problem

FLOOR = 2.0**-100  # The error of double-double sums, relative to the norms of what is summed.

_MOST_REFINEMENTS = 8
# For small and large problems: the error allowed in a coefficient, as a share of its size or of its
# standard error, and in the residual sum of squares.
_TOLERANCES = {True: (2.0**-60, 0, 1e-14), False: (1e-12, 1e-9, 1e-7)}

# From coefficients of the working terms to those that matter to the user. Linear.
Expand = Callable[[DD], DD]


@dataclass(frozen=True)
class Estimate:
    working: DD  # (working terms, targets)
    coef: Array  # (user's terms, targets)
    error: Array  # A bound on the error of `coef`, before its last rounding.
    root: Array  # root · rootᵀ is the covariance of `coef` for unit noise.
    squares: Array  # Σ w r² for each target.
    refinements: int


def row_norms(matrix: Array) -> Array:
    """Safe from overflow and underflow, which the user's units could cause."""
    largest = abs(matrix).max(axis=1, keepdims=True, initial=1e-300)
    scaled = matrix / largest
    return largest[:, 0] * np.sqrt(np.vecdot(scaled, scaled))


def refine(problem: Problem, factor: Factor, expand: Expand, origin: Array | float = 0) -> Estimate:
    """Iterative refinement, with residuals and gradients in double-double. No term may be redundant.

    `origin` is added to the first coefficient: it gives the targets their shift back.
    """
    state, step = factor.state, factor.step
    bounds = _Bounds(problem, factor, expand)
    gradient, squares = state.cross, state.squares
    working = None
    for refinements in range(_MOST_REFINEMENTS + 1):
        explained = step.T @ gradient
        change = step @ explained
        working = factor.lift(change) if working is None else working + factor.lift(change)
        if refinements or not problem.small:
            shifted = DD(working.hi.copy(), working.lo.copy())
            shifted[:1] = working[:1] + origin
            coef = expand(shifted).hi
            left = np.maximum(squares - np.vecdot(explained, explained, axis=0), 0)
            error, left, done = bounds.judge(coef, working.hi, change, squares, left, refinements > 0)
            if done or refinements == _MOST_REFINEMENTS:
                break
        exact_gradient, squares = problem.residuals(working)
        gradient = (exact_gradient if factor.basis is None else matmul(factor.basis.T, exact_gradient)).hi
    return Estimate(shifted, coef, error, bounds.root, left, refinements)


class _Bounds:
    """First-order error bounds, taking the roundings of different sums as independent."""

    def __init__(self, problem: Problem, factor: Factor, expand: Expand) -> None:
        self._problem, self._factor = problem, factor
        self._orthonormal = factor.lift(factor.step)
        self.root = expand(self._orthonormal).hi
        self._spread = row_norms(self.root)[:, None]
        self._norms = np.sqrt(factor.state.gram.diagonal())[:, None]
        # How each coefficient answers to an error of one norm in each entry of the gradient.
        self._response = row_norms(self.root @ (self._norms * factor.step).T)[:, None]

    @cached_property
    def _raw_response(self) -> Array:
        """The same for the gradient of the working terms, before any preconditioning."""
        if self._factor.basis is None:
            return self._response
        norms = np.sqrt(self._factor.first.gram.diagonal())[:, None]
        return row_norms(self.root @ (norms * self._orthonormal.hi).T)[:, None]

    def judge(
        self, coef: Array, working: Array, change: Array, squares: Array, left: Array, refined: bool
    ) -> tuple[Array, Array, bool]:
        """The error of `coef`, the sum of squares (0 if it is only rounding), and whether to stop.

        `change` was the last correction, which took the sum of squares from `squares` to `left`.
        """
        first, product_error = self._factor.first, self._problem.product_error
        of_size, of_stderr, of_squares = _TOLERANCES[self._problem.small]
        moved = self._norms[:, 0] ** 2 @ change**2
        size = np.sqrt(first.squares + first.gram.diagonal() @ working**2)
        # More passes shrink the first part, but not the floor.
        reducible = self._response * (product_error * np.sqrt(moved if refined else moved + squares))
        floor = self._spread * (FLOOR * size) + self._raw_response * (FLOOR * np.sqrt(left))
        squares_error, squares_floor = 2 * product_error * (moved + squares), (FLOOR * size) ** 2
        allowed = np.maximum(of_size * abs(coef), floor)
        if of_stderr:
            allowed = np.maximum(allowed, self._spread * (of_stderr * np.sqrt(left / first.rows)))
        squares_allowed = np.maximum(max(of_squares, 4 * product_error) * left, squares_floor)
        done = bool((reducible <= allowed).all() and (squares_error <= squares_allowed).all())
        return reducible + floor, left * (left > 2 * squares_floor), done
