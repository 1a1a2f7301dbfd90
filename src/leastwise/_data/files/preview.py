"""Where a table begins and ends among a file's first records.

A row that could be data is never passed over. It stays in the table, where it is read or is an error.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse, pairwise
from typing import NamedTuple

from ..._errors import InputError
from .options import override
from .records import Record, filled_width
from .spellings import TRUTHS, is_number, is_numeral, is_value, number_in

_RULE = re.compile(r"[-=+|: ]*(---|===|--:|:--)[-=+|: ]*")
_CLOSING = re.compile(rf"{_RULE.pattern}|\(\d+ rows?\)|```")
_YEAR = re.compile(r"(19|20)\d\d(?!\d)")
TOTAL_WORDS = r"(sub-?|zwischen|gesamt)?(tota+l[est]?|sum(s|m[ae]|a)?|somm[ae]|(ins)?gesamt)"
TOTAL_WORDS += "|итого|[合总總小][計计]"
_SUMMARY = re.compile(
    rf"(grand )?({TOTAL_WORDS}|all|overall|means?|averages?|avg|median|mittelwert|moyenne)[:.]?",
    re.IGNORECASE,
)
_UNIT = re.compile(
    r"""[(\[].*[)\]] | .*[°%µμ‰²³$€£].* | [\w ]{1,6}[/^·*][-\w/^·*() ]{1,10} | .*(yyyy|hh:mm).*
    | [pnumcdhkMG]?(m|s|g|l|L|A|V|W|N|J|K|Pa|Hz|T|F|C|Wh|Ah|eV|mol|bar|[Oo]hms?|Ω|rad|S|B|t)[23]?
    | (?i:units?|dB|min|sec|h|hr|d|y|yr|in|ft|mi|lbs?|oz|psi|atm|rpm|pp[mb]|deg[ ]?[CF]?|mph|a\.?u\.?
        |usd|eur|gbp|utc|percent
        |(milli|centi|kilo)?(second|minute|hour|day|year|met(er|re)|gram|volt|amp|count|degree)s?)""",
    re.VERBOSE,
)


class Ending(NamedTuple):
    last_line: int | None = None  # Of the rows, if notes follow them after an empty line.
    summaries: tuple[tuple[int, str], ...] = ()  # The line and the label of late rows such as Total or Mean.


@dataclass(frozen=True)
class Preview:
    found: list[Record]
    width: int
    is_missing: Callable[[str], bool]
    label: str

    @cached_property
    def rows(self) -> list[list[str]]:
        return [cells for _, cells in self.found if len(cells) == self.width]

    @cached_property
    def used(self) -> int:
        """The width without the columns that trailing separators make."""
        return max(map(filled_width, self.rows), default=self.width)

    @cached_property
    def valued(self) -> list[int]:
        """The columns of numbers or dates, judged by the later rows, which are below any titles."""
        later = self.rows[len(self.rows) // 2 :][:30]
        columns = (
            [row[j] for row in later if not self.is_missing(row[j])] for j in range(min(self.used, 200))
        )
        return [
            j for j, cells in enumerate(columns) if cells and 2 * sum(map(_is_datum, cells)) >= len(cells)
        ]

    def fits(self, cells: list[str]) -> bool:
        return len(cells) >= self.used and filled_width(cells) <= self.width

    def _valued_cells(self, cells: list[str]) -> list[str]:
        return [cells[j] for j in self.valued if j < len(cells) and not self.is_missing(cells[j])]

    def _is_wordy(self, cells: list[str]) -> bool:
        valued = self._valued_cells(cells)
        return bool(valued) and not any(map(is_value, valued)) and not all(map(_is_mistyped, valued))

    def _is_title(self, cells: list[str]) -> bool:
        """A lone cell of words, as a spreadsheet pads it, or a line of another width that has few values."""
        filled = list(filter(None, cells))
        if self.fits(cells):
            return self.used > 1 and filled == cells[:1] and not is_value(cells[0])
        return 2 * sum(map(is_value, filled)) < len(filled) + (not is_value(cells[0]))

    def _fullness(self, cells: list[str]) -> tuple[int, int]:
        valued = self._valued_cells(cells)[:20]
        return sum(map(is_value, valued)), sum(map(_is_datum, valued)) - 99 * self._is_wordy(cells)

    def first_row(self) -> int:
        """Its place among the records."""
        if not self.valued:
            return next(k for k, (_, cells) in enumerate(self.found) if self.fits(cells)) + 1
        fitting = [k for k, (_, cells) in enumerate(self.found[:400]) if self.fits(cells)]
        full = (min(len(self.valued), 20),) * 2
        start = next((k for k in fitting if self._fullness(self.found[k].cells) == full), None)
        if start is None:
            start = max(fitting, key=lambda k: self._fullness(self.found[k].cells))
        while start and not (self._is_wordy(above := self.found[start - 1].cells) or self._is_title(above)):
            start -= 1
        # Whatever lies between the header and the rows must not vanish unseen.
        headers = [
            k
            for k in range(start)
            if self.fits(candidate := self.found[k].cells) and self.is_header(candidate)
        ]
        if headers and self.found[start].line - self.found[headers[-1]].line == start - headers[-1]:
            below = self.found[headers[-1] + 1].cells
            start = headers[-1] + 1 + (not self.fits(below) and self._are_units(below))
        while start + 1 < len(self.found) and _RULE.fullmatch("".join(self.found[start].cells)):
            start += 1
        return start + (not headers and self._names_despite_numbers(start))

    def later_header(self, start: int) -> int | None:
        """The line of what looks like a header among the first rows, as under a box of settings."""
        pairs = pairwise(self.found[start : start + 100])
        return next(
            (
                line
                for (line, cells), (_, below) in pairs
                if self.is_header(cells) and not any(map(is_value, cells)) and any(map(is_value, below))
            ),
            None,
        )

    def is_header(self, cells: list[str]) -> bool:
        return self._is_wordy(cells) and not self._is_title(cells) and not _RULE.fullmatch("".join(cells))

    def _names_despite_numbers(self, place: int) -> bool:
        """As in 'octane,900,902', 'name,2020,2021', and the ',0,1' of pandas."""
        first, below = self.found[place].cells, [cells for _, cells in self.found[place + 1 : place + 30]]
        if not (self.fits(first) and below) or self._is_title(first):
            return False
        numeric = [j for j, cell in enumerate(first) if is_number(cell)]
        years = len(numeric) > 1 and all(_YEAR.fullmatch(first[j]) for j in numeric)
        return (
            any(not _is_datum(cell) for cell in self._valued_cells(first))
            or (years and not any(_YEAR.match(row[j]) for row in below for j in numeric if j < len(row)))
            or (first[0] == "" and len(first) > 2 and first[1:] == list(map(str, range(len(first) - 1))))
            or (len(numeric) > 4 and numeric[0] > 0 and _is_even(first) and not any(map(_is_even, below)))
        )

    def header(self, start: int) -> Record | None:
        """The record above the row at `start`, or above its units, if that may hold the names."""
        above = [one for one in self.found[:start] if not _RULE.fullmatch("".join(one.cells))][-2:]
        if not above or (self._is_title(above[-1].cells) and self.fits(above[-1].cells)):
            return None
        if len(above) == 2 and self._are_units(above[1].cells) and self._may_name(*above):
            return above[0]
        last = above[-1]
        adjacent = start < len(self.found) and self.found[start].line == last.line + 1
        return last if self.fits(last.cells) or (adjacent and len(last.cells) > 1) else None

    def is_spacer(self, cells: list[str]) -> bool:
        """Whether it is a rule or the units, under a header. A row shares its labels with others."""
        if _RULE.fullmatch("".join(cells)):
            return True
        labels = [(j, cell) for j, cell in enumerate(cells[: self.width]) if cell and j not in self.valued]
        shared = any(row is not cells and row[j] == cell for row in self.rows for j, cell in labels[:9])
        return self._is_wordy(cells) and (self._are_units(cells) or not shared)

    def check_no_rows_above(self, start: int) -> None:
        def is_row(cells: list[str]) -> bool:
            valued = (
                self._valued_cells(cells) if self.fits(cells) else list(filterfalse(self.is_missing, cells))
            )
            return len(valued) > 1 and all(map(is_value, valued[:20]))

        for upper, lower in pairwise(self.found[:start]):
            if is_row(upper.cells) and is_row(lower.cells):
                raise InputError(
                    f"{self.label} has rows from line {upper.line}, and others from line "
                    f"{self.found[min(start, len(self.found) - 1)].line}. "
                    f"Pass {override('first_line', 'N')}, and --last-line or --header if need be."
                )

    def _may_name(self, upper: Record, lower: Record) -> bool:
        """Whether the upper one may be a header. If it is the wider, its names may have spaces in them."""
        cells, lines = upper.cells, [line for line, _ in self.found if upper.line < line <= lower.line]
        apart = lower.line - upper.line > len(lines) + "".join(cells).count("\n")
        bracketed = all(cell[0] in "([" for cell in self._valued_cells(lower.cells))
        return self.is_header(cells) and len(cells) >= self.used and (bracketed or not apart)

    def _are_units(self, cells: list[str]) -> bool:
        valued = self._valued_cells(cells) if self.fits(cells) else list(filterfalse(self.is_missing, cells))
        return bool(valued) and 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in valued) >= len(valued) + (
            len(valued) < 3
        )

    def ending(self, start: int) -> Ending:
        """For records that reach the file's end, and are rows from `start` on."""
        if (end := len(self.found)) <= start:
            return Ending()
        while end > start + 1 and self._is_note(self.found[end - 1].cells):
            end -= 1
        apart = [k for k in range(end, len(self.found)) if self.found[k].line > self.found[k - 1].line + 1]
        apart += [k for k in range(end, len(self.found)) if _CLOSING.fullmatch("".join(self.found[k].cells))]
        end = min(apart, default=len(self.found))
        late = (
            (line, next(filter(None, cells), "")) for line, cells in self.found[max(start + 3, end - 8) : end]
        )
        summaries = tuple(
            (line, name)
            for line, name in late
            if _SUMMARY.fullmatch(name) and sum(name in row for _, row in self.found[start:]) == 1
        )
        return Ending(self.found[end].line - 1 if apart else None, summaries)

    def _is_note(self, cells: list[str]) -> bool:
        if self._is_wordy(cells) and not any(map(is_value, cells)):
            return True
        return (
            bool(self.valued)
            and self._is_title(cells)
            and not (is_value(cells[0]) or all(map(is_number, cells[-2:])))
        )


def _is_datum(cell: str) -> bool:
    return is_numeral(cell) or is_value(cell) or cell.casefold() in TRUTHS


def _is_mistyped(cell: str) -> bool:
    return _is_datum(cell) and not _UNIT.fullmatch(cell)


def _is_even(cells: list[str]) -> bool:
    """Whether their numbers rise in equal steps."""
    numbers = [number for cell in cells[:50] if (number := number_in(cell, ".")) is not None]
    steps = {round(b - a, 6) for a, b in pairwise(numbers)}
    return len(steps) == 1 and min(steps) > 0
