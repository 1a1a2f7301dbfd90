"""The method of Levenberg and Marquardt within bounds, for many small problems in step.

Near θ the objective is modelled as Q(θ + δ) ≈ Q − ‖z‖² + ‖z − Rδ‖². A step minimises that plus λ·‖Dδ‖², where
D holds the lengths of R's columns (Moré, 1978), and λ follows the ratio of the gain to its prediction
(Nielsen, 1999). Two things serve the last digits. A gain too small for Q to show is taken from the gradients
at both ends of the step. And the curvature along the last step is corrected by the secant, since the model
leaves out that of the residuals.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.householder import Triangles, back_substituted


class LocalModel(NamedTuple):
    """The objective near some points. Each array has a first axis for them."""

    squares: Array  # Q, which is infinite where the model is undefined.
    root: Array  # R
    effects: Array  # z
    rounding: Array  # The length of the error in the residuals.

    def take(self, index: Array) -> LocalModel:
        return LocalModel(*(values[index] for values in self))

    @property
    def descent(self) -> Array:
        """Minus half the gradient."""
        return np.einsum("bik,bi->bk", self.root, self.effects)


class Minima(NamedTuple):
    """Where descents ended. Each array has a first axis for them."""

    group: Array  # Whose rows each is for.
    theta: Array
    squares: Array
    root: Array
    rounding: Array
    converged: Array

    def take(self, index: Array) -> Minima:
        return Minima(*(values[index] for values in self))

    def put(self, places: Array, others: Minima) -> None:
        for kept, values in zip(self, others, strict=True):
            kept[places] = values

    def variances(self, freedom: Array) -> Array:
        """Of the noise, given each group's degrees of freedom. For exact data it is that of rounding."""
        return self.squares / freedom[self.group] + (100 * self.rounding) ** 2

    def joined(self, other: Minima) -> Minima:
        return Minima(*map(np.concatenate, zip(self, other, strict=True)))


