"""Arrow's arrays as columns."""

from typing import Any

import numpy as np

from .._errors import InputError
from .column import Column, Kind, column_of, declared_order


def arrow_column(array: Any, name: str, ordered: bool = False) -> Column:
    """The usual kinds go straight, since the general way imports pandas and makes an object of each text.

    A dictionary declares the order of its levels if its type says so, or if it is `ordered`.
    """
    import pyarrow as pa

    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) and array.num_chunks != 1 else array
    array = array.chunk(0) if isinstance(array, pa.ChunkedArray) else array
    if pa.types.is_dictionary(kind := array.type):
        entries = arrow_column(array.dictionary, name)
        return _categories(arrow_column(array.indices, name), entries, ordered or kind.ordered)
    if pa.types.is_null(kind):
        return Column(Kind.NUMBER, np.full(len(array), np.nan))
    if pa.types.is_nested(kind):
        raise InputError(f"{name!r} must hold one value per row, not {kind}.")
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        encoded = array.dictionary_encode()
        codes = arrow_column(encoded.indices, name)
        values = codes.values if codes.masked is None else np.where(codes.masked, -1, codes.values)
        return Column(Kind.CATEGORY, values, tuple(encoded.dictionary.to_pylist()), codes.masked)
    if pa.types.is_decimal(kind) and kind.scale > 0:
        array, kind = array.cast(pa.string()).cast(pa.float64()), pa.float64()  # Correctly rounded.
    if pa.types.is_floating(kind) or pa.types.is_integer(kind):
        letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
        (valid, data), own = array.buffers(), slice(array.offset, array.offset + len(array))
        values = np.frombuffer(data or b"", f"{letter}{kind.byte_width}", own.stop)[own]
        if not array.null_count:
            return Column(Kind.NUMBER, values)
        masked = np.unpackbits(np.frombuffer(valid, np.uint8), bitorder="little")[own] == 0
        return Column(Kind.NUMBER, values, masked=masked)
    values = array.to_numpy(zero_copy_only=False)
    return Column(Kind.ZONED_DATE, values) if getattr(kind, "tz", None) else column_of(values, name)


def _categories(indices: Column, entries: Column, ordered: bool) -> Column:
    """Each row is an index among the entries, which may repeat or be missing."""
    codes, levels = entries.categories()
    by_index = np.append(np.where(entries.missing(), -1, codes), -1).astype(np.int32)
    values = by_index[np.where(indices.missing(), len(codes), indices.values.astype(np.int64))]
    order = declared_order([levels[code] for code in dict.fromkeys(by_index.tolist()) if code >= 0] * ordered)
    return Column(
        Kind.CATEGORY,
        values,
        levels,
        values < 0 if values.min(initial=0) < 0 else None,
        declared=True,
        order=order,
    )
