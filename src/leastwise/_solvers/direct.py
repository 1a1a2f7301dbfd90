"""The direct solver: one pass and a Cholesky factor, then as many more passes as accuracy needs."""

from functools import partial

from .._numerics.precise import apply_maps
from .factor import factorise
from .problem import Problem
from .redundancy import solve_dependent, solve_wide
from .refine import refine, with_zeros
from .solution import Solution, Terms, rounding_noise


def solve(problem: Problem, terms: Terms, wide: bool) -> Solution:
    """Minimise Σ w r². A `wide` problem has more terms than rows, all in one block."""
    if wide:
        return solve_wide(problem.rescaled(), terms)
    problem, state = problem.first_pass()
    scaling = problem.scaling
    noise = None if terms.independent else rounding_noise(terms, scaling, state.norms, state.weight)
    factor = factorise(problem, state, noise)
    if len(factor.kept) < scaling.terms:
        # Which terms depend on which is a matter of the rows alone, however unequal their weights.
        plain = problem.unweighted()
        state = plain.state() if problem.weighted else state
        noise = rounding_noise(terms, scaling, state.norms, state.weight)
        factor = factorise(plain, state, noise) if problem.weighted else factor
        return solve_dependent(problem, terms, factor.kept, noise)
    expand = partial(apply_maps, [scaling.undo, *terms.to_user()])
    estimate = with_zeros(refine(problem, factor, expand, scaling.origin), expand)
    return Solution(scaling, estimate, factor.first, scaling.terms, factor.basis is not None)
