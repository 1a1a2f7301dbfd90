"""What fitting groups and windows share: a task's rows as the batched kernels take them, and fresh fits.

Least squares for every group, from one pass. It says which groups it cannot vouch for.

Least squares for every window of rows. It says which windows it cannot vouch for.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .. import _thresholds
from .._data.dataset import Rows, Source
from .._data.groups import GroupSums, present_labels
from .._design.design import ProductDesign, Recipe, learn_design
from .._design.powers import Ladder
from .._design.variables import Survey
from .._kernels.batched import HAS_CONSTANT, UNSURE, Answers, Shape, group_sums, solve_sums, solve_windows
from .._kernels.dense import row_norms
from .._kernels.double_double import DD, Numbers, concatenate, rounded
from .._kernels.float64 import Array
from .._kernels.functions import written_out
from .._kernels.precise import apply_maps
from .._kernels.threads import ordered_map
from .._problem.matrix import NotFinite
from .._problem.moments import Block, scale_for
from .frame import Task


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


MOST_TERMS = 40  # With more, a fit of each group's own is quicker.


class Groups(NamedTuple):
    """The first axis of each array is for the groups. Any for the targets is the last."""

    labels: list[Any]
    counts: Array
    status: Array
    coef: Array
    roots: Array  # Standard errors for unit noise.
    residual_norms: Array
    total_norms: Array


def solve_groups(task: Task) -> Groups:
    shape = shape_of(task)

    def of_rows(rows: Rows) -> GroupSums:
        codes, labels, counts = present_labels(rows)
        block = task.block(rows, True)
        sums = group_sums(shape, *block.arrays(), codes, len(labels))
        if not np.isfinite(sums.hi).all():
            data_of(block)  # It raises, unless the sums merely overflow.
        return GroupSums(labels, counts, sums)

    found = GroupSums.over(task.source, of_rows, shape.size // 2 if task.design.plain else 2 * task.width)
    answers, factors = solve_sums(shape, found.sums)
    units, places = shape.frame[0, shape.columns :], np.arange(shape.columns + 1, shape.size)
    totals = found.sums[places * (places + 3) // 2]
    if shape.intercept:
        sums = found.sums[places * (places + 1) // 2]
        totals -= sums * sums / found.sums[0]
    return Groups(
        list(found.labels),
        found.counts,
        answers.status,
        to_user(task, shape, answers.coef).transpose(2, 0, 1) / units,
        _roots(task, shape, factors),
        np.sqrt(answers.squares.T) / units,
        np.sqrt(totals.hi.T) / units,
    )


def _roots(task: Task, shape: Shape, factors: Array) -> Array:
    """The norms of the rows of L⁻ᵀ D^−½, in the user's terms."""
    own, lower = (
        slice(not shape.intercept, shape.columns + 1),
        np.zeros((shape.size, shape.size, factors.shape[1])),
    )
    lower[np.tril_indices(shape.size)] = factors
    lower = lower[own, own]
    root = np.eye(len(lower))[..., None] / np.sqrt(
        np.where(lower.diagonal().T > 0, lower.diagonal().T, np.inf)
    )
    for p in reversed(range(len(lower))):
        root[p] -= np.einsum("ig,ikg->kg", lower[p + 1 :, p], root[p + 1 :])
    if shape.intercept:
        root[0] -= np.einsum("i,ikg->kg", shape.frame[1, : shape.columns], root[1:])
    return row_norms(to_user(task, shape, root).transpose(2, 0, 1).reshape(-1, len(root))).reshape(
        -1, len(root)
    )


_ROWS_FOR_POWERS = 2**9  # Powers are well scaled only near the range that their design is learned on.


class Windows(NamedTuple):
    """With a first axis for the row that each window ends at."""

    coef: Array
    residual_norms: Array
    status: Array


def solve_moving(task: Task, window: int, on_rows: Callable[[slice], Task]) -> Windows:
    """A `window` as long as the rows expands from the first. `on_rows` gives the task for some of them."""
    design, rows, targets = task.design, task.source.count, len(task.responses)
    found = Windows(np.empty((rows, len(design.names), targets)), np.empty((rows, targets)), np.empty(rows))
    has_powers = isinstance(design, ProductDesign) and any(
        isinstance(o, Ladder) and o.highest > 1 for o in design.owners
    )
    step, shared = (
        4 * window * ((_ROWS_FOR_POWERS if has_powers else _thresholds.WINDOW_ROWS) // (4 * window) + 1),
        shape_of(task),
    )

    @np.errstate(all="ignore")
    def fill(start: int) -> None:
        before = min(start, window)
        some, ends = slice(start - before, start + step), slice(start, start + step)
        own = on_rows(some) if has_powers else task
        shape, block = (
            shape_of(own) if has_powers else shared,
            own.block(task.source.take(some).block(), True),
        )
        answers: Answers = solve_windows(shape, data_of(block), window, before)
        units = shape.frame[0, shape.columns :]
        np.divide(to_user(own, shape, answers.coef).transpose(2, 0, 1), units, out=found.coef[ends])
        found.residual_norms[ends], found.status[ends] = np.sqrt(answers.squares.T) / units, answers.status

    for _ in ordered_map(fill, range(0, rows, step)):
        pass
    if isinstance(design, ProductDesign) and (
        has_powers or not design.intercept or max(map(len, design.products)) > 1
    ):
        # A constant stand-in is then no constant term of the user's.
        found.status[found.status == HAS_CONSTANT] = UNSURE
    return found
