"""Absorbing categories: taking their effects out of every column and target (Frisch and Waugh, 1933).

For the indicators D of all the levels, E solves DᵀWD·E = DᵀW·[A Y], by `level_system.py`. Least squares on

    [Ã Ỹ] = [A Y] − D·E

has the slopes and the residuals of the whole model, under any penalty on the slopes, and the effects are
then E_Y − E_A·β. Blocks are made so as they are read, so no solver knows of it, and no row is kept.

Whatever error E has lies in the span of D, to which the true Ã and Ỹ are orthogonal. So an error of a share δ
of the columns moves the slopes only by δ². Where the effects explain nearly all of a column, and in any small
problem, E is refined by a second pass, and kept in double-double.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple, cast

import numpy as np

from .. import _thresholds
from .._data.dataset import Dataset, Rows
from .._data.table import Table
from .._design.design import Design
from .._design.variables import Variable
from .._errors import InputError, listing
from .._kernels.double_double import DD, Numbers, ones, rounded
from .._kernels.float64 import Array
from .._kernels.levels import add_by_level, less_effects
from .level_system import Cells, LevelSystem
from .matrix import NotFinite
from .moments import Block, written_out

_LEAST_LEFT = 0.03  # Of a column's length. With less, the first pass has too few digits of what is left.
_NOTHING = 1e-22  # Of a column's length.
_MOST_REFINEMENTS = 3
_NO_WEIGHTS = np.empty(0)

Blocks = Callable[[Rows, bool], Block]


class Numbering(NamedTuple):
    """The levels of all the absorbed categories in one sequence, those of the largest first."""

    categories: tuple[Variable, ...]
    ends: list[int]

    @staticmethod
    def of(design: Design) -> Numbering:
        categories = tuple(sorted(design.absorbed, key=lambda one: -len(one.levels)))
        return Numbering(categories, [0, *accumulate(len(one.levels) for one in categories)])

    @property
    def spans(self) -> dict[Variable, slice]:
        return {one: slice(*span) for one, span in zip(self.categories, pairwise(self.ends), strict=True)}

    def codes(self, table: Table) -> Array:
        """(categories, rows)"""
        codes = np.empty((len(self.categories), table.rows), np.int32)
        for row, category, first in zip(codes, self.categories, self.ends, strict=False):
            np.add(category.codes(table), first, out=row, casting="unsafe")
        return codes


class _Sums(NamedTuple):
    """Over the rows of each level. The columns and the targets are shifted, and count alike."""

    by_level: Array  # (columns + 1, levels + 1): of w·value and then of w. A last place has the squares.
    cells: list[Cells]

    @staticmethod
    def over(
        dataset: Dataset,
        numbering: Numbering,
        blocks: Callable[[Rows], Block],
        shift: Array,
        with_cells: bool,
    ) -> _Sums:
        levels = numbering.ends[-1]

        def of_rows(rows: Rows) -> _Sums:
            block, codes, sums = blocks(rows), numbering.codes(rows.x), np.zeros((len(shift) + 1, levels + 1))
            weights = (
                _NO_WEIGHTS if block.weights is None else np.ascontiguousarray(rounded(block.weights)[0])
            )
            first = 0
            for values in (rounded(written_out(block.columns)), rounded(block.targets), ones(block.rows)):
                add_by_level(values, np.append(shift[first:], 0), codes, weights, sums[first:])
                first += len(values)
            return _Sums(sums, [Cells(codes, weights)] * with_cells)

        def merge(ours: _Sums, theirs: _Sums) -> _Sums:
            """A stream's cells are joined whenever they have about doubled."""
            cells = ours.cells + theirs.cells
            sizes = [piece.codes.size for piece in cells]
            crowded = (
                sum(sizes) > max(_thresholds.HELD_CELLS, 1.9 * max([0, *sizes])) and not dataset.in_memory
            )
            return _Sums(ours.by_level + theirs.by_level, [Cells.merged(cells)] if crowded else cells)

        # A block has sums for all the levels, so it needs several times as many rows.
        found = dataset.reduce(of_rows, held=min(3 * len(shift), 2**18 // levels), merge=merge)
        if not np.isfinite(found.by_level).all():
            raise NotFinite
        return cast(_Sums, found)

    @property
    def totals(self) -> Array:
        return self.by_level[-1, :-1]

    @property
    def lengths(self) -> Array:
        return np.sqrt(self.by_level[:-1, -1])

    def solved(self, system: LevelSystem) -> tuple[Array, Array]:
        """The effects, and the lengths that they leave, to the digits that a difference of squares has."""
        effects = system.solve(sums := self.by_level[:-1, :-1], self.lengths)
        return effects, np.sqrt(np.maximum(self.lengths**2 - np.einsum("jl,jl->j", sums, effects), 0))


@dataclass(frozen=True, eq=False)
class Absorption:
    numbering: Numbering
    effects: Numbers  # E, as (columns + targets, levels).
    explained: Array  # Which columns nothing is left of.
    shares: Array  # Of the length of each column, that is left.
    totals: Array  # Σ w of each level.
    rank: int
    probe: Array  # Random effects that change no fitted value.
    spreads: Array  # √Σ w·(y − ȳ)² for each target,
    sizes: Array  # and √Σ w·y².
    root: Array | None = None  # For leverages, if they were asked for and there are few enough levels.

    @staticmethod
    @np.errstate(all="ignore")
    def of(dataset: Dataset, design: Design, blocks: Blocks, leverages: bool) -> Absorption:
        """By a pass, or more. `blocks` gives the columns and targets as they are."""
        numbering, terms = Numbering.of(design), len(design.names)
        shift = dataset.on_sample(lambda rows: np.median(_stacked(blocks(rows, False)), axis=1))
        sums = _Sums.over(
            dataset, numbering, lambda rows: blocks(rows, False), shift, len(design.absorbed) > 1
        )
        system, first = (
            LevelSystem.of(numbering.ends, sums.totals.copy(), sums.cells),
            slice(numbering.ends[1]),
        )
        effects, left = sums.solved(system)
        effects[:, first] += shift[:, None]
        means = sums.by_level[:-1, first].sum(axis=1) / (weight := sums.totals[first].sum())
        spreads = np.sqrt(np.maximum(sums.lengths**2 - weight * means**2, 0))
        sizes = np.hypot(spreads, (shift + means) * weight**0.5)
        facts = system.totals, system.rank, system.null_space[1], spreads[terms:], sizes[terms:]
        found = Absorption(numbering, effects, np.zeros(terms, bool), np.ones(terms), *facts)

        before = np.maximum(sums.lengths, _LEAST_LEFT * sizes)
        again = dataset.count * len(shift) <= _thresholds.SMALL_CELLS
        for _ in range(_MOST_REFINEMENTS):
            if not (again or ((left < _LEAST_LEFT * before) & (before > _NOTHING * sizes)).any()):
                break
            sums = _Sums.over(dataset, numbering, partial(found.precise_block, blocks), 0 * shift, False)
            (step, left), before, again = sums.solved(system), sums.lengths, False
            found = replace(found, effects=DD.of(found.effects) + step)

        noise = np.maximum(design.noise(np.zeros(terms)) * weight**0.5, _NOTHING * sizes[:terms])
        if (explained := left[:terms] <= 8 * noise).all():
            raise InputError(
                f"The effects of {listing(design.absorbed_labels)} explain "
                f"{listing(design.names)}, so nothing is left to fit."
            )
        return replace(
            found,
            effects=_filled(system.normalised(found.effects), system.totals, numbering),
            explained=explained,
            shares=np.where(explained, 1, left[:terms] / sizes[:terms]),
            root=system.root if leverages else None,
        )

    def precise_block(self, blocks: Blocks, rows: Rows) -> Block:
        return self.within(blocks(rows, True), rows.x, True)

    def within(self, block: Block, table: Table, precise: bool) -> Block:
        """Ã and Ỹ for some rows."""
        codes, terms = self.numbering.codes(table), len(self.explained)
        columns = less_effects(written_out(block.columns), codes, self.effects[:terms], precise)
        if self.explained.any():
            columns[self.explained] = 0.0
        return Block(
            columns, less_effects(block.targets, codes, self.effects[terms:], precise), block.weights
        )

    def lengths(self, table: Table) -> Array:
        """The effects' share of each row's leverage, for a weight of 1. NaN if there is no `root`."""
        if self.root is None:
            return np.full(table.rows, np.nan)
        codes = self.numbering.codes(table)
        directions = self.root[codes].sum(axis=0)
        return 1 / self.totals[codes[0]] + np.einsum("ij,ij->i", directions, directions)


def _stacked(block: Block) -> Array:
    return np.vstack([rounded(written_out(block.columns)), rounded(block.targets)])


def _filled(effects: Numbers, totals: Array, numbering: Numbering) -> Numbers:
    """A level that has no rows, as in a fold, gets the mean effect of its category."""
    for span in numbering.spans.values():
        if not (own := totals[span]).all():
            means = rounded(effects)[:, span] @ own / own.sum()
            effects[:, span.start + np.flatnonzero(own == 0)] = means[:, None]
    return effects
