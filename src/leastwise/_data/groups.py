"""The rows of a dataset by group or by time, in whatever order they come."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .. import _thresholds
from .._kernels.double_double import DD, rounded
from .._kernels.float64 import Array
from .column import ticks_per_day
from .convert import dataset_of
from .dataset import DROP_ADVICE, Dataset, InMemory, Rows, check_finite
from .selection import Members
from .table import Table


def labels_of(rows: Rows) -> tuple[Array, tuple[Any, ...]]:
    """A code for each row, and the label of each code."""
    assert rows.labels
    check_finite(rows.labels, f"Every row needs a group. {DROP_ADVICE}")
    return rows.labels.categories


def present_labels(rows: Rows) -> tuple[Array, tuple[Any, ...], Array]:
    """The same without the labels that no row has, and how many rows have each."""
    codes, labels = labels_of(rows)
    counts = np.bincount(codes, minlength=len(labels))
    if not counts.all():
        codes, labels = (np.cumsum(counts > 0) - 1)[codes], tuple(labels[k] for k in counts.nonzero()[0])
    return codes, labels, counts[counts > 0]


class GroupSums(NamedTuple):
    labels: tuple[Any, ...]
    counts: Array
    sums: DD  # (entries, groups)
    limits: Array  # (2, inputs, groups): the lowest and the highest.

    @staticmethod
    def over(dataset: Dataset, of_rows: Callable[[Rows], GroupSums], held: int) -> GroupSums:
        """Matching labels takes time, so the blocks' answers are joined as seldom as memory allows."""

        def merge(ours: list[GroupSums], theirs: list[GroupSums]) -> list[GroupSums]:
            both = ours + theirs
            return [_joined(both)] if sum(one.sums.hi.size for one in both) > _thresholds.HELD_CELLS else both

        return _joined(dataset.reduce(lambda rows: [of_rows(rows)], held=held, merge=merge))


def _joined(pieces: list[GroupSums]) -> GroupSums:
    if all(piece.labels == pieces[0].labels for piece in pieces):
        labels, counts, sums, limits = zip(*pieces, strict=True)
        ends = np.array(
            [np.min([one[0] for one in limits], axis=0), np.max([one[1] for one in limits], axis=0)]
        )
        return GroupSums(
            labels[0], np.sum(counts, axis=0), reduce(operator.add, (one.T for one in sums)).T, ends
        )
    return _matched(pieces)


def _matched(pieces: list[GroupSums]) -> GroupSums:
    labels = tuple(dict.fromkeys(chain.from_iterable(piece.labels for piece in pieces)))
    places = dict(zip(labels, range(len(labels)), strict=True))
    counts, sums = np.zeros(len(labels), dtype=int), DD.zeros(len(pieces[0].sums), len(labels))
    low, high = limits = np.multiply.outer(
        [np.inf, -np.inf], np.ones((pieces[0].limits.shape[1], len(labels)))
    )
    for piece in pieces:
        index: Any = np.fromiter(map(places.__getitem__, piece.labels), int, len(piece.labels))
        if (np.diff(index) == 1).all():  # As when the rows are sorted by group. A slice is much the faster.
            index = slice(index[0], index[-1] + 1)
        counts[index], sums[:, index] = counts[index] + piece.counts, sums[:, index] + piece.sums
        low[:, index] = np.minimum(low[:, index], piece.limits[0])
        high[:, index] = np.maximum(high[:, index], piece.limits[1])
    return GroupSums(labels, counts, sums, limits)


def group_sizes(dataset: Dataset, counted: bool = False) -> dict[Any, int]:
    """In the order that the groups are first met. If `counted`, a row counts as often as it stands for."""

    def sizes(rows: Rows) -> Counter[Any]:
        codes, labels = labels_of(rows)
        present, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
        counts = np.bincount(codes, rows.copies())[present] if counted else counts
        return Counter({labels[present[k]]: int(counts[k]) for k in firsts.argsort()})

    return dataset.reduce(sizes, held=4)


def incomplete_by_group(dataset: Dataset) -> dict[Any, int]:
    """How many rows of each group lack a value, for every group, even if it has no usable row."""

    def of_rows(rows: Rows) -> list[Counter[Any]]:
        assert rows.keys
        (known,) = (~rows.keys.missing()).nonzero()
        if not len(known):
            return []
        codes, labels, _ = present_labels(some := rows.take(known))
        return [
            Counter(
                dict(zip(labels, np.bincount(codes, some.incomplete()).astype(int).tolist(), strict=True))
            )
        ]

    found = Counter[Any]()
    for counts in dataset_of(dataset.rows._replace(weights=None, counts=None)).reduce(of_rows, held=4):
        found.update(counts)
    return found


