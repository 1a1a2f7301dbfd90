"""Held-out losses, summed in memory that does not grow with the rows, and the rule for trusting a shortcut.

With Lᵤ = Σ w·loss and Wᵤ = Σ w over a unit u, which is a fold or else a row, the loss of m units and its
standard error are those of a ratio estimator:

    L = Σ Lᵤ / Σ Wᵤ,   se = √(m / (m − 1) · Σ (Lᵤ − L·Wᵤ)²) / Σ Wᵤ.

Cross-validation must equal refitting each fold. So every shortcut estimates its own rounding error, and a
score counts only if that is `allowed`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._data.selection import positions_of
from .._kernels.float64 import Array
from .._problem.losses import RowLoss
from .._problem.moments import Scaling
from .folds import WHOLE, Fold, Splits

TOLERANCE = 1e-10  # A shortcut counts if its estimated error is under this share of the residuals,
SHARE_OF_SPREAD = 2e-13  # or this share of the spread of y, near which float64 itself gives out.


def allowed(residual: Array, spread: Array) -> Array:
    """The error that a shortcut may have, given the sizes of the held-out residuals and of y."""
    return np.maximum(TOLERANCE * residual, SHARE_OF_SPREAD * spread)


def loss_sums(squares: Array, weights: Array) -> Array:
    """ΣL, ΣL², ΣLW, ΣW, ΣW² and m, as (models, targets, 6), from L as (models, targets, units) and W.

    Several targets gain one more, which is their mean.
    """
    if squares.shape[1] > 1:
        squares = np.concatenate([squares, squares.mean(axis=1, keepdims=True)], axis=1)
    sums = np.empty((*squares.shape[:2], 6))
    sums[..., 0], sums[..., 1] = squares.sum(axis=2), np.einsum("ktu,ktu->kt", squares, squares)
    sums[..., 2] = np.einsum("ktu,u->kt", squares, weights)
    sums[..., 3:] = weights.sum(), np.einsum("u,u", weights, weights), len(weights)
    return sums


@dataclass
class HeldOutSums:
    """What some held-out rows gave. These merge in order by `+`."""

    rows: int
    sums: Array  # `loss_sums`, with rows as units.
    residuals: list[Array]  # Of the first model, as (targets, rows), if they are kept.
    marked: list[tuple[int, Any]]  # Rows that need a closer look, and what is known of each.

    def __add__(self, other: HeldOutSums) -> HeldOutSums:
        marked = self.marked + [(self.rows + row, facts) for row, facts in other.marked]
        return HeldOutSums(
            self.rows + other.rows, self.sums + other.sums, self.residuals + other.residuals, marked
        )


class Score(NamedTuple):
    """Of one model. The losses are for each target and then, if there are several, their mean."""

    loss: Array
    loss_se: Array
    train_loss: Array
    effective_df: float
    undetermined_rows: list[str]  # Held-out rows whose prediction the training rows did not determine.
    failure: str  # Why it could not be scored, if it could not.
    unconverged: str  # Why some fold's iteration stopped short, if it did.


@dataclass
class Scores:
    """The sums so far for some models, by their numbers.

    Residuals count in `unit`, which keeps squares in range.
    """

    models: int
    targets: int
    unit: float
    by_row: bool  # Whether rows, not folds, are the units whose spread gives the standard error.
    keep: bool  # Whether the residuals of the first model are wanted.
    loss: RowLoss | None  # What scores the residuals, if not their squares.
    repeats: float  # Holding the same rows out again makes their loss no surer.
    residuals: list[tuple[Array, Array]] = field(default_factory=list)  # With their rows.
    pending: dict[Fold, list[int]] = field(default_factory=lambda: defaultdict(list))  # To be refitted.
    undetermined_rows: dict[int, list[str]] = field(
        default_factory=lambda: defaultdict(list)
    )  # By their places,
    undetermined_positions: dict[int, list[int]] = field(
        default_factory=lambda: defaultdict(list)
    )  # or yet to be.
    failures: dict[int, str] = field(default_factory=dict)
    unconverged: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._held, self._whole = np.zeros((2, self.models, self.targets + (self.targets > 1), 6))
        self.effective_df = np.full(self.models, np.nan)

    def units(self, scaling: Scaling) -> Array:
        """From working units to the `unit`, as a column."""
        return 1 / (scaling.target_scale * self.unit)[:, None]

    def held(self, residuals: Array, weights: Array, marked: Sequence[tuple[int, Any]] = ()) -> HeldOutSums:
        """The sums for some held-out rows. `residuals` are (models, targets, rows), in the `unit`."""
        if self.loss:
            losses, weights = self.loss.scores(residuals * self.unit, weights)
        losses = losses / self.unit if self.loss else residuals**2
        return HeldOutSums(
            len(weights), loss_sums(losses * weights, weights), [residuals[0]] * self.keep, [*marked]
        )

    def needs_rows(self, fold: Fold) -> bool:
        """Whether a fold's sum of squares will not do, since each row's residual is wanted."""
        return fold is not WHOLE and (self.by_row or self.keep)

    def add_squares(self, fold: Fold, models: Array, squares: Array, weight: float) -> None:
        """Enter a fold's Σ w r², as (models, targets), and its Σ w."""
        (self._whole if fold is WHOLE else self._held)[models] += loss_sums(
            squares[..., None], np.array([weight])
        )

    def add_rows(self, fold: Fold, models: Array, held: HeldOutSums, rows: int) -> None:
        """Enter what a fold's rows gave, out of so many `rows` in all."""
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

    def results(self) -> list[Score]:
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
                row[0],
                row[1],
                row[2],
                self.effective_df[model],
                self.undetermined_rows[model],
                self.failures.get(model, ""),
                self.unconverged.get(model, ""),
            )
            for model, row in enumerate(numbers)
        ]


Wanted = Callable[[], Array]  # Says which models of a path still lack some fold.


class Shortcut(Protocol):
    """One way to score the models of a path without refitting.

    It enters only the scores that are accurate.
    """

    def score_folds(self, wanted: dict[Fold, Array]) -> Iterator[tuple[Fold, Array]]:
        """For each fold, which of the models wanted for it were accepted."""

    def score_leave_one_out(self, wanted: Array) -> Array:
        """Likewise for the rows that are each held out alone."""


def accept_or_refit(
    shortcuts: Callable[[Wanted], Iterable[Shortcut]], models: Array, splits: Splits, scores: Scores
) -> None:
    """Try ever costlier shortcuts on what still lacks a score, and leave the rest to be refitted."""
    lacking = {fold: np.ones(len(models), dtype=bool) for fold in splits.folds}
    lacking_loo = np.full(len(models), bool(splits.singles))
    for shortcut in shortcuts(lambda: np.any([lacking_loo, *lacking.values()], axis=0)):
        for fold, accepted in shortcut.score_folds(
            {fold: some for fold, some in lacking.items() if some.any()}
        ):
            lacking[fold] &= ~accepted
        if lacking_loo.any():
            lacking_loo[:] &= ~shortcut.score_leave_one_out(lacking_loo)
    singles = dict.fromkeys(splits.single_folds() if lacking_loo.any() else (), lacking_loo)
    for fold, some in (*lacking.items(), *singles.items()):
        if some.any():
            scores.pending[fold] += models[some].tolist()
