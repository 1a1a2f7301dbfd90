"""The ways to choose the held-out rows."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .._controls.penalties import switch
from .._errors import InputError, check_count, counted
from .._numerics.double_double import rounded
from .._numerics.jit import Array
from .._sources.column import Kind
from .._sources.convert import as_table, check_same_rows
from .._sources.source import Source, check_finite
from .._sources.table import Table
from .folds import Fold

_ANY_COUNT = 2**62


class Usable(NamedTuple):
    """The rows to cut into folds."""

    source: Source  # Of those that are complete and have a weight.
    data: Table  # All the user's rows and columns.

    @property
    def positions(self) -> Array:
        return np.arange(self.data.rows) if self.source.positions is None else self.source.positions


class Scheme:
    """A way to cross-validate. Rows that are dropped or have no weight are in no fold."""

    def folds(self, usable: Usable) -> list[Fold]:
        raise NotImplementedError

    def _require(self, usable: Usable, least: int, advice: str) -> int:
        if (rows := usable.source.count) < least:
            raise InputError(
                f"{self!r} needs at least {least:,} rows, but there {_are(rows)}. {advice}".strip()
            )
        return rows


@dataclass(frozen=True)
class LeaveOneOut(Scheme):
    """Each row is held out alone. For most models this is exact from two passes, with no refitting."""

    def folds(self, usable: Usable) -> list[Fold]:
        return [Fold(slice(row, row + 1)) for row in range(self.rows(usable))]

    def rows(self, usable: Usable) -> int:
        return self._require(usable, 2, "")


@dataclass(frozen=True, repr=False)
class KFold(Scheme):
    """`k` folds of nearly equal size: drawn at random, or contiguous with the longer ones first."""

    k: int = 10
    shuffle: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        check_count("The number of folds", self.k, 2, _ANY_COUNT)
        check_count("The seed", self.seed, 0, _ANY_COUNT)
        switch("shuffle", self.shuffle)

    def folds(self, usable: Usable) -> list[Fold]:
        rows = self._require(usable, self.k, "Use fewer folds, or LeaveOneOut().")
        sizes = rows // self.k + (np.arange(self.k) < rows % self.k)
        if not self.shuffle:
            return [Fold(slice(*ends)) for ends in pairwise([0, *sizes.cumsum().tolist()])]
        labels = np.arange(self.k).repeat(sizes)
        np.random.default_rng(self.seed).shuffle(labels)
        return _by_label(labels)

    def __repr__(self) -> str:
        options = ", shuffle=False" * (not self.shuffle) + f", seed={self.seed}" * bool(self.seed)
        return f"KFold({self.k}{options})"


@dataclass(frozen=True, kw_only=True, repr=False)
class HoldOut(Scheme):
    """One fold: the `last` so many rows, or the last `fraction` of them. With a `seed`, rows at random."""

    last: int | None = None
    fraction: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        if (self.last is None) == (self.fraction is None):
            raise InputError("Pass HoldOut(last=n) or HoldOut(fraction=f).")
        if self.last is not None:
            check_count("The number of rows to hold out", self.last, 1, _ANY_COUNT)
        elif not (isinstance(self.fraction, numbers.Real) and 0 < float(self.fraction) < 1):
            raise InputError(f"The fraction to hold out must lie between 0 and 1, not {self.fraction!r}.")
        if self.seed is not None:
            check_count("The seed", self.seed, 0, _ANY_COUNT)

    def folds(self, usable: Usable) -> list[Fold]:
        held = self.last or max(1, math.ceil(round(usable.source.count * (self.fraction or 0), 6)))
        rows = self._require(usable, held + 1, "Hold out fewer.")
        if self.seed is None:
            return [Fold(slice(rows - held, rows), slice(0, rows - held))]
        return [Fold(np.sort(np.random.default_rng(self.seed).choice(rows, held, replace=False)))]

    def __repr__(self) -> str:
        return f"HoldOut({', '.join(f'{name}={v}' for name, v in vars(self).items() if v is not None)})"


@dataclass(frozen=True, eq=False, repr=False)
class GroupFold(Scheme):
    """Each group of rows is held out whole. `groups` has a label for each row, or names a column.

    With `k`, the groups are packed into that many folds of nearly equal size.
    """

    groups: Any
    k: int | None = None

    def __post_init__(self) -> None:
        if self.k is not None:
            check_count("The number of folds", self.k, 2, _ANY_COUNT)

    def folds(self, usable: Usable) -> list[Fold]:
        named = isinstance(self.groups, str)
        table = usable.data.only([self.groups]) if named else as_table(self.groups, "groups")
        if len(table.names) != 1:
            raise InputError(
                f"groups must have one label per row, not {counted(len(table.names), 'column')}."
            )
        check_same_rows("x", usable.data, "groups", table)
        table = table.take(usable.positions)
        check_finite(table, "Every row needs a group.")
        _, first, labels = np.unique(
            table[table.names[0]].categories()[0], return_index=True, return_inverse=True
        )
        if len(first) < (self.k or 2):
            raise InputError(f"{self!r} needs at least {self.k or 2} groups, but finds {len(first)}.")
        if self.k:
            sizes, loads, homes = np.bincount(labels), np.zeros(self.k), np.empty(len(first), dtype=int)
            for group in np.lexsort((first, -sizes)):
                homes[group] = loads.argmin()
                loads[homes[group]] += sizes[group]
            labels = homes[labels]
        return _by_label(labels)

    def __repr__(self) -> str:
        groups = repr(self.groups) if isinstance(self.groups, str) else "groups"
        return f"GroupFold({groups}{f', k={self.k}' if self.k else ''})"


@dataclass(frozen=True, repr=False)
class Forward(Scheme):
    """For rows in time order: `k` equal stretches at the end, each predicted from all the rows before it."""

    k: int = 5

    def __post_init__(self) -> None:
        check_count("The number of folds", self.k, 1, _ANY_COUNT)

    def folds(self, usable: Usable) -> list[Fold]:
        rows = self._require(usable, self.k + 1, "Use fewer folds.")
        size, sample = rows // (self.k + 1), usable.source.sample.x
        for name, kind in zip(sample.names, sample.kinds(), strict=True):
            steps = (
                np.diff(rounded(sample[name].numbers()))
                if kind in (Kind.DATE, Kind.ZONED_DATE)
                else np.zeros(1)
            )
            if (steps <= 0).all() and steps.any():
                raise InputError(
                    f"The rows go back in {name!r}, so {self!r} would predict the past. Reverse them."
                )
        return [
            Fold(slice(cut, cut + size), slice(0, cut)) for cut in range(rows - self.k * size, rows, size)
        ]

    def __repr__(self) -> str:
        return f"Forward({self.k})"


@dataclass(frozen=True, eq=False, repr=False)
class Splits(Scheme):
    """A scikit-learn splitter, or the (train, test) pairs that one gives. They count all the user's rows."""

    given: Any

    def folds(self, usable: Usable) -> list[Fold]:
        total, rows = usable.data.rows, usable.source.count
        renumbered = np.full(total, -1)
        renumbered[usable.positions] = np.arange(rows)
        try:
            pairs = self.given
            if hasattr(pairs, "split"):
                y = rounded(usable.source.rows.y.numbers())
                pairs = pairs.split(np.zeros((total, 1)), y[0] if len(y) == 1 else y.T)
            sides = [
                [np.sort(renumbered[np.asarray(side)]) for side in (train, test)] for train, test in pairs
            ]
        except (TypeError, ValueError, IndexError) as error:
            raise InputError(
                f"cv gave no (train, test) pairs of positions among {counted(total, 'row')}: {error} "
                f"For a splitter that needs groups, pass cv=splitter.split(x, groups=groups)."
            ) from None
        sides = [[train[train >= 0], test[test >= 0]] for train, test in sides if (test >= 0).any()]
        if not sides or not all(len(train) for train, _ in sides):
            raise InputError("cv must give at least one fold, and rows to train on in each.")
        if any(len(np.intersect1d(train, test)) for train, test in sides):
            raise InputError("cv has a fold that trains on rows that it holds out. Keep the two apart.")
        apart = np.bincount(np.concatenate([test for _, test in sides])).max() == 1
        return [
            Fold(test, None if apart and len(train) + len(test) == rows and np.diff(train).all() else train)
            for train, test in sides
        ]

    def __repr__(self) -> str:
        return " ".join(repr(self.given).split())[:80] if hasattr(self.given, "split") else "the given folds"


def scheme_of(cv: object) -> Scheme | None:
    if cv is None or isinstance(cv, Scheme):
        return cv
    if isinstance(cv, numbers.Integral):
        return KFold(cv)  # type: ignore[arg-type]
    if isinstance(cv, str | type) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise InputError(f"cv must be a scheme such as KFold(5) or LeaveOneOut(), not {cv!r:.80}.")
    # Its folds would take rows² memory to list.
    same = type(cv).__name__ == "LeaveOneOut" and type(cv).__module__.startswith("sklearn.")
    return LeaveOneOut() if same else Splits(cv)


def _by_label(labels: Array) -> list[Fold]:
    # NumPy sorts short integers by radix.
    order = np.argsort(labels.astype(np.min_scalar_type(labels.max())), kind="stable")
    return [Fold(rows) for rows in np.split(order, np.bincount(labels).cumsum()[:-1])]


def _are(rows: int) -> str:
    return "is 1" if rows == 1 else f"are {rows:,}"