def group_numbers(dataset: Dataset, numbers: dict[Any, int]) -> Array:
    """For each row, the number of its group, or −1."""

    def of_rows(rows: Rows) -> list[Array]:
        codes, labels = labels_of(rows)
        return [np.array([numbers.get(label, -1) for label in labels])[codes]]

    return np.concatenate(dataset.reduce(of_rows, held=4))


def split_by_groups(dataset: Dataset, sizes: dict[Any, int]) -> Iterator[Dataset]:
    """The rows of each of these groups. From a file, as many groups as fit in memory are read at once."""
    if isinstance(dataset, InMemory):
        usable = dataset.only_usable()
        numbers = (
            group_numbers(usable, {label: k for k, label in enumerate(sizes)}) + 1
            if sizes
            else np.zeros(0, int)
        )
        ends = np.bincount(numbers, minlength=len(sizes) + 1).cumsum()
        yield from map(usable.take, np.split(numbers.argsort(kind="stable"), ends)[1:-1])
        return
    for some, batch in batches_of_groups(dataset, sizes):
        yield from split_by_groups(some, batch) if some.in_memory else [some]


def batches_of_groups(dataset: Dataset, sizes: dict[Any, int]) -> Iterator[tuple[Dataset, dict[Any, int]]]:
    """Rows in memory that hold some of the groups whole, and those groups. One too large is not read."""
    if dataset.in_memory:
        yield dataset, sizes
        return
    room = 0 if dataset.remote else _thresholds.HELD_CELLS // dataset.width
    waiting = list(sizes.items())[::-1]
    while waiting:
        batch = dict([waiting.pop()])
        count = sum(batch.values())
        while waiting and count + waiting[-1][1] <= room:
            count += waiting[-1][1]
            batch.update([waiting.pop()])
        some = dataset.take(Members(count, frozenset(batch)))
        yield InMemory(some.block(), sigma=dataset.sigma) if count <= room else some, batch


class Time(NamedTuple):
    """Called with rows, it gives their times."""

    name: str | None  # Of an input, or None for the rows' `groups`.

    @staticmethod
    def of(x: Table, named: bool) -> Time | None:
        """The groups if the user `named` the time, or else the one input that holds dates."""
        dates = [] if named else [name for name, kind in zip(x.names, x.kinds(), strict=True) if kind.is_date]
        return Time(None) if named else Time(dates[0]) if len(dates) == 1 else None

    def __call__(self, rows: Rows) -> Array:
        table = rows.x.only([self.name]) if self.name else rows.groups
        assert table
        check_finite(table)
        column = table[table.names[0]]
        # Their order needs none of the digits that make `numbers` slow for dates.
        return (
            column.values.view(np.int64) / ticks_per_day(column.values)
            if column.kind.is_date
            else rounded(column.numbers())
        )

    def rises(self, dataset: Dataset) -> bool:
        """Whether each row is later than the one before."""

        def span(rows: Rows) -> tuple[float, float, bool]:
            times = self(rows)
            return times[0], times[-1], _rise(times)

        return bool(
            dataset.reduce(span, held=4, merge=lambda a, b: (a[0], b[1], a[2] and b[2] and a[1] < b[0]))[2]
        )

    def ranks(self, dataset: Dataset) -> Array:
        """For each row, how many distinct times come before its own."""
        times = np.concatenate(dataset.reduce(lambda rows: [self(rows)], held=4))
        return np.unique(times, return_inverse=True)[1]

    def sums(self, dataset: Dataset, function: Callable[[Rows], Array], held: int) -> Array:
        """(entries, times): of a function that gives (entries, rows), for each time in order."""
        pieces = dataset.reduce(lambda rows: [_summed(self(rows), function(rows))], held=held)
        return (_summed(*map(np.hstack, zip(*pieces, strict=True))) if pieces[1:] else pieces[0])[1]


def _rise(times: Array) -> bool:
    return bool((times[:-1] < times[1:]).all())


def _summed(times: Array, values: Array) -> tuple[Array, Array]:
    if _rise(times):
        return times, values
    if not (times[:-1] <= times[1:]).all():
        times, values = times[order := times.argsort()], values.take(order, axis=1)
    (firsts,) = np.diff(times, prepend=-np.inf).nonzero()
    return times[firsts], values if len(firsts) == len(times) else np.add.reduceat(values, firsts, axis=1)
