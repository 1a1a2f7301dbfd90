"""Variable projection: the sum of squares as a function of the unknowns alone (Golub and Pereyra, 1973).

At any θ the best coefficients are those of a linear fit. With D for the derivatives ∂φⱼ/∂θₖ, one QR of
[Φ D Y] gives all that a step needs, for any number of targets:

    β = R₁₁⁻¹·R₁₃,   residuals r = R₂₃,   Jacobian Jₖ = Σⱼ βⱼ·R₂₂[:, (j, k)]      (Kaufman, 1975).

A search under another estimator goes by a pilot that stays a matter of QR. For a robust loss that is the
likelihood of Student's t with 3 degrees of freedom, by reweighting. Under bounds, a coefficient of a moving
column that strays is held at its bound.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._data.dataset import Rows, even_cuts
from .._errors import InputError
from .._kernels.double_double import rounded
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.householder import Triangles, back_substituted
from .._kernels.threads import ordered_map
from .._problem.frame import ModelFrame
from .._problem.losses import MAD_OF_NORMAL
from .._problem.matrix import NotFinite
from .marquardt import LocalModel
from .separable import LARGEST, Separable

DEPENDENT = 1e-11  # The share of a column that is left of it, if it lies in the span of others.
_CACHED_ROWS = 2**15
_FEW_FIXED = 8
_REWEIGHTINGS = 6
_T_OF_NORMAL = 2.67  # exp(4·E[log(1 + z²/3)]) for a standard normal z.


class Panel(NamedTuple):
    """Rows as numbers, with the axes (groups, rows) last. Short groups are padded with rows of weight 0."""

    inputs: Array  # Of the model's program.
    fixed: Array
    targets: Array
    roots: Array | None  # √w
    basis: Array | None = None  # Orthonormal rows that stand for the fixed columns, and come off the others.

    @staticmethod
    def of(model: Separable, frame: ModelFrame, unit: float, rows: Rows) -> Panel:
        """As one group. Weights are those given, over `unit`²."""
        fixed = [
            np.ones((int(model.fixed.intercept), rows.x.rows)),
            rounded(model.fixed.columns(rows.x, False)),
        ]
        targets, root = rounded(frame.response.values(rows)), frame.response.weight_scale.root / unit
        if not np.isfinite(size := max(targets.max(), -targets.min())):
            raise NotFinite
        if size and not 1 / LARGEST < size < LARGEST:
            raise InputError(
                f"y is of size {size:.1g}, and with unknowns it must be within 1e±120. Change its unit."
            )
        roots = np.sqrt(frame.weights(rows))[None] * root if frame.weighted or root != 1 else None
        return Panel(model.inputs_of(rows.x)[:, None], np.vstack(fixed)[:, None], targets[:, None], roots)

    def in_groups(self, places: Array, present: Array) -> Panel:
        """One group's rows, dealt out by their `places`, of which only some are `present`."""
        roots = None if self.roots is None else self.roots[0, places]
        roots = roots if present.all() else present * (1.0 if roots is None else roots)
        return Panel(*(values[:, 0].take(places, axis=1) for values in self[:3]), roots)  # type: ignore[call-arg]

    def with_fixed_removed(self) -> Panel:
        """If there are many, so that each trial need not factor them again."""
        if len(self.fixed) <= _FEW_FIXED or self.fixed.shape[1] > 1:
            return self
        columns = self.fixed[:, 0] * (1 if self.roots is None else self.roots)
        lengths = np.linalg.norm(columns, axis=1, keepdims=True)
        _, sizes, basis = np.linalg.svd(columns / np.where(lengths, lengths, 1), full_matrices=False)
        return self._replace(fixed=self.fixed[:0], basis=basis[sizes > DEPENDENT])

    def values(self, model: Separable, theta: Array, group: Array, slopes: bool) -> Array:
        """[Φ D Y], weighted, as (columns, points, rows). Without `slopes` there is no D."""

        def own(values: Array) -> Array:
            return values if self.targets.shape[1] == 1 else values.take(group, axis=-2)

        first, outputs = len(self.fixed), model.program.run(theta, list(own(self.inputs)))
        linear = first + len(model.moving)
        reduced = linear + slopes * len(model.slope_of)
        values = np.empty((reduced + len(self.targets), len(theta), self.targets.shape[2]))
        values[:first] = own(self.fixed)
        for column in values[first:linear]:
            column[:] = next(outputs)
        np.subtract(own(self.targets), next(outputs), out=values[reduced:])
        for column in values[linear:reduced]:
            column[:] = next(outputs)
            if not np.isfinite(column.sum()):  # As for x^k at 0, where the term does not move.
                column[~np.isfinite(column)] = 0
        if self.roots is not None:
            values *= own(self.roots)
        if self.basis is not None:
            flat = values.reshape(-1, values.shape[2])
            flat -= flat @ self.basis.T @ self.basis
        return values


