"""Expressions in double-double, for the residuals that refine the estimates of unknowns."""

import numpy as np

from .._data.column import Kind
from .._data.table import Table
from .._kernels.double_double import DD
from .._kernels.elementary import OPERATIONS, chosen
from .expression import Call, Expression, Name, evaluate, floats_of, operate


def precise_values(expression: Expression, table: Table) -> DD:
    """For each row. An operation that overflows, or is singular there, keeps its value in float64."""

    def of(node: Expression) -> DD:
        if isinstance(node, Name) and table[node.name].kind is not Kind.CATEGORY:
            return DD.of(table[node.name].numbers())
        if not isinstance(node, Call) or node.name not in OPERATIONS or node.function:
            return DD.of(np.atleast_1d(evaluate(node, floats_of(table))))
        arguments = list(map(of, node.arguments))
        rough, found = operate(node.name, [one.hi for one in arguments]), OPERATIONS[node.name](*arguments)
        return chosen(np.isfinite(found.hi + found.lo + rough), found, DD.of(rough))

    with np.errstate(all="ignore"):
        values = of(expression)
    return DD(*(np.broadcast_to(part, table.rows) for part in (values.hi, values.lo)))
