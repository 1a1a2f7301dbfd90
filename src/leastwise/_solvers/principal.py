"""How the user's terms vary over the rows: their standard deviations and principal components.

Both come from the centred Gram matrix. Its entries are off by ε_G·‖aᵢ‖·‖aⱼ‖, which turns eigenvector j
towards k by about that error over the gap λⱼ − λₖ (Davis and Kahan, 1970). Where that is too much, the rows
are read again along the components found so far, so that the small ones no longer share sums with the large.

A wide matrix is first reduced by QR to a square one with the same lengths and angles, on which principal
components, a ridge and a ball all mean the same.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._design.design import Design
from .._errors import InputError, counted
from .._kernels.dense import Spectrum, product, row_norms
from .._kernels.double_double import DD, rounded
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import apply_maps, matmul
from .._problem.matrix import ModelMatrix, NotFinite, from_user
from .._problem.moments import Moments, Scaling, written_out
from .cholesky import data_noise
from .dual import users_block
from .solution import Solution

_MOST_PASSES = 6
_MOST_GROWTH = {True: 16, False: 1000}  # By whether the problem is small.
_FINE_ANGLE = 1e-12


@dataclass(frozen=True)
class PrincipalAxes:
    """The eigenvectors of the terms' covariance, within an orthonormal `basis` of the user's coefficients."""

    basis: DD  # Working coefficients, in whose span they are found: the intercept, then orthonormal axes.
    spectrum: Spectrum
    rank: int

    @property
    def working(self) -> DD:
        """The components as working coefficients, by falling variance."""
        return matmul(self.basis[:, 1:], self.spectrum.vectors)


@dataclass(frozen=True)
class ColumnStatistics:
    """What the first pass says of the terms, with more passes where it is not accurate enough."""

    matrix: ModelMatrix  # With an intercept, whether or not the model has one.
    first: Moments
    design: Design
    standardize: bool = False  # Whether the components are those of the terms over their deviations.

    @cached_property
    def columns(self) -> DD:
        """The working coefficients that make the intercept and each of the user's terms, less its shift."""
        size = self.matrix.scaling.terms
        terms = slice(not self.design.intercept, None)
        columns = DD.of(np.eye(size))
        columns[terms, terms] = apply_maps(self.design.from_user(), columns[terms, terms])
        columns[0, 1:] = 0.0
        return columns / self.matrix.scaling.scale[:size, None]

    @cached_property
    def _noise(self) -> Array:
        noise, floor = data_noise(self.design, self.matrix, self.first), self.matrix.noise_floor(self.first)
        return floor if noise is None else noise + floor

    @cached_property
    def deviations(self) -> tuple[Array, float]:
        """The terms' standard deviations, with Σ w as divisor, and their relative error. A constant has 1."""
        deviations, growth = self.deviations_of(self.first)
        if growth > _MOST_GROWTH[self.matrix.thorough]:
            deviations, growth = self._deviations(*self._read(self._unit_columns[0]))
        return deviations, self.matrix.product_error / 8 * min(growth, 1e12)

    def deviations_of(self, moments: Moments) -> tuple[Array, float]:
        """The same from the moments of some rows, with no pass, and by how much their sums cancelled."""
        return self._deviations(*moments.without_guess().transformed(self._unit_columns[0].hi))

    @cached_property
    def _unit_columns(self) -> tuple[DD, Array]:
        units = row_norms(self.columns.hi.T)
        return self.columns / units, units[1:]

    def _deviations(self, moments: Moments, norms: Array) -> tuple[Array, float]:
        (basis, units), (matrix, norms) = self._unit_columns, centred(moments, norms)
        squares, noise = np.maximum(matrix.diagonal(), 0), row_norms(basis.hi.T[1:] * self._noise)
        growth = np.where(norms > noise, norms**2 / squares, 1).max(initial=1)
        return np.where(squares > noise**2, np.sqrt(squares / moments.weight) * units, 1), float(growth)

    def _read(self, basis: DD) -> tuple[Moments, Array]:
        moments = self.matrix.moments(basis)
        return moments, moments.norms

    @cached_property
    def quick_axes(self) -> PrincipalAxes:
        """From the first pass alone."""
        basis = self.columns / np.append(1, self.deviations[0]) if self.standardize else self.columns
        basis = basis / float(abs(basis.hi[1:]).max())
        basis[0, 0] = 1.0
        matrix, norms = centred(*self.first.without_guess().transformed(basis.hi))
        return self._axes(basis, Spectrum.of(matrix, self.matrix.product_error**0.5 * norms))

    @cached_property
    def precise_axes(self) -> PrincipalAxes:
        """From passes along the axes so far, until the small components stand clear of the large."""
        axes, error = self.quick_axes, self.matrix.product_error
        for _ in range(_MOST_PASSES):
            basis = DD.zeros(*self.columns.shape)
            basis[:, 0], basis[:, 1:] = self.columns[:, 0], axes.working
            # Without this, the shift of a large term would swamp a small component.
            basis[0, 1:] = -matmul(self.first.gram[:1] / self.first.weight, basis[:, 1:])[0] + basis[0, 1:]
            matrix, norms = centred(*self._read(basis))
            axes = self._axes(basis, Spectrum.of_graded(matrix, error**0.5 * norms))
            spectrum, noise = axes.spectrum, row_norms(axes.working.hi.T * self._noise)
            if (spectrum.errors**2 <= np.maximum(16 * error * spectrum.values, noise**2 / 16)).all():
                break
        return axes

    def _axes(self, basis: DD, spectrum: Spectrum) -> PrincipalAxes:
        noise = row_norms((basis.hi[:, 1:] @ spectrum.vectors).T * self._noise)
        clear = spectrum.values > noise**2 + spectrum.errors**2
        return PrincipalAxes(basis, spectrum, int(np.append(clear, False).argmin()))

    def axes(self, count: int) -> PrincipalAxes:
        """Axes that determine the span of the first `count` components."""
        axes = self.quick_axes
        errors, values = axes.spectrum.errors[: count + 1], axes.spectrum.values[: count + 1]
        would_gain = (
            errors**2 > _MOST_GROWTH[self.matrix.thorough] * self.matrix.product_error * values
        ).any()
        if would_gain and (self.matrix.thorough or axes.spectrum.angle(count) > _FINE_ANGLE):
            axes = self.precise_axes
        check_rank(count, axes.rank, self.first.rows)
        if axes.spectrum.angle(count) > 1e-3:
            raise InputError(
                f"Principal components {count} and {count + 1} have the same variance, so the data do "
                f"not say which to keep. Ask for another number."
            )
        return axes

    def spans(self, count: int, scaling: Scaling) -> tuple[DD, DD]:
        """The first `count` components, and the same turned by as much as rounding may have turned them.

        Both are working coefficients under the model's own `scaling`, with any intercept in front.
        """
        axes = self.axes(count)
        leading, others = axes.working[:, :count], axes.working[:, count:]
        entries = abs(self.quick_axes.spectrum.vectors)
        angles = axes.spectrum.angles(count) + 16 * ROUNDOFF * product(
            entries[:, count:].T, entries[:, :count]
        )
        angles *= np.random.default_rng(0).choice([-1, 1], angles.shape)
        return self._span(leading, scaling), self._span(leading + matmul(others, angles), scaling)

    def _span(self, components: DD, scaling: Scaling) -> DD:
        span = DD.zeros(len(components), components.shape[1] + 1)
        span[0, 0], span[1:, 1:] = 1.0, components[1:]
        terms = slice(not self.design.intercept, len(span))
        span = (
            span[terms, terms] * (self.matrix.scaling.scale[terms] / scaling.scale[: scaling.terms])[:, None]
        )
        return span / row_norms(span.hi.T)


