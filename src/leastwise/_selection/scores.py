"""The held-out losses so far, in memory that does not grow with the rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._data.selection import positions_of
from .._kernels.double_double import DD
from .._kernels.float64 import Array
from .._problem.losses import RowLoss
from .._problem.moments import Block, Scaling
from .folds import WHOLE, Fold

TOLERANCE = 1e-10  # A shortcut counts if its estimated error is under this share of the residuals,
SHARE_OF_SPREAD = 2e-13  # or this share of the spread of y, near which float64 itself gives out.


def allowed(residual: Array, spread: Array) -> Array:
    return np.maximum(TOLERANCE * residual, SHARE_OF_SPREAD * spread)


def moments(squares: Array, weights: Array) -> Array:
    """Sums over units (folds or rows), given Σ w r² as (models, targets, units) and Σ w for each unit.

    The answer is (models, targets, 6). Several targets gain one more, which is their mean.
    """
    if squares.shape[1] > 1:
        squares = np.concatenate([squares, squares.mean(axis=1, keepdims=True)], axis=1)
    sums = np.empty((*squares.shape[:2], 6))
    sums[..., 0], sums[..., 1] = squares.sum(axis=2), np.einsum("ktu,ktu->kt", squares, squares)
    sums[..., 2] = np.einsum("ktu,u->kt", squares, weights)
    sums[..., 3:] = weights.sum(), np.einsum("u,u", weights, weights), len(weights)
    return sums


@dataclass
class Held:
    """What some held-out rows gave. These merge in order by `+`."""

    rows: int
    sums: Array  # `moments`, with rows as units.
    residuals: list[Array]  # Of the first model, as (targets, rows), if they are kept.
    marked: list[tuple[int, Any]]  # Rows that need a closer look, and what is known of each.

    def __add__(self, other: Held) -> Held:
        marked = self.marked + [(self.rows + row, facts) for row, facts in other.marked]
        return Held(self.rows + other.rows, self.sums + other.sums, self.residuals + other.residuals, marked)


def residuals_of(block: Block, scaling: Scaling, coef: DD) -> Array:
    """(models, targets, rows) in working units. `coef` has each model's targets side by side."""
    fitted = scaling.combine(coef.T, block.columns)
    observed = (DD.of(block.targets) - scaling.shift[scaling.terms :, None]) * scaling.target_scale[:, None]
    shape = (-1, *observed.shape)
    # Where they are close, the high parts cancel exactly.
    return (observed.hi - fitted.hi.reshape(shape)) + (observed.lo - fitted.lo.reshape(shape))


class Score(NamedTuple):
    """Of one model. The losses are for each target and then, if there are several, their mean."""

    loss: Array
    loss_se: Array
    train_loss: Array
    effective_df: float
    open_rows: list[str]  # Held-out rows whose prediction the training rows did not determine.
    failure: str
    shortfall: str  # Why some fold's iteration stopped short, if it did.


@dataclass
class Tally:
    """For some models, by their numbers. Residuals count in `unit`, which keeps their powers in range."""

    models: int
    targets: int
    unit: float
    by_row: bool  # Whether rows, not folds, are the units whose spread gives the standard error.
    keep: bool  # Whether the residuals of the first model are wanted.
    loss: RowLoss | None  # What scores the residuals, if not their squares.
    repeats: float  # Holding the same rows out again makes their loss no surer.
    residuals: list[tuple[Array, Array]] = field(default_factory=list)  # With their rows.
    pending: dict[Fold, list[int]] = field(default_factory=lambda: defaultdict(list))  # To be refitted.
    open_rows: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))  # By their places,
    open_positions: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))  # or yet to be.
    failures: dict[int, str] = field(default_factory=dict)
    shortfalls: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._held, self._whole = np.zeros((2, self.models, self.targets + (self.targets > 1), 6))
        self.effective_df = np.full(self.models, np.nan)

    def units(self, scaling: Scaling) -> Array:
        """From working units to the tally's, as a column."""
        return 1 / (scaling.target_scale * self.unit)[:, None]

    def held(self, residuals: Array, weights: Array, marked: Sequence[tuple[int, Any]] = ()) -> Held:
        """`residuals` are (models, targets, rows), in the `unit`."""
        if self.loss:
            scores, weights = self.loss.scores(residuals * self.unit, weights)
        scores = scores / self.unit if self.loss else residuals**2
        return Held(len(weights), moments(scores * weights, weights), [residuals[0]] * self.keep, [*marked])

    def needs_rows(self, fold: Fold) -> bool:
        return fold is not WHOLE and (self.by_row or self.keep)

    def add_squares(self, fold: Fold, models: Array, squares: Array, weight: float) -> None:
        (self._whole if fold is WHOLE else self._held)[models] += moments(
            squares[..., None], np.array([weight])
        )

    def add_rows(self, fold: Fold, models: Array, held: Held, rows: int) -> None:
        if self.by_row and fold is not WHOLE:
            self._held[models] += held.sums
        else:
            self.add_squares(fold, models, held.sums[:, : self.targets, 0], held.sums[0, 0, 3])
        if held.residuals and fold is not WHOLE:
            self.residuals.append(
                (positions_of(fold.test, rows), np.concatenate(held.residuals, axis=1) * self.unit)
            )

    def take_residuals(self) -> tuple[Array, Array]:
        """The held-out rows in order, and their residuals as (targets, rows)."""
        rows, found = (np.concatenate(parts, axis=-1) for parts in zip(*self.residuals, strict=True))
        self.residuals.clear()
        if (rows[:-1] <= rows[1:]).all():
            return rows, found
        order = rows.argsort(kind="stable")
        return rows[order], found[:, order]

    def scores(self) -> list[Score]:
        total, second, mixed, weight, squared_weight, units = np.moveaxis(self._held, 2, 0)
        loss = total / weight
        scatter = np.maximum(second - 2 * loss * mixed + loss**2 * squared_weight, 0)
        error = np.sqrt(scatter * self.repeats * units / np.where(units > 1, units - 1, np.nan)) / weight
        numbers = (
            np.stack([loss, error, self._whole[..., 0] / self._whole[..., 3]], axis=1)
            * self.unit
            * (1 if self.loss else self.unit)
        )
        numbers[list(self.failures), :2] = np.nan
        return [
            Score(
                own[0],
                own[1],
                own[2],
                self.effective_df[model],
                self.open_rows[model],
                self.failures.get(model, ""),
                self.shortfalls.get(model, ""),
            )
            for model, own in enumerate(numbers)
        ]
