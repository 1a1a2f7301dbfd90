"""Least squares for every moving window of a model frame, and the forecast of each for the rows after it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import _thresholds
from .._data.dataset import even_cuts
from .._data.windows import Windows
from .._design.design import ProductDesign
from .._design.powers import ChebyshevBasis
from .._kernels.batched_ldl import REDUNDANT
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .._kernels.threads import ordered_map
from .._kernels.windows import solve_windows
from .._problem.frame import ModelFrame
from .batched import BatchSolver, Estimates, Solutions, data_of, has_even_weights, shape_of, suits
from .dispatch import Estimator

_WINDOWS_FOR_POWERS = 2**9  # Powers are well scaled only near the range that their design is learned on.
_FEW_REFITS = 4


class WindowNumbers(NamedTuple):
    """Each has a last axis for the windows or, in `forecast`, for the rows."""

    coef: Array
    stderr: Array
    residual_sd: Array
    r_squared: Array
    undetermined: Array
    rows: Array
    forecast: Array


@dataclass(frozen=True)
class MovingFits:
    """The frame's rows are sorted and usable. `on_rows` gives the frame of some of them."""

    frame: ModelFrame
    estimator: Estimator
    windows: Windows
    on_rows: Callable[[slice], ModelFrame]
    found: WindowNumbers

    @staticmethod
    def blank(
        frame: ModelFrame, estimator: Estimator, windows: Windows, on_rows: Callable[[slice], ModelFrame]
    ) -> MovingFits:
        shape = len(frame.design.names), frame.targets, len(windows.ends)
        numbers: Any = (
            *np.empty((2, *shape)),
            *np.empty((2, *shape[1:])),
            np.zeros(shape[2], bool),
            windows.rows,
        )
        forecast = np.full((frame.targets, frame.dataset.count), np.nan)
        return MovingFits(frame, estimator, windows, on_rows, WindowNumbers._make([*numbers, forecast]))

    def enter(self, some: slice, estimates: Estimates) -> None:
        if (inflation := self.windows.inflation) is not None:
            estimates = estimates.reweighted(inflation[some])
        statistics = estimates.statistics(self.windows.rows[some], self.frame.response)
        for column, values in zip(self.found, statistics, strict=False):
            column[..., some] = values

    def next_rows(self, first: int, last: int) -> slice:
        """Those that the windows from `first` to `last` are followed by."""
        ends = self.windows.ends
        return slice(int(ends[first]), int(ends[min(last + 1, len(ends) - 1)]))

    def solve_together(self) -> Array:
        """It gives the windows that must be fitted alone."""
        windows, count = self.windows, len(self.windows.ends)
        if not (solver := self._solver(self.frame)):
            return np.flatnonzero(windows.is_full)
        length = int((windows.ends - windows.starts).max())
        # Four stretches of windows fill the lanes.
        step = (
            4
            * length
            * ((_WINDOWS_FOR_POWERS if self._has_powers else _thresholds.WINDOW_ROWS) // (4 * length) + 1)
        )
        # High powers need shorter pieces, and the first shows how short.
        while (
            self._has_powers
            and step > length
            and len(self._solve(slice(0, min(step, count)), solver, False)) > _FEW_REFITS
        ):
            step //= 2
        cuts = [slice(start, min(start + step, count)) for start in range(0, count, step)]
        return np.hstack(list(ordered_map(lambda some: self._solve(some, solver), cuts)))

    @property
    def _has_powers(self) -> bool:
        design = self.frame.design
        return isinstance(design, ProductDesign) and any(
            isinstance(owner, ChebyshevBasis) and owner.highest > 1 for owner in design.owners
        )

    def _solver(self, frame: ModelFrame) -> BatchSolver | None:
        problem = self.estimator.problem(frame.design, frame.response)
        is_even = has_even_weights(frame.response.weight_scale, self.frame.dataset.count)
        return (
            BatchSolver.of(frame.design, shape_of(frame), problem, is_even)
            if suits(self.estimator, frame.design)
            else None
        )

    @np.errstate(all="ignore")
    def _solve(self, some: slice, shared: BatchSolver, may_split: bool = True) -> Array:
        windows, after = self.windows, self.next_rows(some.start, some.stop - 1)
        rows = slice(first := int(windows.starts[some.start]), after.stop)
        frame = self.on_rows(rows) if self._has_powers else self.frame
        solver = (self._solver(frame) if self._has_powers else shared) or shared
        table = self.frame.dataset.take(rows).block()
        block = frame.block(table, True)
        data, shape, ends = data_of(block), solver.shape, windows.ends[some] - first
        answers = solve_windows(
            shape,
            solver.system,
            data,
            windows.starts[some] - first,
            ends,
            windows.clock[rows],
            windows.halflife,
        )
        solutions = Solutions(solver, answers, solver.shared_targets[: shape.targets])
        unsure = np.flatnonzero(~solutions.is_sure & windows.is_full[some]) + some.start
        own_rows = ends[0] - (windows.starts[some.start] - first)
        if (
            may_split
            and self._has_powers
            and len(unsure) > _FEW_REFITS
            and rows.stop - first > 1.5 * own_rows
        ):
            parts = even_cuts(len(ends), -(-len(ends) // 4))
            return np.hstack(
                [
                    self._solve(slice(some.start + one.start, some.start + one.stop), shared)
                    for one in parts
                    if one.stop > one.start
                ]
            )
        self.enter(some, solutions.estimates())
        self.found.undetermined[some] = answers.status == REDUNDANT
        later = slice(after.start - first, None)
        picks = np.arange(len(ends)).repeat(np.diff(ends, append=after.stop - first))
        values, open_rows = solutions.predicted(picks, data[: shape.columns, later])
        values[open_rows] = np.nan
        if frame.design.offset:
            values -= rounded(frame.design.less_offset(np.zeros((1, len(values))), table.x.take(later))).T
        self.found.forecast[:, after] = values.T
        return unsure

    def finished(self) -> WindowNumbers:
        """With NaN for the windows that are not full, and for the rows that no full one comes before."""
        windows, found = self.windows, self.found
        (short,) = (~windows.is_full).nonzero()
        for column in found[:4]:
            column[..., short] = np.nan
        found.undetermined[short] = False
        is_blind = ~(windows.follows[1:] & windows.is_full[:-1])
        is_blind = (
            is_blind
            if len(windows.ends) == found.forecast.shape[1]
            else is_blind.repeat(np.diff(windows.ends))
        )
        found.forecast[:, windows.ends[0] + np.flatnonzero(is_blind)] = np.nan
        return found
