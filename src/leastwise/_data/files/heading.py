"""What a table's columns are called, and where its rows begin, given the user's overrides."""

import re
from collections.abc import Collection
from itertools import takewhile
from typing import NamedTuple

from ..._errors import InputError, counted
from ..table import folded
from .options import DataFile, override
from .preview import Preview
from .records import Line, Record, filled_width, lenient_records
from .spellings import duration_in, is_date, is_value

_COMMENT_SIGN = re.compile(r"^#+(?![,;\t|])\s*")
# A last column that rows may leave off.
REMARKS = re.compile(r"(?i).*(comment|note|remark|flag|status|annotation|description|event|marker|message)s?")


class Heading(NamedTuple):
    start: int  # The place of the first row among the records.
    line: int | None  # The header's.
    cells: list[str]  # A name, or nothing, for each field.


def find_heading(
    preview: Preview, lines: list[Line], separator: str, options: DataFile, insisted: bool
) -> Heading:
    """If the user has `insisted` on its line, a header may differ from the rows in length."""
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
    rows = [cells for _, cells in preview.found[start:] if preview.fits(cells)]
    splits = _splits(header.cells, text, separator)
    quoted = text.startswith('"') and lines[first.line - 1][1].startswith('"')
    if quoted or insisted or _may_be_row_labels(rows, separator):
        splits.append(["", *header.cells])  # R writes no name above them.
    names = next(filter(preview.fits, splits), None)
    if not names and (spare := header.cells[preview.width : filled_width(header.cells)]):
        filled = separator != " " and any(
            len(cells) == len(header.cells) for _, cells in preview.found[start:]
        )
        names = header.cells if insisted or filled or all(map(REMARKS.fullmatch, spare)) else None
    if names:
        names = (names + none.cells)[: max(preview.width, filled_width(names))]
        return Heading(start, line, [" ".join(name.split()) for name in names])
    if separator == " " and len(header.cells) > preview.width and not options.header:
        return none  # It is a title.
    other = f" If the rows leave off their last fields, pass --header {line}." * (
        len(header.cells) > preview.width
    )
    other += f" If each row begins with a label, pass --header {line}." * (
        len(header.cells) == preview.used - 1
    )
    raise InputError(
        f"There are {counted(preview.width, 'field')} in line {first.line} of {preview.label}, but "
        f"{len(header.cells)} in line {line}. If that is a title, pass {override('header', 'none')}.{other}"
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
            list(takewhile(preview.is_spacer, (record for _, record in preview.found[start : start + 3])))
        )
    start = preview.first_row()
    preview.check_no_rows_above(start)
    # What looked like a header is a row, if there is said to be none and it can be one.
    above = options.header is not None and start and preview.found[start - 1].cells
    return start - bool(above and preview.fits(above) and (any(map(is_value, above)) or not preview.valued))


def _splits(cells: list[str], text: str, separator: str) -> list[list[str]]:
    """The ways to take a header, the likeliest first."""
    splits = [cells]
    if separator == " ":  # As in 'flow rate  mass', 'Time (s) Mass (g)' and 'Data: y x'.
        splits += [re.split(r"\s\s+|\t", text.strip()), re.split(r"\s+(?![(\[])", text.strip())]
        splits += [cells[1:]] * cells[0].endswith(":")
    return splits


def _may_be_row_labels(rows: list[list[str]], separator: str) -> bool:
    """Whether the first cells are words or distinct dates, and no value is cut in two.

    Between spaces, as R writes them, they may be distinct whole numbers.
    """
    if not rows or len(rows[0]) < 2 or (is_date(rows[0][0]) and duration_in(rows[0][1]) is not None):
        return False
    pointed = any(re.search(r"\d\.\d", cell) for row in rows for cell in row)
    grouped = all(any(re.fullmatch(r"\d{3}(\.\d+)?", cell) for cell in row[1:]) for row in rows)
    if separator == "," and (grouped or not pointed):  # As in 1,234.5 and 1,5.
        return False
    labels = [row[0] for row in rows]
    apt = is_date(labels[0]) or (separator == " " and all(map(str.isdigit, labels)))
    return not is_value(labels[0]) or (apt and len(set(labels)) == len(labels))
