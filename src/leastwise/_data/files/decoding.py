"""A text file in any encoding, or a workbook's sheet, as a file of UTF-8 text."""

from __future__ import annotations

import codecs
import csv
import datetime
import io
import re
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any
from xml.etree import ElementTree

from ..._errors import InputError, listing
from .file import SHEET, File, temporary
from .options import DataFile, override

# A table has too few words to tell one code page from another, so only the commonest is on the list.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "ascii"]
_SAMPLE_BYTES = 2**20


def as_utf8(file: File, options: DataFile) -> File:
    if is_workbook(file):
        return sheet_as_text(file, options)
    if options.sheet is not None:
        raise InputError(f"{file.label} is no workbook, so it has no sheets.")
    import chardet

    with file.content() as stream:
        sample = stream.read(_SAMPLE_BYTES)
    name = (
        options.encoding
        or chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)["encoding"]
    )
    if not name or codecs.lookup(name).name in ("utf-8", "utf-8-sig", "ascii"):
        return file
    with file.content() as stream, temporary(file.label, name) as (copy, text):
        try:
            shutil.copyfileobj(codecs.EncodedFile(stream, "utf-8", name), text, 2**20)
        except UnicodeError as error:
            raise InputError(
                f"{file.label} is not in {name}: {error}. Pass {override('encoding', 'NAME')}."
            ) from None
    return copy


MOST_SHEET_CELLS = 50_000_000
# What stands for a formula that has no value. With its digit, the layout takes it for a mistyped number.
_UNCOMPUTED = "0 uncomputed in cell "

_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_FORMULA_CELL = re.compile(rb"<c ([^>]*)><f[ >/][^<]*(?:</f>)?(?:<v>([^<]*)</v>|<v ?/>)?</c>")


def is_workbook(file: File) -> bool:
    named = any(name.startswith("xl/workbook.") or name == "content.xml" for name in _members(file))
    return named or file.signature.startswith(_OLD_EXCEL)


def _members(file: File) -> list[str]:
    """Of a zip archive. A sheet among them that is too large is refused."""
    if not file.signature.startswith(b"PK\x03\x04"):
        return []
    with file.reading(), zipfile.ZipFile(file.path) as archive:
        for name in filter(re.compile(r"xl/worksheets/[^/]*\.xml").fullmatch, archive.namelist()):
            with archive.open(name) as sheet:
                _check_size(file, sheet.read(4096))
        return archive.namelist()


def _check_size(file: File, start: bytes) -> None:
    """The library holds the whole rectangle that a sheet's cells span."""
    match = re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"', start)
    if match and _column_number(match[1]) * int(match[2]) > MOST_SHEET_CELLS:
        raise InputError(f"A sheet of {file.label} spans over {MOST_SHEET_CELLS:,} cells. Save it as CSV.")


