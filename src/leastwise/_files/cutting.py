"""Cutting a text file into chunks of whole rows."""

from __future__ import annotations

import csv
import io
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

from .._errors import InputError
from .chunks import Bytes, Chunk
from .layout import MOST_LINE_BYTES, TAIL_BYTES, Layout
from .records import line_ends

CHUNK_BYTES = 2**22


def chunks_of(layout: Layout) -> Iterator[Chunk]:
    """In order. The last ones wait for the file's end, since their layout must know of notes there."""
    waiting: deque[Chunk] = deque()
    behind = 0  # Bytes after the first that is waiting.
    for chunk in _cut(layout):
        behind += len(chunk.data) * bool(waiting)
        waiting.append(chunk)
        while behind >= TAIL_BYTES:
            yield waiting.popleft()
            behind -= len(waiting[0].data)
    if waiting and not layout.ending:
        layout = layout.ended(b"".join(chunk.data for chunk in waiting), waiting[0].line)
    yield from (replace(chunk, layout=layout) for chunk in waiting)


def _cut(layout: Layout) -> Iterator[Chunk]:
    """Each is cut where no quote is open."""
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
                if (line := line + line_ends(data, layout.newline)) > (layout.last_line or line):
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
    is_last: bool = True

    @staticmethod
    def all_of(layout: Layout, size: int) -> list[Stretch]:
        if layout.file.decompressor or layout.newline != b"\n":
            return [Stretch(layout)]
        found, (start, line) = [], layout.body
        with layout.file.content() as stream:
            end = stream.seek(0, io.SEEK_END)
            while start < end:
                # The last one takes in a short rest, so that it holds any notes below the table.
                stream.seek(start + size if start + size + TAIL_BYTES < end else end)
                stream.readline(MOST_LINE_BYTES)
                found.append(
                    Stretch(replace(layout, body=(start, line)), stream.tell() - start, stream.tell() == end)
                )
                start = stream.tell()
        return found

    def chunks(self) -> Iterator[Chunk]:
        if self.size is None:
            yield from chunks_of(self.layout)
            return
        with self.layout.file.content() as stream:
            stream.seek(self.layout.body[0])
            data = stream.read(self.size)
        line = self.layout.body[1]
        yield Chunk(self.layout.ended(data, line) if self.is_last else self.layout, data, line)

    def lines(self) -> list[int]:
        return [
            sum(line_ends(chunk.data, self.layout.newline) for chunk in self.chunks()) if self.size else 0
        ]

    def after(self, lines: int) -> Stretch:
        start, line = self.layout.body
        return replace(self, layout=replace(self.layout, body=(start, line + lines)))
