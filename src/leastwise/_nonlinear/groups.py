"""The unknowns of many small groups, by one search in which each group is a row of a panel."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._data.dataset import Rows
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .._kernels.householder import Triangles, back_substituted
from .._kernels.precise import apply_maps
from .._kernels.threads import kept_threads
from .._problem.frame import ModelFrame
from .marquardt import Descent, Minima
from .projection import Held, Panel
from .search import Search, firsts, followed_down
from .separable import Separable
from .verdict import doubts, failure, on_bound

_MOST_INFLATION = 1e5  # Of rounding errors. Beyond it a group needs the refinement of a fit of its own.


class GroupEstimates(NamedTuple):
    """For one target. The first axis of each array is for the groups."""

    places: Array  # Of the groups that it has answers for.
    coef: Array
    roots: Array  # Standard errors for unit noise.
    residual_norms: Array
    total_norms: Array
    problems: dict[int, str]  # By place, also of groups that have no answer.


def estimates_by_group(
    model: Separable, frame: ModelFrame, rows: Rows, codes: Array
) -> Iterator[GroupEstimates]:
    """For rows in memory, each with its group's place or −1. Groups of like size are searched together.

    A group whose terms are nearly dependent is left out.
    """
    panel, sizes = Panel.of(model, frame, frame.response.weight_scale.root, rows), np.bincount(codes + 1)
    order, starts = codes.argsort(kind="stable"), sizes.cumsum()[:-1]
    counts = np.bincount(codes + 1, rows.copies())[1:] if rows.counts else sizes[1:]
    classes = np.ceil(np.log(np.maximum(sizes := sizes[1:], 8)) / np.log(1.5)) * (sizes > 0)
    for places in (np.flatnonzero(classes == own) for own in np.unique(classes[classes > 0])):
        steps, last = np.arange(sizes[places].max()), sizes[places, None] - 1
        some = panel.in_groups(order[starts[places, None] + np.minimum(steps, last)], steps <= last)
        freedom = np.maximum(counts[places] - len(model.design.names) - len(model.names), 1)
        with kept_threads():
            yield _estimates(Held(model, freedom, [some]), places)


def _estimates(objective: Held, places: Array) -> GroupEstimates:
    model, found = objective.model, Search(objective, True).run()
    minima = followed_down(found.minima, objective, Descent(objective.local), True, True)
    best = minima.take(firsts(minima))
    coef, roots, squares, regular = _linearised(objective, best)
    held, counts = on_bound(model, best.theta).any(axis=1), np.bincount(minima.group, minlength=len(places))
    roots[held] = np.nan

    problems, ends = {}, counts.cumsum()
    doubtful = (counts != 1) | found.flat.any(axis=1)
    doubtful[best.group[held | ~best.converged]] = True
    for group in np.flatnonzero(doubtful).tolist():
        own = minima.take(np.arange(ends[group] - counts[group], ends[group]))
        if why := failure(model, own):
            regular &= best.group != group
        elif not regular[best.group.searchsorted(group)]:
            continue
        if why := why or " ".join(doubts(model, own, found.flat[group], np.zeros(len(model.names), bool))):
            problems[int(places[group])] = why
    totals = _total_norms(objective.panels[0], model)[best.group]
    numbers: Any = (values[regular] for values in (places[best.group], coef, roots, np.sqrt(squares), totals))
    return GroupEstimates(*numbers, problems)  # type: ignore[call-arg]


def _linearised(objective: Held, best: Minima) -> tuple[Array, Array, Array, Array]:
    """The user's coefficients and the unknowns, their roots, the squares, and whether those are accurate."""
    model, count = objective.model, len(best.group)
    (projection,) = objective.projections(best.theta, best.group)
    linear, width = projection.linear, projection.linear + len(model.names)
    coef = projection.coef()
    tangents = projection.tangents(coef[:, projection.first_moving :])[:, 0]
    jacobian = np.dstack([projection.triangles.factors[..., :linear], tangents])
    factors = Triangles.of(jacobian.transpose(2, 0, 1), width).factors
    inverse = back_substituted(factors, np.broadcast_to(np.eye(width), factors.shape))
    inflation = np.linalg.norm(inverse, axis=2) * np.linalg.norm(factors, axis=1)
    regular = factors.diagonal(axis1=1, axis2=2).all(axis=1) & (inflation.max(axis=1) < _MOST_INFLATION)

    both, fixed = np.dstack([np.hstack([coef, best.theta[..., None]]), inverse]), len(model.fixed_places)
    if fixed and count:
        mapped = apply_maps(
            model.fixed.to_user(), np.nan_to_num(both[:, :fixed]).swapaxes(0, 1).reshape(fixed, -1)
        )
        both[:, :fixed] = rounded(mapped).reshape(fixed, count, -1).swapaxes(0, 1)
    both = both[:, np.argsort([*model.fixed_places, *model.moving, *range(linear, width)])]
    return both[..., 0], np.linalg.norm(both[..., 1:], axis=2), projection.squares, regular


def _total_norms(panel: Panel, model: Separable) -> Array:
    y, offset = panel.targets[0], model.design.offset
    if offset in model.program.inputs:
        y = y - panel.inputs[model.program.inputs.index(offset)]
    values = np.array([np.full(y.shape, float(model.design.intercept)), y])
    return np.sqrt(Triangles.of(values if panel.roots is None else values * panel.roots, 1).squares[:, 0])
