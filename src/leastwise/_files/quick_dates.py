"""Dates in digits, parsed by Arrow. For these it gives what `date_in` gives."""

import itertools
import re
from typing import Any

from .spellings import MISSING_MARKS
from .style import Style

_SPELLINGS = {
    "ymd": (r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)", r"\1-\2-\3"),
    "dmy": (r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})", r"\3-\2-\1"),
    "mdy": (r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})", r"\3-\1-\2"),
}
_LONE_DIGIT = r"([- ])(\d)([- :]|$)", r"\10\2\3"


def quick_dates(column: Any, style: Style) -> Any:
    """None unless every cell of Arrow's column is such a date, or is missing."""
    import pyarrow as pa

    if column.type != pa.string() or "%" in style.dates:
        return None
    firsts, orders = column[:9].to_pylist(), [order for order in ("ymd", style.dates) if order in _SPELLINGS]
    order = next((one for one in orders for cell in firsts if re.match(_SPELLINGS[one][0], cell)), None)
    if not order:
        return None
    from pyarrow import compute

    missing = compute.is_in(compute.ascii_lower(column), pa.array(sorted(MISSING_MARKS)))
    column = compute.if_else(missing, None, column)
    # Each rewriting is tried only if those before it did not make ISO 8601.
    for rewriting in (None, _SPELLINGS[order], _LONE_DIGIT, _LONE_DIGIT):
        column = compute.replace_substring_regex(column, *rewriting) if rewriting else column
        for unit, zone in itertools.product(("us", "ns"), (None, "UTC")):
            try:
                column[:9].cast(pa.timestamp(unit, zone))  # A cast goes on to the end before it fails.
                return column.cast(pa.timestamp(unit, zone))
            except pa.ArrowInvalid:
                continue
    return None
