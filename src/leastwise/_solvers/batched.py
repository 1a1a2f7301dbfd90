"""Least squares for every group, or every window, of the rows, from one pass in double-double.

`_kernels/batched.py` sums and solves them. This module puts a model frame into the form that it takes, and
its answers into the user's terms. Each answer has a status, and the caller refits those that are `UNSURE`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .. import _thresholds
from .._data.dataset import Dataset, Rows
from .._data.groups import GroupSums, present_labels
from .._design.design import ProductDesign, learn_design
from .._design.formula import TermList
from .._design.powers import ChebyshevBasis
from .._design.variables import VariableStats
from .._kernels.batched import HAS_CONSTANT, UNSURE, Answers, Shape, group_sums, solve_sums, solve_windows
from .._kernels.dense import row_norms, scale_for
from .._kernels.double_double import DD, Numbers, concatenate, rounded
from .._kernels.float64 import Array
from .._kernels.precise import apply_maps
from .._kernels.threads import ordered_map
from .._problem.frame import ModelFrame
from .._problem.matrix import NotFinite
from .._problem.moments import Block, written_out


def data_of(block: Block) -> Numbers:
    """The columns, targets and weights as one (count, rows) array."""
    data = concatenate([written_out(block.columns), block.targets, block.weights_or_ones()])
    if not np.isfinite(rounded(data)).all():
        raise NotFinite
    return data


def shape_of(frame: ModelFrame) -> Shape:
    """What the problems share. Shifts and scales are medians, on which one group's outlier has no effect."""
    design = frame.design

    def middles(block: Block) -> Array:
        values = rounded(data_of(block))[:-1]
        shifts = np.median(values, axis=1) * design.intercept
        spreads = np.median(abs(values - shifts[:, None]), axis=1)
        return np.array([shifts, np.where(spreads > 0, spreads, abs(values).max(axis=1))])

    shifts, spreads = frame.on_sample(middles)
    scales, columns = scale_for(spreads), len(design.names) - design.intercept
    transform = np.array([scales, shifts * scales, 0 * scales, 0 * scales])
    fixed = design.noise(np.zeros(columns))
    transform[2, :columns], transform[3, :columns] = (
        design.noise(np.ones(columns)) - fixed,
        fixed * scales[:columns],
    )
    return Shape(design.intercept, columns, frame.targets, transform)


def _in_users_terms(frame: ModelFrame, shape: Shape, coef: Numbers) -> Array:
    """From the coefficients of scaled columns, as (terms, ...), to the user's."""
    scales = np.append([1.0] * shape.intercept, shape.transform[0, : shape.columns])[:, None]
    hi = rounded(coef).reshape(len(scales), -1) * scales
    if maps := frame.design.to_user():
        hi = apply_maps(maps, DD(hi, DD.of(coef).lo.reshape(hi.shape) * scales)).hi
    return hi.reshape(coef.shape)


def on_own_rows(frame: ModelFrame, term_list: TermList, stats: VariableStats, dataset: Dataset) -> ModelFrame:
    """The frame of some of its rows, with their own ranges if that changes no coefficient's meaning."""
    if frame.design.plain or frame.design.ranged or frame.design.smooth_curves:
        return replace(frame, dataset=dataset)
    return replace(
        frame,
        dataset=dataset,
        design=learn_design(VariableStats(dataset, categories=stats.categories, partial=True), term_list),
    )


MOST_BATCHED_TERMS = 40  # With more, a fit of each group's own is quicker.


class GroupSolutions(NamedTuple):
    """The first axis of each array is for the groups. Any for the targets is the last."""

    labels: list[Any]
    counts: Array
    status: Array
    coef: Array
    roots: Array  # Standard errors for unit noise.
    residual_norms: Array
    total_norms: Array


