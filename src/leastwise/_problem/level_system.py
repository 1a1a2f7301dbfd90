"""The normal equations of the levels alone: DᵀWD·E = B, for the indicators D of some categories.

The category with the most levels has a diagonal block W₁, so it is eliminated exactly:

    S·E₂ = B₂ − N₂₁·W₁⁻¹·B₁,   S = N₂₂ − N₂₁·W₁⁻¹·N₁₂,   E₁ = W₁⁻¹·(B₁ − N₁₂·E₂).

A product with S is one sweep over the rows, sorted by that category. Conjugate gradients then need about ten
of them if the levels are well mixed. If few rows connect them, as with workers who seldom change firms, S is
sparse. It is then written out, and factored once more steps would cost more than that.

Each connected set of the levels of two categories leaves one constant open (Abowd, Creecy and Kramarz, 2002).
Three can depend on each other in further ways, as age, period and cohort do. Those are counted by solving
for random effects, and seeing what does not come back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .._errors import InputError
from .._kernels.float64 import Array
from .._kernels.levels import SWEPT, count_first, join, sort_by_first, sweep
from .._kernels.threads import ordered_map

TOLERANCE = 1e-13  # Of the residual, beside the length of the column.
_ROUNDING = 1e-12  # Below it, a residual that rises again has reached its rounding.
_FLOOR = 1e-11  # A true residual must be smaller.
_SWEEPS = 25  # Before S is written out.
_LONGEST_STEP = (
    10.0  # A longer one shows that S is small beside N₂₂, and so that few rows connect the levels.
)
_MOST_STEPS = 20_000
_MOST_PRODUCTS = 10**8  # In writing S out.
_MOST_PROBES = 512
_MOST_DENSE_LEVELS = 2000
_MOST_DENSE_CELLS = 2**25
_ROWS_PER_TASK = 2**17
_MOST_TASKS = 8

Operator = Callable[[Array], Array]


class Cells(NamedTuple):
    """Rows, or sets of rows that have the same levels."""

    codes: Array  # (categories, cells)
    weights: Array  # Empty if they are all 1.

    @staticmethod
    def merged(pieces: list[Cells]) -> Cells:
        """With each combination of levels once."""
        codes = np.hstack([piece.codes for piece in pieces])
        weights = np.hstack([w if len(w) else np.ones(own.shape[1]) for own, w in pieces])
        codes, weights = codes[:, order := np.lexsort(codes)], weights[order]
        (firsts,) = np.diff(codes, prepend=-1).any(axis=0).nonzero()
        return Cells(np.ascontiguousarray(codes[:, firsts]), np.add.reduceat(weights, firsts))


class _Method(NamedTuple):
    times: Operator  # The product with S.
    precondition: Operator
    steps: int
    longest_step: float = np.inf  # After a longer one it gives way to the next.


class _Link(NamedTuple):
    """The connected sets of one category's levels with those of an earlier one."""

    own: Array  # Its levels that have rows.
    theirs: Array
    bases: Array  # For each of those levels, its own first level in the same set.
    their_bases: Array

    @property
    def sets(self) -> int:
        return int((self.own == self.bases).sum())


