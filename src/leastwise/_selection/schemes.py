"""The ways to choose the held-out rows."""

from __future__ import annotations

import math
import numbers
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from .. import _thresholds
from .._data.dataset import Dataset, InMemory
from .._data.groups import Time, group_numbers, group_sizes
from .._data.selection import Drawn, Members, positions_of, shuffled
from .._errors import InputError, check_count, counted
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .._problem.checks import name_of, switch, written
from .._public import public
from .folds import WHOLE, Fold, Splits

_ANY_COUNT = 2**62


@public
class Scheme:
    """A way to cross-validate. Rows that are dropped or have no weight are in no fold."""

    def splits(self, dataset: Dataset) -> Splits:
        return Splits(dataset.count, [WHOLE, *self.folds(dataset)])

    def folds(self, dataset: Dataset) -> list[Fold]:
        raise NotImplementedError

    def _require(self, dataset: Dataset, least: int, advice: str) -> int:
        if (rows := dataset.count) < least:
            raise InputError(
                f"{self!r} needs at least {least:,} rows, but there {_are(rows)}. {advice}".strip()
            )
        return rows


@public
@dataclass(frozen=True)
class LeaveOneOut(Scheme):
    """Each row is held out alone. For most models this is exact from two passes, with no refitting."""

    def splits(self, dataset: Dataset) -> Splits:
        return Splits(self._require(dataset, 2, ""), [WHOLE], loo_except=())


@public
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

    def folds(self, dataset: Dataset) -> list[Fold]:
        rows = self._require(dataset, self.k, "Use fewer folds, or LeaveOneOut().")
        sizes = rows // self.k + (np.arange(self.k) < rows % self.k)
        ends = [0, *sizes.cumsum().tolist()]
        if not self.shuffle:
            return [Fold(slice(*pair)) for pair in pairwise(ends)]
        if not _listed(dataset):
            return [Fold(Drawn(end - start, start, rows, self.seed)) for start, end in pairwise(ends)]
        return _by_label(np.arange(self.k).repeat(sizes)[shuffled(rows, self.seed, 0, rows).astype(int)])

    def __repr__(self) -> str:
        options = ", shuffle=False" * (not self.shuffle) + f", seed={self.seed}" * bool(self.seed)
        return f"KFold({self.k}{options})"


@public
@dataclass(frozen=True, kw_only=True, repr=False)
class HoldOut(Scheme):
    """One fold: the `last` so many rows, or the last `fraction` of them. With a `seed`, rows at random.

    If the model has one date input, the last rows are the latest, with any others of their date.
    """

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

    def folds(self, dataset: Dataset) -> list[Fold]:
        held = self.last or max(1, math.ceil(round(dataset.count * (self.fraction or 0), 6)))
        rows = self._require(dataset, held + 1, "Hold out fewer.")
        if self.seed is None:
            ranks = _ranks(dataset, False)
            if not (cut := rows - held if ranks is None else int(np.partition(ranks, -held)[-held])):
                raise InputError(f"{self!r} would hold out every date. Hold out fewer.")
            return [_ahead(ranks, cut, rows)]
        drawn = Drawn(held, 0, rows, self.seed)
        return [Fold(positions_of(drawn, rows) if _listed(dataset) else drawn)]

    def __repr__(self) -> str:
        return f"HoldOut({', '.join(f'{name}={v}' for name, v in vars(self).items() if v is not None)})"


@public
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

    def folds(self, dataset: Dataset) -> list[Fold]:
        sizes = group_sizes(dataset)
        if len(sizes) < (self.k or 2):
            raise InputError(f"{self!r} needs at least {self.k or 2} groups, but finds {len(sizes)}.")
        homes, error_growth = {label: place for place, label in enumerate(sizes)}, np.zeros(self.k or 0)
        for label in sorted(sizes, key=lambda label: -sizes[label]) if self.k else ():
            homes[label] = int(error_growth.argmin())
            error_growth[homes[label]] += sizes[label]
        if _listed(dataset):
            return _by_label(group_numbers(dataset, homes))
        members = defaultdict(list)
        for label, home in homes.items():
            members[home].append(label)
        return [
            Fold(Members(sum(map(sizes.__getitem__, labels)), frozenset(labels)))
            for labels in members.values()
        ]

    def __repr__(self) -> str:
        groups = repr(self.groups) if isinstance(self.groups, str) else "groups"
        return f"GroupFold({groups}{f', k={self.k}' if self.k else ''})"


