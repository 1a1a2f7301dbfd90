"""Making the terms orthonormal, from cross-products alone, and finding those that add nothing.

Cross-products square the condition number, so one factorisation resolves only about seven orders of
magnitude. Where that is too few, the factor so far becomes a preconditioner and the rows are read
again, as in shifted CholeskyQR (Fukaya and others, 2020).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from .._errors import InputError
from .._numerics.double_double import DD
from .._numerics.jit import Array
from .._numerics.precise import matmul
from .._numerics.state import State
from .problem import Problem

_MOST_PASSES = 10
# Standard errors lose the logarithm of this many digits, so it is what calls for another pass.
_MOST_INFLATION = {True: 16, False: 1e7}


@dataclass(frozen=True)
class Factor:
    """A · basis · step has orthonormal columns, but for zeros where a term is redundant."""

    first: State  # Of the terms A.
    basis: DD | None  # None is the identity.
    state: State  # Of A · basis.
    step: Array  # Upper triangular.
    passes: int

    @property
    def kept(self) -> Array:
        return np.flatnonzero(self.step.diagonal())

    def lift(self, coef: Array) -> DD:
        """From coefficients of A · basis to coefficients of A."""
        return DD.of(coef) if self.basis is None else matmul(self.basis, coef)


def factorise(problem: Problem, first: State, noise: Array) -> Factor:
    """A term is redundant if what the earlier ones leave of it is within the `noise` of those involved."""
    basis, state = None, first
    for passes in range(1, _MOST_PASSES + 1):
        norms = np.sqrt(state.gram.diagonal())
        norms[norms == 0] = 1
        noises = noise / norms if basis is None else noise[:, None] * basis.hi / norms
        inverse, resolved = _orthonormalise(
            state.gram / norms / norms[:, None], noises, 64 * problem.product_error
        )
        factor = Factor(first, basis, state, inverse / norms[:, None], passes)
        if resolved and np.vecdot(inverse, inverse).max() <= _MOST_INFLATION[problem.small]:
            return factor
        basis = factor.lift(factor.step)
        state = problem.state(basis)
    raise InputError("The terms are too close to dependent to be told apart. Use fewer terms.")


def _orthonormalise(gram: Array, noises: Array, resolution: float) -> tuple[Array, bool]:
    """The inverse Cholesky factor of a Gram matrix of unit columns, and whether rounding let it be found."""

    def squared_noise(combinations: Array) -> Array:
        return noises**2 @ combinations**2 if noises.ndim == 1 else ((noises @ combinations) ** 2).sum(axis=0)

    upper, failed = lapack.dpotrf(gram.T)
    if not failed:
        inverse, _ = lapack.dtrtri(upper, overwrite_c=True)
        if np.vecdot(inverse, inverse, axis=0).max() * resolution < 1 and squared_noise(inverse).max() < 1:
            return inverse, True

    # The same by Gram-Schmidt, which can step over a column.
    inverse, pivots = np.zeros((2, *gram.shape))
    resolved = True
    for j in range(len(gram)):
        earlier, leading = pivots[:j, :j], gram[: j + 1, : j + 1]
        column = np.zeros(len(gram))
        column[:j], column[j] = -earlier @ (gram[j, :j] @ earlier), 1
        left = max(column[: j + 1] @ leading @ column[: j + 1], 0)
        blur = resolution * (column @ column) * gram[j, j]
        if left + blur <= squared_noise(column):
            continue
        inverse[:, j] = column / np.sqrt(max(left, blur))
        if left > blur:
            pivots[:, j] = inverse[:, j]
        else:
            resolved = False
    return inverse, resolved
