"""From the linear fits at the estimates of the unknowns to a model that counts their uncertainty.

A linear fit has coordinates Z = Φ·S, where S·Sᵀ is the covariance of its coefficients for unit noise. The QR
of [Z J r], for the tangents J and the residuals r, gives C = R₁₁⁻¹·R₁₂, which is how the coefficients follow
θ, and M = R₂₂ᵀ·R₂₂, which is the information that is left for θ. The covariance of (β, θ) then has the root

    [ S   −S·C·U ]
    [ 0      U   ]      where U·Uᵀ = M⁻¹.

That holds under any equalities, and under a penalty, whose rows join the QR. Targets share θ, so with their
variances σₜ², its covariance is (Σ Mₜ)⁻¹·(Σ σₜ²·Mₜ)·(Σ Mₜ)⁻¹.

For least squares on few rows, r is found in double-double, and the step that it gives refines β and θ.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._data.dataset import Rows
from .._design.design import ProductDesign
from .._design.powers import ChebyshevBasis
from .._design.precise import precise_values
from .._design.tangents import LinearisedDesign
from .._design.unknowns import unknowns_in
from .._inference.leverage import Projection
from .._inference.model import FittedModel, digits_of
from .._inference.sandwich import smoothing_bias
from .._kernels.dense import row_norms, scale_for, square_root
from .._kernels.double_double import DD, concatenate
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.householder import Triangles, back_substituted
from .._kernels.precise import apply_maps, matmul
from .._problem.frame import ModelFrame
from .._problem.matrix import to_user
from .._problem.moments import Block, Scaling
from .._solvers.solution import NullSpace, Regularisation
from .projection import DEPENDENT
from .separable import Separable


@dataclass(frozen=True)
class Linearisation:
    """One target's linear fit at some θ, and the QR of [Z J r] in the units of y and of the given weights."""

    model: Separable
    fit: FittedModel
    frame: ModelFrame
    theta: Array
    factor: Array
    left: float  # What Z and J leave of the squares of r.
    precise: bool  # Whether r is from double-double.

    @staticmethod
    def of(
        model: Separable,
        fit: FittedModel,
        frame: ModelFrame,
        theta: Array,
        precise: bool = False,
        as_loss: bool = False,
    ) -> Linearisation:
        """`as_loss`, the rows count as the fit's loss has them, so that the step is one of reweighting."""
        projection, count = Projection.of(fit := fit.written_out), len(theta)
        reduced = projection.axes.shape[1] + count
        coef = np.append(fit.coef[list(model.moving), 0], 1)
        multiples = coef[model.slope_of, None] * np.eye(count)[model.slope_in]

        def of_rows(rows: Rows) -> Triangles:
            block = _precise_block(frame, rows) if precise else frame.block(rows, projection.precise)
            columns = (
                frame.design.columns(rows.x, False)
                if not isinstance(block.columns, np.ndarray | DD)
                else block.columns
            )
            slopes = np.empty((len(multiples), rows.x.rows))
            outputs = list(model.program.run(theta[None], list(model.inputs_of(rows.x))))[len(model.parts) :]
            for column, output in zip(slopes, outputs, strict=True):
                column[:] = output
            slopes[~np.isfinite(slopes)] = 0
            residuals, weights = projection.residuals(block._replace(columns=columns)), frame.weights(rows)
            if as_loss and fit.loss:
                psi, factors = fit.response.row_loss(fit.loss).linearised(
                    residuals[0], weights, max(fit.scale[0], 1e-150)
                )
                factors = np.ones(len(psi)) if fit.is_shrunk else np.maximum(factors, 1e-30)
                residuals, weights = psi / factors, weights * factors
            values = np.vstack(
                [projection.directions(columns), np.einsum("dk,di->ki", multiples, slopes), residuals]
            )
            return Triangles.of(
                (values * np.sqrt(weights) if frame.weighted or as_loss else values)[:, None], reduced
            )

        found = frame.dataset.reduce(of_rows, held=max(2 * frame.width + reduced, 32), merge=Triangles.merged)
        if fit.is_shrunk:
            # The penalty's rows. Their residuals are such that the coefficients are at their minimum.
            rows = np.zeros((1, reduced, reduced + 1))
            rows[0, :-count, : -count - 1] = prior = square_root(smoothing_bias(fit, frame)).T
            pulls = found.factors[0, :, : -count - 1].T @ found.factors[0, :, -1]
            rows[0, :-count, -1] = -np.linalg.lstsq(prior.T, pulls, rcond=1e-6)[0]
            found = found.merged(Triangles(rows, 0 * found.squares))
        found = found.again(reduced - count, DEPENDENT)
        factor, unit = found.factors[0], fit.root_weight
        if fit.constraint and fit.effect.restricted.any():
            # An inequality can hold β where Zᵀr is not 0, and the gradient in θ is still Jᵀr.
            pulls = factor[:-count, -count - 1 : -1].T @ factor[:-count, -1]
            effects = factor[-count:, -1] + np.linalg.lstsq(factor[-count:, -count - 1 : -1].T, pulls)[0]
            found.squares[0] += factor[:, -1] @ factor[:, -1] - effects @ effects
            factor[:, -1] = np.append(np.zeros(reduced - count), effects)
        return Linearisation(model, fit, frame, theta, factor * unit, found.squares[0, 0] * unit**2, precise)

    @property
    def _directions(self) -> int:
        return len(self.factor) - len(self.theta)

    @property
    def own(self) -> Array:
        """[R₂₂ z]"""
        return self.factor[self._directions :, self._directions :]

    @cached_property
    def following(self) -> Array:
        """[C c], where c is the step of the coefficients if θ stays."""
        count = self._directions
        return back_substituted(self.factor[None, :count, :count], self.factor[None, :count, count:])[0]

    @property
    def lengths(self) -> Array:
        """Of the tangents."""
        return row_norms(self.factor[:, self._directions : -1].T)


