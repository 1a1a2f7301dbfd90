"""The weights or standard deviations of rows: given as values, or by a rule such as 1/conc^2."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._design.derivative import derivative
from .._design.expression import Constant, Expression, Name, call, names_in
from .._design.formula import read_expression
from .._design.notation import label
from .._design.variable import numbers_of
from .._errors import InputError, counted, listing
from .._numerics.double_double import rounded
from .._numerics.jit import Array
from .._sources.column import Kind
from .._sources.convert import check_same_rows
from .._sources.device import fetched
from .._sources.store import with_column
from .._sources.table import Table
from .opening import open_table


def texts_in(given: object) -> list[str]:
    """The names or expressions that a `weights` or `sigma` argument holds."""
    values = given.values() if isinstance(given, dict) else [given]
    return [value for value in values if isinstance(value, str)]


def rule_for(
    role: str, given: Any, responses: Sequence[Expression], table: Table
) -> tuple[Any, Expression | None]:
    """The "weights" or "sigma" of the left side: values that were given, and an expression to multiply them.

    Either may be None. The sigma of a column is carried through the left side by its derivative.
    """
    factor = None
    if role == "sigma" and isinstance(given, Mapping):
        given, factor = _carried(given, responses, table)
    elif role == "sigma" and given is not None:
        for response in (one for one in responses if not isinstance(one, Name)):
            column, side, shown = (
                names_in([response])[0],
                label(response),
                given if isinstance(given, str) else "...",
            )
            raise InputError(
                f"Is sigma that of {column} or of {side}? Pass sigma={{{column!r}: {shown!r}}}, which is "
                f"carried through, or sigma={{{side!r}: {shown!r}}}. As a flag, --sigma {column}={shown}."
            )
    if isinstance(given, str):
        own = read_expression(given, table)
    elif factor and isinstance(given, int | float):
        own = Constant(float(given))
    else:
        return given, factor
    return None, call("*", own, factor) if factor else own


def _carried(
    sigmas: Mapping[Any, Any], responses: Sequence[Expression], table: Table
) -> tuple[Any, Expression | None]:
    """The one sigma, and |∂ left side / ∂ column| unless it is that of the left side itself."""
    if len(sigmas) != 1 or len(responses) != 1:
        raise InputError(
            "As a dict, sigma takes one entry, for a model of one target. Fit the targets apart."
        )
    ((key, given),), (response,) = sigmas.items(), responses
    spelled = {label(response): response, **{name: Name(name) for name in names_in([response])}}
    whose = spelled.get(key) or read_expression(str(key), table)
    if whose == response:
        return given, None
    if not (isinstance(whose, Name) and whose.name in names_in([response])):
        known = dict.fromkeys([*names_in([response]), label(response)])
        raise InputError(f"sigma is given for {key!r}, but it can be that of {listing(list(known))} only.")
    return given, call("abs", derivative(response, whose.name))


def weights_by(rule: Expression, table: Table) -> tuple[Table, Table]:
    """The table to take the other columns from, and a table of the rule's values."""
    if isinstance(rule, Name):
        return table, table.only([rule.name])
    return computed(table, label(rule), names_in([rule]), lambda piece: rounded(numbers_of(rule, piece)))


def computed(
    table: Table, name: str, needs: Sequence[str], compute: Callable[[Table], Array]
) -> tuple[Table, Table]:
    """Likewise for a column that is computed from the columns that it `needs`."""
    name += "'" * table.has(name)
    extended = with_column(table, name, needs, compute)
    return extended if table.parts else table, extended.only([name])


class Repeats(NamedTuple):
    """Weights that a robust loss is to take as repeated rows, as scikit-learn's are."""

    values: Array


def weights_or_sigma(weights: object, sigma: object) -> tuple[str, object]:
    if weights is not None and sigma is not None:
        raise InputError("Pass weights or sigma, not both. A row's weight is 1 / sigma².")
    return ("weights", weights) if sigma is None else ("sigma", sigma)


def weights_in(given: object, role: str, data: Table) -> Table | None:
    if isinstance(given, int | float | np.number):
        given = np.broadcast_to(given, data.rows)
    if table := one_column(given, role, data):
        check_numeric(table, role)
    return table


def one_column(given: object, role: str, data: Table) -> Table | None:
    if given is None:
        return None
    # A series keeps the name of the column that it was computed from, so that name says nothing.
    table = data.only([given]) if isinstance(given, str) else replace(open_table(given, role), labelled=False)
    table = (
        fetched(table) if role in ("groups", "by") and table.devices else table
    )  # Labels only choose the rows.
    if len(table.names) != 1:
        raise InputError(f"{role} must have one value per row, not {counted(len(table.names), 'column')}.")
    check_same_rows("x", data, role, table)
    return table


def check_numeric(table: Table, role: str) -> None:
    if not table.names:
        raise InputError(f"{role} has no columns.")
    for name, kind in zip(table.names, table.kinds(), strict=True):
        if kind is not Kind.NUMBER:
            table[name].refuse_if_doubtful()
            raise InputError(f"{role} must hold numbers, but {name!r} holds {kind}.")
