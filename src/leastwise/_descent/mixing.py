"""The best mixture of a few directions, within the ball if there is one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._numerics.dense import triangle
from .._numerics.jit import Array
from .landscape import Landscape, Position
from .limits import Flat

_FLATTEST = 1e-14  # Curvature below this share of the largest is rounding.


class Mixture(NamedTuple):
    move: Array
    gain: float  # By how much it lowers the objective, if the loss is the square.
    multiplier: float  # The strength of the ridge that does what the ball does.
    flat: bool  # Whether some mixture has next to no curvature.


def orthonormal(directions: list[Array], most: int, flat: Flat) -> Array:
    """The first so many that add something within the flat, as columns."""
    basis = np.empty((most, len(directions[0])))
    count = 0
    for direction in directions:
        largest = abs(direction).max()
        if count < most and 0 < largest < np.inf:
            direction = direction / largest
            for _ in range(2):
                direction = flat.projected(direction)
                direction -= np.einsum("k,kj", np.einsum("kj,j", basis[:count], direction), basis[:count])
            if (length := np.sqrt(np.einsum("j,j", direction, direction))) > 1e-10:
                basis[count], count = direction / length, count + 1
    return basis[:count].T


def best_mixture(land: Landscape, here: Position, directions: Array) -> Mixture:
    if not directions.size:
        return Mixture(0 * here.coef, 0, 0, False)
    values, vectors = np.linalg.eigh(land.quadratic(here, directions))
    roots = np.sqrt(np.maximum(values, _FLATTEST * max(values[-1], here.curvature, 1e-200)))
    # Each part of the objective is ‖R·x + r‖², for some rows [R r].
    pulls = vectors.T @ np.einsum("j,jk", here.downhill, directions)
    rows = np.column_stack([(vectors * roots).T, -pulls / roots])
    if land.penalty:
        rows = np.vstack([land.penalty.along(here.coef, directions) * land.strength**0.5, rows])
    reach = land.reach.along(here.coef, directions) if land.reach else rows[:0]

    def solved(multiplier: float) -> Array:
        stacked = np.vstack([reach * multiplier**0.5, rows])
        upper = triangle(stacked[np.argsort(-abs(stacked[:, :-1]).max(axis=1))])[: len(values)]
        return np.append(np.linalg.solve(upper[:, :-1], -upper[:, -1]), 1)

    def excess(power: float) -> float:
        return float(np.linalg.norm(reach @ solved(10**power))) - land.radius

    multiplier = 0.0
    if land.reach and excess(-np.inf) > 0:
        from scipy.optimize import brentq

        middle = np.log10(roots[-1] ** 2 / max((reach[:, :-1] ** 2).sum(), 1e-300))
        low, high = middle - 40, middle + 30
        multiplier = 10 ** (brentq(excess, low, high, xtol=1e-13) if excess(low) > 0 > excess(high) else high)
    shares = solved(multiplier)
    change = rows[:, :-1] @ shares[:-1]
    gain = -float(change @ (2 * rows[:, -1] + change))
    return Mixture(
        np.einsum("jk,k", directions, shares[:-1]),
        abs(gain),
        multiplier,
        bool(values[0] < _FLATTEST * values[-1]),
    )
