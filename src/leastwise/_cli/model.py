"""The flags for the model: its penalties and constraints, its loss and solver, and how `select` chooses."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import and_
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from .._data.convert import check_numeric, open_files
from .._data.dataset import check_finite
from .._data.files.options import DataFile
from .._data.store import in_memory
from .._design.expression import Call, Constant, Expression, label
from .._design.parser import parse, parse_alone, variants
from .._errors import InputError
from .._inference.covariance import HC3, Clustered, Errors, Independent, NeweyWest
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .._problem.constraints import (
    PLS,
    Ball,
    Between,
    Bounds,
    Concave,
    Constraint,
    Convex,
    Decreasing,
    Equal,
    Increasing,
    Principal,
    Subset,
    Subspace,
)
from .._problem.losses import BaseLoss, Bisquare, Huber, Quantile
from .._problem.penalties import ElasticNet, Lasso, Penalty, Ridge, Smooth
from .._problem.sgd_options import SGD
from .._selection.schemes import Forward, GroupFold, HoldOut, KFold, LeaveOneOut, Scheme
from .flags import flag, switch

_COUNTS = ("principal", "pls", "subset")


@dataclass
class PenaltyFlags:
    """Penalties and constraints."""

    ridge: Annotated[
        list[str] | None,
        flag(
            "L",
            "Add L times the sum of the squared coefficients to the loss. auto finds L. select takes a list.",
        ),
    ] = None
    standardize: Annotated[
        bool, switch("--standardize", "Make --ridge blind to units or, without it, --principal and --pls.")
    ] = False
    shrink_intercept: Annotated[
        bool, switch("--shrink-intercept", "Count the intercept in --ridge and --ball.")
    ] = False
    ridge_matrix: Annotated[Path | None, flag("FILE", "A matrix for --ridge, with a column per term.")] = None
    lasso: Annotated[
        list[str] | None,
        flag(
            "L",
            "Add 2L times the sum of the coefficients' sizes, which selects terms. select takes auto.",
        ),
    ] = None
    mix: Annotated[list[str] | None, flag("M", "Make --lasso an elastic net, from 0 for a ridge to 1.")] = (
        None
    )
    keep: Annotated[
        list[str] | None, flag("TERM", "Never penalise this term in --lasso. It can be repeated.")
    ] = None
    no_standardize: Annotated[
        bool, switch("--no-standardize", "Make --lasso act in the terms' own units.")
    ] = False
    smooth: Annotated[
        list[str] | None, flag("L", "Add L times the curve's squared second derivative. Likewise.")
    ] = None
    smooth_on: Annotated[
        str | None, flag("BASIS", "Smooth only poly, spline, fourier or gaussian terms.")
    ] = None
    principal: Annotated[list[str] | None, flag("K", "Keep the first K principal components. Likewise.")] = (
        None
    )
    pls: Annotated[list[str] | None, flag("K", "Keep K components of partial least squares. Likewise.")] = (
        None
    )
    subset: Annotated[list[str] | None, flag("K", "Keep the best K terms. Likewise.")] = None
    ball: Annotated[list[str] | None, flag("R", "Keep the length of the coefficients within R.")] = None
    lower: Annotated[list[str] | None, flag("[TERM=]X", "Bound one term, or all but the intercept.")] = None
    upper: Annotated[list[str] | None, flag("[TERM=]X", "Likewise from above. Both can be repeated.")] = None
    equal: Annotated[list[str] | None, flag("EQUATION", "As in 'a + 2*b = 1'. It can be repeated.")] = None
    between: Annotated[list[str] | None, flag("INEQUALITY", "As in '0 <= a + b <= 1'. Likewise.")] = None
    increasing: Annotated[
        list[str] | None, flag("INPUT", "Keep the curve from falling as this input rises.")
    ] = None
    decreasing: Annotated[list[str] | None, flag("INPUT", "Keep it from rising.")] = None
    convex: Annotated[list[str] | None, flag("INPUT", "Keep its slope from falling.")] = None
    concave: Annotated[
        list[str] | None, flag("INPUT", "Keep its slope from rising. All four can be repeated.")
    ] = None
    subspace: Annotated[Path | None, flag("FILE", "Columns that span the coefficients, a row per term.")] = (
        None
    )

    @property
    def files(self) -> list[Path | None]:
        return [self.ridge_matrix, self.subspace]

    def candidates(self) -> dict[str, Any]:
        """The lists for `select`."""
        return {"penalty": self._penalties() or [None], "constraint": self._constraints() or [None]}

    def single(self) -> dict[str, Any]:
        """The values for `fit`."""
        for kind, names in (("penalty", ("ridge", "smooth", "lasso")), ("number of terms", _COUNTS)):
            if len(given := [f"--{name}" for name in names if getattr(self, name)]) > 1:
                raise InputError(
                    f"A fit has one {kind}, so pass {' or '.join(given)}. leastwise select compares them."
                )
        candidates = self.candidates()
        searched = [name for name in ("lasso", *_COUNTS) if _is_auto(getattr(self, name))]
        if searched or any(len(values) > 1 for values in candidates.values()):
            raise InputError(
                f"fit takes one number for each flag. For a list, or --{(*searched, 'principal')[0]} auto, "
                f"use leastwise select."
            )
        return {name: values[0] for name, values in candidates.items()}

    def _penalties(self) -> list[Penalty]:
        if not self.lasso and (self.mix or self.keep or self.no_standardize):
            raise InputError(
                "--mix, --keep and --no-standardize change the penalty of --lasso, so pass that too."
            )
        if self.standardize and self.no_standardize:
            raise InputError("Pass --standardize or --no-standardize, not both.")
        standardizes = self.standardize and not (self.principal or self.pls or self.lasso)
        if self.ridge is None and (standardizes or self.ridge_matrix):
            raise InputError(
                "--standardize and --ridge-matrix change the penalty of --ridge, so pass that too."
            )
        if self.shrink_intercept and self.ridge is None and self.ball is None:
            raise InputError("--shrink-intercept changes --ridge and --ball, so pass one of them too.")
        if self.smooth_on and not self.smooth:
            raise InputError("--smooth-on changes the penalty of --smooth, so pass that too.")
        matrix = None if self.ridge_matrix is None else _matrix(self.ridge_matrix)
        matrix = matrix[:, 0] if matrix is not None and matrix.shape[1] == 1 else matrix
        options = self.shrink_intercept, self.standardize, matrix
        ridges = [Ridge(strength, *options) for strength in _numbers("--ridge", self.ridge, float)]
        smooths = [Smooth(one, self.smooth_on) for one in _numbers("--smooth", self.smooth, float)]
        shared = not self.no_standardize, self.keep
        lassos = [
            Lasso(strength, *shared) if mix == 1 else ElasticNet(strength, mix, *shared)
            for mix in _numbers("--mix", self.mix, float, searchable=False) or [1]
            for strength in _numbers("--lasso", self.lasso, float)
        ]
        return [*ridges, *smooths, *lassos]

    def _constraints(self) -> list[Constraint]:
        scaled = self.standardize and not self.ridge
        radii = _numbers("--ball", self.ball, float, searchable=False)
        choices: list[list[Constraint]] = [
            [
                *(Principal(count, scaled) for count in _numbers("--principal", self.principal, int)),
                *(PLS(count, scaled) for count in _numbers("--pls", self.pls, int)),
                *map(Subset, _numbers("--subset", self.subset, int)),
            ],
            [Ball(radius, self.shrink_intercept) for radius in radii],
            *([part] for part in self._fixed()),
        ]
        return [reduce(and_, parts) for parts in itertools.product(*filter(None, choices)) if parts]

    def _fixed(self) -> Iterator[Constraint]:
        if self.lower or self.upper:
            yield Bounds(_bounds("--lower", self.lower), _bounds("--upper", self.upper))
        yield from map(_equality, self.equal or [])
        yield from map(_inequality, self.between or [])
        for shape in (Increasing, Decreasing, Convex, Concave):
            yield from map(shape, getattr(self, shape.__name__.lower()) or [])
        if self.subspace:
            yield Subspace(_matrix(self.subspace))


def number_or_date(name: str, text: str) -> Any:
    return text.strip() if re.match(r"\s*\d{4}-", text) else number(name, text, float, "a number or a date")


def number(name: str, text: str, kind: Callable[[str], Any], example: str) -> Any:
    try:
        return kind(text)
    except ValueError:
        raise InputError(f"{name} takes {example}, not {text!r}.") from None


def _is_auto(texts: list[str] | None) -> bool:
    return ",".join(texts or []).strip().lower() == "auto"


def _numbers(name: str, texts: list[str] | None, kind: type, searchable: bool = True) -> list[Any]:
    if not texts:
        return []
    text = ",".join(texts)
    if searchable and _is_auto(texts):
        return [None]
    example = (
        "a whole number, or in select a list such as 1,2,5 or 1..8"
        if kind is int
        else "a number, or in select a list such as 0.1,1,10"
    )
    items = [item for part in text.split(",") for item in variants(part)]
    return [number(name, item, kind, example + " or 'auto'" * searchable) for item in items]


def _bounds(name: str, texts: list[str] | None) -> dict[Any, float] | float | None:
    bounds: dict[Any, float] = {}
    for term, _, value in (text.rpartition("=") for text in texts or []):
        key = term.strip().strip("`") or ...
        if key in bounds:
            raise InputError(f"{name} is given twice for {repr(key) if term else 'all the terms'}.")
        bounds[key] = number(name, value, float, "a number, or a term and a number as in x=0")
    return bounds if bounds.keys() - {...} else bounds.get(...)


def _equality(text: str) -> Equal:
    left, right = parse(text, "=", "a + b = 1")
    weights = _linear(left)
    weights.subtract(_linear(right))
    constant = weights.pop("", 0.0)
    if not weights:
        raise InputError(f"--equal needs the name of a term, as in 'a + b = 1', not {text!r}.")
    return Equal(dict(weights), 0.0 - constant)


def _inequality(text: str) -> Between:
    """Numbers may stand on one side of the terms, or on both."""
    rising = "<" in text
    sides = [_linear(parse_alone(side)) for side in re.split("<=?" if rising else ">=?", text)][
        :: 1 if rising else -1
    ]
    if len(sides) == 2:
        sides[1].subtract(sides[0])
        sides = [Counter({"": 0}), sides[1], Counter({"": np.inf})]
    if len(sides) != 3 or (sides[0].keys() | sides[2].keys()) != {""} or not sides[1].keys() - {""}:
        raise InputError(f"--between takes the likes of 'a >= b' or '0 <= a + b <= 1', not {text!r}.")
    constant = sides[1].pop("", 0.0)
    return Between(dict(sides[1]), sides[0][""] - constant, sides[2][""] - constant)


def _linear(node: Expression) -> Counter[Any]:
    """The weight of each term. The constant has the empty name."""

    def times(factor: Any, weights: Counter[Any]) -> Counter[Any]:
        return Counter({name: factor * weight for name, weight in weights.items()})

    match node:
        case Constant(value):
            return times(value, Counter([""]))
        case Call("+", parts):
            total: Counter[Any] = Counter()
            for part in parts:
                total.update(_linear(part))
            return total
        case Call("neg", (part,)):
            return times(-1, _linear(part))
        case Call("*" | "/", (first, second)):
            a, b = _linear(first), _linear(second)
            if b.keys() == {""} and (b[""] or node.name == "*"):
                return times(b[""] if node.name == "*" else 1 / b[""], a)
            if a.keys() == {""} and node.name == "*":
                return times(a[""], b)
    return Counter([label(node)])


def _matrix(path: Path) -> Array:
    table = in_memory(open_files(DataFile(path)).open())
    check_numeric(table, str(path))
    check_finite(table, "")
    return rounded(table.numbers()).T


ERRORS = "independent, hc3, newey-west[:LAGS[:COLUMN]] or cluster:COLUMN[,COLUMN]"
_LOSSES = "squared, huber[:K], bisquare[:K], median or quantile:Q"


def errors_named(text: str | None) -> Errors | None:
    name, _, value = (text or "").partition(":")
    match re.sub(r"[\s_-]", "", name.lower()), value:
        case "", "":
            return None
        case "hc3", "":
            return HC3()
        case "neweywest", _:
            lags, _, by = value.partition(":")
            return NeweyWest(
                number(f"--errors {name}:", lags, int, "a whole number") if lags else None, by or None
            )
        case "independent", "":
            return Independent()
        case "cluster" | "clustered", _ if value:
            return Clustered([column.strip() for column in value.split(",")])
    raise InputError(f"--errors takes {ERRORS}, not {text!r}.")


@dataclass
class MethodFlags:
    """The loss and the solver."""

    loss: Annotated[str, flag("NAME", f"{_LOSSES}.")] = "squared"
    scale: Annotated[float | None, flag("S", "Fix the robust scale of huber or bisquare.")] = None
    sgd: Annotated[bool, switch("--sgd", "Solve by stochastic gradient descent. The next five imply it.")] = (
        False
    )
    step: Annotated[float | None, flag("X", "A fixed step, for the textbook algorithm.")] = None
    batch: Annotated[int | None, flag("N", "Rows in each update.")] = None
    epochs: Annotated[int | None, flag("N", "The most passes.")] = None
    tol: Annotated[float | None, flag("X", "When to stop.")] = None
    start: Annotated[str | None, flag("X,X,...", "The coefficients to start from.")] = None
    seed: Annotated[int | None, flag("N", "For SGD, and for folds that are drawn at random.")] = None

    def arguments(self, draws_folds: bool = False) -> dict[str, Any]:
        texts = self.start.split(",") if self.start else []
        start = [number("--start", text, float, "numbers such as 36,-0.01") for text in texts] or None
        options: Any = self.step, self.batch, self.epochs, self.tol, start
        descends = self.sgd or any(option is not None for option in options)
        if self.seed is not None and not (descends or draws_folds):
            raise InputError(
                "--seed needs something to draw: --sgd, or in select --cv K, last:N or fraction:F."
            )
        return {"loss": self._loss(), "solver": SGD(*options, seed=self.seed or 0) if descends else None}  # type: ignore[misc]

    def _loss(self) -> BaseLoss | None:
        name, _, text = self.loss.strip().lower().partition(":")
        given = [number(f"--loss {name}:", text, float, "a number")] if text else []
        if name in ("huber", "bisquare"):
            return (Huber if name == "huber" else Bisquare)(*given, scale=self.scale)  # type: ignore[misc]
        if self.scale is not None:
            raise InputError("--scale belongs to --loss huber or bisquare.")
        match name, given:
            case "squared", []:
                return None
            case ("median", []) | ("quantile", _):
                return Quantile(*given)
        raise InputError(f"--loss takes {_LOSSES}, not {self.loss!r}.")


_SCHEMES = "loo, K, blocks:K, forward:K[:COLUMN], last:N, fraction:F or groups:COLUMN[:K]"


@dataclass
class SelectionFlags:
    """How to choose."""

    cv: Annotated[
        str | None, flag("SCHEME", f"{_SCHEMES}. Default: loo where it is exact at once, else 10.")
    ] = None
    rule: Annotated[str, flag("min|1se", "The lowest loss, or the simplest model within its error.")] = "min"
    per_target: Annotated[bool, switch("--per-target", "Choose a strength for each target.")] = False

    def arguments(self, seed: int | None) -> dict[str, Any]:
        return {"cv": self._scheme(seed), "rule": self.rule.lower(), "per_target": self.per_target}

    @property
    def draws(self) -> bool:
        """Whether a seed would choose its rows."""
        scheme = self._scheme(None)
        return isinstance(scheme, HoldOut) or (isinstance(scheme, KFold) and scheme.shuffle)

    def _scheme(self, seed: int | None) -> Scheme | None:
        if self.cv is None:
            return None
        name, _, value = self.cv.partition(":")

        def count() -> int:
            return number(f"--cv {name}:", value, int, "a whole number")

        match name.strip().lower(), value:
            case "loo", "":
                return LeaveOneOut()
            case folds, "" if folds.isdecimal():
                return KFold(int(folds), seed=seed or 0)
            case "blocks", _:
                return KFold(count(), shuffle=False)
            case "forward", _:
                value, _, by = value.partition(":")
                return Forward(count(), by or None)
            case "last", _:
                return HoldOut(last=count(), seed=seed)
            case "fraction", _:
                return HoldOut(fraction=number("--cv fraction:", value, float, "a number"), seed=seed)
            case "groups", _ if value:
                column, _, folds = value.rpartition(":")
                return GroupFold(column, int(folds)) if column and folds.isdecimal() else GroupFold(value)
        raise InputError(f"--cv takes {_SCHEMES}, not {self.cv!r}.")
