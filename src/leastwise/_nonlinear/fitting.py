"""A fit with unknowns, from the search to the model.

The ranges are searched on a sample, which grows while the search is undecided. The minima that could be the
lowest are then followed down on all the rows. For least squares a step is one pass. Under a loss, a penalty
or a constraint it is a whole linear fit by the usual solver, so the answer is that estimator's own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .. import _thresholds
from .._data.dataset import Rows
from .._data.gpu import on_cpu
from .._design.unknowns import unknowns_in
from .._errors import InputError, counted, listing
from .._inference.model import FittedModel
from .._kernels.double_double import rounded
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.householder import Triangles
from .._kernels.threads import kept_threads
from .._problem.constraints import Counted, Shape, parts_of
from .._problem.frame import ModelFrame
from .._problem.losses import Quantile
from .._solvers.dispatch import Estimator
from .linearised import Information, Linearisation, linearised
from .marquardt import Descent, Minima
from .projection import Held, Objective, Panel, Streamed
from .refitted import Fits, Refitted
from .search import Found, Search, followed_down
from .separable import Separable
from .verdict import doubts, failure, on_bound

_MOST_TRIED_CELLS = 2**29  # Trials times rows.
_MOST_SAMPLED_CELLS = 2**23
_MOST_REFINEMENTS = 3
_DIGITS_HELD = 6.0  # Claimed where a kink or a bound leaves no step to judge them by.


def check_pairing(model: Separable, estimator: Estimator, targets: int) -> None:
    """Refuse the choices that depend on the columns, since those change as the unknowns do."""
    (penalty, constraint, loss, sgd), names = estimator, listing(model.names)
    if model.design.absorbed:
        raise InputError(f"Categories are not absorbed beside unknowns, such as {names}. Write them as C(g).")
    by_sizes = penalty if penalty and (penalty.selects or getattr(penalty, "standardize", False)) else None
    for choice in filter(None, [sgd, by_sizes, *parts_of(constraint, Counted), *parts_of(constraint, Shape)]):
        raise InputError(
            f"{choice!r} needs terms that stay as they are, and these change with {names}. Unknowns go with "
            f"any loss, a plain Ridge, smooth terms, Bounds, Equal, Between, Subspace and Ball."
        )
    if (penalty or constraint) and not model.design.names:
        raise InputError(f"The model has no coefficients for {penalty or constraint!r} to act on.")
    if isinstance(loss, Quantile) and (penalty or constraint or targets > 1 or model.design.smooths):
        raise InputError(
            f"With {loss!r}, unknowns take one target, and no penalty, smooth term or constraint."
        )


@kept_threads()
def fit_unknowns(model: Separable, frames: Sequence[ModelFrame], estimator: Estimator) -> Fits:
    """For each target, with the textbook errors. Each frame has targets that share their rows."""
    check_pairing(model, estimator, len(frames[0].response.whole))
    on_cpu(frames[0].dataset.rows.x)
    rows = [frame.observations for frame in frames]
    refitted = Refitted(model, _freedom(model, frames, rows), frames, estimator)
    if not (estimator.penalty or estimator.constraint or model.design.smooths):
        _check_enough(model, frames, rows)
    precise = refitted.is_plain and sum(rows) * frames[0].targets <= _thresholds.REFINED_ROWS
    minima, flat = _lowest(refitted, precise)
    if why := failure(model, minima):
        raise InputError(why)

    theta, at_bound = minima.theta[0], on_bound(model, minima.theta[0])
    for left in reversed(range(_MOST_REFINEMENTS)):
        fits = refitted.fits(theta)
        each = [Linearisation.of(model, *pair, theta, precise) for pair in fits]
        rest = Information(*refitted.local_of(fits, theta)[1:3]) if estimator.loss else Information.of(each)
        # On a kink or a bound, the minimum is not where the step points.
        level = 1e-6 * minima.variances(refitted.freedom)[0] ** 0.5 + 100 * minima.rounding[0]
        on_kink = precise and model.kinked.any() and np.linalg.norm(rest.effects) > level
        step = rest.step * (not (on_kink or at_bound.any()))
        if not (precise and left) or (abs(step) <= 4 * ROUNDOFF * abs(theta)).all():
            break
        theta = (theta + step).clip(model.low, model.high)

    found = linearised(each, step, at_bound & rest.determined)
    told = doubts(model, minima, flat, found[0].undetermined[-len(theta) :])
    most = _DIGITS_HELD if (on_kink or at_bound.any()) and not at_bound.all() else np.inf
    return [
        (
            replace(_beside_mean(fit, frame), doubts=told, digits=min(fit.digits, most)),
            replace(frame, design=fit.design),
        )
        for fit, (_, frame) in zip(found, fits, strict=True)
    ]


def _freedom(model: Separable, frames: Sequence[ModelFrame], rows: Sequence[float]) -> Array:
    left = sum(
        (count - len(model.design.names)) * frame.targets for frame, count in zip(frames, rows, strict=True)
    )
    return np.array([max(left - len(model.names), 1.0)])


def _check_enough(model: Separable, frames: Sequence[ModelFrame], rows: Sequence[float]) -> None:
    terms, targets = len(model.design.names), sum(frame.targets for frame in frames)
    if (min(rows) - terms) * targets < len(model.names):
        raise InputError(
            f"Too few rows: {min(rows):,.0f} for {counted(terms, 'term')} and "
            f"{counted(len(model.names), 'unknown')}."
        )


def _lowest(refitted: Refitted, finely: bool) -> tuple[Minima, Array]:
    """The lowest minimum with its rivals, and which unknowns matter little over their whole range."""
    model, frames = refitted.model, refitted.frames
    sample, found, complete = _searched(refitted)
    objective: Objective = sample if complete else Streamed(model, refitted.freedom, frames)
    objective, descent = (
        (objective, Descent(objective.local)) if refitted.is_plain else (refitted, refitted.descent)
    )
    ordered = _is_symmetric(refitted)
    return followed_down(found.minima, objective, descent, finely, ordered), found.flat[0]


def _is_symmetric(refitted: Refitted) -> bool:
    """Whether the estimator treats all the moving columns alike."""
    model, penalty = refitted.model, refitted.estimator.penalty
    problem = refitted.estimator.problem(model.design, refitted.frames[0].response)
    alike = not (
        problem.bounds and np.ptp(np.nan_to_num(problem.bounds)[:, list(model.moving)] / 2, axis=1).any()
    )
    return (
        alike
        and not (problem.equalities or problem.spans or problem.inequalities)
        and getattr(penalty, "matrix", None) is None
    )


def _searched(refitted: Refitted) -> tuple[Held, Found, bool]:
    """The sample, what was found on it, and whether it has all the rows."""
    model, frames, estimator = refitted.model, refitted.frames, refitted.estimator
    bounds = estimator.problem(model.design, frames[0].response).bounds
    bounds = bounds and (bounds[0][list(model.moving), None], bounds[1][list(model.moving), None])
    datasets, size = [frame.dataset.only_usable() for frame in frames], _thresholds.SEARCHED_ROWS
    width = len(model.design.names) + len(model.slope_of) + sum(frame.targets for frame in frames)
    while True:
        panels, rows, size = [], [], max(size, 4 * len(model.design.names))
        for frame, dataset in zip(frames, datasets, strict=True):
            # At random, since every kth row would give a period aliases.
            chosen = (
                np.sort(np.random.default_rng(0).choice(dataset.count, size, False))
                if dataset.count > size
                else None
            )
            some = (dataset if chosen is None else dataset.take(chosen)).block()
            with frame.naming_bad_values():
                panels.append(Panel.of(model, frame, frames[0].response.weight_scale.root, some))
            rows.append(some.x.rows)
        complete = all(dataset.count <= size for dataset in datasets)
        freedom = refitted.freedom if complete else _freedom(model, frames, rows)
        sample = Held(model, freedom, panels).as_pilot(bool(estimator.loss), bounds)
        found, size = (search := Search(sample, _is_symmetric(refitted))).run(), 8 * size
        if (
            complete
            or found.is_clear
            or size * search.trials > _MOST_TRIED_CELLS
            or size * width > _MOST_SAMPLED_CELLS
        ):
            return sample, found, complete


def _beside_mean(fit: FittedModel, frame: ModelFrame) -> FittedModel:
    """An offset with an unknown is part of what is fitted, so R² then compares with y itself."""
    if not unknowns_in(fit.design.offset):
        return fit

    def of_rows(rows: Rows) -> Triangles:
        values = np.vstack([np.ones(rows.x.rows), rounded(frame.response.values(rows))])
        return Triangles.of((values * np.sqrt(frame.weights(rows)))[:, None], 1)

    factors, squares = frame.dataset.reduce(of_rows, held=4, merge=Triangles.merged)
    whole = np.sqrt(squares[0] + factors[0, 0, 1] ** 2)
    return replace(fit, target_norm=whole, total_norm=np.sqrt(squares[0]) if fit.design.intercept else whole)
