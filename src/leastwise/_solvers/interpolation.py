"""The shortest coefficients that pass through every row, where rows are independent and fewer than terms.

This is ridge at strength 0, in the row space. One more target is made from random coefficients. What the fit
does not recover of them is a direction in the null space.
"""

from dataclasses import replace

import numpy as np

from .._numerics.double_double import concatenate
from .._numerics.elementary import written_out
from .._numerics.maps import apply_maps
from .._numerics.precise import matmul
from .._numerics.scaling import scale_for
from .dual import solve_dual
from .problem import Problem
from .row_space import RowSpace
from .solution import NullSpace, Solution, Terms, from_user, rounding_noise

_MOST_UNLIKE = 2**10  # Beside much larger terms, a small one would be lost to the probe.
_SEED = 0x1EA57  # Not one that made the rows.
_CLEAR = 1e6  # How many times their noise the rows must differ from each other's span by.


def solve_interpolating(problem: Problem, terms: Terms) -> Solution | None:
    """None unless it is clear that the rows are independent, and that they determine no coefficient."""
    scaling, block = problem.scaling, problem.only_block()
    scales = scaling.scale[scaling.intercept : scaling.terms]
    if problem.weighted or terms.to_user() or scales.max() > _MOST_UNLIKE * scales.min():
        return None
    random = np.random.default_rng(_SEED).normal(size=(scaling.terms, 1))
    random[: scaling.intercept] = 0
    made = matmul(random[scaling.intercept :].T, written_out(block.columns))
    unit = scale_for(abs(made.hi).max())
    longer = replace(scaling, shift=np.append(scaling.shift, 0), scale=np.append(scaling.scale, unit))
    both = Problem.holding(block._replace(targets=concatenate([block.targets, made])), longer, False, False)
    space, noise = (
        RowSpace(both, terms, False, False),
        rounding_noise(terms, scaling, np.ones(scaling.terms), 1),
    )
    least = _CLEAR * np.linalg.norm(noise[scaling.intercept :] / scales * space.reach[0])
    solution = solve_dual(space, 0, np.arange(len(block.targets) + 1), least)
    if solution is None or abs(random - solution.estimate.coef[:, -1:] / unit).min() < 1e-12:
        return None
    found, own = solution.estimate, np.arange(len(block.targets))
    probe = apply_maps(from_user(terms, scaling), random) - found.working[:, -1:] / unit
    estimate = replace(
        found,
        working=found.working[:, own],
        coef=found.coef[:, own],
        error=found.error[:, own],
        squares=found.squares[own],
    )
    null_space = NullSpace(np.ones(scaling.terms, bool), np.arange(scaling.terms), probe.hi, noise)
    return Solution(
        scaling, estimate, solution.totals.of_targets(own), block.rows, solution.preconditioned, null_space
    )
