"""The direct solver: one pass and a Cholesky factor, then as many more passes as accuracy needs."""

from dataclasses import replace
from functools import partial

from .._numerics.maps import apply_maps
from .._numerics.state import State
from .factor import factorise
from .problem import Problem
from .redundancy import solve_dependent
from .refine import refine, with_zeros
from .solution import Solution, Terms, rounding_noise, to_user


def solve_tall(problem: Problem, state: State, terms: Terms) -> Solution:
    """Minimise Σ w r², given the first pass."""
    scaling = problem.scaling
    noise = None if terms.independent else rounding_noise(terms, scaling, state.norms, state.weight)
    factor = factorise(problem, state, noise)
    if len(factor.kept) < scaling.terms:
        # Which terms depend on which is a matter of the rows alone, however unequal their weights.
        plain = problem.unweighted()
        state = plain.state() if problem.weighted else state
        noise = rounding_noise(terms, scaling, state.norms, state.weight)
        factor = factorise(plain, state, noise) if problem.weighted else factor
        return solve_dependent(problem, terms, factor.kept, noise, None if problem.weighted else state)
    if factor.state.exact:
        state = factor.state.with_guess(factor.step @ (factor.step.T @ factor.state.cross))
        factor = replace(factor, state=state)
    expand = partial(apply_maps, to_user(terms, scaling))
    estimate = with_zeros(refine(problem, factor, expand, scaling.origin), expand)
    return Solution(scaling, estimate, factor.first, scaling.terms, factor.precise)
