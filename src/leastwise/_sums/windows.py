"""Least squares for every window of rows. It says which windows it cannot vouch for."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._design.design import ProductDesign
from .._design.powers import Ladder
from .._model.task import Task
from .._numerics.batched import HAS_CONSTANT, UNSURE, Answers, solve_windows
from .._numerics.jit import Array
from .._sources.threads import ordered_map
from .batch import data_of, shape_of, to_user

_ROWS_AT_ONCE = 2**14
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
        4 * window * ((_ROWS_FOR_POWERS if has_powers else _ROWS_AT_ONCE) // (4 * window) + 1),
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