def _precise_block(frame: ModelFrame, rows: Rows) -> Block:
    design = frame.design
    assert isinstance(design, ProductDesign)
    values = {
        owner: owner.at(precise_values(owner.variable.expression, rows.x))
        if isinstance(owner, ChebyshevBasis)
        else owner.values(rows.x, True)
        for owner in design.owners
    }
    target = precise_values(frame.response.expressions[0], rows.y)
    target = target - precise_values(design.offset, rows.x) if design.offset else target
    return Block(design.multiplied(values, rows.x.rows), target[None], None)


class Information(NamedTuple):
    """What all the targets together say of the unknowns."""

    root: Array  # R, with RᵀR = Σ Mₜ. The row of an unknown that others can stand in for is 0.
    effects: Array

    @staticmethod
    def of(each: Sequence[Linearisation]) -> Information:
        stacked, lengths = (
            np.vstack([one.own for one in each]),
            np.hypot.reduce([one.lengths for one in each]),
        )
        stacked[:, :-1] *= row_norms(stacked[:, :-1].T) > DEPENDENT * lengths
        factor = Triangles.of(stacked.T[:, None], len(lengths), len(lengths), DEPENDENT).factors[0]
        return Information(factor[:, :-1], factor[:, -1])

    def solved(self, right: Array) -> Array:
        return back_substituted(self.root[None], right[None])[0]

    @property
    def step(self) -> Array:
        return self.solved(self.effects[:, None])[:, 0]

    @property
    def determined(self) -> Array:
        return self.root.diagonal() != 0

    @property
    def null_vectors(self) -> Array:
        return (np.eye(len(self.root)) - self.solved(self.root))[:, ~self.determined]