class Projection(NamedTuple):
    """The QR of some targets that share their rows, at several points."""

    model: Separable
    triangles: Triangles
    linear: int  # How many columns Φ has.
    held: Array | float = 0  # The coefficients of moving columns that have gone into the targets.

    @property
    def _reduced(self) -> int:
        return self.triangles.factors.shape[1]

    @property
    def squares(self) -> Array:
        factors, squares = self.triangles
        total = squares.sum(axis=1) + (factors[:, self.linear :, self._reduced :] ** 2).sum(axis=(1, 2))
        sizes = abs(factors[:, :, self.first_moving : self.linear]).max(axis=1, initial=0)
        tame = ((sizes < 1e6 * LARGEST) & ((sizes > 1e-6 / LARGEST) | (sizes == 0))).all(axis=1)
        return np.where(tame & np.isfinite(total + factors.sum(axis=(1, 2))), total, np.inf)

    def coef(self, first: int = 0) -> Array:
        """(points, columns from the `first` on, targets)"""
        factors, own = self.triangles.factors, slice(first, self.linear)
        return back_substituted(factors[:, own, own], factors[:, own, self._reduced :])

    @property
    def first_moving(self) -> int:
        return self.linear - len(self.model.moving)

    def tangents(self, coef: Array) -> Array:
        """∂f/∂θ in the coordinates of the QR, as (points, targets, reduced columns, unknowns)."""
        model, ones = self.model, np.ones((len(coef), 1, coef.shape[2]))
        multiples = np.hstack([coef + self.held, ones])[:, model.slope_of].transpose(0, 2, 1)
        slopes = self.triangles.factors[:, None, :, self.linear : self._reduced] * multiples[:, :, None]
        return slopes @ np.eye(len(model.names))[model.slope_in]

    def speeds(self) -> Array:
        """How fast each unknown turns the span of the columns, in radians, as (points, unknowns)."""
        model, first = self.model, self.first_moving
        lengths = np.linalg.norm(self.triangles.factors[:, first : self.linear, first : self.linear], axis=1)
        lengths = np.column_stack([lengths, np.sqrt(self.squares)])[:, model.slope_of]
        turns = np.linalg.norm(self.triangles.factors[:, self.linear :, self.linear : self._reduced], axis=1)
        each = np.nan_to_num(turns / lengths, posinf=0)
        return (each[..., None] * np.eye(len(model.names))[model.slope_in]).max(axis=1)

    def within(self, low: Array, high: Array) -> Projection:
        """With the coefficients of one target's moving columns in these bounds."""
        found, moving = self, slice(self.first_moving, self.linear)
        for _ in self.model.moving:
            coef, factors = found.coef(moving.start), found.triangles.factors.copy()
            strays = ((coef < low) | (coef > high)) & factors[:, :, moving].any(axis=1)[..., None]
            if not strays.any():
                break
            held = np.where(strays, coef.clip(low, high), 0)
            factors[..., -1:] -= factors[:, :, moving] @ held
            factors[:, :, moving] *= ~strays.transpose(0, 2, 1)
            triangles = found.triangles._replace(factors=factors).again(self.linear, DEPENDENT)
            found = found._replace(triangles=triangles, held=found.held + held)
        return found


def local_model(parts: Sequence[Projection], theta: Array) -> LocalModel:
    points, count = theta.shape
    jacobians, residuals, sizes, lengths = [], [], np.zeros(points), np.zeros(theta.shape)
    for part in parts:
        (factors, squares), first = part.triangles, part.first_moving
        tangents, norms = part.tangents(coef := part.coef(first)), np.linalg.norm(factors, axis=1)
        jacobians.append(tangents[:, :, part.linear :].reshape(points, -1, count))
        residuals.append(
            factors[:, part.linear :, -squares.shape[1] :].transpose(0, 2, 1).reshape(points, -1)
        )
        lengths += (tangents**2).sum(axis=(1, 2))
        terms = (abs(coef) * norms[:, first : part.linear, None]).sum(axis=1)
        sizes += ((terms + norms[:, -squares.shape[1] :]) ** 2 + squares).sum(axis=1)
    jacobian, lengths = np.hstack(jacobians), np.sqrt(lengths)
    # What the columns can stand in for leaves only rounding.
    jacobian *= np.linalg.norm(jacobian, axis=1, keepdims=True) > DEPENDENT * lengths[:, None]
    values = np.dstack([jacobian, np.hstack(residuals)]).transpose(2, 0, 1)
    factors = Triangles.of(values, count, count, DEPENDENT).factors
    rounding = 2 * ROUNDOFF * (np.sqrt(sizes) + (lengths * abs(theta)).sum(axis=1))
    squares = np.where(
        np.isfinite(factors.sum(axis=(1, 2)) + rounding), sum(part.squares for part in parts), np.inf
    )
    return LocalModel(squares, factors[..., :count], factors[..., count], rounding)


