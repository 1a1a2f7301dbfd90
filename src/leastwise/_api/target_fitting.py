"""Fitting many targets together, where each has its own gaps, sigma or active bounds."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._data.dataset import InMemory, blocks
from .._data.engine import progress
from .._design.design import Design
from .._inference.batches import SummedFits, numbers_or_zeros
from .._inference.covariance import Errors, Independent
from .._inference.model import FittedModel
from .._inference.serial import LEAST_DATES
from .._inference.targets import batched_model
from .._kernels.batched import Shape, target_sums
from .._kernels.dense import scale_for
from .._kernels.double_double import DD, Numbers, concatenate, rounded
from .._kernels.float64 import Array
from .._kernels.threads import ordered_map
from .._problem.frame import ModelFrame, WeightScale
from .._solvers.batched import suits, transform_for
from .._solvers.dispatch import Estimator
from .arguments import Inputs

# Of the terms' products in all the rows. With more, sums in float64 repay a fit of each target's own.
_MOST_PRODUCTS = 2**21
_MOST_SUMS = 2**25


def fitted_together(
    inputs: Inputs,
    design: Design,
    estimator: Estimator,
    errors: Errors | None,
    fit_alone: Callable[[ModelFrame], FittedModel],
) -> FittedModel | None:
    """None where the targets are better fitted one by one, which also names any bad value."""
    dataset, given, count = inputs.dataset, inputs.columns, len(inputs.response.expressions)
    columns, rows = len(design.names) - design.intercept, dataset.rows
    entries = (columns + 2) * (columns + 3) // 2
    if not (given and type(dataset) is InMemory and suits(estimator, design)) or rows.counts or rows.x.sparse:
        return None
    if dataset.count * entries > _MOST_PRODUCTS or count * entries > _MOST_SUMS:
        return None
    usable = dataset.only_usable()
    rows, kept = usable.block(), slice(None) if usable.positions is None else usable.positions
    values, y = design.columns(rows.x, True), design.less_offset(given.y.numbers()[:, kept], rows.x).T
    sigmas = None if given.sigmas is None else np.asarray(given.sigmas, float)[kept]
    if not (rows.x.rows and np.isfinite(rounded(values)).all()) or (
        sigmas is not None and (sigmas <= 0).any()
    ):
        return None
    if sigmas is None:
        response = inputs.response.scaled_for(usable)
    else:
        response = inputs.response._replace(
            weight_scale=WeightScale(float(1 / scale_for(1 / np.nanmin(sigmas))))
        )
    shared, root = response.weights(rows, True), response.weight_scale.root
    row_logs = 2 * np.log(root) + np.log(rounded(shared).T) if shared is not None else None
    transform = transform_for(rounded(values), design.intercept)
    shape = Shape(design.intercept, columns, 1, np.hstack([transform, [[1.0], [0.0]]]))
    terms = DD.of(
        concatenate(
            [np.ones((1, rows.x.rows)), DD.of(values) * transform[0, :, None] - transform[1, :, None]]
        )
    )
    first, second = np.tril_indices(columns + 1)
    products = terms[first] * terms[second]

    @np.errstate(all="ignore")
    def of_some(some: slice) -> tuple[Numbers, ...] | None:
        own, logs = y[:, some], row_logs
        weights: Numbers = np.ones((len(own), 1)) if shared is None else shared.T
        is_known = ~np.isnan(rounded(own))
        if sigmas is not None:
            is_known &= ~np.isnan(sigmas[:, some])
            roots, logs = 1 / (DD.of(sigmas[:, some]) * root), -2 * np.log(sigmas[:, some])
            weights = roots * roots
        if not is_known.all():
            if not dataset.drop_missing:
                return None
            own, weights = _where(is_known, own), _where(is_known, weights)
        scales = scale_for(abs(rounded(own)).max(axis=0))
        shifts = rounded(own)[is_known.argmax(axis=0), np.arange(own.shape[1])] * scales * design.intercept
        sums = target_sums(products, own, weights, scaling := np.array([scales, shifts]))
        logs = np.zeros(len(scales)) if logs is None else np.where(is_known, logs, 0).sum(axis=0)
        is_finite = np.isfinite(sums.hi).all() and np.isfinite(logs).all()
        return (sums.hi, sums.lo, is_known.sum(axis=0), logs, scaling) if is_finite else None

    each = list(ordered_map(of_some, blocks(count, 1, 4 * rows.x.rows)))
    if not all(each):
        return None
    hi, lo, counts, logs, scaling = (np.hstack(pieces) for pieces in zip(*each, strict=True))
    inputs_values = numbers_or_zeros(rows.x.only(design.inputs))
    limits = np.array([inputs_values.min(axis=1), inputs_values.max(axis=1)])[..., None]
    response = response._replace(weight_scale=WeightScale(root, float(logs.sum())))
    limits = np.broadcast_to(limits, (*limits.shape[:2], count))
    summed = SummedFits(design, response, estimator, shape, DD(hi, lo), counts, logs, limits, scaling)
    if not (counts.any() and summed.solver):
        return None

    # Other errors need each target's residuals, as does the test for serial correlation.
    is_tested = not errors and bool(design.dates) and rows.x.rows >= LEAST_DATES
    needs_rows = is_tested or not isinstance(errors, Independent | None)
    refitted, (left,) = {}, ((needs_rows | ~summed.solutions.is_sure) & (counts > 0)).nonzero()
    with progress("Fitting", "targets", len(left)) as advance:
        for target in left.tolist():
            with (frame := given.inputs_of(target).frame(design)).naming_bad_values():
                refitted[target] = fit_alone(frame)
            advance("")
    model = batched_model(summed, refitted, rows.x.rows, dataset.dropped(rows.x.rows), dataset.origin)
    return model.with_covariance(independence="given") if isinstance(errors, Independent) else model


def _where(is_known: Array, values: Numbers) -> Numbers:
    """With zeros in the gaps."""
    if isinstance(values, DD):
        return DD(np.where(is_known, values.hi, 0), np.where(is_known, values.lo, 0))
    return np.where(is_known, values, 0)
