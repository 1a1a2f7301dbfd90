"""Making the terms orthonormal, from cross-products alone, and finding those that add nothing.

Cross-products square the condition number, so one factorisation resolves only about seven orders of
magnitude. Where that is too few, the factor so far becomes a preconditioner and the rows are read
again, as in shifted CholeskyQR (Fukaya and others, 2020).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._errors import InputError
from .._numerics.dense import orthonormalise, row_norms
from .._numerics.double_double import DD
from .._numerics.jit import Array
from .._numerics.precise import matmul
from .._numerics.state import State
from .problem import Problem

_MOST_PASSES = 10
# Standard errors lose the logarithm of this many digits, so it is what calls for another pass.
_MOST_INFLATION_IF_SMALL, _MOST_INFLATION = 16, 1e7


@dataclass(frozen=True)
class Factorisation:
    """A · basis · step has orthonormal columns, but for zeros where a term is redundant."""

    first: State  # Of the terms A, without a guess.
    basis: DD | None  # None is the identity.
    state: State  # Of A · basis.
    step: Array  # Upper triangular.
    error: float  # Of `state`, relative to the norms of its columns.
    precise: bool  # Whether `state` came from terms in double-double.

    @property
    def kept(self) -> Array:
        return self.step.diagonal().nonzero()[0]

    @cached_property
    def orthonormal(self) -> DD:
        """basis · step"""
        return self.lift(self.step)

    def lift(self, coef: Array) -> DD:
        """From coefficients of A · basis to coefficients of A."""
        return DD.of(coef) if self.basis is None else matmul(self.basis, coef)


def factorise(problem: Problem, state: State, noise: Array | None) -> Factorisation:
    """A term is redundant if what the earlier ones leave of it is within the `noise` of those involved.

    Terms that are known to be independent have no noise but that of double-double.
    """
    first = state.without_guess()
    return factorise_span(
        problem, first, None, state, 1.0, noise_floor(problem, first) if noise is None else noise
    )


def factorise_span(
    problem: Problem, first: State, span: DD | None, state: State | None, growth: float, noise: Array
) -> Factorisation:
    """Likewise for A · span. Its `state`, if at hand, came from `first`, and its errors grew by `growth`."""
    noise = noise if span is None else row_norms(span.hi.T * noise)
    basis, steps, noises = span, None, noise[None]
    error = growth * (problem.product_error + problem.relative_blur(first, False))
    for _ in range(_MOST_PASSES):
        precise = state is None
        if state is None:
            state, error = problem.state(basis), problem.product_error
        step, inflation = orthonormalise(state.gram, noises, 64 * error)
        factor = Factorisation(first, basis, state, step, error, precise)
        if (
            inflation * error
            <= (_MOST_INFLATION_IF_SMALL if problem.small else _MOST_INFLATION) * problem.product_error
        ):
            return factor
        if steps is None and not problem.small:
            step = _where_needed(step, state.norms)
        basis, state = factor.lift(step), None
        steps = basis if span is None else DD.of(step) if steps is None else matmul(steps, step)
        noises = noise[:, None] * steps.hi
    raise InputError("The terms are too close to dependent to be told apart. Use fewer terms.")


def _where_needed(step: Array, norms: Array) -> Array:
    """Terms that stand well clear of the earlier ones stay as they are, which makes the pass cheaper."""
    sizes = row_norms(step.T * norms)
    return np.where((sizes > 0) & (sizes < 4), np.diag(1 / np.where(norms, norms, 1)), step)


def noise_floor(problem: Problem, first: State) -> Array:
    """The noise of double-double."""
    return 2**10 * problem.blur(first, True)
