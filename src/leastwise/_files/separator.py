"""Which sign separates a file's fields, and how many fields a row has."""

import re
from collections import defaultdict

from .options import SEPARATORS
from .records import Line, Record, lenient_records
from .spellings import is_value

_GROUPED = re.compile(r"-?\d{1,3} \d{3}")
_CELLS, _LINES = 4000, 999
_FIRST_COLUMNS = 12


def find_separator(lines: list[Line], decimal: str | None) -> str:
    """The one that makes the most rows alike, with a header to match, and then the most cells values."""
    lines = lines[:_LINES]
    text = "".join(line for _, line in lines)
    signs = [sign for sign in SEPARATORS.values() if sign in text or (sign == " " and "\t" in text)]
    if decimal == "," and '"' not in text:
        signs = [sign for sign in signs if sign != ","]
    tried = {sign: lenient_records(lines, sign, _CELLS) for sign in signs}
    end = min((found[-1].line for found in tried.values() if found), default=0)
    scores = {sign: _score([one for one in found if one.line <= end]) for sign, found in tried.items()}
    if "\t" in tried and _are_tabbed(tried["\t"]):
        del scores[" "]  # It would gain only the settings above the table, and lose the empty fields.
    best = max(scores, key=scores.__getitem__, default=" ")
    if not (scores and scores[best][0]):  # One column, whose cells may have spaces in them.
        return (";" if decimal == "," else ",") if best == " " else best
    return best


def _are_tabbed(found: list[Record]) -> bool:
    """Whether tabs alone make the last rows alike, with values, under words that are no fewer."""
    rows = [cells for _, cells in found[-5:]]
    alike = len(set(map(len, rows))) == 1 and all(_values_in(cells) > 1 for cells in rows)
    headed = alike and any(len(cells) >= len(rows[0]) and not _values_in(cells) for _, cells in found)
    return headed and not any(" " in cell for cells in rows for cell in cells)


def usual_width(found: list[Record]) -> int:
    """That of the rows with the most values between them, so that titles and notes have no say."""
    weights: dict[int, float] = defaultdict(float)
    for _, cells in found[:400]:
        weights[len(cells)] += _values_in(cells) + 1e-3
    return max(weights, key=weights.__getitem__)


def _values_in(cells: list[str]) -> int:
    """In '1 200,5' the space is likelier to part two numbers than the digits of one."""
    return sum(is_value(cell) and not _GROUPED.match(cell) for cell in cells[:_FIRST_COLUMNS])


def _score(found: list[Record]) -> tuple[bool, bool, int, float]:
    """Whether it makes a table, and one with values; its rows; and the share of values in them."""
    if not found or (width := usual_width(found)) < 2:
        return False, False, 0, 0
    counts = {place: _values_in(cells) for place, (_, cells) in enumerate(found) if len(cells) == width}
    rows = [place for place, count in counts.items() if count] or list(counts)
    # A title above the header may have a number in it, and the right width by chance.
    header = next((place for place in counts if not counts[place] and place < rows[len(rows) // 2]), -1)
    rows = [place for place in rows if place > header or not any(counts.values())]
    headed = rows[0] - 1 in counts
    share = sum(counts[place] for place in rows) / len(rows) / min(width, _FIRST_COLUMNS)
    under_one_name = not headed and rows[0] == 1 and len(found[0].cells) == 1 and share <= 0.5
    is_table = 2 * len(rows) > len(found) - rows[0] or len(rows) > 5
    return is_table and not under_one_name, share > 0, len(rows) + headed, share