def check_rank(count: int, rank: int, rows: int) -> None:
    if count > rank:
        raise InputError(
            f"The terms vary in only {counted(rank, 'direction')} on {counted(rows, 'row')}, so with "
            f"that rank there are no {count:,} components. Ask for fewer."
        )


def centred(moments: Moments, norms: Array) -> tuple[Array, Array]:
    """The Gram matrix about the means, of the terms after the constant first one, and their `norms`."""
    sums = moments.gram[0, 1:] / moments.gram[0, 0] ** 0.5
    return moments.gram[1:, 1:] - np.outer(sums, sums), norms[1:]


@dataclass(frozen=True, eq=False)
class _ReducedDesign(Design):
    rounding: float  # A score carries that of all the terms.

    def noise(self, means: Array) -> Array:
        return np.full(len(means), self.rounding)


@dataclass(frozen=True)
class QRReduction:
    """A wide matrix on orthonormal `axes` that span the differences of its rows."""

    axes: Array  # (terms, axes), without the intercept.
    matrix: ModelMatrix
    design: Design

    @staticmethod
    def of(matrix: ModelMatrix, design: Design, deviations: Array | None) -> QRReduction:
        """Given `deviations`, it is of the terms divided by those, and so are the `axes`."""
        from scipy.linalg import qr

        block = users_block(matrix, design)
        columns = written_out(block.columns)
        scales = 1 if deviations is None else deviations[:, None]
        differences = rounded(columns - columns[:, :1]) / scales
        if not np.isfinite(differences).all():
            raise NotFinite
        # Sorted and pivoted, QR is accurate whatever the units (Cox and Higham, 1998).
        order = np.argsort(-abs(differences).max(axis=1))
        axes = qr(differences[order, 1:], mode="economic", pivoting=True)[0][np.argsort(order)]
        scores = matmul(columns[:, :1].T, axes / scales).T + axes.T @ differences
        names = tuple(map(str, range(design.intercept + len(scores))))
        rounding = ROUNDOFF * float(row_norms((rounded(columns) / scales).T).max())
        turned = _ReducedDesign((), (), design.intercept, names, np.empty(0), False, rounding)
        return QRReduction(
            axes / scales,
            ModelMatrix.of_block(block._replace(columns=scores), design.intercept, True, False),
            turned,
        )

    def back(self, solution: Solution, matrix: ModelMatrix, design: Design) -> Solution:
        """As a solution of the wide `matrix`, in the same units of y."""
        offset, estimate, turned = design.intercept, solution.estimate, solution.scaling
        reduced, terms = turned.undo.times(estimate.working), matrix.scaling.terms
        coef, error = DD.zeros(terms, reduced.shape[1]), np.empty((terms, reduced.shape[1]))
        coef[:offset], coef[offset:] = reduced[:offset], matmul(self.axes, reduced[offset:])
        # The axes are good to a rounding of the largest term, which matters more the weaker a component is.
        sensitivity = (
            4 * ROUNDOFF * row_norms(estimate.root[offset:].T).max(initial=0) * solution.totals.weight**0.5
        )
        axis_error = (
            sensitivity
            / turned.scale[offset : turned.terms].min(initial=np.inf)
            * row_norms(reduced.hi[offset:].T)
        )
        error[offset:] = abs(self.axes) @ estimate.error[offset:] + row_norms(self.axes)[:, None] * axis_error
        error[:offset] = estimate.error[:offset] + axis_error * row_norms(turned.shift[None, : turned.terms])
        scaling = matrix.scaling.with_targets(turned.shift[turned.terms :], turned.target_scale)
        working, root = apply_maps(from_user(design, scaling), coef), np.empty((terms, 0))
        solution = solution.with_estimate(
            working=working, coef=coef.hi, error=error, root=root, working_root=None
        )
        solution = solution.with_effect(
            at_bound=np.zeros(coef.shape, bool),
            tied=np.zeros(coef.shape, bool),
            biased=np.ones(coef.shape[1], bool),
        )
        return replace(solution, scaling=scaling)
