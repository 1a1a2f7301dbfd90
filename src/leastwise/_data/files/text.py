"""Delimited text files as a store.

Opening it parses every line once, so a bad cell is met before any fit. The parsed columns are spooled, so
that further passes need not parse the text again.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce
from itertools import accumulate, islice
from typing import Any

from ... import _thresholds
from ..._errors import InputError, counted, listing
from ..._kernels.threads import ordered_map
from ..column import Column, Kind
from ..engine import Dask, Engine, progress
from ..spool import Spool, Spooled
from ..store import ColumnSchema, Parts, Store, TypeHints
from ..table import Table
from .cells import collide, lookalikes
from .chunks import Chunk, Stretch, chunks_of
from .decoding import as_utf8
from .file import File, origin_of
from .layout import Layout
from .options import DataFile
from .totals import MOST_COLUMNS, TotalFinder, summable

_MOST_LEVELS_COMPARED = 10_000
_MOST_READINGS = 8

Part = tuple[Any, int, list[ColumnSchema]]  # Its reader, its rows, and what its columns hold.
Parse = Callable[[Chunk], Table]


class TextStore(Store):
    dates = "none"  # It reads dates itself.

    def __init__(self, files: Sequence[File], engine: Engine, options: DataFile) -> None:
        self._engine = engine
        self._lay_out([Layout.of(as_utf8(file, options), options) for file in files])

    def seek(self, names: Collection[str]) -> None:
        layouts = [layout.seeking(names) for layout in self._layouts]
        if layouts != self._layouts and len({frozenset(layout.columns) for layout in layouts}) == 1:
            self._lay_out(layouts)

    def _lay_out(self, layouts: list[Layout]) -> None:
        self._layouts = layouts
        self.columns = [layout.columns for layout in layouts]
        self.names = self.columns[0]
        self.row_labels = min((layout.row_labels for layout in layouts), key=len)
        self.origin = origin_of([layout.file for layout in layouts], layouts[0].described(self.names))

    def _open(self, names: tuple[str, ...], hints: TypeHints) -> tuple[Parts, dict[str, Column]]:
        # Rows beyond the preview, or in another file, may settle what it left open. Then they are read again.
        for _ in range(_MOST_READINGS):
            finders = list(map(TotalFinder, self._layouts))
            parts, schemas = self._read(names, hints, hints.text, finders)
            if (settled := self._settled(schemas, finders)) == self._layouts:
                break
            self._layouts = settled
        else:
            raise InputError(
                f"{self._layouts[0].file.label} has totals within totals. Label them Total, or delete them."
            )
        self.origin = origin_of([layout.file for layout in self._layouts], _described(finders, names))
        self.totals = sum(len(finder.left_out) for finder in finders)
        self.total_labels = {label for layout in self._layouts for _, label in layout.totals.labels}
        columns = {one.name: replace(one.column, ambiguity=self._ambiguity(one)) for one in schemas}
        # Where only some chunks looked like text, or labels differ only as text, all are read as text.
        if raw := [
            one.name
            for one in schemas
            if (one.column.kind is Kind.CATEGORY and (one.mixed or one.gaps))
            or collide(one.column.spellings, self._layouts[0].styles[one.name])
        ]:
            finders = list(map(TotalFinder, self._layouts))
            parts, _ = self._read(names, TypeHints(verbatim=hints.verbatim), [*raw, *hints.text], finders)
            columns |= {name: replace(columns[name], kind=Kind.CATEGORY) for name in raw}
        return parts, columns

    def _settled(self, schemas: list[ColumnSchema], finders: list[TotalFinder]) -> list[Layout]:
        layouts = [
            layout.without(finder.finish()) for layout, finder in zip(self._layouts, finders, strict=True)
        ]
        if layouts != self._layouts:
            return layouts
        clues = {one.name: one.column.clues for one in schemas if one.column.clues}
        levels = {one.name: one.levels for one in schemas if one.column.kind is Kind.CATEGORY}
        return [layout.settled(clues, levels) for layout in layouts]

    def _ambiguity(self, schema: ColumnSchema) -> str:
        name = schema.name
        prices = {
            layout_of.styles[name].currency: layout_of.file.label
            for layout_of in self._layouts
            if layout_of.styles[name].currency
        }
        if len(prices) > 1:
            each = " and in ".join(f"{currency} in {label}" for currency, label in list(prices.items())[:2])
            return f"Column {name!r} is in {each}. Convert them to one currency."
        return schema.column.ambiguity or lookalikes(name, schema.levels)

    def _read(
        self, names: tuple[str, ...], hints: TypeHints, raw: Collection[str], finders: list[TotalFinder]
    ) -> tuple[Parts, list[ColumnSchema]]:
        """Parse every line once, and show the rows of each file to its finder."""

        def parse(chunk: Chunk) -> Table:
            return chunk.table(names, raw, hints)

        # A total shows best in the target, which is the last column unless a formula says otherwise.
        labels = {*raw, *hints.labels, *self._layouts[0].wordy}
        summed = sorted(
            (name for name in reversed(names) if name not in labels), key=hints.terms.__contains__
        )
        read = self._by_workers if self._engine.remote else self._by_threads
        readers: list[Any] = []
        counts: list[int] = []
        schemas: list[ColumnSchema] = []
        for reader, rows, more in read(parse, summed[:MOST_COLUMNS], finders):
            schemas = list(map(operator.add, schemas, more)) if counts else more
            readers.append(reader)
            counts.append(rows)
            for schema in schemas:
                hopeless = (
                    schema.name in hints.numbers and schema.column.ambiguity and schema.column.clues is None
                )
                if hopeless and not any(finder.influential for finder in finders):
                    raise InputError(schema.column.ambiguity)
        if not sum(counts):
            raise InputError(f"{self._layouts[0].file.label} has a header but no rows.")
        empty = frozenset(schema.name for schema in schemas if not schema.start)
        return Parts(self._engine, readers, counts, empty), schemas

    def _by_threads(self, parse: Parse, summed: list[str], finders: list[TotalFinder]) -> Iterator[Part]:
        spool = Spool()

        def keep(item: tuple[TotalFinder, Chunk]) -> tuple[Any, ...]:
            table = parse(item[1])
            return *item, (spool.keep(table), *_schemas_of([table])), summable(table, summed), table.place

        files = [layout.file for layout in self._layouts]
        total = (
            None
            if any(file.decompressor for file in files)
            else sum(file.path.stat().st_size for file in files)
        )
        items = ((finder, chunk) for finder in finders for chunk in chunks_of(finder.layout))
        with progress("Parsing", "B", total) as advance:
            for finder, chunk, part, values, lines in ordered_map(keep, items):
                finder.layout = chunk.layout
                finder.add(values, lines, chunk.record)
                advance("", len(chunk.data))
                yield part

    def _by_workers(self, parse: Parse, summed: list[str], finders: list[TotalFinder]) -> Iterator[Part]:
        import dask

        engine, calls = self._engine, []
        by_file = [Stretch.all_of(layout, _thresholds.STRETCH_BYTES) for layout in self._layouts]
        lines = iter(
            engine.reduce(Stretch.lines, [[one] for of_file in by_file for one in of_file], operator.add)
            or []
        )
        for of_file in by_file:
            before = accumulate([next(lines) for _ in of_file], initial=0)
            calls += [[one.after(count)] for one, count in zip(of_file, before, strict=False)]

        def hold(stretch: Stretch) -> _HeldStretch:
            parsed = [(parse(chunk), chunk.layout) for chunk in stretch.chunks()]
            return _HeldStretch(
                [table for table, _ in parsed], stretch, parsed[-1][1] if parsed else stretch.layout
            )

        readers = dask.persist(*Dask.delayed(hold, calls))
        found = engine.reduce(
            lambda held: [_schemas_of(held.tables)], [[reader] for reader in readers], operator.add
        )
        # A finder travels from part to part, so that the rows stay where they are.
        show, each = dask.delayed(partial(_show, summed)), iter(readers)
        chains = [
            reduce(show, islice(each, len(of_file)), dask.delayed(finder, traverse=False))
            for finder, of_file in zip(finders, by_file, strict=True)
        ]
        finders[:] = dask.compute(*chains)
        return ((reader, *facts) for reader, facts in zip(readers, found or [], strict=True))


@dataclass(frozen=True)
class _HeldStretch(Spooled):
    stretch: Stretch
    layout: Layout  # As its last chunk had it.


def _show(summed: list[str], finder: TotalFinder, held: _HeldStretch) -> TotalFinder:
    finder = deepcopy(finder)  # Dask may run a task again.
    finder.layout, chunks = held.layout, enumerate(held.stretch.chunks())

    @lru_cache(maxsize=1)
    def chunk(number: int) -> Chunk:
        return next(one for k, one in chunks if k == number)

    for number, table in enumerate(held.tables):
        finder.add(summable(table, summed), table.place, lambda line, k=number: chunk(k).record(line))  # type: ignore[arg-type, misc]
    return finder


def _described(finders: list[TotalFinder], names: tuple[str, ...]) -> str:
    how, totals = finders[0].layout.described(names), [line for one in finders for line in one.left_out]
    if not totals:
        return how
    where = f" (line{'s' * (len(totals) > 1)} {listing(totals, 3)})" * (len(finders) == 1)
    return f"{how}, {counted(len(totals), 'row')} of totals left out{where}"


def _schemas_of(tables: list[Table]) -> tuple[int, list[ColumnSchema]]:
    schemas = [
        [ColumnSchema.of(table, name, _MOST_LEVELS_COMPARED) for table in tables] for name in tables[0].names
    ]
    return sum(table.rows for table in tables), [reduce(operator.add, pieces) for pieces in schemas]
