"""Stores as the user has asked for them: with only the rows that meet a file's `where`."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from operator import add, or_
from typing import Any

import numpy as np

from .._data.column import Column, Kind
from .._data.convert import as_store, open_files
from .._data.engine import Engine
from .._data.files.cells import without_marks
from .._data.files.dates import date_conversion
from .._data.files.options import DataFile
from .._data.files.spellings import TEXT_MARKS
from .._data.store import Parts, Reader, Store, TypeHints
from .._data.table import Table, folded
from .._errors import InputError, counted, listing
from .._kernels.float64 import Array
from .arithmetic import CONSTANTS, resolved
from .conditions import TRUE, ConditionReader, Test, Uses
from .expression import Name, names_in, walk
from .parser import parse_condition
from .spellings import canonical

_MOST_LEVELS_SHOWN = 1000


def store_of(data: Any) -> Store | None:
    """The store, if the data are in one whose columns have names."""
    return files_store(data) if isinstance(data, DataFile) else as_store(data)


def files_store(options: DataFile, engine: Engine | None = None) -> Store:
    store = open_files(replace(options, where=None), engine)
    return store if options.where is None else FilteredStore(store, options.where)


class FilteredStore(Store):
    """A pass counts the rows that meet the condition. Later passes test them again, and so hold nothing."""

    def __init__(self, whole: Store, where: str) -> None:
        self._whole, self._where, self._parsed = whole, where, parse_condition(where)
        self.seek(())

    def seek(self, names: Collection[str]) -> None:
        whole = self._whole
        if names:
            whole.seek({*names, *names_in([canonical(self._parsed)])} - CONSTANTS.keys())
        self.names, self.row_labels = whole.names, whole.row_labels
        self.origin, self.dates = whole.origin, whole.dates

    def _open(self, names: tuple[str, ...], hints: TypeHints) -> tuple[Parts, dict[str, Column]]:
        blank = self.blank()
        condition = resolved(self._parsed, blank)
        for node in walk(condition):
            if isinstance(node, Name) and node.name not in CONSTANTS:
                self._require(node, blank)
        tested, uses = tuple(filter(blank.has, names_in([condition]))), Uses.of(condition)
        read = tuple(dict.fromkeys(names + tested))
        parts, columns = self._whole._open(read, _hints_for(hints, names, tested, uses))

        # Dates that are stored as text or whole numbers are converted for the test alone.
        table = Table.of({name: replace(columns[name], declared=False) for name in tested}, 0, parts=parts)
        dated = [
            name
            for name in tested
            if name in uses.dated or (table[name].kind is Kind.CATEGORY and name not in uses.texts)
        ]
        convert = date_conversion(table, dated, self.dates) or (lambda piece: piece)
        reader = ConditionReader(self._where, convert(table))
        test = reader.test(condition)
        rule = _Rule(tested, lambda piece: test(convert(piece)))

        counts, found = self._counted(parts, rule, list(reader.levels))
        for (name, text), node in reader.levels.items():
            if not found[name, text] and text not in self._whole.total_labels:
                reader.fail(node, f"{name!r} is never {text!r}. {_hint(parts, name, text)}".rstrip())
        total, where = counted(sum(parts.counts), "row"), " ".join(self._where.split())
        if not any(counts):
            raise InputError(f"In where: {where} holds for none of the {total}.")
        self.totals = self._whole.totals
        self.origin = f"{self._whole.origin}, where {where} ({sum(counts):,} of {total})"
        kept = Parts(parts.engine, list(compress(parts.readers, counts)), list(filter(None, counts)))
        kept = kept.wrapped(partial(_Kept, rule))
        return replace(kept, empty=_empty_columns(kept, names)), columns

    def _require(self, node: Name, blank: Table) -> None:
        try:
            blank.require(node.name)
        except InputError as error:
            advice = "" if "Did you mean" in str(error) else f' If it is text, write "{node.name}".'
            ConditionReader(self._where, blank).fail(node, f"{error}{advice}")

    @staticmethod
    def _counted(parts: Parts, rule: _Rule, levels: list[tuple[str, str]]) -> tuple[list[int], Counter[Any]]:
        """The rows that each part keeps, and which of these columns' texts occur."""

        def of_part(read: Reader) -> tuple[list[int], Counter[Any]]:
            rows, found = 0, Counter[Any]()
            for piece in read(rule.names):
                rows += len(rule.kept(piece))
                for name in dict(levels) if len(found) < len(levels) else ():
                    present = _levels_in(piece[name])
                    found.update(pair for pair in levels if pair[0] == name and pair[1] in present)
            return [rows], found

        calls = [[reader] for reader in parts.readers]
        answer = parts.engine.reduce(of_part, calls, lambda ours, theirs: tuple(map(add, ours, theirs)))
        return answer or ([], Counter())