def solve_groups(frame: ModelFrame) -> GroupSolutions:
    shape = shape_of(frame)

    def of_rows(rows: Rows) -> GroupSums:
        codes, labels, counts = present_labels(rows)
        block = frame.block(rows, True)
        sums = group_sums(shape, *block.arrays(), codes, len(labels))
        if not np.isfinite(sums.hi).all():
            data_of(block)  # It raises, unless the sums merely overflow.
        return GroupSums(labels, counts, sums)

    found = GroupSums.over(frame.dataset, of_rows, shape.size // 2 if frame.design.plain else 2 * frame.width)
    answers, factors = solve_sums(shape, found.sums)
    units, places = shape.transform[0, shape.columns :], np.arange(shape.columns + 1, shape.size)
    totals = found.sums[places * (places + 3) // 2]
    if shape.intercept:
        sums = found.sums[places * (places + 1) // 2]
        totals -= sums * sums / found.sums[0]
    return GroupSolutions(
        list(found.labels),
        found.counts,
        answers.status,
        _in_users_terms(frame, shape, answers.coef).transpose(2, 0, 1) / units,
        _roots(frame, shape, factors),
        np.sqrt(answers.squares.T) / units,
        np.sqrt(totals.hi.T) / units,
    )


def _roots(frame: ModelFrame, shape: Shape, factors: Array) -> Array:
    """Standard errors for unit noise, as (groups, terms): row norms of L⁻ᵀ·D^−½ in the user's terms."""
    terms, lower = (
        slice(not shape.intercept, shape.columns + 1),
        np.zeros((shape.size, shape.size, factors.shape[1])),
    )
    lower[np.tril_indices(shape.size)] = factors
    lower = lower[terms, terms]
    root = np.eye(len(lower))[..., None] / np.sqrt(
        np.where(lower.diagonal().T > 0, lower.diagonal().T, np.inf)
    )
    for p in reversed(range(len(lower))):
        root[p] -= np.einsum("ig,ikg->kg", lower[p + 1 :, p], root[p + 1 :])
    if shape.intercept:
        root[0] -= np.einsum("i,ikg->kg", shape.transform[1, : shape.columns], root[1:])
    return row_norms(_in_users_terms(frame, shape, root).transpose(2, 0, 1).reshape(-1, len(root))).reshape(
        -1, len(root)
    )


_ROWS_FOR_POWERS = 2**9  # Powers are well scaled only near the range that their design is learned on.


class WindowSolutions(NamedTuple):
    """With a first axis for the row that each window ends at."""

    coef: Array
    residual_norms: Array
    status: Array


def solve_moving(frame: ModelFrame, window: int, on_rows: Callable[[slice], ModelFrame]) -> WindowSolutions:
    """For the window that ends at each row. `on_rows` gives the frame of some rows.

    A `window` as long as the rows expands from the first.
    """
    design, rows, targets = frame.design, frame.dataset.count, frame.targets
    found = WindowSolutions(
        np.empty((rows, len(design.names), targets)), np.empty((rows, targets)), np.empty(rows)
    )
    has_powers = isinstance(design, ProductDesign) and any(
        isinstance(o, ChebyshevBasis) and o.highest > 1 for o in design.owners
    )
    step, shared = (
        4 * window * ((_ROWS_FOR_POWERS if has_powers else _thresholds.WINDOW_ROWS) // (4 * window) + 1),
        shape_of(frame),
    )

    @np.errstate(all="ignore")
    def fill(start: int) -> None:
        before = min(start, window)
        some, ends = slice(start - before, start + step), slice(start, start + step)
        local = on_rows(some) if has_powers else frame
        shape, block = (
            shape_of(local) if has_powers else shared,
            local.block(frame.dataset.take(some).block(), True),
        )
        answers: Answers = solve_windows(shape, data_of(block), window, before)
        units = shape.transform[0, shape.columns :]
        np.divide(_in_users_terms(local, shape, answers.coef).transpose(2, 0, 1), units, out=found.coef[ends])
        found.residual_norms[ends], found.status[ends] = np.sqrt(answers.squares.T) / units, answers.status

    for _ in ordered_map(fill, range(0, rows, step)):
        pass
    if isinstance(design, ProductDesign) and (
        has_powers or not design.intercept or max(map(len, design.products)) > 1
    ):
        # A constant working column is then no constant term of the user's.
        found.status[found.status == HAS_CONSTANT] = UNSURE
    return found
