"""Cutting a text file into chunks of whole rows."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass, replace

from .._errors import InputError
from .chunks import Bytes, Chunk, line_ends
from .layout import MOST_LINE_BYTES, Layout

CHUNK_BYTES = 2**22


def chunks_of(layout: Layout) -> Iterator[Chunk]:
    """In order, each cut where no quote is open."""
    (start, line), rest = layout.body, b""
    # Each column of each chunk costs some Python, so a wide file has larger ones.
    chunk_bytes = CHUNK_BYTES * min(len(layout.names) // 1000 + 1, 8)
    with layout.file.content() as stream:
        stream.read(start)
        while True:
            # Read in place, since copying the chunk would cost a tenth as much as parsing it.
            data = bytearray(len(rest) + chunk_bytes)
            data[: len(rest)] = rest
            with memoryview(data) as view:
                size = len(rest) + stream.readinto(view[len(rest) :])
            if size == len(rest):
                break
            cut = data.rfind(layout.newline, 0, size) + 1
            rest = bytes(data[cut:size])
            del data[cut:]
            # A stray quote, as in 5", must not keep the rest of the file in one chunk.
            if cut and not (b'"' in data and data.count(b'"') % 2 and _ends_in_a_quote(data, layout)):
                yield Chunk(layout, data, line)
                if (line := line + line_ends(data, layout)) > (layout.last_line or line):
                    return
            elif len(rest := bytes(data) + rest) > MOST_LINE_BYTES + chunk_bytes:
                raise InputError(f"From line {line} of {layout.file.label} on, a line or a quote has no end.")
    if rest:
        yield Chunk(layout, rest, line)


def _ends_in_a_quote(data: Bytes, layout: Layout) -> bool:
    lines = [*data.decode("latin-1").splitlines(keepends=True), "\n"]
    try:
        *_, last = csv.reader(lines, delimiter=layout.separator, skipinitialspace=True)
    except csv.Error:
        return False  # Parsing names the line.
    return bool(last)


@dataclass(frozen=True)
class Stretch:
    """Some whole lines of a file, for a worker elsewhere to read. A compressed file is one stretch."""

    layout: Layout
    size: int | None = None

    @staticmethod
    def all_of(layout: Layout, size: int) -> list[Stretch]:
        if layout.file.decompressor or layout.newline != b"\n":
            return [Stretch(layout)]
        found, (start, line) = [], layout.body
        with layout.file.content() as stream:
            end = stream.seek(0, io.SEEK_END)
            while start < end:
                stream.seek(min(start + size, end))
                stream.readline(MOST_LINE_BYTES)
                found.append(Stretch(replace(layout, body=(start, line)), stream.tell() - start))
                start = stream.tell()
        return found

    def chunks(self) -> Iterator[Chunk]:
        if self.size is None:
            yield from chunks_of(self.layout)
            return
        with self.layout.file.content() as stream:
            stream.seek(self.layout.body[0])
            yield Chunk(self.layout, stream.read(self.size), self.layout.body[1])

    def lines(self) -> list[int]:
        return [sum(line_ends(chunk.data, self.layout) for chunk in self.chunks()) if self.size else 0]

    def after(self, lines: int) -> Stretch:
        start, line = self.layout.body
        return replace(self, layout=replace(self.layout, body=(start, line + lines)))
