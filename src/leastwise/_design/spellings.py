"""What users of R, patsy and NumPy type, in terms of the few functions that formulas have of their own."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace
from functools import cache

from .expression import COMPARISONS, Call, Constant, Expression, Name
from .parser import parse

_PACKAGE = re.compile(r"^(np|numpy|pd|math)\.")

SYNONYMS = {
    "C": "factor as.factor as.character Categorical i",
    "I": "as.numeric as.double asarray as.Date",
    "abs": "absolute fabs",
    "acos": "arccos",
    "asin": "arcsin",
    "atan": "arctan",
    "c": "list array",
    "ceil": "ceiling",
    "center": "centre",
    "ifelse": "where if_else",
    "interaction": "paste paste0",
    "log": "ln",
    "max": "pmax maximum",
    "min": "pmin minimum",
    "ordered": "as.ordered",
    "poly": "polym",
    "round": "rint",
    "smooth": "s",
    "trunc": "as.integer",
}
_MEANT = {synonym: name for name, synonyms in SYNONYMS.items() for synonym in synonyms.split()}

# Of several with one name, the first that takes the arguments counts.
DEFINITIONS = """
    a & b ~ min(a != 0, b != 0)
    a | b ~ max(a != 0, b != 0)
    !a ~ a == 0
    a %% b ~ a - b*floor(a/b)
    a %/% b ~ floor(a/b)
    mod(a, b) ~ a %% b
    power(a, b) ~ a^b
    square(x) ~ x^2
    sign(x) ~ (x > 0) - (x < 0)
    trunc(x) ~ sign(x)*floor(abs(x))
    round(x) ~ floor(x + 0.5) - (floor(x + 0.5) - x == 0.5)*(floor(x + 0.5) %% 2)
    round(x, digits) ~ nearer(x, floor(x*10^digits), 10^digits)
    nearer(x, n, m) ~ (n + (x - n/m > (n + 1)/m - x | x - n/m == (n + 1)/m - x & n %% 2))/m
    around(x, decimals=0) ~ round(x*10^decimals)/10^decimals
    log(x, base) ~ log(x)/log(base)
    logit(p) ~ log(p/(1 - p))
    qlogis(p) ~ logit(p)
    plogis(x) ~ 1/(1 + exp(-x))
    max(a, b, c) ~ max(max(a, b), c)
    min(a, b, c) ~ min(min(a, b), c)
    clip(x, low, high) ~ min(max(x, low), high)
    center(x) ~ x - mean(x)
    scale(x, center=mean(x), scale=sqrt(sum((x - center)^2)/(length(x) - 1))) ~ (x - center)/scale
    standardize(x) ~ (x - mean(x))/std(x)
    mean(x) ~ sum(x)/length(x)
    var(x, ddof=1) ~ sum((x - mean(x))^2)/(length(x) - ddof)
    sd(x) ~ sqrt(var(x))
    std(x, ddof=0) ~ sqrt(var(x, ddof))
    median(x) ~ quantile(x, 0.5)
    IQR(x) ~ quantile(x, 0.75) - quantile(x, 0.25)
"""
_SWITCHED_OFF = {"center": Constant(0.0), "scale": Constant(1.0)}  # What FALSE means for these.
_IGNORED = ("na.rm", "raw", "sep", "drop")  # Summaries skip gaps, powers are plain, and cells have rows.

TRUTHS = dict.fromkeys(("TRUE", "True", "T"), 1.0) | dict.fromkeys(("FALSE", "False", "F"), 0.0)


def canonical(node: Expression) -> Expression:
    """With each function under its own name."""
    match node:
        case Name(name) if name in ("np.pi", "numpy.pi", "math.pi", "np.inf"):
            return replace(node, name="Inf" if name == "np.inf" else "pi")
        case Call("Q", (Constant(str() as name),)):
            return Name(name, node.at)
        case Call(typed, arguments, keywords):
            name = _MEANT.get(bare := _PACKAGE.sub("", typed), bare)
            keywords = tuple((key, canonical(value)) for key, value in keywords if key not in _IGNORED)
            if bare != typed:  # NumPy's differ from R's in these two.
                name = "around" if name == "round" else name
                keywords += (("ddof", Constant(0.0)),) * (name == "var" and not keywords)
            return Call(name, tuple(map(canonical, arguments)), keywords, at=node.at)
    return node


@cache
def definitions() -> dict[str, list[tuple[Call, Expression]]]:
    found = defaultdict(list)
    for head, body in map(parse, DEFINITIONS.strip().splitlines()):
        assert isinstance(head, Call)
        found[head.name].append((head, body))
    return dict(found)


def bound(node: Call, *parameters: str) -> dict[str, Expression] | None:
    """The arguments by their parameters' names. None if some have no parameter."""
    named = dict(node.keywords)
    free = [name for name in parameters if name not in named]
    if len(node.arguments) > len(free) or named.keys() - set(parameters):
        return None
    return dict(zip(free, node.arguments, strict=False)) | named


def expanded(node: Call) -> Expression | None:
    """What a call is defined as, if it is."""
    for head, body in definitions().get(node.name, ()):
        required = [one.name for one in head.arguments if isinstance(one, Name)]
        given = bound(node, *required, *dict(head.keywords))
        if given is None or not given.keys() >= set(required):
            continue
        for name, default in head.keywords:
            typed = given.get(name, Name("TRUE"))
            if isinstance(typed, Name) and typed.name in TRUTHS:
                off = _SWITCHED_OFF.get(name, Constant(0.0))
                given[name] = _substituted(default, given, node.at) if TRUTHS[typed.name] else off
        return _substituted(body, given, node.at)
    return None


def _substituted(body: Expression, values: dict[str, Expression], at: int) -> Expression:
    if not isinstance(body, Call):
        return values[body.name] if isinstance(body, Name) else replace(body, at=at)
    arguments = tuple(_substituted(argument, values, at) for argument in body.arguments)
    match body.name, arguments:
        case "!=", (Call(name) as truth, Constant(0)) if name in (*COMPARISONS, "&", "|", "!", "%in%"):
            return truth
    return replace(body, arguments=arguments, at=at)
