"""A wide problem turned into a square one, on orthonormal axes that span the differences of its rows.

The turn keeps lengths, so principal components, ridge and balls mean the same on either side of it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._design.design import Design
from .._numerics.dense import row_norms
from .._numerics.double_double import DD, rounded
from .._numerics.elementary import written_out
from .._numerics.jit import ROUNDOFF, Array
from .._numerics.maps import apply_maps
from .._numerics.precise import matmul
from .problem import NotFinite, Problem
from .row_space import users_block
from .solution import Solution, from_user


@dataclass(frozen=True, eq=False)
class _Scores(Design):
    rounding: float  # A score carries that of all the terms.

    def noise(self, means: Array) -> Array:
        return np.full(len(means), self.rounding)


@dataclass(frozen=True)
class Rotation:
    axes: Array  # (terms, axes), without the intercept.
    problem: Problem
    design: Design

    @staticmethod
    def of(problem: Problem, design: Design) -> Rotation:
        from scipy.linalg import qr

        block = users_block(problem, design)
        columns = written_out(block.columns)
        moves = rounded(columns - columns[:, :1])
        if not np.isfinite(moves).all():
            raise NotFinite
        # Sorted and pivoted, QR is accurate whatever the units (Cox and Higham, 1998).
        order = np.argsort(-abs(moves).max(axis=1))
        axes = qr(moves[order, 1:], mode="economic", pivoting=True)[0][np.argsort(order)]
        scores = matmul(columns[:, :1].T, axes).T + axes.T @ moves
        names = tuple(map(str, range(design.intercept + len(scores))))
        rounding = ROUNDOFF * float(row_norms(rounded(columns).T).max())
        turned = _Scores((), (), design.intercept, names, np.empty(0), False, rounding)
        return Rotation(
            axes, Problem.of_block(block._replace(columns=scores), design.intercept, True, False), turned
        )

    def back(self, solution: Solution, problem: Problem, design: Design) -> Solution:
        """As a solution of the wide `problem`, in the same units of y."""
        offset, estimate, turned = design.intercept, solution.estimate, solution.scaling
        small, terms = turned.undo.times(estimate.working), problem.scaling.terms
        coef, error = DD.zeros(terms, small.shape[1]), np.empty((terms, small.shape[1]))
        coef[:offset], coef[offset:] = small[:offset], matmul(self.axes, small[offset:])
        # The axes are good to a rounding of the largest term, which matters more the weaker a component is.
        lean = 4 * ROUNDOFF * row_norms(estimate.root[offset:].T).max(initial=0) * solution.totals.weight**0.5
        doubt = (
            lean / turned.scale[offset : turned.terms].min(initial=np.inf) * row_norms(small.hi[offset:].T)
        )
        error[offset:] = abs(self.axes) @ estimate.error[offset:] + row_norms(self.axes)[:, None] * doubt
        error[:offset] = estimate.error[:offset] + doubt * row_norms(turned.shift[None, : turned.terms])
        scaling = replace(
            problem.scaling,
            shift=np.append(problem.scaling.shift[:terms], turned.shift[turned.terms :]),
            scale=np.append(problem.scaling.scale[:terms], turned.target_scale),
        )
        working, root = apply_maps(from_user(design, scaling), coef), np.empty((terms, 0))
        estimate = replace(estimate, working=working, coef=coef.hi, error=error, root=root, axes=None)
        assert solution.control
        control = replace(
            solution.control, at_bound=np.zeros(coef.shape, bool), biased=np.ones(len(doubt), bool)
        )
        return replace(solution, scaling=scaling, estimate=estimate, control=control)
