"""Derivatives and inverses of expressions, as expressions."""

import math
from collections.abc import Callable

from .._errors import InputError
from .expression import COMPARISONS, OR_ZERO, Call, Constant, Expression, Name, call, names_in
from .unknowns import Unknown, unknowns_in

_ZERO, _ONE = Constant(0.0), Constant(1.0)


def _root_of_rest(u: Expression) -> Call:
    return call("sqrt", call("-", 1, call("^", u, 2)))


# Of each function of one argument, at u.
_SLOPES: dict[str, Callable[[Expression], Expression]] = {
    "abs": lambda u: call("-", call(">", u, 0), call("<", u, 0)),
    "acos": lambda u: call("/", -1, _root_of_rest(u)),
    "asin": lambda u: call("/", 1, _root_of_rest(u)),
    "atan": lambda u: call("/", 1, call("+", 1, call("^", u, 2))),
    "ceil": lambda u: _ZERO,
    "cos": lambda u: call("neg", call("sin", u)),
    "cosh": lambda u: call("sinh", u),
    "exp": lambda u: call("exp", u),
    "expm1": lambda u: call("exp", u),
    "floor": lambda u: _ZERO,
    "log": lambda u: call("/", 1, u),
    "log10": lambda u: call("/", 1 / math.log(10), u),
    "log1p": lambda u: call("/", 1, call("+", 1, u)),
    "log2": lambda u: call("/", 1 / math.log(2), u),
    "neg": lambda u: Constant(-1.0),
    "sin": lambda u: call("cos", u),
    "sinh": lambda u: call("cosh", u),
    "sqrt": lambda u: call("/", 0.5, call("sqrt", u)),
    "tan": lambda u: call("^", call("cos", u), -2),
    "tanh": lambda u: call("^", call("cosh", u), -2),
}
_INVERSES: dict[str, Callable[[Expression], Expression]] = {
    "asin": lambda v: call("sin", call("min", call("max", v, -math.pi / 2), math.pi / 2)),
    "exp": lambda v: call("log", v),
    "expm1": lambda v: call("log1p", v),
    "log": lambda v: call("exp", v),
    "log10": lambda v: call("^", 10, v),
    "log1p": lambda v: call("expm1", v),
    "log2": lambda v: call("^", 2, v),
    "neg": lambda v: call("neg", v),
    "sqrt": lambda v: call("^", call("max", v, 0), 2),
}


def derivative(node: Expression, name: str) -> Expression:
    """With respect to the column or the unknown of that name. A jump counts as flat."""
    if name not in names_in([node]) + unknowns_in(node) or (
        isinstance(node, Call) and node.name in COMPARISONS
    ):
        return _ZERO
    if isinstance(node, Name | Unknown):
        return _ONE
    assert isinstance(node, Call)
    if node.function:
        raise InputError(f"The derivative of the function {node.name} is not known.")
    if node.name == OR_ZERO:
        return call(OR_ZERO, derivative(node.arguments[0], name))
    if node.name == "ifelse":
        return call("ifelse", node.arguments[0], *(derivative(one, name) for one in node.arguments[1:]))
    parts = [
        _times(slope, derivative(argument, name))
        for argument, slope in zip(node.arguments, _partials(node), strict=True)
    ]
    parts = [part for part in parts if part != _ZERO] or [_ZERO]
    return call("+", *parts) if parts[1:] else parts[0]


def _partials(node: Call) -> list[Expression]:
    """Of a call, with respect to each of its arguments."""
    match node.name, node.arguments:
        case "+", arguments:
            return [_ONE] * len(arguments)
        case "-", _:
            return [_ONE, Constant(-1.0)]
        case "*", (u, v):
            return [v, u]
        case "/", (u, v):
            return [call("/", 1, v), call("neg", call("/", node, v))]
        case "^", (u, v):
            return [call("*", v, call("^", u, call("-", v, 1))), call("*", node, call("log", u))]
        case "max", (u, v):
            return [call(">=", u, v), call("<", u, v)]
        case "min", (u, v):
            return [call("<=", u, v), call(">", u, v)]
    return [_SLOPES[node.name](node.arguments[0])]


def _times(a: Expression, b: Expression) -> Expression:
    return _ZERO if _ZERO in (a, b) else b if a == _ONE else a if b == _ONE else call("*", a, b)


def solved_for_column(node: Expression, value: Expression) -> Expression | None:
    """The one column of an expression, given that expression's `value`. None if it cannot be undone.

    A value that it cannot have, such as a negative root, counts as the nearest that it can.
    """
    match node:
        case Name():
            return value
        case Call(name, (inner,)) if name in _INVERSES:
            return solved_for_column(inner, _INVERSES[name](value))
        case Call("/", (share, Call("+", (Constant(1), Call("neg", (same,)))))) if share == same:  # Odds
            return solved_for_column(share, call("/", 1, call("+", 1, call("/", 1, value))))
        case Call(name, arguments) if len(varying := [one for one in arguments if names_in([one])]) == 1:
            others = [one for one in arguments if one is not varying[0]]
            inverse = others and _inverse(name, arguments[0] is varying[0], others, value)
            return solved_for_column(varying[0], inverse) if inverse else None
    return None


def _inverse(name: str, is_first: bool, others: list[Expression], value: Expression) -> Expression | None:
    """Of an operator whose `others` are constants."""
    match name, is_first, others[0]:
        case "+", _, _:
            return call("-", value, call("+", *others) if others[1:] else others[0])
        case "*", _, c:
            return call("/", value, c)
        case "/", _, c:
            return call("*", value, c) if is_first else call("/", c, value)
        case "^", True, Constant(-1) | Call("neg", (Constant(1),)):
            return call("/", 1, value)
        case "^", True, Constant(float() as c) if c % 2 == 1:
            return call("*", _SLOPES["abs"](value), call("^", call("abs", value), 1 / c))
        case "^", True, c:
            return call("^", call("max", value, 0), call("/", 1, c))
    return None
