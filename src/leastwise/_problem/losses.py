"""Losses: what a residual costs. Near 0 the robust ones cost r², so strengths keep their meaning.

ψ(r) is half the derivative of the loss, and ψ(r) / r is the weight that reweighted least squares gives the
row.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from .._errors import InputError
from .._kernels.float64 import ROUNDOFF, Array
from .._public import public
from .checks import numbers, positive, switch, written

MAD_OF_NORMAL = 0.6745  # The median of |r| for a standard normal r, as R rounds it.

_STEP = 2.0**-17
_KINK = 2.0**-20  # Of the scale. A loss of the user's is rounded off over residuals this small.

_loss = dataclass(frozen=True, init=False, repr=False)


@public
class BaseLoss:
    """What `loss=` takes: `Huber`, `Bisquare`, `Quantile`, or a `Loss` of your own."""

    # Its methods take residuals in the units of y, and their robust scale.

    scale: float | None = None  # If the user has fixed it.
    convex: ClassVar[bool] = False
    resistant: ClassVar[bool] = False  # Whether it starts from an S-estimate, and keeps that scale.
    has_errors: ClassVar[bool] = False  # Whether its fits have standard errors.
    majorised: ClassVar[bool] = True  # Whether those of `linearised` are known to lie above it.
    measure: ClassVar[str] = "mean absolute residual"  # What `scores` averages to.

    def values(self, residuals: Array, scale: float) -> Array:
        raise NotImplementedError

    def linearised(self, residuals: Array, scale: float) -> tuple[Array, Array]:
        """ψ(r), and the weight of a square that has that slope and lies above the loss."""
        weights = self.weights(residuals, scale)
        return weights * residuals, weights

    def weights(self, residuals: Array, scale: float) -> Array:
        """ψ(r) / r"""
        raise NotImplementedError

    def influences(self, residuals: Array, scale: float) -> Array:
        """The weights, as a share of that of a row on the curve."""
        return self.weights(residuals, scale) / self.weights(np.array([0, scale]), scale).max()

    def curvatures(self, residuals: Array, scale: float) -> Array:
        """ψ′(r)"""
        steps = _STEP * np.maximum(abs(residuals), scale)
        above, below = (self._psi(residuals + side * steps, scale) for side in (1, -1))
        return (above - below) / (2 * steps)

    def _psi(self, residuals: Array, scale: float) -> Array:
        return self.weights(residuals, scale) * residuals

    def scores(self, residuals: Array) -> Array:
        """What held-out residuals cost. It cannot depend on a scale, since each model has its own."""
        return abs(residuals)

    def weight_error(self, scale: float) -> float:
        """How far the fit may be off for the way that the weights are computed, as a share of the scale."""
        return 16 * ROUNDOFF

    def check(self, scale: float) -> None:
        """Refuse a loss that cannot be minimised."""


@_loss
class _ScaledLoss(BaseLoss):
    k: float
    scale: float | None

    has_errors: ClassVar = True

    def _set(self, k: float, scale: float | None) -> None:
        vars(self).update(
            k=positive("The constant k", k), scale=None if scale is None else positive("The scale", scale)
        )

    def __repr__(self) -> str:
        return written(self, self.k, scale=self.scale)


@public
class Huber(_ScaledLoss):
    """r² up to |r| = k · scale, and a straight line beyond, so that no row pulls harder than that.

    Unless it is given, the scale is median |r| / 0.6745, found anew at each iteration, as in R's `rlm`.
    """

    convex: ClassVar = True

    def __init__(self, k: float = 1.345, scale: float | None = None) -> None:
        self._set(k, scale)

    def values(self, residuals: Array, scale: float) -> Array:
        inside = np.minimum(abs(residuals), self.k * scale)
        return inside * (2 * abs(residuals) - inside)

    def weights(self, residuals: Array, scale: float) -> Array:
        return self.k * scale / np.maximum(abs(residuals), self.k * scale)

    def curvatures(self, residuals: Array, scale: float) -> Array:
        return 1.0 * (abs(residuals) <= self.k * scale)


@public
class Bisquare(_ScaledLoss):
    """Tukey's loss: r² near 0, and flat beyond |r| = k · scale, so that such rows do not count at all.

    The fit is the MM-estimate, as in R's `lmrob`. It starts from an S-estimate and keeps that scale, so up to
    half the rows can be bad, also far out in x.
    """

    resistant: ClassVar = True

    def __init__(self, k: float = 4.685, scale: float | None = None) -> None:
        self._set(k, scale)

    def values(self, residuals: Array, scale: float) -> Array:
        inside = np.minimum(abs(residuals), self.k * scale)
        share = (inside / (self.k * scale)) ** 2
        return inside**2 * (1 - share + share**2 / 3)

    def weights(self, residuals: Array, scale: float) -> Array:
        return (1 - np.minimum(abs(residuals) / (self.k * scale), 1) ** 2) ** 2


@public
@_loss
class Quantile(BaseLoss):
    """q · r above the curve and (q − 1) · r below, which leaves a share q of the rows below it.

    `Quantile(0.5)` is least absolute deviations.
    """

    q: float

    convex: ClassVar = True
    measure: ClassVar = "mean quantile loss"

    def __init__(self, q: float = 0.5) -> None:
        vars(self).update(q=float(numbers("The quantile", q, [0])))
        if not 0 < self.q < 1:
            raise InputError(f"The quantile must lie between 0 and 1, as 0.5 does for the median, not {q!r}.")

    def values(self, residuals: Array, scale: float) -> Array:
        return self.scores(residuals)

    def weights(self, residuals: Array, scale: float) -> Array:
        """With the kink rounded off over |r| < scale."""
        return np.where(residuals < 0, 1 - self.q, self.q) / 2 / np.maximum(abs(residuals), scale)

    def weight_error(self, scale: float) -> float:
        return 0  # The direct solver does not use them.

    def influences(self, residuals: Array, scale: float) -> Array:
        return scale / np.maximum(abs(residuals), scale)

    def scores(self, residuals: Array) -> Array:
        return residuals * (self.q - (residuals < 0))

    def __repr__(self) -> str:
        return written(self, self.q)


@public
@_loss
class Loss(BaseLoss):
    """Your own loss: `value` and `derivative` each map an array of residuals y − f(x) to one of its shape.

    They get residuals in the units of y, times the root of any weight. If `scaled`, the loss is
    scale² · value(r / scale), with the scale of `Huber`. They may be called from several threads.
    """

    value: Callable[[Array], Any]
    derivative: Callable[[Array], Any]
    scaled: bool

    majorised: ClassVar = False

    def __init__(
        self, value: Callable[[Array], Any], derivative: Callable[[Array], Any], scaled: bool = False
    ) -> None:
        if not (callable(value) and callable(derivative)):
            raise InputError("Loss takes two functions, as in Loss(lambda r: r**4, lambda r: 4 * r**3).")
        vars(self).update(value=value, derivative=derivative, scaled=switch("scaled", scaled))

    @property
    def measure(self) -> str:  # type: ignore[override]
        return BaseLoss.measure if self.scaled else "mean of the custom loss"

    def values(self, residuals: Array, scale: float) -> Array:
        unit = scale if self.scaled else 1
        return self._call("value", residuals / unit) * unit * unit

    def _psi(self, residuals: Array, scale: float) -> Array:
        unit = scale if self.scaled else 1
        return self._call("derivative", residuals / unit) * (unit / 2)

    def weights(self, residuals: Array, scale: float) -> Array:
        """By the slope between −r and r, which is defined also where the loss has a kink or leans at 0."""
        reach = np.maximum(abs(residuals), _KINK * scale)
        return (self._psi(reach, scale) - self._psi(-reach, scale)) / (2 * reach)

    def linearised(self, residuals: Array, scale: float) -> tuple[Array, Array]:
        # A loss that steepens, as r⁴ does, needs its own curvature.
        weights = np.maximum(self.weights(residuals, scale), self.curvatures(residuals, scale))
        psi, (near,) = self._psi(residuals, scale), (abs(residuals) < _KINK * scale).nonzero()
        if len(near):
            ends = _KINK * scale * np.array([-1, 1])
            psi[near] = np.interp(residuals[near], ends, self._psi(ends, scale))
        return psi, weights

    def weight_error(self, scale: float) -> float:
        on_curve, beside = self.weights(np.array([0, scale / 100]), scale)
        return 16 * _KINK if on_curve > 2 * beside else super().weight_error(scale)

    def scores(self, residuals: Array) -> Array:
        return abs(residuals) if self.scaled else self.values(residuals, 1)

    def check(self, scale: float) -> None:
        trials = scale * np.linspace(-2, 2, 14)
        rises = self.values(trials * (1 + _STEP), scale) - self.values(trials * (1 - _STEP), scale)
        slopes, claimed = rises / (2 * _STEP * trials), 2 * self._psi(trials, scale)
        rounding = 1e-9 * (abs(self.values(trials, scale)) + 1) / abs(trials)
        if (wrong := abs(slopes - claimed) > 0.01 * abs(claimed) + rounding).mean() > 0.3:
            at = wrong.argmax()
            raise InputError(
                f"The derivative of the custom Loss does not match its value: at the residual "
                f"{trials[at]:.4g} it is {claimed[at]:.4g}, but the value has the slope {slopes[at]:.4g}. "
                f"A residual is y − f(x)."
            )
        if claimed[0] > 0 or claimed[-1] < 0:
            raise InputError("The custom Loss must rise as the residual grows in size, but it falls.")

    def _call(self, which: str, residuals: Array) -> Array:
        # A copy, since the function may write to its argument.
        given = residuals.flatten()
        found = np.asarray(getattr(self, which)(given.copy()))
        if found.shape != given.shape or found.dtype.kind not in "biuf":
            raise InputError(
                f"The {which} of the custom Loss must return one real number for each residual. "
                f"For shape {given.shape} it returned shape {found.shape} and type {found.dtype}."
            )
        if (bad := ~np.isfinite(found) & np.isfinite(given)).any():
            state = "NaN" if np.isnan(found[bad][0]) else "infinite"
            raise InputError(
                f"The {which} of the custom Loss is {state} at the residual {given[bad][0]:.6g}."
            )
        return found.astype(float).reshape(residuals.shape)

    def __repr__(self) -> str:
        names = [getattr(function, "__name__", "...") for function in (self.value, self.derivative)]
        return f"Loss({', '.join(names)}{', scaled=True' * self.scaled})"


@dataclass(frozen=True)
class RowLoss:
    """A loss on rows of unequal precision, as in R's `rlm` with inverse variances.

    A row of weight w has noise of size 1/√w, so whether it is an outlier is a matter of r·√w. It costs
    loss(r·√w) / w here, which the solvers multiply by w. The methods take a block's weights, or None for a
    row of the mean weight. Their `scale` is in the units of y, as for such a row.
    """

    criterion: BaseLoss
    # √(a weight as given / as a block has it). With 0, the loss sees r, and weights multiply it.
    root: float = 0
    counted: bool = False  # Whether a block's weights are counts of rows.
    typical: float = 1  # √w of a row of the mean weight.

    def on(self, mean_weight: float) -> RowLoss:
        """For rows whose blocks' weights have this mean."""
        return replace(self, typical=self.root * mean_weight**0.5) if self.root else self

    @property
    def fixed_scale(self) -> float | None:
        return self.criterion.scale and self.criterion.scale / self.typical

    def _roots(self, weights: Array | None) -> Array | float:
        return self.root * np.sqrt(weights) if self.root and weights is not None else self.typical

    def sizes(self, residuals: Array, weights: Array) -> Array:
        """What the scale is estimated from."""
        return abs(residuals) * (self._roots(weights) / self.typical) if self.root else abs(residuals)

    def values(self, residuals: Array, weights: Array, scale: float) -> Array:
        roots = self._roots(weights)
        return self.criterion.values(residuals * roots, scale * self.typical) / roots / roots

    def linearised(self, residuals: Array, weights: Array | None, scale: float) -> tuple[Array, Array]:
        if not self.root:
            return self.criterion.linearised(residuals, scale)
        roots = self._roots(weights)
        slopes, factors = self.criterion.linearised(residuals * roots, scale * self.typical)
        return slopes / roots, factors

    def curvatures(self, residuals: Array, weights: Array, scale: float) -> Array:
        return self.criterion.curvatures(residuals * self._roots(weights), scale * self.typical)

    def scores(self, residuals: Array, weights: Array) -> tuple[Array, Array]:
        """To compare models by, and the weights of their mean. Sizes of residuals count by √w."""
        if not self.root:
            return self.criterion.scores(residuals), weights
        if isinstance(self.criterion, Loss) and not self.criterion.scaled:
            return self.values(residuals, weights, 1), weights
        return self.criterion.scores(residuals), np.sqrt(weights)