def linearised(each: Sequence[Linearisation], step: Array, at_bound: Array) -> list[FittedModel]:
    """For each target, given what `step` is left to the unknowns."""
    information = Information.of(each)
    inverse = information.solved(np.eye(len(at_bound)))[:, information.determined]
    images = [one.own[:, :-1] @ inverse for one in each]
    shares = [float((image**2).sum()) if each[1:] else inverse.shape[1] for image in images]
    fits = [
        _with_less_freedom(_refined(one, step) if one.precise else one.fit, share, inverse.shape[1])
        for one, share in zip(each, shares, strict=True)
    ]
    noises = [np.nan_to_num(fit.noise[0]) * fit.root_weight for fit in fits]
    middle = square_root(
        np.sum([noise**2 * image.T @ image for noise, image in zip(noises, images, strict=True)], axis=0)
    )
    return [
        _extended(
            one, fit, inverse @ middle / noise if each[1:] and noise else inverse, information, step, at_bound
        )
        for one, fit, noise in zip(each, fits, noises, strict=True)
    ]


def _refined(one: Linearisation, step: Array) -> FittedModel:
    fit, predictor = one.fit, one.fit.predictor
    scaling, moves = predictor.scaling, one.following @ np.append(-step, 1)[:, None]
    if len(moves):
        change = matmul(Projection.of(fit).axes, moves * scaling.target_scale)
        predictor = replace(predictor, working=predictor.working + change)
        fit = replace(fit, predictor=predictor, coef=apply_maps(fit.design.to_user(), predictor.coef).hi)
    squares = one.left + ((one.own @ np.append(-step, 1)) ** 2).sum()
    return replace(fit, residual_norm=np.sqrt([squares]) / fit.root_weight)


def _with_less_freedom(fit: FittedModel, share: float, count: int) -> FittedModel:
    """With so many unknowns, of whose degrees of freedom this target bears a `share`."""
    effect, before = fit.regularisation or (fit.effect if share != count else None), fit.noise_df[0]
    fit = replace(
        fit,
        rank=fit.rank + count,
        regularisation=effect and replace(effect, effective_df=effect.effective_df + share),
    )
    growth = np.sqrt(before / fit.noise_df[0]) if fit.noise_df[0] else np.nan
    return replace(fit, iterations=tuple(replace(info, noise=info.noise * growth) for info in fit.iterations))


def _extended(
    one: Linearisation,
    fit: FittedModel,
    spread: Array,
    information: Information,
    step: Array,
    at_bound: Array,
) -> FittedModel:
    """With a coefficient for each unknown. `spread` is U, for noise of 1 in a row whose given weight is 1."""
    model, predictor, count = one.model, fit.predictor, len(at_bound)
    own = slice(0 if model.design.names else 1, len(fit.coef))  # A model of no terms has an intercept of 0.
    base = fit.design if model.design.names else model.design_at(one.theta)
    assert isinstance(base, ProductDesign)
    design, terms = LinearisedDesign.of(base, model.names, fit.coef[own, 0]), len(base.names)
    old, scales = predictor.scaling, scale_for(one.lengths / fit.root_weight / fit.weight**0.5)
    shift, scale = np.insert(old.shift, old.terms, 0 * scales), np.insert(old.scale, old.terms, scales)
    shift[-1] *= design.intercept
    scaling = Scaling(design.intercept, terms + count, shift[own.start :], scale[own.start :])

    axes = Projection.of(fit).axes[own]

    def with_coefficients(moves: Array) -> DD:
        """Moves of the unknowns, and those of the coefficients that follow, in the working terms."""
        followed = (
            matmul(axes, -one.following[:, :-1] @ moves)
            if all(axes.shape)
            else np.zeros((terms, moves.shape[1]))
        )
        return DD.of(concatenate([followed, moves / scales[:, None]]))

    old_axes = concatenate([axes, np.zeros((count, axes.shape[1]))])
    working_root = DD.of(concatenate([old_axes.T, with_coefficients(spread * fit.root_weight).T])).T
    maps = to_user(design, scaling)
    root = apply_maps(maps, working_root).hi if working_root.shape[1] else working_root.hi
    root[:terms][np.isnan(fit.covariance.root[own]).any(axis=1)] = np.nan
    working = DD.of(concatenate([predictor.working[own], np.zeros((count, 1))]))
    null_space = _null_space(
        fit, with_coefficients(information.null_vectors).hi, information, design, scaling
    )
    coef = np.vstack([fit.coef[own], one.theta[:, None]])
    effect = fit.regularisation or (fit.effect if at_bound.any() else None)
    extended = replace(
        fit,
        predictor=replace(predictor, design=design, scaling=scaling, working=working, null_space=null_space),
        covariance=fit.covariance._replace(root=root, working_root=working_root),
        coef=coef,
        method=f"variable projection, {fit.method}",
        regularisation=effect and _extended_effect(effect, own, at_bound),
    )
    moves = apply_maps(maps, with_coefficients(step[:, None])).hi[:, 0]
    moves[:terms] *= not one.precise
    errors = (2 * abs(moves) + _rounding(one, extended)) / np.where(coef[:, 0], abs(coef[:, 0]), np.inf)
    worst = np.max(errors[~extended.undetermined], initial=0) + ROUNDOFF
    return replace(extended, digits=min(15.0 if one.precise else fit.digits, digits_of(worst)))


