"""From the arguments of a call to rows, a design and a numeric problem."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NoReturn

import numpy as np

from .._design.bases import Basis
from .._design.design import Design, learn_design
from .._design.expression import Expression, Name, names_in
from .._design.formula import Term, read_formula, terms_of_basis
from .._design.variable import check_defined, numbers_of
from .._errors import InputError, counted
from .._numerics.block import Block
from .._numerics.double_double import DD, Numbers, concatenate, rounded
from .._numerics.scaling import Extent, Scaling
from .._solvers.problem import Problem
from .._sources.column import Kind
from .._sources.convert import as_table, check_same_rows
from .._sources.frames import check_same_index
from .._sources.source import DROP_ADVICE, Rows, Source, check_finite
from .._sources.table import Table

SMALL_CELLS = 1_200_000  # Up to here, a problem is held in one block and refined to the float64 limit.
MOST_RANK = 12_000  # The solver holds about ten square matrices of this size.


@dataclass(frozen=True)
class Task:
    source: Source
    design: Design
    responses: tuple[Expression, ...]
    single: bool

    @property
    def weighting(self) -> Literal["none", "weights", "sigma"]:
        return "none" if self.source.rows.weights is None else "sigma" if self.source.sigma else "weights"

    @cached_property
    def root_weight(self) -> float:
        """A power of two near the square root of the largest weight. Dividing by it avoids overflow."""
        if self.source.rows.weights is None:
            return 1.0

        def root_of_largest(rows: Rows) -> float:
            values = rounded(rows.weights.numbers())  # type: ignore[union-attr]
            return 1 / float(values.min()) if self.source.sigma else math.sqrt(values.max())

        return math.ldexp(1, math.frexp(self.source.reduce(root_of_largest, merge=max))[1])

    def block(self, rows: Rows, precise: bool) -> Block:
        if self.responses == tuple(map(Name, rows.y.names)):
            targets = rows.y.numbers()
        else:
            targets = concatenate([numbers_of(response, rows.y)[None] for response in self.responses])
        columns = self.design.columns(rows.x, True) if precise else self.design.quick_columns(rows.x)
        return Block(columns, targets, None if rows.weights is None else self._weights(rows.weights, precise))

    def _weights(self, table: Table, precise: bool) -> Numbers:
        given = table.numbers()
        if not self.source.sigma:
            return given / self.root_weight / self.root_weight
        roots = 1 / ((DD.of(given) if precise else given) * self.root_weight)
        return roots * roots

    @cached_property
    def wide(self) -> bool:
        return len(self.design.names) > self.source.rows.x.rows

    def problem(self) -> Problem:
        source, design = self.source, self.design
        rows, terms = source.rows.x.rows, len(design.names)
        if min(rows, terms) > MOST_RANK:
            raise InputError(
                f"{terms:,} terms on {rows:,} rows is too many: one of them must be at most {MOST_RANK:,}."
            )
        small = rows * (terms + len(self.responses) - 1) <= SMALL_CELLS
        if small or self.wide:
            block = self.block(source.usable(source.rows), True)
            return Problem.of_block(block, design.intercept, small, not design.plain)
        quick_width = design.quick_width(source.sample.x)

        def reduce(function: Callable[[Block], Any], precise: bool, copies: bool = False) -> Any:
            held = (2 * design.width if precise else quick_width) + copies * terms
            return source.reduce(lambda rows: function(self.block(rows, precise)), terms, held)

        sample = self.block(source.sample, False)
        scaling = Scaling.of(Extent.of(sample), design.intercept, len(self.responses))
        return Problem(reduce, scaling, False, sample.weights is not None, design.roundings, sample)

    def refuse_non_finite(self) -> NoReturn:
        """The solver met NaN or infinity. Find out where."""

        def check(rows: Rows) -> int:
            self.design.check(rows.x, DROP_ADVICE)
            check_finite(rows.y, DROP_ADVICE)
            for response in self.responses:
                check_defined(response, rows.y)
            return 0

        self.source.reduce(check, held=self.source.width)
        raise InputError(
            "Some values, or their products, are beyond the range of float64. Change their units."
        )


def prepare(
    x: object, y: object, basis: Basis | None, intercept: bool, weights: object, sigma: object, missing: str
) -> Task:
    if missing not in ("raise", "drop"):
        raise InputError(f'missing must be "raise" or "drop", not {missing!r}.')
    if not isinstance(intercept, bool | np.bool_):
        raise InputError(f"intercept must be True or False, not {intercept!r}.")
    if basis is not None and not isinstance(basis, Basis):
        raise InputError(f"basis must be a basis such as Polynomial(3), not {basis!r}.")
    if weights is not None and sigma is not None:
        raise InputError("Pass weights or sigma, not both. A row's weight is 1 / sigma².")
    role, given = ("weights", weights) if sigma is None else ("sigma", sigma)
    check_same_index(x=x, y=y, **{role: given})

    terms: list[Term] | None = None
    if isinstance(x, str):
        if basis is not None:
            raise InputError(
                "A formula cannot be combined with basis. Write the basis in it, as in 'y ~ poly(x, 3)'."
            )
        data = as_table(y, "x")
        if not data.labelled or data.flat:
            raise InputError("A formula needs named columns: a data frame, a dict of columns or a path.")
        formula = read_formula(x, data, bool(intercept), [given] if isinstance(given, str) else [])
        responses, terms, intercept = formula
        inputs = data.only(names_in([e for term in terms for factor in term for e in factor.expressions]))
        targets, single = data.only(names_in(responses)), len(responses) == 1
    else:
        if isinstance(x, os.PathLike) or isinstance(y, str):
            raise InputError("To name columns or read a file, pass a formula first: fit('y ~ x', data).")
        data, targets = as_table(x, "x"), as_table(y, "y")
        check_same_rows("x", data, "y", targets)
        inputs = data.only([name for name in data.names if name != given]) if isinstance(given, str) else data
        responses = list(map(Name, targets.names))
        single = targets.flat
        terms = terms_of_basis(basis, inputs) if basis and data.rows else None
    _check_numeric(targets, "y")

    source = Source(Rows(inputs, targets, _weights(given, role, data)), missing == "drop", sigma is not None)
    return Task(source, learn_design(source, terms, bool(intercept)), tuple(responses), single)


def _weights(given: object, role: str, data: Table) -> Table | None:
    if given is None:
        return None
    if isinstance(given, int | float | np.number):
        given = np.broadcast_to(given, data.rows)
    table = data.only([given]) if isinstance(given, str) else as_table(given, role)
    if len(table.names) != 1:
        raise InputError(f"{role} must have one value per row, not {counted(len(table.names), 'column')}.")
    check_same_rows("x", data, role, table)
    _check_numeric(table, role)
    return table


def _check_numeric(table: Table, role: str) -> None:
    if not table.names:
        raise InputError(f"{role} has no columns.")
    for name, kind in zip(table.names, table.kinds(), strict=True):
        if kind is not Kind.NUMBER:
            table[name].refuse_if_doubtful()
            raise InputError(f"{role} must hold numbers, but {name!r} holds {kind}.")
