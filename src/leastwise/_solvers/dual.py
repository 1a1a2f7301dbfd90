"""Ridge with more terms than rows, through the rows × rows system of a `RowSpace`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._numerics.block import Block
from .._numerics.dense import product, row_norms
from .._numerics.double_double import DD, FLOOR, concatenate, rounded
from .._numerics.jit import ROUNDOFF, Array
from .._numerics.maps import apply_maps
from .._numerics.precise import matmul
from .._numerics.state import State
from .factor import Factorisation
from .objective import Objective
from .refine import FOR_LARGE, MOST_REFINEMENTS, TO_THE_LIMIT, Estimate
from .row_space import RowSpace
from .solution import Control, Solution, from_user


class _Answer(NamedTuple):
    alpha: DD
    coef: DD  # Of the penalised terms.
    error: Array
    root: Array  # root · rootᵀ is the inverse of the system.
    refinements: int = 0
    precise: bool = False


def solve_dual(space: RowSpace, strength: float, targets: Array, least: float = 0) -> Solution | None:
    """None if the rows are so nearly dependent that this strength does not tell them apart by the `least`."""
    charges, answer = space.charges(strength), None
    if space.has_spectrum:  # Cross-validation has paid for it.
        directions, values, _ = space.spectrum
        answer = _quickly(
            space, directions / np.sqrt(values + (charges * space.weights).hi[0]), charges, targets
        )
    if not answer:
        objective = space.objective(strength)
        factor = objective.factorise(0)
        root = factor.orthonormal.hi
        if len(factor.kept) < len(factor.step) or least * row_norms(root).max() > 1:
            return None
        # Without a penalty, each coefficient is held to its own size.
        answer = _quickly(space, root, charges, targets) if strength else None
        answer = answer or _refined(space, objective, factor, targets)

    y, coef, error, residuals = space.targets[:, targets], answer.coef, answer.error, answer.alpha * charges
    if space.free_intercept:
        row = space.columns[:, space.pivot][None]
        intercept = (y - residuals)[space.pivot][None] - matmul(coef.T, row.T).T
        doubt = row_norms((error * abs(rounded(row).T)).T) + FLOOR * abs(y.hi[space.pivot])
        coef, error = DD.of(concatenate([intercept, coef])), np.vstack([doubt, error])
    scaling, block = space.primal.of_targets(targets).scaling, space.block
    working, squares = (
        apply_maps(from_user(space.terms, scaling), coef),
        (residuals.hi**2 * space.weights.hi).sum(axis=0),
    )
    estimate = Estimate(working, coef.hi, error, np.empty((len(coef), 0)), squares, answer.refinements, None)
    constant = scaling.select(np.arange(scaling.intercept), scaling.terms + np.arange(len(targets)))
    totals = State.of(Block(np.empty((0, len(y))), block.targets[targets], block.weights), constant)
    control = Control.of(len(y) - (charges.hi * answer.root**2).sum(), True, coef.shape)
    return Solution(scaling, estimate, totals, scaling.terms, answer.precise, None, control)


def _quickly(space: RowSpace, root: Array, charges: DD, targets: Array) -> _Answer | None:
    """In float64, if that is enough for a large problem. Two random errors in α show the coefficients'."""
    if space.primal.small:
        return None
    norms, random = (
        np.sqrt(space.kernel.diagonal()[:, None] + charges.hi),
        np.random.default_rng(0).standard_normal,
    )
    solved = product(
        root, product(root.T, np.hstack([space.moves[:, targets], norms * random((len(root), 2))]))
    )
    alpha, jolts = solved[:, :-2], solved[:, -2:] + random((len(root), 2)) / norms / len(root) ** 0.5
    found = space.rounded_coef(np.hstack([alpha, jolts]))
    coef, sizes = found[:, :-2], row_norms((norms * alpha).T)
    error = 64 * ROUNDOFF * np.maximum(abs(found[:, -2:-1]), abs(found[:, -1:])) * sizes
    close = row_norms((error / space.reach).T) <= FOR_LARGE.of_size * row_norms((coef / space.reach).T)
    return (
        _Answer(DD.of(alpha), DD.of(coef), error, root)
        if close.all() and (error <= abs(coef)).all()
        else None
    )


def _refined(space: RowSpace, objective: Objective, factor: Factorisation, targets: Array) -> _Answer:
    y, reach, root = space.targets[:, targets], space.reach, factor.orthonormal.hi
    tolerance = (TO_THE_LIMIT if space.primal.small else FOR_LARGE).of_size
    norms = factor.state.norms[:, None]
    inflation = np.sqrt(((norms * factor.step) ** 2).sum())
    alpha, gradient = DD.zeros(*y.shape), y
    for refinements in range(MOST_REFINEMENTS + 1):
        along = gradient if factor.basis is None else matmul(gradient.T, factor.basis).T
        change = product(factor.step, product(factor.step.T, along.hi))
        alpha += factor.lift(change)
        if refinements:
            # As lengths of the error in all the coefficients, which no one coefficient's error exceeds.
            coef, slack = space.coef(alpha), factor.error * inflation * row_norms((norms * change).T)
            length = row_norms((coef.hi / reach).T)
            floor = FLOOR * (row_norms(alpha.hi.T) + length * row_norms(root).max())
            error = np.zeros(coef.shape) + reach * (slack + floor)
            if (slack <= floor).all() or (error <= tolerance * abs(coef.hi)).all():
                break
        gradient = y + objective.gradient_of_shifts(alpha)
    zero = (abs(coef.hi) <= error) & (error <= 1e-22 * reach * length)
    # Rounded deviations, or a rounded total weight, turn the coefficients a little.
    error += (8 * space.standardize + (space.block.weights is not None)) * ROUNDOFF * reach * length
    coef[zero], error[zero] = 0.0, 0.0
    return _Answer(alpha, coef, error, root, refinements, factor.precise)
