"""The weights or standard deviations of rows: given as values, or by a rule such as 1/conc^2."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._data.store import with_column
from .._data.table import Table
from .._design.derivative import derivative
from .._design.expression import Constant, Expression, Name, call, label, names_in
from .._design.formula import read_expression
from .._design.variables import numbers_of
from .._errors import InputError, listing
from .._kernels.double_double import rounded
from .._kernels.float64 import Array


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
        rule = read_expression(given, table)
    elif factor and isinstance(given, int | float):
        rule = Constant(float(given))
    else:
        return given, factor
    return None, call("*", rule, factor) if factor else rule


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
