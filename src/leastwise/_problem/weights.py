"""The weights or standard deviations of rows: given as values, or by a rule such as 1/conc^2."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from .._data.dataset import Dataset, Rows
from .._data.lazy import Lazy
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
    """One target's sigma, and |∂ left side / ∂ column| unless it is that of the left side itself."""
    ((key, given),), (response,) = sigmas.items(), responses
    if (whose := _whose(key, responses, table)) == response:
        return given, None
    return given, call("abs", derivative(response, label(whose)))


def _whose(key: Any, responses: Sequence[Expression], table: Table) -> Expression:
    """The target, or the column in one, that a key of `sigma` names."""
    known = {name: Name(name) for name in names_in(list(responses))} | {label(one): one for one in responses}
    whose = known.get(key) or (read_expression(str(key), table) if table.labelled else None)
    if whose not in known.values():
        raise InputError(f"sigma is given for {key!r}, but it can be that of {listing(list(known))} only.")
    return cast(Expression, whose)


def sigma_of_each(sigma: Any, responses: Sequence[Expression], table: Table) -> Sequence[Any] | None:
    """For each target, `sigma` as if it were fitted alone. None if they all share one."""
    if len(responses) > 1 and getattr(sigma, "ndim", 0) == 2 and sigma.shape[1] == len(responses):
        columns = sigma if isinstance(sigma, np.ndarray) else np.asarray(sigma)
        return Lazy(len(responses), lambda k: {label(responses[k]): columns[:, k]})
    if not isinstance(sigma, Mapping):
        return None
    owners = [_whose(key, responses, table) for key in sigma]
    found = []
    for response in responses:
        its = {response, *map(Name, names_in([response]))}
        found.append({key: sigma[key] for key, whose in zip(sigma, owners, strict=True) if whose in its})
        if len(found[-1]) != 1:
            raise InputError(
                f"As a dict, sigma needs one entry for each target, but has {len(found[-1])} for "
                f"{label(response)}."
            )
    return found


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


class Fractions(NamedTuple):
    """Counts that need not be whole, as scikit-learn's weights are. No fold splits such a row."""

    values: Array


def check_whole(dataset: Dataset) -> None:
    """Name the first count that is no whole number."""

    def check(rows: Rows) -> int:
        counts = rows.copies()
        if rows.counts and (broken := np.floor(counts) != counts).any():
            row = int(broken.argmax())
            raise InputError(
                f"A count must be a whole number, but {rows.counts.names[0]!r} is {float(counts[row]):g} in "
                f"{rows.counts.place(row)}. For the precision of a row, pass weights."
            )
        return 0

    dataset.reduce(check)
