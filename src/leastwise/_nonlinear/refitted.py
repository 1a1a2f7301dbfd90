"""The objective of any estimator, by a linear fit of each target at each θ.

The coefficients are then at their best, so the gradient in θ is that with them held: −2·Σ w·ψ(r)·∂f/∂θ. A
quantile's loss has no gradient there, and its step is the quantile fit of the linearised model.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from .._design.design import ProductDesign
from .._design.tangents import LinearisedDesign
from .._errors import InputError
from .._inference.model import FittedModel
from .._kernels.float64 import ROUNDOFF, Array
from .._problem.constraints import Equal
from .._problem.frame import ModelFrame
from .._problem.losses import Quantile
from .._solvers.dispatch import Estimator
from .linearised import Information, Linearisation
from .marquardt import Descent, LocalModel
from .projection import Objective

Fits = list[tuple[FittedModel, ModelFrame]]


@dataclass(frozen=True)
class Refitted(Objective):
    frames: Sequence[ModelFrame]
    estimator: Estimator

    @property
    def is_plain(self) -> bool:
        """Whether it is least squares and no more."""
        return not (any(self.estimator) or self.model.design.smooths)

    @property
    def descent(self) -> Descent:
        if isinstance(self.estimator.loss, Quantile):
            return Descent(self.local, 1e-8, 60, smooth=False)
        drifts = self.estimator.loss or self.estimator.penalty or self.model.design.smooths
        # A strength that the data choose is known to a few digits only.
        tolerance = 1e-4 / self.freedom[0] ** 0.5 if self.model.design.smooths else 1e-13
        return Descent(self.local, tolerance, 60, 10 / self.freedom[0] if drifts else 0)

    def fits(self, theta: Array) -> Fits:
        design, estimator = self.model.design_at(theta), self.estimator
        if not design.names:  # The solvers need a term, so it gets an intercept that is held at 0.
            design = replace(design, intercept=True, names=("intercept",), products=[()])
            estimator = estimator._replace(constraint=Equal([1]))
        responses = (
            (frame, frame.response.of_targets([k]) if frame.targets > 1 else frame.response)
            for frame in self.frames
            for k in range(frame.targets)
        )
        found = []
        for frame in (replace(frame, design=design, response=response) for frame, response in responses):
            with frame.naming_bad_values():
                fit = _fitted(frame, estimator)
            found.append((replace(fit, estimator=self.estimator), frame))
        return found

    def local(self, theta: Array, group: Array) -> LocalModel:
        def at(point: Array) -> LocalModel:
            try:
                return self.local_of(self.fits(point), point)
            except InputError:  # A term is undefined there.
                return LocalModel(np.array(np.inf), np.zeros((len(point),) * 2), 0 * point, np.array(0.0))

        return LocalModel(*map(np.array, zip(*map(at, theta), strict=True)))

    def squares(self, theta: Array, group: Array) -> Array:
        return self.local(theta, group).squares

    def local_of(self, fits: Fits, theta: Array) -> LocalModel:
        """At one point, with no axis for it."""
        is_quantile = isinstance(self.estimator.loss, Quantile)
        each = [Linearisation.of(self.model, *pair, theta, as_loss=not is_quantile) for pair in fits]
        root, effects = Information.of(each)
        if self.estimator.loss:
            squares = sum(map(_total_loss, (fit for fit, _ in fits)))
        else:
            squares = sum(one.left + one.factor[:, -1] @ one.factor[:, -1] for one in each)
        if is_quantile:
            root, effects = self._quantile_step(*fits[0], theta, np.linalg.norm(root, axis=0))
        sizes = sum(
            fit.target_norm[0] * fit.root_weight + one.lengths @ abs(theta)
            for one in each
            for fit in [one.fit]
        )
        return LocalModel(np.array(squares), root, effects, np.array(8 * ROUNDOFF * sizes))

    def _quantile_step(
        self, fit: FittedModel, frame: ModelFrame, theta: Array, lengths: Array
    ) -> tuple[Array, Array]:
        """As a model with that step and its gain. It is diagonal, so damping only shortens the step."""
        base = cast(ProductDesign, frame.design) if self.model.design.names else self.model.design_at(theta)
        design = LinearisedDesign.of(base, self.model.names, fit.coef[:, 0])
        linear = _fitted(replace(frame, design=design), self.estimator)
        effects, gain = lengths * linear.coef[-len(lengths) :, 0], _total_loss(fit) - _total_loss(linear)
        factor = np.sqrt(gain / (effects @ effects)) if gain > 0 and effects.any() else 1.0
        return np.diag(factor * lengths), factor * effects * (gain > 0)


def _fitted(frame: ModelFrame, estimator: Estimator) -> FittedModel:
    return FittedModel.of(frame, estimator, estimator.solve(frame))


def _total_loss(fit: FittedModel) -> float:
    return float(fit.train_loss[0] * fit.weight * fit.root_weight**2)
