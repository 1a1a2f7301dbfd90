"""New rows for the fits of groups, each with the group that it belongs to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._data.convert import check_same_index, check_same_rows
from .._data.dataset import check_finite
from .._data.gpu import on_cpu
from .._data.store import in_memory
from .._data.table import Table
from .._design.expression import names_in
from .._errors import InputError, counted, listing
from .._inference.groups import GroupTable
from .._inference.matching import as_kind, matched_inputs, matched_rows, open_for
from .._kernels.float64 import Array
from .._problem.checks import ColumnNames, texts_in
from .groupings import MOST_KEYS, grouping_in, keys_in


class KeyedRows(NamedTuple):
    """In memory."""

    x: Table
    y: Table
    keys: Table
    codes: Array  # The place of each row's label, or −1 if it has none that the fits know.
    labels: Sequence[Any]

    def of_label(self, label: Any) -> Array:
        return (
            np.flatnonzero(self.codes == self.labels.index(label)) if label in self.labels else self.codes[:0]
        )

    def refuse_unknown(self, fits: GroupTable) -> None:
        check_finite(self.keys, "Every row needs a group.")
        if (self.codes < 0).any():
            row, (codes, labels) = int(self.codes.argmin()), self.keys.categories
            raise InputError(
                f"{fits.unknown_key(labels[codes[row]])} It is in {self.keys.place(row)}. "
                f'Pass missing="nan" to give such rows NaN.'
            )


def opened_with_keys(fits: GroupTable, data: Any, names: list[str], keys: Sequence[str]) -> Table:
    """In memory. A file's `keys` are read as those of the fits were, so that 01 stays 01."""
    each = zip(keys, fits.by.levels(fits.labels), fits.by.kinds, strict=False)
    table = open_for(fits.design, data, names, {name: own for name, own, kind in each if not kind.is_date})
    return in_memory(table.only(list(dict.fromkeys(names)))) if table.parts else on_cpu(table)


def keyed_rows(fits: GroupTable, x: Any, y: Any, groups: Any, observed: bool) -> KeyedRows:
    """They have targets only if they are `observed`."""
    design, by, sides = fits.design, fits.by, fits.response.expressions
    if groups is None and not by.labelled:
        raise InputError("The groups were not columns of the data, so pass the group of each row as groups=.")
    given = ColumnNames(by.names) if groups is None else keys_in(groups, "" if by.labelled else x)
    check_same_index(x=x, y=y, groups=given)
    wanted = [*design.inputs, *texts_in(given), *(names_in(list(sides)) if observed and y is None else ())]
    table = opened_with_keys(fits, x, wanted, texts_in(given)) if texts_in(given) else None
    rows = matched_rows(design, sides, table or x, y) if observed else None
    inputs = rows.x if rows else on_cpu(matched_inputs(design, table or x))
    keys = grouping_in(given, table or inputs, MOST_KEYS)
    assert keys
    if inputs.parts or keys.parts:
        raise InputError("For rows that are not in memory, the groups must be columns of the same table.")
    if len(keys.names) != len(by.names):
        raise InputError(
            f"The groups are by {listing(by.names)}, but these have {counted(len(keys.names), 'column')}."
        )
    check_same_rows("x", inputs, "groups", keys)
    columns = zip(keys.names, by.kinds, strict=True)
    keys = Table.of(
        {name: as_kind(keys[name], name, kind) for name, kind in columns}, keys.rows, place=keys.place
    )
    codes, labels = keys.categories
    is_known = np.array([*(label in fits.places for label in labels), False])
    codes = np.where(keys.missing(), -1, codes)
    return KeyedRows(inputs, rows.y if rows else inputs, keys, np.where(is_known[codes], codes, -1), labels)
