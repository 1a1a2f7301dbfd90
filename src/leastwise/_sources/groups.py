"""The groups that the rows of a source fall into."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .._numerics.double_double import DD
from .._numerics.jit import Array
from .rows import Rows, check_finite
from .selection import Members
from .source import InMemory, Source
from .store import HELD_CELLS


def labels_of(rows: Rows) -> tuple[Array, tuple[Any, ...]]:
    """A code for each row, and the label of each code."""
    assert rows.groups
    check_finite(rows.groups, "Every row needs a group.")
    return rows.groups.categories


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

    @staticmethod
    def over(source: Source, of_rows: Callable[[Rows], GroupSums], held: int) -> GroupSums:
        """Matching labels takes time, so the blocks' answers are joined as seldom as memory allows."""

        def merge(ours: list[GroupSums], theirs: list[GroupSums]) -> list[GroupSums]:
            both = ours + theirs
            return [_joined(both)] if sum(one.sums.hi.size for one in both) > HELD_CELLS else both

        return _joined(source.reduce(lambda rows: [of_rows(rows)], held=held, merge=merge))


def _joined(pieces: list[GroupSums]) -> GroupSums:
    labels = tuple(dict.fromkeys(chain.from_iterable(piece.labels for piece in pieces)))
    places = dict(zip(labels, range(len(labels)), strict=True))
    counts, sums = np.zeros(len(labels), dtype=int), DD.zeros(len(pieces[0].sums), len(labels))
    for piece in pieces:
        own: Any = np.fromiter(map(places.__getitem__, piece.labels), int, len(piece.labels))
        if (np.diff(own) == 1).all():  # As when the rows are sorted by group. A slice is much the faster.
            own = slice(own[0], own[-1] + 1)
        counts[own], sums[:, own] = counts[own] + piece.counts, sums[:, own] + piece.sums
    return GroupSums(labels, counts, sums)


def group_sizes(source: Source) -> dict[Any, int]:
    """In the order that the groups are first met."""

    def sizes(rows: Rows) -> Counter[Any]:
        codes, labels = labels_of(rows)
        present, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
        return Counter({labels[present[k]]: int(counts[k]) for k in firsts.argsort()})

    return source.reduce(sizes, held=4)


def group_numbers(source: Source, numbers: dict[Any, int]) -> Array:
    """For each row, the number of its group, or −1."""

    def of_rows(rows: Rows) -> list[Array]:
        codes, labels = labels_of(rows)
        return [np.array([numbers.get(label, -1) for label in labels])[codes]]

    return np.concatenate(source.reduce(of_rows, held=4))


def split_by_groups(source: Source, sizes: dict[Any, int]) -> Iterator[Source]:
    """The rows of each of these groups. From a file, as many groups as fit in memory are read at once."""
    if isinstance(source, InMemory):
        usable = source.only_usable()
        numbers = (
            group_numbers(usable, {label: k for k, label in enumerate(sizes)}) + 1
            if sizes
            else np.zeros(0, int)
        )
        ends = np.bincount(numbers, minlength=len(sizes) + 1).cumsum()
        yield from map(usable.take, np.split(numbers.argsort(kind="stable"), ends)[1:-1])
        return
    room = 0 if source.remote else HELD_CELLS // source.width
    waiting = list(sizes.items())[::-1]
    while waiting:
        batch = dict([waiting.pop()])
        count = sum(batch.values())
        while waiting and count + waiting[-1][1] <= room:
            count += waiting[-1][1]
            batch.update([waiting.pop()])
        some = source.take(Members(count, frozenset(batch)))
        yield from (
            split_by_groups(InMemory(some.block(), sigma=source.sigma), batch) if count <= room else [some]
        )