@public
@dataclass(frozen=True, repr=False)
class Forward(Scheme):
    """`k` equal stretches of time at the end, each predicted from all the rows before it.

    `by` gives each row's time, or names a column. By default it is the model's one date input, or else the
    order of the rows. Rows of one time stay in one fold.
    """

    k: int = 5
    by: Any = field(default=None, compare=False)

    def __post_init__(self) -> None:
        check_count("The number of folds", self.k, 1, _ANY_COUNT)

    def folds(self, dataset: Dataset) -> list[Fold]:
        count, ranks = (
            self._require(dataset, self.k + 1, "Use fewer folds."),
            _ranks(dataset, self.by is not None),
        )
        if ranks is not None and (count := int(ranks.max()) + 1) <= self.k:
            raise InputError(f"{self!r} needs at least {self.k + 1:,} times, but there {_are(count)}.")
        size = count // (self.k + 1)
        return [_ahead(ranks, cut, cut + size) for cut in range(count - self.k * size, count, size)]

    def __repr__(self) -> str:
        return written(self, self.k, by=name_of(self.by))


@dataclass(frozen=True, eq=False, repr=False)
class GivenSplits(Scheme):
    """A scikit-learn splitter, or the (train, test) pairs that one gives. They count all the user's rows."""

    given: Any

    def folds(self, dataset: Dataset) -> list[Fold]:
        total, rows = dataset.rows.x.rows, dataset.count
        if rows < total and not dataset.in_memory:
            raise InputError(
                "Folds by position cannot skip the dropped rows of a large file. Use KFold or the like."
            )
        renumbered = np.full(total, -1)
        renumbered[kept_positions(dataset)] = np.arange(rows)
        try:
            pairs = self.given
            if hasattr(pairs, "split"):
                y = rounded(dataset.rows.y.numbers()).T.squeeze() if dataset.in_memory else None
                pairs = pairs.split(np.broadcast_to(0.0, (total, 1)), y)
            sides = [
                [_in_order(renumbered[np.asarray(side)]) for side in (train, test)] for train, test in pairs
            ]
        except (TypeError, ValueError, IndexError) as error:
            raise InputError(
                f"cv gave no (train, test) pairs of positions among {counted(total, 'row')}: {error} "
                f"For a splitter that needs groups, pass cv=splitter.split(x, groups=groups)."
            ) from None
        sides = [[train[train >= 0], test[test >= 0]] for train, test in sides if (test >= 0).any()]
        if not sides or not all(len(train) for train, _ in sides):
            raise InputError("cv must give at least one fold, and rows to train on in each.")
        if any(np.isin(test, train, kind="table").any() for train, test in sides):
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
    return LeaveOneOut() if same else GivenSplits(cv)


def kept_positions(dataset: Dataset) -> Array:
    """Of its rows, among all the user's."""
    positions = getattr(dataset, "positions", None)
    return np.arange(dataset.count) if positions is None else positions


def _listed(dataset: Dataset) -> bool:
    return isinstance(dataset, InMemory) or dataset.count <= _thresholds.LISTED_FOLD_ROWS


def _ranks(dataset: Dataset, named: bool) -> Array | None:
    """Of the rows' times, unless their order says the same."""
    time = Time.of(dataset.rows.x, named)
    return time.ranks(dataset) if time and not time.rises(dataset) else None


def _ahead(ranks: Array | None, cut: int, end: int) -> Fold:
    """It holds out the times from the cut up to the end, and trains on those before."""
    if ranks is None:
        return Fold(slice(cut, end), slice(0, cut))
    if (ranks[:-1] <= ranks[1:]).all():
        return _ahead(None, *ranks.searchsorted([cut, end]).tolist())
    return Fold(np.flatnonzero((ranks >= cut) & (ranks < end)), np.flatnonzero(ranks < cut))


def _in_order(rows: Array) -> Array:
    return rows if (rows[:-1] <= rows[1:]).all() else np.sort(rows)


def _by_label(labels: Array) -> list[Fold]:
    # NumPy sorts short integers by radix.
    order = np.argsort(labels.astype(np.min_scalar_type(labels.max())), kind="stable")
    return [Fold(rows) for rows in np.split(order, np.bincount(labels).cumsum()[:-1])]


def _are(rows: int) -> str:
    return "is 1" if rows == 1 else f"are {rows:,}"
