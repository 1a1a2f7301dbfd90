"""The model frame: a dataset, its design and its response, which together make the model matrix."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from .. import _thresholds
from .._data.cubes import Axis
from .._data.dataset import DROP_ADVICE, Dataset, Rows, check_finite
from .._data.table import Table
from .._design.design import Design, ProductDesign
from .._design.expression import Expression, Name, label
from .._design.variables import check_defined, rows_of
from .._errors import InputError
from .._kernels.dense import scale_for
from .._kernels.double_double import DD, Numbers, device_of, rounded
from .._kernels.float64 import Array
from .._kernels.gram import limits_of, widest
from .absorption import Absorption
from .losses import BaseLoss, Quantile, RowLoss
from .matrix import Among, MapReduce, ModelMatrix, NotFinite, OfBlock
from .moments import Block, Columns, Extent, Scaling, written_out

MOST_BORDER = 256  # Columns beside a band. Beyond it, LAPACK's dense factor is the quicker.
MOST_RANK = 12_000  # The direct solver holds about ten square matrices of this size.
_MOST_DENSE_CELLS = 2**25
_MOST_BANDED_TARGETS = 32  # Band moments also hold the products of the targets with each other.

Weighting = Literal["none", "weights", "sigma"]


class WeightScale(NamedTuple):
    """Blocks hold w / root², which is at most about 1 so that no sum overflows, times any counts."""

    root: float = 1.0  # A power of two near the square root of the largest weight.
    logs: float = 0.0  # Σ log w, for the likelihood.

    @staticmethod
    def of(dataset: Dataset) -> WeightScale:
        """It takes a pass over the weights."""

        def of_rows(rows: Rows) -> WeightScale:
            values = rounded(rows.weights.numbers())  # type: ignore[union-attr]
            root = 1 / float(values.min()) if dataset.sigma else math.sqrt(values.max())
            logs = np.log(values) if rows.counts is None else np.log(values) * rows.copies()
            return WeightScale(root, float(logs.sum()) * (-2 if dataset.sigma else 1))

        root, logs = dataset.reduce(of_rows, merge=WeightScale.joined)
        return WeightScale(float(1 / scale_for(root)), logs)

    def joined(self, other: WeightScale) -> WeightScale:
        return WeightScale(max(self.root, other.root), self.logs + other.logs)

    def inequality(self, total: float, rows: int) -> float:
        """log(mean / geometric mean) of weights that sum to `total` in blocks.

        It is 0 only if they are equal.
        """
        return math.log(total / rows) + 2 * math.log(self.root) - self.logs / rows


class Response(NamedTuple):
    """The left side of a model, and how its rows are weighted."""

    expressions: tuple[Expression, ...]  # One for each target.
    single: bool  # Whether y was 1-D, so that results have no axis for the targets.
    weighting: Weighting = "none"
    weight_rule: Expression | None = None  # What gives the weights or sigmas, if they were no array.
    weight_scale: WeightScale = WeightScale()
    counts: str | bool = False  # Whether the rows had counts: the name of their column, if they had one.
    # If these targets are fitted apart from others: the whole left side, and their places in it.
    among: tuple[Expression, ...] = ()
    places: tuple[int, ...] = ()
    axes: tuple[Axis, ...] = ()  # Of the whole left side, if it has several, or one with coordinates.

    @property
    def names(self) -> list[str]:
        return list(map(label, self.expressions))

    @property
    def whole(self) -> tuple[Expression, ...]:
        return self.among or self.expressions

    def of_targets(self, targets: Iterable[int]) -> Response:
        """For some of its targets."""
        places = tuple(self.places[k] if self.among else int(k) for k in targets)
        expressions = tuple(self.whole[place] for place in places)
        return self._replace(expressions=expressions, single=False, among=self.whole, places=places)

    def shaped(self, values: Array) -> Array:
        """With the last axis, that of the targets, as y had it: none, one or several."""
        if self.axes[1:] and not self.among and values.shape[-1] == len(self.expressions):
            return values.reshape(*values.shape[:-1], *(len(axis.labels) for axis in self.axes))
        return values[..., 0] if self.single else values

    def scaled_for(self, dataset: Dataset) -> Response:
        """With the scale of these rows' weights."""
        return self if self.weighting == "none" else self._replace(weight_scale=WeightScale.of(dataset))

    def values(self, rows: Rows) -> Numbers:
        """(targets, rows)"""
        as_stored = self.expressions == tuple(map(Name, rows.y.names))
        return rows.y.numbers() if as_stored else rows_of(self.expressions, rows.y)

    def weights(self, rows: Rows, precise: bool) -> Numbers | None:
        """(1, rows), as a block holds them."""
        counts = None if rows.counts is None else rows.counts.numbers()
        if rows.weights is None:
            return counts
        given, root = rows.weights.numbers(), self.weight_scale.root
        given = DD.of(given) if precise and (self.weighting == "sigma" or rows.counts) else given
        if self.weighting == "sigma":
            roots = 1 / (given * root)
            weights = roots * roots
        else:
            weights = given / root / root
        return weights if counts is None else weights * counts

    def row_loss(self, loss: BaseLoss) -> RowLoss:
        """The loss sees r·√w, except that a quantile's `weights` multiply it, as those of R's `rq` do.

        Beside weights, counts must have become repeated rows, since a block holds only their product.
        """
        if self.weighting == "none":
            return RowLoss(loss, counted=bool(self.counts))
        multiplied = isinstance(loss, Quantile) and self.weighting == "weights"
        return RowLoss(loss, 0 if multiplied else self.weight_scale.root)