def _hints_for(hints: TypeHints, wanted: Collection[str], tested: Collection[str], uses: Uses) -> TypeHints:
    """A tested column is read as text only if it is matched with text, and has no use as numbers."""
    text = [name for name in hints.text if name in uses.texts or name not in tested]
    text += [name for name in uses.texts if name in tested and name not in wanted]
    marked = [name for name, texts in uses.texts.items() if TEXT_MARKS.intersection(texts)]
    return hints._replace(text=text, verbatim={*hints.verbatim, *marked})


@dataclass(frozen=True)
class _Rule:
    names: tuple[str, ...]
    test: Test

    def kept(self, piece: Table) -> Array:
        return np.flatnonzero(self.test(piece) == TRUE)


@dataclass(frozen=True)
class _Kept:
    """Its pieces are copies, so that a few rows do not keep all the others in memory."""

    rule: _Rule
    reader: Reader

    def __call__(self, names: tuple[str, ...]) -> Iterator[Table]:
        for piece in self.reader(tuple(dict.fromkeys(names + self.rule.names))):
            if len(rows := self.rule.kept(piece)):
                columns = {name: _taken(piece[name], rows) for name in names}
                yield Table.of(columns, len(rows), place=piece.take(rows).place)


def _taken(column: Column, rows: Array) -> Column:
    """With only the levels that these rows have."""
    taken = replace(column.take(rows), declared=column.declared)
    return without_marks(taken, (), False) if taken.levels else taken


def _levels_in(column: Column) -> set[str]:
    used = np.zeros(len(column.levels), dtype=bool)
    if column.levels:
        used[column.values if column.masked is None else column.values[~column.masked]] = True
    return set(map(str, compress(column.levels, used)))


def _empty_columns(parts: Parts, names: tuple[str, ...]) -> frozenset[str]:
    """The first part mostly shows that there are none."""

    def filled(names: tuple[str, ...], read: Reader) -> set[str]:
        return {name for piece in read(names) for name in names if not piece[name].missing().all()}

    for readers in (parts.readers[:1], parts.readers[1:]):
        if names and readers:
            found = parts.engine.reduce(partial(filled, names), [[reader] for reader in readers], or_)
            names = tuple(name for name in names if name not in found)
    return frozenset(names)


def _hint(parts: Parts, name: str, text: str) -> str:
    def joined(ours: list[str], theirs: list[str]) -> list[str]:
        return sorted({*ours, *theirs})[:_MOST_LEVELS_SHOWN]

    def of_part(read: Reader) -> list[str]:
        return joined([], [level for piece in read((name,)) for level in _levels_in(piece[name])])

    levels = parts.engine.reduce(of_part, [[reader] for reader in parts.readers], joined) or []
    spellings = {folded(level): level for level in levels}
    if nearest := difflib.get_close_matches(folded(text), spellings, n=1):
        return f"Did you mean {spellings[nearest[0]]!r}?"
    return f"It has {listing(levels)}." * bool(levels)
