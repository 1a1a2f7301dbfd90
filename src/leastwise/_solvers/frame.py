"""What was fitted, as far as a `Fit` tells of it. It may have been rows, or only their sums.

Rows and a design, as the numeric problem that a solver sees.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from .. import _thresholds
from .._data.dataset import DROP_ADVICE, Rows, Source, check_finite
from .._data.gpu import OnOneDevice
from .._data.table import Table
from .._design.design import Design
from .._design.expression import Expression, Name
from .._design.variables import check_defined, rows_of
from .._errors import InputError
from .._kernels.device import device_of
from .._kernels.double_double import DD, Numbers, rounded
from .._kernels.float64 import Array
from .._kernels.functions import Columns
from .._kernels.gram import limits_of, widest
from .._kernels.threads import kept_threads
from .._problem.constraints import Constraint
from .._problem.losses import Criterion, Quantile, RowLoss
from .._problem.matrix import Among, NotFinite, OfBlock, Problem, Reduce
from .._problem.moments import Block, Extent, Scaling, joined, scale_for
from .._problem.penalties import Penalty
from .._solvers.direct import MOST_RANK, Solver
from .._solvers.dispatch import SGD
from .._solvers.solution import Solution

if TYPE_CHECKING:
    from .._solvers.sgd import Descender


class Weighing(NamedTuple):
    root: float  # A power of two near the square root of the largest weight. Dividing by it avoids overflow.
    logs: float  # The sum of the weights' logarithms, for the likelihood.

    @staticmethod
    def of(source: Source) -> Weighing:
        if source.rows.weights is None:
            return Weighing(1.0, 0.0)

        def of_rows(rows: Rows) -> Weighing:
            values = rounded(rows.weights.numbers())  # type: ignore[union-attr]
            root = 1 / float(values.min()) if source.sigma else math.sqrt(values.max())
            return Weighing(root, float(np.log(values).sum()) * (-2 if source.sigma else 1))

        root, logs = source.reduce(of_rows, merge=Weighing.joined)
        return Weighing(float(1 / scale_for(root)), logs)

    def joined(self, other: Weighing) -> Weighing:
        return Weighing(max(self.root, other.root), self.logs + other.logs)


class Subject(NamedTuple):
    design: Design
    responses: tuple[Expression, ...]
    single: bool
    weighting: Literal["none", "weights", "sigma"]
    weighing: Weighing
    limits: Callable[[], Array]  # Of a plain design's columns. Like the next, it may take a pass.
    dropped: Callable[[int], int]  # The rows that lack a value, given how many were used.
    weight_rule: Expression | None = None
    loss: Criterion | None = None
    sgd: SGD | None = None
    origin: str = ""


_MOST_DENSE_CELLS = 2**25
_MOST_TERMS_TO_START = 300  # Up to here, descent takes its robust start from the direct solver.


@dataclass(frozen=True)
class Task:
    source: Source
    design: Design
    responses: tuple[Expression, ...]
    single: bool
    weighing: Weighing
    loss: Criterion | None = None
    sgd: SGD | None = None
    weight_rule: Expression | None = None
    repeats: bool = False  # Whether a loss takes the weights as repeated rows.

    def __post_init__(self) -> None:
        if (other := self.loss or self.sgd) and isinstance(self.source, OnOneDevice):
            raise InputError(f"{other!r} does not run on a GPU. Move the arrays to the CPU.")

    @property
    def weighting(self) -> Literal["none", "weights", "sigma"]:
        return "none" if self.source.rows.weights is None else "sigma" if self.source.sigma else "weights"

    @property
    def root_weight(self) -> float:
        return self.weighing.root

    @property
    def row_loss(self) -> RowLoss | None:
        """The loss sees r·√w, except that a quantile's `weights` multiply it, as those of R's `rq` do."""
        multiplied = self.repeats or (isinstance(self.loss, Quantile) and self.weighting == "weights")
        root = 0 if multiplied or self.weighting == "none" else self.root_weight
        return (
            RowLoss(self.loss, root, self.repeats * self.root_weight * self.root_weight)
            if self.loss
            else None
        )

    @property
    def subject(self) -> Subject:
        source = self.source
        model = self.design, self.responses, self.single, self.weighting, self.weighing
        return Subject(
            *model, self._limits, source.dropped, self.weight_rule, self.loss, self.sgd, source.origin
        )

    def _limits(self) -> Array:
        def of_rows(rows: Rows) -> Array:
            return rows.x.sparse.limits() if rows.x.sparse else limits_of(rounded(rows.x.numbers()))

        return self.source.reduce(of_rows, merge=widest, held=self.source.width)

    def block(self, rows: Rows, precise: bool, sparse: bool = False) -> Block:
        if self.responses == tuple(map(Name, rows.y.names)):
            targets = rows.y.numbers()
        else:
            targets = rows_of(self.responses, rows.y)
        columns: Columns
        if sparse or (rows.x.sparse and self._stays_sparse):
            columns = self.design.sparse_columns(rows.x, precise)
        else:
            columns = self.design.columns(rows.x, True) if precise else self.design.quick_columns(rows.x)
        if (device := device_of(targets)) and isinstance(columns, np.ndarray):  # The model is a constant.
            columns = device.like(device.brought(columns))
        return Block(columns, targets, None if rows.weights is None else self._weights(rows.weights, precise))

    def weights(self, rows: Rows) -> Array:
        """As a block of these rows has them."""
        return (
            np.ones(rows.x.rows) if rows.weights is None else rounded(self._weights(rows.weights, False))[0]
        )

    def _weights(self, table: Table, precise: bool) -> Numbers:
        given = table.numbers()
        if not self.source.sigma:
            return given / self.root_weight / self.root_weight
        roots = 1 / ((DD.of(given) if precise else given) * self.root_weight)
        return roots * roots

    @property
    def wide(self) -> bool:
        return len(self.design.names) > self.source.count

    @property
    def iterates(self) -> bool:
        return bool(self.loss or self.sgd)

    @cached_property
    def solver(self) -> Solver:
        """The direct one, for the squared loss."""
        return Solver(self.problem(), self.design, self.wide)

    @cached_property
    def descender(self) -> Descender:
        from .._solvers.sgd import Descender
        from .._solvers.sgd_objective import Standard

        assert self.sgd
        task = replace(self, source=self.source.only_usable())
        source = task.source
        reduce = task._reduce(source.width)
        if source.in_memory and source.count * self.width <= _thresholds.SMALL_CELLS // 4:
            reduce = Reduce.held(joined([task.block(source.block(), False)]))
        rows, loss = Standard.of(reduce, task.probe, self.design, self.weighting != "none"), self.row_loss
        return Descender(rows, loss and loss.on(rows.weight / rows.rows), self.sgd)

    def probe(self, function: OfBlock) -> Any:
        return self.source.probe(lambda rows: function(self.block(rows, False)))

    def solve(self, penalty: Penalty | None, constraint: Constraint | None) -> Solution:
        if not self.iterates:
            return self.solver.solve(penalty, constraint)
        from .._solvers.robust import resistant_starts, solve_robust

        with kept_threads():
            if (loss := self.row_loss) and not self.sgd:
                return solve_robust(self.solver, loss, penalty, constraint)
            from .._solvers.sgd_objective import check_supported

            check_supported(constraint, self.loss)
            descender, starts = self.descender, None
            if loss and loss.criterion.resistant and len(self.design.names) <= _MOST_TERMS_TO_START:
                starts = resistant_starts(self.solver, loss, penalty, constraint)
            return descender.solve(penalty, constraint, starts)

    def problem(self) -> Problem:
        source, design = self.source, self.design
        rows, terms = source.count, len(design.names)
        if min(rows, terms) > MOST_RANK:
            raise InputError(
                f"{terms:,} terms on {rows:,} rows is too many: one of them must be at most {MOST_RANK:,}. "
                f"solver=SGD() has no such limit."
            )
        if self.wide and source.in_memory and source.rows.x.sparse and rows * terms > _MOST_DENSE_CELLS:
            raise InputError(
                f"With more terms than rows, the direct solver would make this {rows:,} × {terms:,} sparse "
                f"matrix dense. Use solver=SGD() with a Ridge."
            )
        small = rows * (terms + len(self.responses) - 1) <= _thresholds.SMALL_CELLS
        if (small and source.in_memory) or self.wide:
            block = self.block(source.block(), True)
            return Problem.of_block(block, design.intercept, small, not design.plain)
        scaling = Scaling.of(self.probe(Extent.of), design.intercept, len(self.responses))
        weighted, sparse = self.weighting != "none", self._sparse_reduce()
        return Problem(
            self._reduce(terms), scaling, small, weighted, design.roundings, self.probe, sparse=sparse
        )

    def _sparse_reduce(self) -> Reduce | None:
        entries = self.source.probe(lambda rows: self.design.entries(rows.x))
        held = 4 * (entries + len(self.responses))
        return self._over_blocks(1, held, held, sparse=True) if entries else None

    def _reduce(self, read: int) -> Reduce:
        """Over blocks whose size suits a function that reads so many values of each row."""
        quick_width = (
            0 if self._stays_sparse else self.source.probe(lambda rows: self.design.quick_width(rows.x))
        )
        return self._over_blocks(read, quick_width, 2 * self.width)

    def _over_blocks(self, read: int, quick_held: int, precise_held: int, sparse: bool = False) -> Reduce:
        def run(function: OfBlock, precise: bool, holds: int, rows: Among) -> Any:
            held = (precise_held if precise else quick_held) + holds
            return self.source.reduce(
                lambda some: function(self.block(some, precise, sparse)), read, held, among=rows
            )

        return Reduce(run)

    @property
    def width(self) -> int:
        """About how many values a block holds for each row."""
        return self.source.width if self._stays_sparse else self.design.width

    @property
    def _stays_sparse(self) -> bool:
        return bool(self.sgd and self.design.plain and self.source.in_memory and self.source.rows.x.sparse)

    @contextmanager
    def naming_bad_values(self) -> Iterator[None]:
        """If a solver meets NaN or infinity, find out where."""
        try:
            yield
            return
        except NotFinite:
            pass

        def check(rows: Rows) -> int:
            self.design.check(rows.x, DROP_ADVICE)
            check_finite(rows.y, DROP_ADVICE)
            for response in self.responses:
                check_defined(response, rows.y)
            return 0

        try:
            self.source.reduce(check, held=self.source.width)
        except InputError as error:
            raise error from None
        raise InputError(
            "Some values, or their products, are beyond the range of float64. Change their units."
        ) from None