@dataclass(frozen=True)
class Objective(ABC):
    """The sum of squares of some rows at any points, each of which is for one group of those rows."""

    model: Separable
    freedom: Array  # For each group, the degrees of freedom of the noise.

    @abstractmethod
    def local(self, theta: Array, group: Array) -> LocalModel: ...

    @abstractmethod
    def squares(self, theta: Array, group: Array) -> Array: ...


@dataclass(frozen=True)
class Held(Objective):
    """On rows in memory: a panel for each set of targets that share their rows."""

    panels: Sequence[Panel]
    robust: bool = False
    bounds: tuple[Array, Array] | None = None  # Of the moving columns' coefficients.

    @property
    def rows(self) -> int:
        return sum(panel.targets.shape[2] for panel in self.panels)

    def local(self, theta: Array, group: Array) -> LocalModel:
        return local_model(self.projections(theta, group), theta)

    def squares(self, theta: Array, group: Array) -> Array:
        return sum(part.squares for part in self.projections(theta, group, False))  # type: ignore[return-value]

    def projections(self, theta: Array, group: Array, slopes: bool = True) -> list[Projection]:
        return [self._projection(panel, theta, group, slopes) for panel in self.panels]

    def _projection(self, panel: Panel, theta: Array, group: Array, slopes: bool) -> Projection:
        model, linear = self.model, len(panel.fixed) + len(self.model.moving)

        @np.errstate(all="ignore")
        def of(cut: slice) -> Triangles:
            values = panel.values(model, theta[cut], group[cut], slopes)
            factored = partial(
                Triangles.of, reduced=len(values) - len(panel.targets), checked=linear, tolerance=DEPENDENT
            )
            return (
                _reweighted(factored, values, linear, len(panel.targets)) if self.robust else factored(values)
            )

        cuts = even_cuts(len(theta), _CACHED_ROWS // panel.targets.shape[2] + 1) or [slice(0)]
        found = list((ordered_map if len(cuts) > 2 else map)(of, cuts))
        projection = Projection(model, Triangles(*map(np.concatenate, zip(*found, strict=True))), linear)
        return projection.within(*self.bounds) if self.bounds and len(panel.targets) == 1 else projection

    def as_pilot(self, robust: bool, bounds: tuple[Array, Array] | None) -> Held:
        panels = self.panels if robust else [panel.with_fixed_removed() for panel in self.panels]
        return replace(self, panels=panels, robust=robust, bounds=bounds)


def _reweighted(
    factored: Callable[[Array], Triangles], values: Array, linear: int, targets: int
) -> Triangles:
    """Under the weights of Student's t. Its squares are those of normal noise with the same likelihood."""
    y, rows = values[-targets:], values.shape[2]
    residuals = y - np.median(y, axis=2, keepdims=True)
    least = 1e-26 * (y**2).mean(axis=(0, 2))[:, None] + 1e-300
    for round_number in range(_REWEIGHTINGS + 1):
        squares = (residuals**2).sum(axis=0)
        middle = np.partition(squares, place := min((rows + linear + 1) // 2, rows - 1), axis=1)[
            :, place, None
        ]
        squares /= 3 * (variance := np.maximum(middle / MAD_OF_NORMAL**2, least))
        found = factored(values / np.sqrt(1 + squares))
        if round_number < _REWEIGHTINGS:
            coef = back_substituted(found.factors[:, :linear, :linear], found.factors[:, :linear, -targets:])
            residuals = y - np.einsum("bjt,jbi->tbi", coef, values[:linear])
    growth = np.exp(4 * np.log1p(squares).mean(axis=1, keepdims=True)) / _T_OF_NORMAL
    factors = found.factors * np.sqrt(4 / 3 * growth)[..., None]
    return Triangles(
        factors, rows * variance * growth / targets - (factors[:, linear:, -targets:] ** 2).sum(axis=1)
    )


@dataclass(frozen=True)
class Streamed(Objective):
    """On all the rows of some frames, by a pass over each."""

    frames: Sequence[ModelFrame]

    def local(self, theta: Array, group: Array) -> LocalModel:
        return local_model([self._projection(frame, theta, True) for frame in self.frames], theta)

    def squares(self, theta: Array, group: Array) -> Array:
        return sum(self._projection(frame, theta, False).squares for frame in self.frames)  # type: ignore[return-value]

    def _projection(self, frame: ModelFrame, theta: Array, slopes: bool) -> Projection:
        model, unit = self.model, self.frames[0].response.weight_scale.root
        linear = len(model.design.names)
        reduced = linear + slopes * len(model.slope_of)

        def of_rows(rows: Rows) -> Triangles:
            panel = Panel.of(model, frame, unit, rows)
            each = [Triangles.of(panel.values(model, one[None], one, slopes), reduced) for one in theta]
            return Triangles(*map(np.concatenate, zip(*each, strict=True)))

        held = max(2 * (reduced + frame.targets), 2**20 // _CACHED_ROWS)
        with frame.naming_bad_values():
            found = frame.dataset.reduce(of_rows, held=held, merge=Triangles.merged)
        return Projection(model, found.again(linear, DEPENDENT), linear)
