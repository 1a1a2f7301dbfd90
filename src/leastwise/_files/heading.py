"""What a table's columns are called, and where its rows begin, given the user's overrides."""

import re
from collections.abc import Collection
from itertools import takewhile
from typing import NamedTuple

from .._errors import InputError, counted
from .._sources.table import folded
from .options import DataFile, override
from .preview import Preview
from .records import Line, Record, lenient_records
from .spellings import is_value

_COMMENT_SIGN = re.compile(r"^#+(?![,;\t|])\s*")


class Heading(NamedTuple):
    start: int  # The place of the first row among the records.
    line: int | None  # The header's.
    cells: list[str]  # A name, or nothing, for each field.


def find_heading(preview: Preview, lines: list[Line], separator: str, options: DataFile) -> Heading:
    start = _start(preview, options)
    first, none = (
        preview.found[min(start, len(preview.found) - 1)],
        Heading(start, None, [""] * preview.width),
    )
    if options.header is not None and not options.header:
        return none
    line = options.header or getattr(preview.header(start), "line", 0)
    # NumPy and gnuplot write the names in a comment.
    commented = not line and first.line > 1 and lines[first.line - 2][1].startswith("#")
    if not (line := first.line - 1 if commented else line):
        return none
    text = _COMMENT_SIGN.sub("", lines[line - 1][1])
    found = [one for one in preview.found if one.line == line and text == lines[line - 1][1]]
    header = next(iter(found or lenient_records([(line, text)], separator, 1)), Record(line, [""]))
    if commented and not (len(header.cells) == preview.used and preview.is_header(header.cells)):
        return none
    for cells in _splits(header.cells, text, separator, first.cells[0], lines[first.line - 1][1]):
        if preview.fits(cells):
            return Heading(
                start, line, [" ".join(cell.split()) for cell in cells + none.cells][: preview.width]
            )
    if separator == " " and len(header.cells) > preview.width and not options.header:
        return none  # It is a title.
    raise InputError(
        f"There are {counted(preview.width, 'field')} in line {first.line} of {preview.label}, but "
        f"{len(header.cells)} in line {line}. If that is a title, pass {override('header', 'none')}."
    )


def line_with(names: Collection[str], lines: list[Line], separator: str) -> int | None:
    """The first that has all these names, unless a row of values comes before it."""
    bare = [(number, _COMMENT_SIGN.sub("", text)) for number, text in lines]
    for line, cells in lenient_records(bare, separator, 10_000):
        if set(map(folded, names)) <= set(map(folded, cells)):
            return line
        if len(cells) > 1 and all(map(is_value, cells)):
            break
    return None


def _start(preview: Preview, options: DataFile) -> int:
    if options.first_line:
        return sum(line < options.first_line for line, _ in preview.found)
    if options.header:
        start = sum(line <= options.header for line, _ in preview.found)
        return start + len(
            list(takewhile(preview.is_spacer, (own for _, own in preview.found[start : start + 3])))
        )
    start = preview.first_row()
    preview.check_no_rows_above(start)
    # What looked like a header is a row, if there is said to be none and it can be one.
    above = options.header is not None and start and preview.found[start - 1].cells
    return start - bool(above and preview.fits(above) and (any(map(is_value, above)) or not preview.valued))


def _splits(cells: list[str], text: str, separator: str, first_cell: str, first_row: str) -> list[list[str]]:
    """The ways to take a header, the likeliest first."""
    splits = [cells]
    if separator == " ":  # As in 'flow rate  mass', 'Time (s) Mass (g)' and 'Data: y x'.
        splits += [re.split(r"\s\s+|\t", text.strip()), re.split(r"\s+(?![(\[])", text.strip())]
        splits += [cells[1:]] * cells[0].endswith(":")
    # R has no name over the rows' own names, which are quoted or are words.
    if (text.startswith('"') and first_row.startswith('"')) or (
        separator != "," and not is_value(first_cell)
    ):
        splits.append(["", *cells])
    return splits