def _extended_effect(effect: Regularisation, own: slice, at_bound: Array) -> Regularisation:
    """An unknown on a bound makes the errors invalid, as a coefficient on one does."""
    return replace(
        effect,
        at_bound=np.vstack([effect.at_bound[own], at_bound[:, None]]),
        tied=np.vstack([effect.tied[own], np.zeros((len(at_bound), 1), bool)]),
        biased=effect.biased | at_bound.any(),
        restricted=effect.restricted | at_bound.any(),
    )


def _null_space(
    fit: FittedModel, vectors: Array, information: Information, design: ProductDesign, scaling: Scaling
) -> NullSpace | None:
    """That of the linear fit, with these working vectors of the unknowns that others can stand in for."""
    old, count = fit.predictor.null_space, len(information.root)
    if not (old or vectors.size):
        return None
    terms = scaling.terms - count
    old = old or NullSpace(np.zeros(terms, bool), np.arange(terms), np.empty((terms, 0)), np.zeros(terms))
    vectors = vectors / abs(vectors).max(axis=0)
    vectors[abs(vectors) < 1e-7] = 0
    undetermined = np.append(old.undetermined, np.zeros(count, bool))
    if vectors.size:
        maps = to_user(design, scaling)
        natural = abs(apply_maps(maps, np.random.default_rng(0).normal(size=(scaling.terms, 4))).hi).max(
            axis=1
        )
        undetermined |= abs(apply_maps(maps, vectors).hi).max(axis=1) > 1e-7 * natural
    return NullSpace(
        undetermined,
        np.append(old.kept, terms + np.flatnonzero(information.determined)),
        np.hstack([np.pad(old.probes, [(0, count), (0, 0)]), vectors]),
        np.append(old.noise, np.zeros(count)) + 1e-8 * bool(vectors.size),
    )


def _rounding(one: Linearisation, fit: FittedModel) -> Array:
    """How far each coefficient may be off because the terms and their tangents are computed in float64.

    Errors e in the residuals move them by S·Zᵀe, and errors E in the columns by S·Sᵀ·Eᵀr.
    """
    design, root, predictor = fit.design, np.nan_to_num(fit.covariance.root), fit.predictor
    assert isinstance(design, ProductDesign)
    computed = [v for v in design.variables if unknowns_in(v.expression)]
    share = 4 * max(ROUNDOFF, *(v.noise / (v.size or 1) for v in computed))
    sizes, typical = predictor.sizes[0], (fit.weight / fit.rows) ** 0.5
    pulls = Projection.of(fit).axes.hi * (sizes * predictor.scaling.scale[: len(sizes)])[:, None]
    errors = row_norms(root @ pulls.T) * fit.residual_norm[0]
    if not one.precise:
        errors += row_norms(root) * (sizes @ abs(predictor.coef.hi[:, 0]) + predictor.sizes[1][0])
    return 3 * share * typical * errors
