"""What fitting groups and windows share: a task's rows as the batched kernels take them, and fresh fits."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._design.design import Recipe, learn_design
from .._design.survey import Survey
from .._model.task import Task
from .._numerics.batched import Shape
from .._numerics.block import Block
from .._numerics.double_double import DD, Numbers, concatenate, rounded
from .._numerics.elementary import written_out
from .._numerics.jit import Array
from .._numerics.maps import apply_maps
from .._numerics.scaling import scale_for
from .._solvers.problem import NotFinite
from .._sources.source import Source


def data_of(block: Block) -> Numbers:
    data = concatenate([written_out(block.columns), block.targets, block.weights_or_ones()])
    if not np.isfinite(rounded(data)).all():
        raise NotFinite
    return data


def shape_of(task: Task) -> Shape:
    """The shifts and scales are medians, on which one group's outlier has no effect."""
    design = task.design

    def middles(block: Block) -> Array:
        values = rounded(data_of(block))[:-1]
        shifts = np.median(values, axis=1) * design.intercept
        spreads = np.median(abs(values - shifts[:, None]), axis=1)
        return np.array([shifts, np.where(spreads > 0, spreads, abs(values).max(axis=1))])

    shifts, spreads = task.probe(middles)
    scales, columns = scale_for(spreads), len(design.names) - design.intercept
    frame = np.array([scales, shifts * scales, 0 * scales, 0 * scales])
    fixed = design.noise(np.zeros(columns))
    frame[2, :columns], frame[3, :columns] = design.noise(np.ones(columns)) - fixed, fixed * scales[:columns]
    return Shape(design.intercept, columns, len(task.responses), frame)


def to_user(task: Task, shape: Shape, coef: Numbers) -> Array:
    """From the coefficients of scaled columns, as (terms, ...), to the user's."""
    scales = np.append([1.0] * shape.intercept, shape.frame[0, : shape.columns])[:, None]
    hi = rounded(coef).reshape(len(scales), -1) * scales
    if maps := task.design.to_user():
        hi = apply_maps(maps, DD(hi, DD.of(coef).lo.reshape(hi.shape) * scales)).hi
    return hi.reshape(coef.shape)


def on_own_rows(task: Task, recipe: Recipe, survey: Survey, source: Source) -> Task:
    """The task on some of its rows, with their own ranges if that changes no coefficient's meaning."""
    if task.design.plain or task.design.ranged:
        return replace(task, source=source)
    return replace(
        task,
        source=source,
        design=learn_design(Survey(source, categories=survey.categories, partial=True), recipe),
    )