def sheet_as_text(file: File, options: DataFile) -> File:
    """Its rows keep their numbers as lines."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with file.reading(), file.path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            merged = "content.xml" not in _members(file)  # The library has none for OpenDocument.
            names = _chosen(book, options.sheet, file.label)
            sheets = (book.get_sheet_by_name(name, load_merged_cells=merged) for name in names)
            if not (sheet := _first_with_data(sheets)):
                raise InputError(f"{file.label} has no rows.")
            uncomputed = _uncomputed_cells(file, sheet.name)
    except CalamineError as error:
        raise InputError(f"Cannot read {file.label}: {str(error).rstrip('.')}.") from None
    file.check_unchanged()
    with temporary(f"{file.label}, sheet {sheet.name!r}", SHEET) as (copy, binary):
        text = io.TextIOWrapper(binary, "utf-8", newline="")
        rows, mark = sheet.to_python(skip_empty_area=False), options.decimal or "."
        for letters, digits in uncomputed:
            line, place = int(digits), _column_number(letters)
            rows += [[] for _ in range(line - len(rows))]
            rows[line - 1] += [""] * (place - len(rows[line - 1]))
            rows[line - 1][place - 1] = _UNCOMPUTED + (letters + digits).decode()
        width = max(map(len, rows))
        rows = [row + [""] * (width - len(row)) for row in rows] if uncomputed else rows
        for (top, left), (bottom, right) in (sheet.merged_cell_ranges or ()) if merged else ():
            for row in rows[top + 1 : bottom + 1] if left == right < len(rows[0]) else ():
                row[left] = rows[top][left]  # A label that is merged down belongs to each row.
        csv.writer(text, delimiter="\t").writerows([_written(cell, mark) for cell in row] for row in rows)
        text.detach()
    return copy


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**k for k, letter in enumerate(reversed(letters)))


def _uncomputed_cells(file: File, sheet: str) -> list[tuple[bytes, bytes]]:
    """The column and the row of each formula in an .xlsx that no spreadsheet has worked out.

    openpyxl stores no value for them. XlsxWriter stores 0, and asks for a calculation on loading.
    """
    if "xl/workbook.xml" not in _members(file):
        return []
    with zipfile.ZipFile(file.path) as archive:
        book, links = (archive.read(f"xl/{name}") for name in ("workbook.xml", "_rels/workbook.xml.rels"))
        (entry,) = (
            one for one in ElementTree.fromstring(book).iterfind(".//{*}sheet") if one.get("name") == sheet
        )
        link = next(value for key, value in entry.items() if key.endswith("}id"))
        target = next(one.attrib["Target"] for one in ElementTree.fromstring(links) if one.get("Id") == link)
        member = target[1:] if target.startswith("/") else f"xl/{target}"
        formulas = list(_formula_cells(archive.open(member))) if member in archive.namelist() else []
    cells = [
        (place[1], place[2], value or b't="str"' in attributes)
        for attributes, value in formulas
        if (place := re.search(rb'\br="([A-Z]{1,3})(\d{1,7})"', attributes))
    ]
    trusted = {column for column, _, value in cells if value != b"0" or b'fullCalcOnLoad="1"' not in book}
    return [(column, row) for column, row, value in cells if not (value and column in trusted)]


def _formula_cells(stream: Any) -> Iterator[tuple[bytes, bytes]]:
    """The attributes and the stored value of each."""
    with stream:
        rest = b""
        while block := stream.read(2**22):
            rows, _, rest = (rest + block).rpartition(b"</row>")
            yield from _FORMULA_CELL.findall(rows) if b"<f" in rows else ()


def _chosen(book: Any, wanted: str | int | None, label: str) -> list[str]:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [one for one in book.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet]
    names = [one.name for one in sheets]
    if wanted is None:
        return [one.name for one in sheets if one.visible == SheetVisibleEnum.Visible]
    known = {str(k): name for k, name in enumerate(names, start=1)}
    known |= {} if isinstance(wanted, int) else {name.strip().casefold(): name for name in names}
    if (key := str(wanted).strip().casefold()) not in known:
        raise InputError(f"{label} has no sheet {wanted!r}. Its sheets are {listing(names)}.")
    return [known[key]]


def _first_with_data(sheets: Any) -> Any:
    """One that has numbers in two rows, unlike a cover page, or else the first that has anything."""
    fallback = None
    for sheet in (sheet for sheet in sheets if sheet.height):
        numeric = (row for row in sheet.iter_rows() if any(type(cell) in (int, float) for cell in row))
        if next(numeric, None) and next(numeric, None):
            return sheet
        fallback = fallback or sheet
    return fallback


def _written(cell: object, mark: str) -> object:
    if isinstance(cell, float):
        # A fourth decimal keeps 1.125 from being taken for thousands.
        text = repr(cell).removesuffix(".0")
        return (text + "0" * (text[-4:-3] == ".")).replace(".", mark)
    if isinstance(cell, datetime.timedelta):
        return _written(cell / datetime.timedelta(days=1), mark)
    return " ".join(cell.splitlines()) if isinstance(cell, str) else cell


def refuse_uncomputed(cells: Iterable[str], file: File) -> None:
    if cell := next((cell for cell in cells if cell.startswith(_UNCOMPUTED)), ""):
        raise InputError(
            f"The formula in cell {cell.removeprefix(_UNCOMPUTED)} of {file.label} has no stored value, "
            f"as when a program wrote it. Open the workbook in a spreadsheet, and save it."
        )
