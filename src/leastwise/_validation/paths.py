"""Many models from one factorisation of one state.

Along directions that are orthogonal for every model, each model is a list of gains: 1 or 0 for nested
terms and principal components, 1 / (a + strength · b) for a penalty (Demmler and Reinsch, 1975).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._numerics.dense import eigen, orthonormalise, product, row_norms
from .._numerics.jit import Array
from .._numerics.spectrum import Spectrum
from .._numerics.state import State
from .._solvers.spread import centred

_RESOLUTION = 2.0**-43


@dataclass(frozen=True)
class Whole:
    """All the rows, by which a fold is judged: a direction that it hardly sees may matter to the others."""

    state: State
    norms: Array  # What the errors of any fold's state are relative to,
    squares: Array  # and the same for each target.

    def loads(self, directions: Array) -> Array:
        """How much the errors of a state grow along each direction, squared."""
        return row_norms(directions.T * self.norms) ** 2

    def exposures(self, directions: Array) -> Array:
        """How much each direction moves the fitted values of all the rows, squared."""
        return np.maximum(_squares_along(self.state, directions), _RESOLUTION * self.loads(directions))

    def sizes(self, coef: Array) -> Array:
        """The squares of what is summed for each model's gradient, as (models, targets)."""
        return self.squares + ((self.norms[:, None] * coef) ** 2).sum(axis=0).reshape(-1, len(self.squares))


@dataclass(frozen=True)
class Path:
    """Its errors are in units of the relative error of the state."""

    directions: Array  # (terms, directions)
    gains: Array  # (directions, models)
    shrinkage: Array  # The share of each direction that the penalty takes away.
    explained: Array  # (directions, models, targets): the gradient along each, the penalty's included,
    pull: Array  # and the penalty's alone.
    coef: Array  # With each model's targets side by side.
    errors: Array  # (models, targets): of the fitted values, as a norm over all the rows.
    leverage_errors: Array

    @property
    def effective_df(self) -> Array:
        return ((self.gains > 0) - self.shrinkage).sum(axis=0)


def nested_path(state: State, whole: Whole, sizes: Array) -> Path:
    """The models on the first so many terms."""
    step, _ = orthonormalise(state.gram, np.zeros((1, len(state.gram))), _RESOLUTION)
    return _leading(state, whole, step, np.where(step.diagonal(), whole.loads(step), np.nan), sizes, 0, 1.0)


def principal_path(state: State, whole: Whole, counts: Array, charges: Array, error: float) -> Path:
    """The terms are the intercept and then orthonormal combinations of the user's.

    Each model has a count of components, where −1 is hopeless, and a ridge's charge on their squares.
    """
    matrix, norms = centred(state, whole.norms)
    spectrum = Spectrum.of(matrix, error**0.5 * norms)
    values = np.where(spectrum.values > 0, spectrum.values, np.inf)
    directions = np.zeros_like(state.gram)
    directions[0, 0], directions[1:, 1:] = state.gram[0, 0] ** -0.5, spectrum.vectors / np.sqrt(values)
    directions[0, 1:] = -(state.gram[0, 1:, None] * directions[1:, 1:]).sum(axis=0) / state.gram[0, 0]
    loads = np.append(1, np.where(spectrum.values > 0, spectrum.blur**2 / error / values, np.nan))
    # Close components mix as much in a refit, so they count for a few roundings at most.
    angles = np.array([spectrum.angle(max(count, 0)) for count in counts])
    mixed = np.where((angles > 1e-4) | (counts < 0), np.nan, np.minimum(angles / error, 30 * loads[counts]))
    kept = 1 / (1 + charges / np.append(np.inf, values)[:, None])
    return _leading(state, whole, directions, loads, counts + 1, mixed, kept)


def _leading(
    state: State,
    whole: Whole,
    directions: Array,
    loads: Array,
    sizes: Array,
    more: Array | float,
    kept: Array | float,
) -> Path:
    def summed(values: Array) -> Array:
        return np.append(0, values.cumsum())[sizes]

    included = np.arange(len(loads))[:, None] < sizes
    gains = included * np.asarray(kept)
    explained = product(directions.T, state.cross)[:, None].repeat(len(sizes), axis=1)
    coef = product(directions, _side_by_side(gains[..., None] * explained))
    growth = np.sqrt(summed(whole.exposures(directions) * loads)) + more
    errors = growth[:, None] * np.sqrt(whole.sizes(coef))
    return Path(
        directions,
        gains,
        included - gains,
        explained,
        0 * explained,
        coef,
        errors,
        summed(loads) / np.maximum(sizes, 1),
    )


def penalised_path(state: State, whole: Whole, penalty: State, multiples: Array, growth: float) -> Path:
    """For multiples of a penalty, whose own errors have grown by `growth`. Those near 1 are the best."""
    step, _ = orthonormalise(state.gram + penalty.gram, np.zeros((1, len(state.gram))), _RESOLUTION)
    # The rows' part has the same eigenvectors, but is never small: the intercept gives it a value of 1.
    directions = product(step, eigen(product(step.T, product(penalty.gram, step)))[1])
    seen, charged = _squares_along(state, directions), _squares_along(penalty, directions)
    gains, shrinkage = pencil(seen, charged, multiples if step.diagonal().all() else multiples * np.nan)
    pull = product(directions.T, penalty.cross)[:, None] * multiples[:, None]
    explained = product(directions.T, state.cross)[:, None] + pull
    along = gains[..., None] * explained
    coef = product(directions, _side_by_side(along))

    charge, times = Whole(penalty, penalty.norms, penalty.squares), multiples[:, None]
    loads, charges = whole.loads(directions)[:, None, None], charge.loads(directions)[:, None, None]
    from_sums = loads * whole.sizes(coef) + times**2 * charges * charge.sizes(coef) * (1 + growth) ** 2
    # The directions are orthogonal only to within rounding, so each leaks into the others.
    from_leaks = (loads + charges) * ((loads + charges) * along**2).sum(axis=0)
    from_leaks += (times * charged.max(initial=0)) ** 2 * np.maximum((along**2).sum(axis=0) - along**2, 0)
    exposed = whole.exposures(directions)[:, None] * gains**2
    errors = np.sqrt((exposed[..., None] * (from_sums + from_leaks / 16)).sum(axis=0))
    worst = (gains * (loads + times * charges)[..., 0]).max(axis=0, initial=0)
    return Path(directions, gains, shrinkage, explained, pull, coef, errors, worst)


def pencil(seen: Array, charged: Array, multiples: Array) -> tuple[Array, Array]:
    """The gains and the shrinkage, for directions with these squares in the rows and in the penalty."""
    charges = charged[:, None] * multiples
    gains = 1 / np.maximum(seen[:, None] + charges, 1e-60)
    return gains, gains * charges


def _squares_along(state: State, directions: Array) -> Array:
    return np.maximum((directions * product(state.gram, directions)).sum(axis=0), 0)


def _side_by_side(values: Array) -> Array:
    return values.reshape(len(values), values.shape[1] * values.shape[2])
