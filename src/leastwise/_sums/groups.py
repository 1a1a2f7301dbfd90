"""Least squares for every group, from one pass. It says which groups it cannot vouch for."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._model.task import Task
from .._numerics.batched import Shape, solve_sums
from .._numerics.dense import row_norms
from .._numerics.group_sums import group_sums
from .._numerics.jit import Array
from .._sources.groups import GroupSums, present_labels
from .._sources.rows import Rows
from .batch import data_of, shape_of, to_user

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
        sums = group_sums(shape, block, codes, len(labels))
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
