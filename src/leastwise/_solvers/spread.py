"""How the user's terms vary over the rows: their standard deviations and principal components."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._errors import InputError, counted
from .._numerics.dense import row_norms
from .._numerics.double_double import DD
from .._numerics.jit import Array
from .._numerics.maps import apply_maps
from .._numerics.precise import matmul
from .._numerics.spectrum import Spectrum
from .._numerics.state import State
from .factor import noise_floor
from .problem import Problem
from .restricted import data_noise
from .solution import Terms

_MOST_PASSES = 6
_MOST_GROWTH = {True: 16, False: 1000}  # By whether the problem is small.
_FINE_ANGLE = 1e-12


@dataclass(frozen=True)
class Axes:
    """Principal components."""

    frame: DD  # Working coefficients, in whose span they are found: the intercept, then orthonormal axes.
    spectrum: Spectrum
    rank: int

    @property
    def working(self) -> DD:
        return matmul(self.frame[:, 1:], self.spectrum.vectors)


@dataclass(frozen=True)
class Spread:
    problem: Problem  # With an intercept, whether or not the model has one.
    first: State
    terms: Terms
    intercept: bool  # Whether the model has one.

    @cached_property
    def columns(self) -> DD:
        """The working coefficients that make the intercept and each of the user's terms, less its shift."""
        size = self.problem.scaling.terms
        own = slice(not self.intercept, None)
        columns = DD.of(np.eye(size))
        columns[own, own] = apply_maps(self.terms.from_user(), columns[own, own])
        columns[0, 1:] = 0.0
        return columns / self.problem.scaling.scale[:size, None]

    @cached_property
    def _noise(self) -> Array:
        return data_noise(self.terms, self.problem, self.first) + noise_floor(self.problem, self.first)

    @cached_property
    def deviations(self) -> tuple[Array, float]:
        """With the total weight as divisor, and their relative error. A constant term counts as 1."""
        deviations, growth = self.deviations_of(self.first)
        if growth > _MOST_GROWTH[self.problem.small]:
            deviations, growth = self._deviations(*self._read(self._unit_columns[0]))
        return deviations, self.problem.product_error / 8 * min(growth, 1e12)

    def deviations_of(self, state: State) -> tuple[Array, float]:
        """For some of the rows, with no pass, and by how much their sums cancelled."""
        return self._deviations(*state.without_guess().combined(self._unit_columns[0].hi))

    @cached_property
    def _unit_columns(self) -> tuple[DD, Array]:
        units = row_norms(self.columns.hi.T)
        return self.columns / units, units[1:]

    def _deviations(self, state: State, norms: Array) -> tuple[Array, float]:
        (basis, units), (matrix, norms) = self._unit_columns, centred(state, norms)
        squares, noise = np.maximum(matrix.diagonal(), 0), row_norms(basis.hi.T[1:] * self._noise)
        growth = np.where(norms > noise, norms**2 / squares, 1).max(initial=1)
        return np.where(squares > noise**2, np.sqrt(squares / state.weight) * units, 1), float(growth)

    def _read(self, basis: DD) -> tuple[State, Array]:
        state = self.problem.state(basis)
        return state, state.norms

    @cached_property
    def quick_axes(self) -> Axes:
        frame = self.columns / abs(self.columns.hi[1:]).max()
        frame[0, 0] = 1.0
        matrix, norms = centred(*self.first.without_guess().combined(frame.hi))
        return self._axes(frame, Spectrum.of(matrix, self.problem.product_error**0.5 * norms))

    @cached_property
    def precise_axes(self) -> Axes:
        """The rows are read along the axes so far, until the small components stand clear of the large."""
        axes, error = self.quick_axes, self.problem.product_error
        for _ in range(_MOST_PASSES):
            frame = DD.zeros(*self.columns.shape)
            frame[:, 0], frame[:, 1:] = self.columns[:, 0], axes.working
            # Without this, the shift of a large term would swamp a small component.
            frame[0, 1:] = -matmul(self.first.gram[:1] / self.first.weight, frame[:, 1:])[0] + frame[0, 1:]
            matrix, norms = centred(*self._read(frame))
            axes = self._axes(frame, Spectrum.of_graded(matrix, error**0.5 * norms))
            spectrum, noise = axes.spectrum, row_norms(axes.working.hi.T * self._noise)
            if (spectrum.blur**2 <= np.maximum(16 * error * spectrum.values, noise**2 / 16)).all():
                break
        return axes

    def _axes(self, frame: DD, spectrum: Spectrum) -> Axes:
        noise = row_norms((frame.hi[:, 1:] @ spectrum.vectors).T * self._noise)
        clear = spectrum.values > noise**2 + spectrum.blur**2
        return Axes(frame, spectrum, int(np.append(clear, False).argmin()))

    def axes(self, count: int) -> Axes:
        """Axes that determine the span of the first `count` components."""
        axes = self.quick_axes
        blur, values = axes.spectrum.blur[: count + 1], axes.spectrum.values[: count + 1]
        would_gain = (blur**2 > _MOST_GROWTH[self.problem.small] * self.problem.product_error * values).any()
        if would_gain and (self.problem.small or axes.spectrum.angle(count) > _FINE_ANGLE):
            axes = self.precise_axes
        if count > axes.rank:
            raise InputError(
                f"The terms vary in only {counted(axes.rank, 'direction')} on "
                f"{counted(self.first.rows, 'row')}, so there are no {count:,} principal components. "
                f"Ask for fewer."
            )
        if axes.spectrum.angle(count) > 1e-3:
            raise InputError(
                f"Principal components {count} and {count + 1} have the same variance, so the data do "
                f"not say which to keep. Ask for another number."
            )
        return axes

    def span(self, components: DD, scale: Array) -> DD:
        """In the model's own working terms, which have this `scale`, with its intercept in front."""
        span = DD.zeros(len(components), components.shape[1] + 1)
        span[0, 0], span[1:, 1:] = 1.0, components[1:]
        own = slice(not self.intercept, len(span))
        span = span[own, own] * (self.problem.scaling.scale[own] / scale)[:, None]
        return span / row_norms(span.hi.T)


def centred(state: State, norms: Array) -> tuple[Array, Array]:
    """The products about their means of the terms after the first, which is constant, and their `norms`."""
    sums = state.gram[0, 1:] / state.gram[0, 0] ** 0.5
    return state.gram[1:, 1:] - np.outer(sums, sums), norms[1:]