class Descent(NamedTuple):
    """How to go down."""

    local: Callable[[Array, Array], LocalModel]  # Given the points and their groups.
    tolerance: float = 0  # It stops when ‖z‖ is this share of √Q, or is only rounding.
    most_steps: int = 500
    slack: float = 0  # The share of Q that is in doubt, if a robust scale or a strength changes with θ.
    smooth: bool = True  # Whether Q has a curvature to correct.
    damping: float = 1e-9  # The first λ, which suits a start that is near the minimum.

    @np.errstate(all="ignore")
    def minima(self, start: Array, group: Array, low: Array, high: Array) -> Minima:
        """From each start, as (points, unknowns). The bounds broadcast to that."""
        theta, (low, high) = start.copy(), np.broadcast_arrays(low, high, start)[:2]
        if not len(theta):
            return Minima(
                group, theta, group * 0.0, np.empty((0, *theta.shape[1:] * 2)), group * 0.0, group > 0
            )
        at = self.local(theta, group)
        root, scales = at.root.copy(), np.zeros(theta.shape)
        damping, growth = np.full(len(theta), self.damping), np.full(len(theta), 2.0)
        before, converged = np.zeros(len(theta)), np.zeros(len(theta), bool)
        (going,) = np.isfinite(at.squares).nonzero()
        for _ in range(self.most_steps if len(going) else 0):
            here, old, lowest, highest = at.take(going), theta[going], low[going], high[going]
            descent = here.descent
            free = ~(((old <= lowest) & (descent <= 0)) | ((old >= highest) & (descent >= 0)))
            scales[going] = np.maximum(scales[going] / 2, np.linalg.norm(here.root, axis=1))
            step, size = _step(here, free, scales[going] * np.sqrt(damping[going, None]))
            new = (old + step).clip(lowest, highest)

            # Where the steps shrink quickly, the next need not be looked at.
            enough = self.tolerance * np.sqrt(here.squares) + here.rounding / 16
            done = size * np.fmin(np.where(damping[going] < 1e-3, 10 * size / before[going], 1), 1) <= enough
            stuck = (abs(step) <= 2 * ROUNDOFF * abs(old)).all(axis=1) | (growth[going] > 1e3)
            converged[going] = done | (size <= 1e-6 * np.sqrt(here.squares) + 100 * here.rounding)
            if done.any():
                last = _step(here.take(done), free[done], 0 * old[done])[0]
                tame = (abs(last) <= 2 * abs(step[done]) + 1e-9 * abs(old[done])).all(axis=1, keepdims=True)
                theta[going[done]] = (old[done] + last * tame).clip(lowest[done], highest[done])
            if not (on := ~(done | stuck)).any():
                break
            going, here, step, size = going[on], here.take(on), (new - old)[on], size[on]

            there = self.local(new[on], group[going])
            moved, slopes = np.einsum("bik,bk->bi", here.root, step), (descent[on] * step).sum(axis=1)
            predicted, end_slopes = 2 * slopes - (moved**2).sum(axis=1), (there.descent * step).sum(axis=1)
            gain = here.squares - there.squares
            doubt = 8 * np.sqrt(here.squares) * here.rounding + self.slack * here.squares
            ratio = np.where(abs(gain) < doubt, slopes + end_slopes, gain) / predicted
            # At the floor of rounding the gradients are noise, and ‖z‖ no longer falls.
            stalled = (size < 100 * here.rounding) & (size > before[going] / 2) & (before[going] > 0)
            good = (ratio > 1e-4) & (predicted > 0)
            damping[going] *= np.where(good, np.maximum(0.1, 1 - (2 * ratio - 1) ** 3), growth[going])
            damping[going] = np.where(good, damping[going], np.maximum(damping[going], 1e-12))
            growth[going], before[going] = np.where(good, 2, 2 * growth[going]), size * good

            taken = going[good]
            theta[taken], root[taken] = new[on][good], there.root[good]
            near = good & (abs(gain) < 0.01 * here.squares) & self.smooth
            for kept, values in zip(at, _corrected(there, step, slopes - end_slopes, near), strict=True):
                kept[taken] = values[good]
            if not len(going := going[~stalled]):
                break
        return Minima(group, theta, at.squares, root, at.rounding, converged)


def _step(model: LocalModel, free: Array, dampers: Array) -> tuple[Array, Array]:
    """Of the `free` unknowns, and the length of the part of z that they can reach."""
    points, count = free.shape
    values = np.zeros((count + 1, 2, points, 2 * count))
    values[:count, :, :, :count] = (model.root * free[:, None]).transpose(2, 0, 1)[:, None]
    values[count, :, :, :count] = model.effects
    values[np.arange(count), 1, :, count + np.arange(count)] = dampers.T
    plain, damped = np.split(
        Triangles.of(values.reshape(count + 1, 2 * points, -1), count, count, 1e-12).factors, 2
    )
    return back_substituted(damped[..., :count], damped[..., count:])[..., 0], np.linalg.norm(
        plain[..., count], axis=1
    )


def _corrected(model: LocalModel, step: Array, curvature: Array, wanted: Array) -> LocalModel:
    """With this curvature along the step, where that is `wanted`, and with the same gradient."""
    moved = np.einsum("bik,bk->bi", model.root, step)
    length = np.linalg.norm(moved, axis=1, keepdims=True)
    stretch = np.sqrt(curvature[:, None]) / length
    usable = wanted[:, None] & (stretch > 0.2) & (stretch < 5)
    along, stretch = np.where(usable, moved / length, 0), np.where(usable, stretch, 1)
    root = (
        model.root + ((stretch - 1) * along)[..., None] * np.einsum("bi,bik->bk", along, model.root)[:, None]
    )
    effects = model.effects + (1 / stretch - 1) * along * (along * model.effects).sum(axis=1, keepdims=True)
    return model._replace(root=root, effects=effects)