@dataclass(frozen=True)
class ModelFrame:
    dataset: Dataset
    design: Design
    response: Response
    keep_sparse: bool = False  # Whether every block of a sparse x stays sparse, as SGD and screening need.
    absorption: Absorption | None = None  # What absorbed categories take off each block.

    def absorbing(self, leverages: bool = False) -> ModelFrame:
        """With the effects of any absorbed categories found from its rows."""
        if not self.design.absorbed:
            return self
        if self.dataset.rows.x.devices:
            raise InputError("Categories are not absorbed on a GPU. Move the arrays to the CPU.")
        with self.naming_bad_values():
            found = Absorption.of(self.dataset, self.design, replace(self, absorption=None).block, leverages)
        return replace(self, absorption=found)

    @property
    def targets(self) -> int:
        return len(self.response.expressions)

    @property
    def weighted(self) -> bool:
        return self.response.weighting != "none" or self.dataset.counted

    @property
    def wide(self) -> bool:
        """Whether there are more terms than rows."""
        return len(self.design.names) > self.dataset.count

    @property
    def screened(self) -> bool:
        """Whether it is held as one sparse block, since its moments would be far larger than its entries."""
        return self._stays_sparse and len(self.design.names) > _thresholds.SCREENED_TERMS

    @property
    def width(self) -> int:
        """About how many values a block holds for each row."""
        return self.dataset.width if self._stays_sparse else self.design.width

    @property
    def _stays_sparse(self) -> bool:
        dataset = self.dataset
        return bool(self.keep_sparse and self.design.plain and dataset.in_memory and dataset.rows.x.sparse)

    def block(self, rows: Rows, precise: bool, sparse: bool = False) -> Block:
        """Some rows as numbers. If `precise`, computed columns are right to 32 digits."""
        targets = self.explained(rows)
        columns: Columns
        if sparse or (rows.x.sparse and self._stays_sparse):
            columns = self.design.sparse_columns(rows.x, precise)
        else:
            columns = self.design.columns(rows.x, True) if precise else self.design.quick_columns(rows.x)
        if (device := device_of(targets)) and isinstance(columns, np.ndarray):  # The model is a constant.
            columns = device.array(columns)
        block = Block(columns, targets, self.response.weights(rows, precise))
        return self.absorption.within(block, rows.x, precise) if self.absorption else block

    def columns(self, rows: Rows, precise: bool) -> Numbers:
        """Those of a block, written out."""
        return (
            written_out(self.block(rows, precise).columns)
            if self.absorption
            else self.design.columns(rows.x, precise)
        )

    def explained(self, rows: Rows) -> Numbers:
        """The targets less any offset."""
        return self.design.less_offset(self.response.values(rows), rows.x)

    def weights(self, rows: Rows) -> Array:
        """(rows,), as a block of these rows has them."""
        weights = self.response.weights(rows, False)
        return np.ones(rows.x.rows) if weights is None else rounded(weights)[0]

    def on_sample(self, function: OfBlock) -> Any:
        return self.dataset.on_sample(lambda rows: function(self.block(rows, False)))

    def model_matrix(self) -> ModelMatrix:
        """For the direct solver."""
        matrix = self._matrix()
        if self.absorption:
            # A column is rounded before its effects come off.
            roundings = 1 + cast(Array, matrix.roundings) / self.absorption.shares
            return replace(matrix, roundings=roundings, observations=self.observations - self.absorption.rank)
        return replace(matrix, observations=self.observations) if self.dataset.counted else matrix

    @cached_property
    def observations(self) -> float:
        return self.dataset.total_count() if self.dataset.counted else self.dataset.only_usable().count

    def _matrix(self) -> ModelMatrix:
        """A small or wide one is held as one block, and any other is read in passes."""
        dataset, design = self.dataset, self.design
        rows, terms = dataset.count, len(design.names)
        if self.screened:
            block = self.block(dataset.block(), True)
            return ModelMatrix.holding(
                block, self._unshifted(self._extent_of_targets(dataset.block())), False, False
            )
        border = (
            terms - len(design.layout.lead)
            if terms > MOST_RANK and isinstance(design, ProductDesign)
            else terms
        )
        if min(rows, terms) > MOST_RANK and (border > MOST_BORDER or terms > rows):
            raise InputError(
                f"{terms:,} terms on {rows:,} rows is too many: one of them must be at most {MOST_RANK:,}. "
                f"solver=SGD() has no such limit, nor has a Lasso on a sparse matrix, nor a category that is "
                f"absorbed, as in 'y ~ x | g'."
            )
        if terms > rows and dataset.in_memory and dataset.rows.x.sparse and rows * terms > _MOST_DENSE_CELLS:
            raise InputError(
                f"With more terms than rows, the direct solver would make this {rows:,} × {terms:,} sparse "
                f"matrix dense. Use a Lasso, or solver=SGD() with a Ridge."
            )
        # A strength that the data choose is known to a few digits, so the last one is worth no passes.
        small = rows * (terms + self.targets - 1) <= _thresholds.SMALL_CELLS and not design.smooth_curves
        held_whole = terms > rows or (small and dataset.in_memory)
        entries = 0 if held_whole and design.plain else dataset.on_sample(lambda some: design.entries(some.x))
        bands = self._band_passes(entries, small)
        if held_whole and (terms > rows or not bands):
            block = self.block(dataset.block(), True)
            return replace(
                ModelMatrix.of_block(block, design.intercept, small, not design.plain), bands=bands
            )
        if bands:  # Columns of size 1 that are mostly zero need no shift.
            scaling = self._unshifted(dataset.on_sample(self._extent_of_targets))
            passes = self._passes(terms, design.width, 2 * design.width)
            return ModelMatrix(
                passes, scaling, small, self.weighted, design.roundings, self.on_sample, bands=bands
            )
        scaling = Scaling.of(self.on_sample(Extent.of), design.intercept, self.targets)
        held = 4 * (entries + self.targets)
        sparse = self._passes(1, held, held, partial(self.block, sparse=True)) if entries else None
        return ModelMatrix(
            self.passes(terms), scaling, small, self.weighted, design.roundings, self.on_sample, sparse=sparse
        )

    def _unshifted(self, extent_of_targets: Extent) -> Scaling:
        """A scaling that leaves the terms as they are."""
        of_targets = Scaling.of(extent_of_targets, self.design.intercept, self.targets)
        scaling = replace(Scaling.identity(len(self.design.names), 0), intercept=self.design.intercept)
        return scaling.with_targets(of_targets.shift[of_targets.terms :], of_targets.target_scale)

    def _extent_of_targets(self, rows: Rows) -> Extent:
        targets = self.explained(rows)
        return Extent.of(Block(np.empty((0, rows.x.rows)), targets, self.response.weights(rows, False)))

    def _band_passes(self, entries: int, small: bool) -> MapReduce | None:
        """If the design has smooth terms, or is so sparse and so large that bands are the quicker."""
        design = self.design
        if (
            not isinstance(design, ProductDesign)
            or self.targets > _MOST_BANDED_TARGETS
            or self.dataset.rows.x.devices
            or design.absorbed
        ):
            return None
        if not (design.smooths or (entries and (not small or len(design.names) > _thresholds.BANDED_TERMS))):
            return None

        def block(rows: Rows, precise: bool) -> Block:
            columns = design.layout.bands(rows.x, precise)
            return Block(columns, self.explained(rows), self.response.weights(rows, precise))

        held = design.layout.entries + self.targets + 3
        return self._passes(1, held, 3 * held, block)

    def passes(self, read: int) -> MapReduce:
        """Over blocks whose size suits a function that reads so many values of each row."""
        if self._stays_sparse:
            return self._passes(read, 0, 2 * self.width)
        quick_width = self.dataset.on_sample(lambda rows: self.design.quick_width(rows.x))
        return self._passes(read, quick_width, 2 * self.width)

    def _passes(
        self,
        read: int,
        quick_held: int,
        precise_held: int,
        block: Callable[[Rows, bool], Block] | None = None,
    ) -> MapReduce:
        def run(function: OfBlock, precise: bool, holds: int, rows: Among) -> Any:
            held, of_rows = (precise_held if precise else quick_held) + holds, block or self.block
            return self.dataset.reduce(lambda some: function(of_rows(some, precise)), read, held, among=rows)

        return MapReduce(run)

    def limits(self) -> Array:
        """The lowest and highest value of each input of a plain design, by a pass."""

        def of_rows(rows: Rows) -> Array:
            return rows.x.sparse.limits() if rows.x.sparse else limits_of(rounded(rows.x.numbers()))

        return self.dataset.reduce(of_rows, merge=widest, held=self.dataset.width)

    def naming_bad_values(self) -> AbstractContextManager[None]:
        return naming_bad_values(self.dataset, self.response, self.design.check)


@contextmanager
def naming_bad_values(
    dataset: Dataset, response: Response, check_inputs: Callable[[Table, str], None] = check_finite
) -> Iterator[None]:
    """If a solver inside this meets NaN or infinity, find the row, and raise an error that names it."""
    try:
        yield
        return
    except NotFinite:
        pass

    def check(rows: Rows) -> int:
        check_inputs(rows.x, DROP_ADVICE)
        check_finite(rows.y, DROP_ADVICE)
        for expression in response.expressions:
            check_defined(expression, rows.y)
        return 0

    try:
        dataset.reduce(check, held=dataset.width)
    except InputError as error:
        raise error from None
    raise InputError(
        "Some values, or their products, are beyond the range of float64. Change their units."
    ) from None
