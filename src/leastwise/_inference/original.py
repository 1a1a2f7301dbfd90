"""Predictions and intervals in a column's own units, where the left side is a function of it such as log(y).

The function is monotone, so an interval keeps its level, and a prediction is the median of y.
"""

from __future__ import annotations

import numpy as np

from .._design.derivative import derivative, solved_for_column
from .._design.expression import Call, Expression, Name, evaluate, label, names_in, walk
from .._errors import InputError
from .._kernels.float64 import Array
from .._problem.frame import Response

_PREDICTED = Name("predicted")


def original_names(response: Response) -> list[str]:
    """Of the columns. It refuses a left side that cannot be undone."""
    return [names_in([side])[0] for side in response.expressions if undone(side)]


def undone(side: Expression, value: Expression = _PREDICTED) -> Expression:
    """The column of a left side, as a function of that side's `value`."""
    powers = (node.arguments[1] for node in walk(side) if isinstance(node, Call) and node.name == "^")
    loses_sign = any(not names_in([power]) and not _at(power, np.empty(0)) % 2 for power in powers)
    if loses_sign or (inverse := solved_for_column(side, value)) is None:
        raise InputError(
            f"The left side, {label(side)}, cannot be solved for one column, so it has no original units."
        )
    return inverse


def in_original_units(response: Response, values: Array) -> Array:
    """Their last axis is for the targets."""
    each = [_at(undone(side), values[..., k]) for k, side in enumerate(response.expressions)]
    return each[0][..., None] if len(each) == 1 else np.stack(each, axis=-1)


@np.errstate(all="ignore")
def interval_in_original_units(response: Response, found: Array) -> Array:
    """For (rows, 3, targets): a prediction and two ends. An end past a pole, as of 1/y, is infinite."""
    middle, *ends = in_original_units(response, found).swapaxes(0, 1)
    for k, side in enumerate(response.expressions):
        slope = _at(derivative(undone(side), _PREDICTED.name), found[:, 0, k])
        for sign, end in zip((-1, 1), ends, strict=True):
            outward = sign * np.sign(slope)
            end[:, k] = np.where((end[:, k] - middle[:, k]) * outward < 0, outward * np.inf, end[:, k])
    return np.stack([middle, np.minimum(*ends), np.maximum(*ends)], axis=1)


def on_fitted_scale(side: Expression, values: Array) -> Array:
    """Of readings of its column."""
    undone(side)
    return _at(side, values)


def _at(function: Expression, values: Array) -> Array:
    return evaluate(function, lambda _: values)
