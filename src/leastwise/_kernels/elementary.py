"""The operations of formulas in double-double, from the exponential, the sine and the cosine.

An inverse function takes one step of Newton's method from its value in float64, which doubles the digits:
y = y₀ + (x − g(y₀)) / g′(y₀), where g undoes it (Hida, Li and Bailey, 2001).
"""

from collections.abc import Callable
from functools import reduce
from operator import add, mul, neg, sub, truediv

import numpy as np

from .double_double import DD
from .float64 import Array
from .functions import TWO_PI, exp, sine_and_cosine

_MOST_FACTORS = 8


def chosen(test: Array, yes: DD, no: DD) -> DD:
    return DD(np.where(test, yes.hi, no.hi), np.where(test, yes.lo, no.lo))


def _abs(x: DD) -> DD:
    return chosen(x.hi < 0, -x, x)


def _exp(x: DD) -> DD:
    small = DD.of(exp(-_abs(x)))
    return chosen(x.hi > 0, 1 / small, small)


def _sin(x: DD) -> DD:
    return DD.of(sine_and_cosine(x / TWO_PI, 1.0)[0])


def _cos(x: DD) -> DD:
    return DD.of(sine_and_cosine(x / TWO_PI, 1.0)[1])


def _tanh(x: DD) -> DD:
    return 1 - 2 / (_exp(x * 2) + 1)


def _inverse(
    rough: np.ufunc, undone: Callable[[DD], DD], slope: Callable[[Array], Array]
) -> Callable[[DD], DD]:
    return lambda x: (x - undone(DD.of(y := rough(x.hi)))) / slope(y) + y


_log = _inverse(np.log, _exp, np.exp)


def _power(base: DD, exponent: DD) -> DD:
    if exponent.hi.size == 1 and not exponent.lo.any() and exponent.hi.item() in range(1, _MOST_FACTORS):
        return reduce(mul, [base] * int(exponent.hi.item()))
    return _exp(_log(_abs(base)) * exponent) * np.sign(base.hi) ** exponent.hi


OPERATIONS: dict[str, Callable[..., DD]] = {
    "+": lambda *terms: reduce(add, terms),
    "-": sub,
    "*": mul,
    "/": truediv,
    "^": _power,
    "neg": neg,
    "abs": _abs,
    "max": lambda a, b: chosen((a - b).hi < 0, b, a),
    "min": lambda a, b: chosen((a - b).hi > 0, b, a),
    "ifelse": lambda test, yes, no: chosen(test.hi != 0, yes, no),
    "exp": _exp,
    "expm1": lambda x: _exp(x) - 1,
    "sinh": lambda x: (_exp(x) - _exp(-x)) / 2,
    "cosh": lambda x: (_exp(x) + _exp(-x)) / 2,
    "tanh": _tanh,
    "log": _log,
    "log1p": lambda x: _log(x + 1),
    "log2": lambda x: _log(x) / _log(DD.of(np.array([2.0]))),
    "log10": lambda x: _log(x) / _log(DD.of(np.array([10.0]))),
    "sqrt": _inverse(np.sqrt, lambda y: y * y, lambda y: 2 * y),
    "sin": _sin,
    "cos": _cos,
    "tan": lambda x: _sin(x) / _cos(x),
    "asin": _inverse(np.arcsin, _sin, np.cos),
    "acos": _inverse(np.arccos, _cos, lambda y: -np.sin(y)),
    "atan": _inverse(np.arctan, lambda y: _sin(y) / _cos(y), lambda y: np.cos(y) ** -2),
}
