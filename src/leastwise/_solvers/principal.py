"""How the user's terms vary over the rows: their standard deviations and principal components.

A wide problem turned into a square one, on orthonormal axes that span the differences of its rows.

The turn keeps lengths, so principal components, ridge and balls mean the same on either side of it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._design.design import Design
from .._errors import InputError, counted
from .._kernels.dense import Spectrum, row_norms
from .._kernels.double_double import DD, rounded
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.functions import written_out
from .._kernels.precise import apply_maps, matmul
from .._problem.matrix import NotFinite, Problem
from .._problem.moments import State
from .augmented import data_noise
from .cholesky import noise_floor
from .dual import users_block
from .solution import Solution, Terms, from_user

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
