"""The flags for penalties and constraints."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import and_
from pathlib import Path
from typing import Annotated, Any

from .._controls.constraints import Ball, Bounds, Constraint, Equal, Principal, Subspace
from .._controls.penalties import Penalty, Ridge, Smooth
from .._design.expression import Call, Constant, Expression
from .._design.notation import label
from .._design.parser import parse, variants
from .._errors import InputError
from .._files.opening import open_files
from .._files.options import DataFile
from .._model.weighting import check_numeric
from .._numerics.double_double import rounded
from .._numerics.jit import Array
from .._sources.rows import check_finite
from .flags import flag, switch


@dataclass
class Controls:
    """Penalties and constraints."""

    ridge: Annotated[
        list[str] | None,
        flag(
            "L", "Add L times the sum of the squared coefficients to the loss. select takes a list, or auto."
        ),
    ] = None
    standardize: Annotated[bool, switch("--standardize", "Make --ridge blind to units.")] = False
    shrink_intercept: Annotated[
        bool, switch("--shrink-intercept", "Count the intercept in --ridge and --ball.")
    ] = False
    ridge_matrix: Annotated[Path | None, flag("FILE", "A matrix for --ridge, with a column per term.")] = None
    smooth: Annotated[
        list[str] | None, flag("L", "Add L times the curve's squared second derivative. Likewise.")
    ] = None
    smooth_on: Annotated[
        str | None, flag("BASIS", "Smooth only poly, spline, fourier or gaussian terms.")
    ] = None
    principal: Annotated[list[str] | None, flag("K", "Keep the first K principal components. Likewise.")] = (
        None
    )
    ball: Annotated[list[str] | None, flag("R", "Keep the length of the coefficients within R.")] = None
    lower: Annotated[list[str] | None, flag("[TERM=]X", "Bound one term, or all but the intercept.")] = None
    upper: Annotated[list[str] | None, flag("[TERM=]X", "Likewise from above. Both can be repeated.")] = None
    equal: Annotated[list[str] | None, flag("EQUATION", "As in 'a + 2*b = 1'. It can be repeated.")] = None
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
        if self.ridge and self.smooth:
            raise InputError(
                "A fit has one penalty, so pass --ridge or --smooth. leastwise select compares them."
            )
        candidates = self.candidates()
        searched = "auto" in (
            text.strip().lower()
            for texts in (self.ridge, self.smooth, self.principal)
            for text in texts or []
        )
        if searched or any(len(values) > 1 for values in candidates.values()):
            raise InputError(
                "fit takes one number for each flag. For 'auto' or a list, use leastwise select."
            )
        return {name: values[0] for name, values in candidates.items()}

    def _penalties(self) -> list[Penalty]:
        if self.ridge is None and (self.standardize or self.ridge_matrix):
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
        return [*ridges, *(Smooth(one, self.smooth_on) for one in _numbers("--smooth", self.smooth, float))]

    def _constraints(self) -> list[Constraint]:
        radii = _numbers("--ball", self.ball, float, searchable=False)
        choices: list[list[Constraint]] = [
            [Principal(count) for count in _numbers("--principal", self.principal, int)],
            [Ball(radius, self.shrink_intercept) for radius in radii],
            *([part] for part in self._fixed()),
        ]
        return [reduce(and_, parts) for parts in itertools.product(*filter(None, choices)) if parts]

    def _fixed(self) -> Iterator[Constraint]:
        if self.lower or self.upper:
            yield Bounds(_bounds("--lower", self.lower), _bounds("--upper", self.upper))
        yield from map(_equality, self.equal or [])
        if self.subspace:
            yield Subspace(_matrix(self.subspace))


def number_or_date(name: str, text: str) -> Any:
    return text.strip() if re.match(r"\s*\d{4}-", text) else number(name, text, float, "a number or a date")


def number(name: str, text: str, kind: Callable[[str], Any], example: str) -> Any:
    try:
        return kind(text)
    except ValueError:
        raise InputError(f"{name} takes {example}, not {text!r}.") from None


def _numbers(name: str, texts: list[str] | None, kind: type, searchable: bool = True) -> list[Any]:
    if not texts:
        return []
    text = ",".join(texts)
    if searchable and text.strip().lower() == "auto":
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
    table = open_files(DataFile(path)).open()
    table = table.parts.whole(table.names) if table.parts else table
    check_numeric(table, str(path))
    check_finite(table, "")
    return rounded(table.numbers()).T
