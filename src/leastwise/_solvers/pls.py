"""Partial least squares for one target, with every count of components at once.

Components are defined for the user's coefficients, or the standardised ones. In the coordinates of
`centred.py` those are b / m for a diagonal metric m, so the covariance of the terms is M·C·M.

With k components the fit is least squares on the Krylov space of M·C·M and M·c (Helland, 1988), which is k
steps of conjugate gradients. Each step makes the gradient M·g orthogonal to the earlier weights w, makes
d = M·w orthogonal in C to the earlier directions, and moves along d. That is done against all the earlier
ones, since the short recurrences lose their orthogonality. Once g is only rounding the fit is that of least
squares, and more components change nothing.

No useful bound is known on how rounding turns that space. So its error is measured, by a twin that runs
beside it on slightly perturbed numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._design.design import Design
from .._kernels.dense import row_norms
from .._kernels.double_double import DD, FLOOR, rounded
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import apply_maps, matmul, transposed
from .._problem.matrix import ModelMatrix, from_user
from .centred import CentredTerms, GramTerms, TermPath

_CONVERGED = 4 * ROUNDOFF  # The gradient of least squares, beside the sizes of y and b.


class Krylov(NamedTuple):
    """For several problems at once."""

    directions: Any  # d, as (problems, steps, terms), with dᵀCd = 1. Zero once a problem has converged.
    effects: Array  # (problems, steps): how far each step goes.

    @property
    def steps(self) -> Array:
        """How many each has taken."""
        return rounded(self.directions).any(axis=2).sum(axis=1)

    def take(self, problems: list[int], steps: int) -> Krylov:
        return Krylov(self.directions[problems, :steps], self.effects[problems, :steps])


def _krylov(times: Callable[[Any], Any], gradient: Any, metric: Array, sizes: Array, steps: int) -> Krylov:
    """From the gradient c, as (problems, terms) in float64 or double-double. `sizes` are those of y.

    Only the vectors need the precision, since any multiples of them stay in the Krylov space.
    """
    precise, shape = isinstance(gradient, DD), (len(metric), steps, metric.shape[1])
    weights, directions, images = (DD.zeros(*shape) if precise else np.zeros(shape) for _ in range(3))
    effects, coef, going = np.zeros(shape[:2]), np.zeros(metric.shape), np.ones(len(metric), bool)

    def overlaps(basis: Any, vectors: Any) -> Array:
        return np.matvec(rounded(basis), rounded(vectors))

    def less(vectors: Any, multiples: Array, basis: Any) -> Any:
        if not precise:
            return vectors - np.vecmat(multiples, basis)
        combined = DD.zeros(*metric.shape)
        for problem, own in enumerate(multiples):
            combined[problem] = matmul(own[None], basis[problem])[0]
        return vectors - combined

    for step in range(steps):
        noise = _CONVERGED * sizes + (FLOOR if precise else _CONVERGED) * row_norms(coef)
        going &= abs(rounded(gradient)).max(axis=1, initial=0) > noise
        if not going.any():
            break
        weight = gradient * metric
        if step:
            weight = less(weight, overlaps(weights[:, :step], weight), weights[:, :step])
        weights[:, step] = weight = weight * (going / np.maximum(row_norms(rounded(weight)), 1e-300))[:, None]
        direction = weight * metric
        direction = direction / np.maximum(row_norms(rounded(direction)), 1e-300)[:, None]
        image = times(direction)
        # Only the last direction has a large share, so the second sweep takes off just rounding.
        for earlier in (slice(step - 1, step), slice(step)) if step else ():
            multiples = overlaps(directions[:, earlier], image)
            direction = less(direction, multiples, directions[:, earlier])
            image = less(image, multiples, images[:, earlier])
        curvature = (direction * image).hi.sum(axis=1) if precise else np.vecdot(direction, image)
        going &= curvature > 0
        scale = (going / np.sqrt(np.where(going, curvature, 1)))[:, None]
        directions[:, step], images[:, step] = direction * scale, image * scale
        effects[:, step] = np.vecdot(rounded(directions[:, step]), rounded(gradient))
        gradient = gradient - images[:, step] * effects[:, step, None]
        coef += rounded(directions[:, step]) * effects[:, step, None]
    return Krylov(directions, effects)


def _perturbed(metric: Array, errors: Array) -> Array:
    return metric * (1 + errors[:, None] * np.random.default_rng(0).normal(size=metric.shape[1]))


def partial_least_squares(each: Sequence[CentredTerms], standardize: bool, steps: int, twins: int) -> Krylov:
    """For problems of one target each. After them come twins of the first few."""
    every = [*each, *each[:twins]]
    errors = np.array([0.0] * len(each) + [terms.error for terms in each[:twins]])
    metric = _perturbed(np.array([terms.metric(standardize) for terms in every]), errors)
    sizes, exact = np.sqrt([terms.squares[0] for terms in every]), type(every[0]).multiplier(every)
    # A twin that reads the rows rounds in its own way. One that shares a written C must be told of its error.
    noise = errors[:, None] * (metric > 0) * isinstance(every[0], GramTerms)
    random = np.random.default_rng(1)

    def times(directions: Array) -> Array:
        return exact(directions) + noise * random.normal(size=metric.shape[1])

    cross = np.vstack([terms.cross for terms in every])
    return _krylov(
        times, cross + noise * sizes[:, None] * random.normal(size=metric.shape[1]), metric, sizes, steps
    )


def precise_least_squares(
    terms: CentredTerms, matrix: ModelMatrix, design: Design, standardize: bool, steps: int
) -> Krylov:
    """One problem and its twin, with a pass in double-double for each step."""
    maps, first, size = from_user(design, matrix.scaling), int(design.intercept), matrix.scaling.terms
    factors = DD.of(terms.varies[:, None] * 1.0) / terms.lengths[:, None]
    sums = matrix.gradient_change(DD.of(np.eye(size, 1))) if first else None

    def on_terms(gradient: DD) -> DD:
        gradient = gradient - sums * (gradient[:1] / sums[:1]) if sums else gradient
        return (apply_maps(transposed(maps), gradient)[first:] * factors).T

    def times(directions: DD) -> DD:
        return -on_terms(matrix.gradient_change(terms.as_working(directions, matrix.scaling, design)))

    metric = np.tile(terms.metric(standardize), (2, 1))
    metric = _perturbed(metric, np.array([0, terms.error if standardize else 2 * ROUNDOFF]))
    cross = on_terms(matrix.gradient(DD.zeros(size, 1))[0])[np.zeros(2, int)]
    return _krylov(times, cross, metric, np.sqrt(terms.squares.repeat(2)), steps)


def pls_paths(each: Sequence[CentredTerms], krylov: Krylov, counts: Array) -> list[TermPath]:
    """From their `partial_least_squares`. Problems that have no twin take the errors of the first ones."""
    moves, twins = krylov.directions * krylov.effects[..., None], len(krylov.effects) - len(each)
    coef = np.matmul((np.arange(moves.shape[1]) < counts[:, None]) * 1.0, moves)
    errors, paths = 4 * (coef[len(each) :] - coef[:twins]), []
    for place, (terms, steps) in enumerate(zip(each, krylov.steps, strict=False)):
        beyond = counts > (terms.rank(int(counts.max())) if steps < counts.max() else steps)
        error = np.where(beyond[:, None], np.nan, errors[place % twins])
        paths.append(TermPath(coef[place], error, np.minimum(counts, steps)))
    return paths
