"""Delimited text files as a store. Opening it parses every line once, so a bad cell is met before any fit."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from typing import Any

from .._errors import InputError
from .._sources.column import Column, Kind
from .._sources.engine import Dask, Engine
from .._sources.outline import Outline
from .._sources.progress import progress
from .._sources.store import Parts, Store, Uses
from .._sources.table import Table
from .._sources.threads import ordered_map
from .cells import collide, lookalikes
from .chunks import Chunk
from .cutting import Stretch, chunks_of
from .decoding import as_utf8
from .layout import Layout
from .options import DataFile
from .paths import File, origin_of
from .spool import Held, Spool

STRETCH_BYTES = 2**25
_MOST_LEVELS_COMPARED = 10_000

Part = tuple[Any, int, list[Outline]]  # Its reader, its rows, and what its columns hold.


class TextStore(Store):
    def __init__(self, files: Sequence[File], engine: Engine, options: DataFile) -> None:
        self._engine, self._options = engine, options
        self._lay_out([Layout.of(as_utf8(file, options), options) for file in files])

    def seek(self, names: Collection[str]) -> None:
        layouts = [layout.seeking(names, self._options) for layout in self._layouts]
        if len({frozenset(layout.columns) for layout in layouts}) == 1:
            self._lay_out(layouts)

    def _lay_out(self, layouts: list[Layout]) -> None:
        self._layouts = layouts
        self.columns = [layout.columns for layout in self._layouts]
        self.names = self.columns[0]
        self._describe(self.names)

    def _describe(self, names: tuple[str, ...]) -> None:
        self.origin = origin_of([layout.file for layout in self._layouts], self._layouts[0].described(names))

    def _open(self, names: tuple[str, ...], uses: Uses) -> tuple[Parts, dict[str, Column]]:
        parts, outlines = self._read(names, uses, uses.text)
        # Rows beyond the preview, or in another file, may settle what it left open.
        if clues := {one.name: one.column.clues for one in outlines if one.column.clues}:
            self._layouts = [layout.settled(clues) for layout in self._layouts]
            parts, outlines = self._read(names, uses, uses.text)
        self._describe(names)
        columns = {
            one.name: replace(one.column, doubt=one.column.doubt or lookalikes(one.name, one.levels))
            for one in outlines
        }
        # Where only some chunks looked like text, or labels differ only as text, all are read as text.
        if raw := [
            one.name
            for one in outlines
            if (one.column.kind is Kind.CATEGORY and (one.mixed or one.gaps))
            or collide(one.column.spellings, self._layouts[0].styles[one.name])
        ]:
            parts, _ = self._read(names, Uses(), [*raw, *uses.text])
            columns |= {name: replace(columns[name], kind=Kind.CATEGORY) for name in raw}
        return parts, columns

    def _read(self, names: tuple[str, ...], uses: Uses, raw: Collection[str]) -> tuple[Parts, list[Outline]]:
        def parse(chunk: Chunk) -> Table:
            return chunk.table(names, raw, uses)

        readers: list[Any] = []
        counts: list[int] = []
        outlines: list[Outline] = []
        for reader, rows, more in (self._by_workers if self._engine.remote else self._by_threads)(parse):
            outlines = list(map(operator.add, outlines, more)) if counts else more
            readers.append(reader)
            counts.append(rows)
            for outline in outlines:
                if outline.name in uses.numbers and outline.column.doubt and outline.column.clues is None:
                    raise InputError(outline.column.doubt)
        if not sum(counts):
            raise InputError(f"{self._layouts[0].file.label} has a header but no rows.")
        empty = frozenset(outline.name for outline in outlines if not outline.start)
        return Parts(self._engine, readers, counts, empty), outlines

    def _by_threads(self, parse: Callable[[Chunk], Table]) -> Iterator[Part]:
        spool = Spool()

        def keep(chunk: Chunk) -> tuple[Part, int]:
            table = parse(chunk)
            return (spool.keep(table), *_outlined([table])), len(chunk.data)

        files = [layout.file for layout in self._layouts]
        total = (
            None
            if any(file.decompressor for file in files)
            else sum(file.path.stat().st_size for file in files)
        )
        with progress("Parsing", "B", total) as advance:
            for part, size in ordered_map(
                keep, (chunk for layout in self._layouts for chunk in chunks_of(layout))
            ):
                advance("", size)
                yield part

    def _by_workers(self, parse: Callable[[Chunk], Table]) -> Iterator[Part]:
        import dask

        engine, calls = self._engine, []
        by_file = [Stretch.all_of(layout, STRETCH_BYTES) for layout in self._layouts]
        lines = iter(
            engine.reduce(Stretch.lines, [[one] for own in by_file for one in own], operator.add) or []
        )
        for own in by_file:
            before = accumulate([next(lines) for _ in own], initial=0)
            calls += [[one.after(count)] for one, count in zip(own, before, strict=False)]

        def hold(stretch: Stretch) -> Held:
            return Held(list(map(parse, stretch.chunks())))

        readers = dask.persist(*Dask.delayed(hold, calls))
        found = engine.reduce(
            lambda held: [_outlined(held.tables)], [[reader] for reader in readers], operator.add
        )
        return ((reader, *facts) for reader, facts in zip(readers, found or [], strict=True))


def _outlined(tables: list[Table]) -> tuple[int, list[Outline]]:
    outlines = [
        [Outline.of(table, name, _MOST_LEVELS_COMPARED) for table in tables] for name in tables[0].names
    ]
    return sum(table.rows for table in tables), [reduce(operator.add, own) for own in outlines]