@dataclass(frozen=True, eq=False)
class LevelSystem:
    ends: list[int]  # Of each category's levels, from 0. The largest comes first.
    totals: Array  # Σ w of each level.
    starts: Array  # Of the cells of each of the first category's levels.
    others: Array  # (categories − 1, cells), counting from the end of the first category.
    weights: Array

    @staticmethod
    def of(ends: list[int], totals: Array, pieces: list[Cells]) -> LevelSystem:
        """It empties the `pieces`, of which one category needs none."""
        starts = np.zeros(ends[1] + 1, np.int64)
        for piece in pieces:
            count_first(piece.codes, starts[1:])
        starts, weighted = starts.cumsum(), any(len(piece.weights) for piece in pieces)
        others, weights = (
            np.empty((len(ends) - 2, starts[-1]), np.int32),
            np.empty((1, starts[-1] * weighted)),
        )
        nexts = starts.copy()
        while pieces:
            codes, own = pieces.pop(0)
            own = own if len(own) or not weighted else np.ones(codes.shape[1])
            sort_by_first(codes, own, ends[1], nexts, others, weights)
        return LevelSystem(ends, totals, starts, others, weights[0])

    @cached_property
    def _inverses(self) -> Array:
        return np.divide(1, self.totals, out=np.zeros(len(self.totals)), where=self.totals > 0)

    @cached_property
    def _tasks(self) -> list[slice]:
        """Of the first category's levels. They depend on the rows alone, so results do not on the threads."""
        count = min(
            self.starts[-1] // max(_ROWS_PER_TASK, 8 * (self.ends[-1] - self.ends[1])) + 1, _MOST_TASKS
        )
        cuts = self.starts.searchsorted(np.arange(count) * self.starts[-1] // count).tolist()
        return [slice(*pair) for pair in pairwise([*cuts, self.ends[1]])]

    def _swept(self, effects: Array, firsts: Array | None = None) -> Array:
        """S·effects + N₂₁·W₁⁻¹·firsts. `firsts` become E₁."""

        def of(levels: slice) -> Array:
            sums, own = np.zeros(effects.shape), np.empty((0, SWEPT)) if firsts is None else firsts[levels]
            sweep(
                self.starts[levels.start :],
                self.others,
                self.weights,
                self._inverses[levels],
                effects,
                own,
                sums,
            )
            return sums

        return sum(ordered_map(of, self._tasks))  # type: ignore[return-value]

    def solve(self, sums: Array, lengths: Array) -> Array:
        """One E, for the sums B of columns that have these lengths. Both are (columns, levels)."""
        first, effects, units = self.ends[1], sums * self._inverses, np.where(lengths, lengths, 1)[:, None]
        for start in range(0, len(lengths) * (len(self.ends) > 2), SWEPT):
            some, own = slice(start, start + SWEPT), np.zeros((len(self.totals), SWEPT))
            own[:, : (count := len(lengths[some]))] = (sums[some] / units[some]).T
            own[first:] = self._reduced(own[first:] - self._swept(0 * own[first:], own[:first].copy()))
            self._swept(own[first:], own[:first])
            effects[some] = own.T[:count] * units[some]
        return effects

    def _reduced(self, right: Array) -> Array:
        """S⁻¹·right. Each method goes on from the true residual of the one before."""
        found, left = np.zeros(right.shape), right
        for method in self._methods():
            step, converged = self._conjugate_gradients(left, method)
            found += step
            if converged and method.times == self._swept and method.steps == _SWEEPS:
                return found
            left = right - self._swept(found)
            if converged and self._squares(left).max() < _FLOOR**2:
                return found
        raise InputError(
            "The absorbed categories are too weakly connected to solve for. Leave one of them out."
        )

    def _squares(self, left: Array) -> Array:
        return np.einsum("ij,ij->j", left, self._jacobi(left))

    def _jacobi(self, left: Array) -> Array:
        return self._inverses[self.ends[1] :, None] * left

    def _conjugate_gradients(self, left: Array, method: _Method) -> tuple[Array, bool]:
        """For each column on its own. It says whether all have converged."""
        found, direction, last = np.zeros(left.shape), np.zeros(left.shape), np.ones(SWEPT)
        active = (squares := self._squares(left)) > TOLERANCE**2
        for _ in range(method.steps):
            if not active.any():
                break
            gain = np.einsum("ij,ij->j", left, turned := method.precondition(left))
            direction, last = np.where(active, turned + gain / last * direction, 0), gain
            image = method.times(direction)
            step = np.where(active, gain / np.einsum("ij,ij->j", direction, image), 0)
            before, squares = squares, self._squares(left - step * image)
            active &= (squares < before) | (before > _ROUNDING**2)
            step = np.where(active, step, 0)
            found, left = found + step * direction, left - step * image
            active &= squares > TOLERANCE**2
            if step.max() > method.longest_step:
                break
        return found, not active.any()

    def _methods(self) -> Iterator[_Method]:
        """From the cheapest to set up. What is set up serves every later solve."""
        if "_schur" not in vars(self):
            yield _Method(self._swept, self._jacobi, _SWEEPS, _LONGEST_STEP)
        if self._schur is None:
            yield _Method(self._swept, self._jacobi, _MOST_STEPS)
            return
        pinned = self._pinned
        if "_factor" not in vars(self):
            from scipy.sparse.csgraph import reverse_cuthill_mckee

            # A band's cost bounds the factor's.
            places, entries = reverse_cuthill_mckee(pinned, True).argsort(), pinned.tocoo()
            widths, inverses = np.zeros(len(places)), 1 / pinned.diagonal()[:, None]
            np.maximum.at(widths, entries.row, places[entries.row] - places[entries.col])
            steps = int(min(widths @ widths / (10 * pinned.nnz + 100 * len(places)), _MOST_STEPS))
            yield _Method(pinned.__matmul__, lambda left: inverses * left, steps)
        for _ in range(2):
            yield _Method(pinned.__matmul__, self._factor.solve, 100)

    @cached_property
    def _pinned(self) -> Any:
        """S with one level of each connected set drawn to 0, which picks one of the same solutions.

        A preconditioner would otherwise magnify the rounding that lies in the null space.
        """
        from scipy.sparse import diags_array

        pins = np.where(self.totals > 0, 0.0, 1.0)
        for link in self._links:
            pins[link.bases] = self.totals[link.bases]
        pins = pins[self.ends[1] :]
        unlinked = self._schur.diagonal() <= 1e-14 * self.totals[self.ends[1] :]
        return (
            self._schur + diags_array(np.where(unlinked & (pins == 0), self.totals[self.ends[1] :], pins))
        ).tocsr()

    @cached_property
    def _factor(self) -> Any:
        from scipy.sparse import diags_array
        from scipy.sparse.linalg import splu

        # Three categories may leave more open than the pins hold.
        definite = (self._pinned + diags_array(1e-10 * self._pinned.diagonal())).tocsc()
        return splu(definite, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def _crossings(self) -> tuple[Any, Any, Any]:
        """As sparse matrices: the other categories' indicators for each cell, those times w, and N₁₂."""
        from scipy.sparse import csr_array

        count, cells = self.others.shape
        shape, pointers = (cells, self.ends[-1] - self.ends[1]), np.arange(cells + 1) * count
        indicators = csr_array((np.ones(count * cells), self.others.T.ravel(), pointers), shape)
        values = self.weights.repeat(count) if len(self.weights) else indicators.data
        weighted = csr_array((values, indicators.indices, indicators.indptr), shape)
        crossed = csr_array(
            (values, indicators.indices, self.starts * count), (self.ends[1], shape[1]), copy=True
        )
        crossed.sum_duplicates()
        return indicators, weighted, crossed

    @cached_property
    def _schur(self) -> Any:
        """None if it would take too long. A level whose rows are all in one cell adds nothing to it."""
        indicators, weighted, crossed = self._crossings()
        counts = np.diff(crossed.indptr).astype(float)
        (moving,) = (moves := counts > len(self.others)).nonzero()
        if counts[moving] @ counts[moving] > _MOST_PRODUCTS:
            return None
        cells, crossed = np.flatnonzero(moves.repeat(np.diff(self.starts))), crossed[moving]
        return (
            indicators[cells].T @ weighted[cells] - crossed.T @ (crossed * self._inverses[moving, None])
        ).tocsr()

    # Rank

    @cached_property
    def _links(self) -> list[_Link]:
        """For each category after the first, with the earlier one that splits it into the most sets."""
        first, counts, links = self.ends[1], np.diff(self.starts), []
        levels = [low + np.flatnonzero(self.totals[low:high]) for low, high in pairwise(self.ends)]
        for k, (own, codes) in enumerate(zip(levels[1:], self.others, strict=True)):
            anchors, found = codes[self.starts[levels[0]]], []
            for j, theirs in enumerate(levels[: k + 1]):
                sets = np.arange(self.ends[-1] - first)
                edges = self.others[j - 1] if j else anchors.repeat(counts[levels[0]])
                join(edges, codes, len(own) + len(theirs) * bool(j), sets)
                bases = np.zeros(len(sets), int)
                bases[sets[own[::-1] - first]] = own[::-1]
                found.append(
                    _Link(
                        own, theirs, bases[sets[own - first]], bases[sets[theirs - first if j else anchors]]
                    )
                )
            links.append(max(found, key=lambda link: link.sets))
        return links

    def normalised(self, effects: Any) -> Any:
        """With the same fit, and 0 at the first level of each connected set of the later categories."""
        effects = effects * 1
        for own, theirs, bases, their_bases in reversed(self._links):
            effects[..., theirs] = effects[..., theirs] + effects[..., their_bases]
            effects[..., own] = effects[..., own] - effects[..., bases]
        return effects

    @cached_property
    def null_space(self) -> tuple[int, Array]:
        """Its dimension, and random effects that change no fitted value."""
        random, first, present = np.random.default_rng(0), self.ends[1], self.totals > 0
        count, extra = sum(link.sets for link in self._links), np.empty((self.ends[-1] - first, 0))
        probe = random.normal(size=len(self.totals)) * present
        probe, rank = probe - self.normalised(probe), 0
        while len(self.ends) > 3 and rank == extra.shape[1] < _MOST_PROBES:
            for _ in range(max(rank // SWEPT, 1)):
                given = np.zeros((len(self.totals), SWEPT))
                given[first:] = random.normal(size=given[first:].shape) * present[first:, None]
                length = np.sqrt(self.totals.sum())
                given[first:] -= self._reduced(self._swept(given[first:]) / length) * length
                self._swept(given[first:], given[:first])
                extra = np.hstack([extra, (given := self.normalised(given.T).T)[first:]])
            rank = int(np.linalg.matrix_rank(extra, 1e-4))
            probe += given[:, 0] * (rank > 0)
        return count + rank, probe

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.totals)) - self.null_space[0]

    @cached_property
    def root(self) -> Array | None:
        """T, for which a row's leverage is w·(1 / W₁ + ‖Σ T[level]‖²). None if it would be too large."""
        first, others = self.ends[1], self.ends[-1] - self.ends[1]
        if not others:
            return np.empty((first, 0))
        if (
            others > _MOST_DENSE_LEVELS
            or others * len(self.totals) > _MOST_DENSE_CELLS
            or self._schur is None
        ):
            return None
        units, rank = np.sqrt(self._inverses[first:, None]), self.rank - np.count_nonzero(self.totals[:first])
        values, vectors = np.linalg.eigh(units * self._schur.toarray() * units.T)
        root = units * vectors[:, others - rank :] / np.sqrt(values[others - rank :])
        return np.vstack([-(self._crossings()[2] @ root) * self._inverses[:first, None], root])
