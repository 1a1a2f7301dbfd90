"""The flags that override what the reader works out."""

from dataclasses import dataclass
from typing import Annotated, Any

from .._files.options import DataFile
from .._files.spellings import is_number
from .controls import number
from .flags import flag


@dataclass
class Reading:
    """How to read the file, if the guess is wrong."""

    separator: Annotated[str | None, flag("SIGN", "tab, semicolon, bar, comma, space, or the sign.")] = None
    decimal: Annotated[str | None, flag("point|comma", "The decimal mark.")] = None
    dates: Annotated[str | None, flag("ORDER", "dmy, mdy, ymd, a format such as %d%m%Y, excel, or none.")] = (
        None
    )
    na: Annotated[list[str] | None, flag("TEXT", "Another mark of a missing value. It can be repeated.")] = (
        None
    )
    labels: Annotated[list[str] | None, flag("TEXT", "A label, such as NA, that is no missing value.")] = None
    totals: Annotated[str | None, flag("drop|keep", "For rows that hold the sums of others.")] = None
    header: Annotated[str | None, flag("LINE|none", "Where the columns' names are.")] = None
    first_line: Annotated[int | None, flag("LINE", "Where the rows begin.")] = None
    last_line: Annotated[int | None, flag("LINE", "Where they end.")] = None
    encoding: Annotated[str | None, flag("NAME", "Such as cp1251, if not Unicode or Windows-1252.")] = None
    sheet: Annotated[str | None, flag("NAME", "Of a workbook, or its position from 1.")] = None

    def of(self, patterns: list[str]) -> DataFile:
        # -999,-99 is two marks, but -999,0 is one number.
        marks = [one for text in self.na or () for one in ([text] if is_number(text) else text.split(","))]
        options: dict[str, Any] = vars(self) | {"na": marks}
        if self.header is not None:
            none = self.header.strip().lower() == "none"
            options["header"] = not none and number("--header", self.header, int, "a line's number, or none")
        return DataFile(patterns, **options)
