"""What an export loses in `float`, by carrying out its operations in float32 all over the fitted range."""

from __future__ import annotations

import numpy as np

from .._design.expression import PIECES, Call, Expression, evaluate, floats_of, level_tested, operate
from .._inference.model import FittedModel
from .._inference.predictor import random_rows
from .._kernels.float64 import Array

POINTS = 20_000
_MARGIN = 2  # For the points between those, and for other compilers and libraries.


@np.errstate(all="ignore")
def float_error(fit: FittedModel, expression: Expression) -> float:
    """The largest, with that of rounding the inputs. It is infinite if something overflows."""
    rows = random_rows(fit.design, fit.ranges, POINTS)
    for name, (low, high) in fit.ranges.items():
        if low > 0:  # Even steps would pass over its small values.
            half = rows[name].stored[::2]
            half[:] = low * (high / low) ** ((half - low) / (high - low or 1))
    column = floats_of(rows)

    def value(node: Expression, kind: type[np.floating]) -> Array:
        if not isinstance(node, Call) or level_tested(node):
            return evaluate(node, column).astype(kind)
        x, *others = (value(argument, kind) for argument in node.arguments)
        if node.name != PIECES:
            return operate(node.name, [x, *others]).astype(kind)
        return np.select([x < end for end in others[1::2]], others[:-1:2], others[-1])

    exact = value(expression, np.float64)
    errors = np.nan_to_num(abs(value(expression, np.float32) - exact), nan=np.inf, posinf=np.inf)
    return _MARGIN * float(np.max(errors, where=np.isfinite(exact), initial=0))
