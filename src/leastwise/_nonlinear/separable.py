"""A separable model, f = Σⱼ βⱼ·φⱼ(x; θ) + offset(x; θ), laid out to be evaluated at many θ at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from .._data.dataset import Dataset
from .._data.table import Table
from .._design.derivative import derivative
from .._design.design import ProductDesign, learn_design
from .._design.expression import (
    COMPARISONS,
    Call,
    Constant,
    Expression,
    evaluate,
    floats_of,
    names_in,
    operate,
    walk,
)
from .._design.formula import TermList
from .._design.tangents import moving_columns
from .._design.unknowns import Unknown, unknowns_in
from .._design.variables import Variable, VariableStats, numbers_of
from .._kernels.double_double import rounded
from .._kernels.float64 import Array

LARGEST = 1e120  # Columns and targets are squared as they are, so their sizes must lie within 1e±120.
_SWITCHES = {"abs", "min", "max", "floor", "ceil", *COMPARISONS}


class Program:
    """Expressions as a list of steps, in which a part that they share is computed once.

    The parts without an unknown are its `inputs`, which are computed once for all the values of those.
    """

    def __init__(self, outputs: Sequence[Expression], names: Sequence[str]) -> None:
        self._places: dict[Expression, int] = {}
        self._steps: list[tuple[str, list[int]]] = []  # An operation, and the places of its arguments.
        self._names, self.inputs, self._constants = list(names), list[Expression](), list[Array]()
        self._outputs = list(map(self._place, outputs))

    def _place(self, node: Expression) -> int:
        if node not in self._places:
            if isinstance(node, Unknown):
                step = "unknown", [self._names.index(node.alias)]
            elif isinstance(node, Call) and unknowns_in(node):
                step = node.name, list(map(self._place, node.arguments))
            elif names_in([node]):
                step = "input", [len(self.inputs)]
                self.inputs.append(node)
            else:
                step = "constant", [len(self._constants)]
                self._constants.append(evaluate(node, floats_of(Table.of({}, 0))))
            self._places[node] = len(self._steps)
            self._steps.append(step)
        return self._places[node]

    def run(self, theta: Array, inputs: Sequence[Array]) -> Iterator[Array]:
        """Each output in turn, for θ of shape (points, unknowns). They broadcast to (points, rows)."""
        given: dict[str, Any] = {"unknown": theta.T[..., None], "input": inputs, "constant": self._constants}
        values: list[Array] = []
        for output in self._outputs:
            for name, places in self._steps[len(values) : output + 1]:
                values.append(
                    given[name][places[0]] if name in given else operate(name, [values[k] for k in places])
                )
            yield values[output]


class Separable:
    """The columns are the `fixed` ones, and those that are `moving` with an unknown."""

    def __init__(self, term_list: TermList, stats: VariableStats) -> None:
        self.term_list, self.sought = term_list, term_list.unknown
        self.names = [one.name for one in self.sought]
        self.low, self.high = np.array([(one.low, one.high) for one in self.sought]).T
        # The terms need not be defined at the unknowns' present values, so their ranges are not measured.
        expressions = [one for factor in term_list.factors for one in factor.expressions]
        unmeasured = {one: Variable(one, -1, 1) for one in expressions if unknowns_in(one)}
        own = replace(stats, numbers=stats.numbers | unmeasured, means={})
        self.design = self._learned(own, term_list._replace(unknown=()))
        self._stats = replace(own, numbers={e: one for e, one in own.numbers.items() if e not in unmeasured})

        self.moving = moving_columns(self.design)
        self.fixed_places = [k for k in range(len(self.design.names)) if k not in self.moving]
        self.fixed = replace(
            self.design,
            names=tuple(self.design.names[k] for k in self.fixed_places),
            products=[self.design.products[k] for k in self.fixed_places],
            smooths=(),
        )
        # The offset counts as one more moving column, whose coefficient is 1.
        self.parts = [*self.moving.values(), self.design.offset or Constant(0.0)]
        pairs = [
            (j, self.names.index(name)) for j, part in enumerate(self.parts) for name in unknowns_in(part)
        ]
        self.slope_of, self.slope_in = np.array(pairs).T  # The part and the unknown of each ∂φⱼ/∂θₖ.
        self.program = Program(
            [*self.parts, *(derivative(self.parts[j], self.names[k]) for j, k in pairs)], self.names
        )

    @staticmethod
    def _learned(stats: VariableStats, term_list: TermList) -> ProductDesign:
        design = learn_design(stats, term_list)
        assert isinstance(design, ProductDesign)
        return design

    def on(self, dataset: Dataset) -> Separable:
        """For some of its rows, with the same knots and levels."""
        some = copy(self)
        some._stats = replace(self._stats, dataset=dataset, partial=True)
        return some

    def inputs_of(self, table: Table) -> Array:
        """Those of its program, as (inputs, rows)."""
        return np.array([rounded(numbers_of(one, table)) for one in self.program.inputs]).reshape(
            -1, table.rows
        )

    def design_at(self, theta: Array) -> ProductDesign:
        stats = replace(self._stats, numbers=dict(self._stats.numbers), means={})
        return self._learned(stats, self.term_list.at(dict(zip(self.names, theta.tolist(), strict=True))))

    @cached_property
    def kinked(self) -> Array:
        """Which unknowns move a kink or a jump."""
        nodes = (node for part in self.parts for node in walk(part))
        return np.isin(
            self.names, unknowns_in(*(n for n in nodes if isinstance(n, Call) and n.name in _SWITCHES))
        )

    @cached_property
    def _waves(self) -> tuple[Program, list[Array]] | None:
        """The slopes of the angles that hold an unknown, and the inputs of some row."""
        nodes = (node for part in self.parts for node in walk(part) if isinstance(node, Call))
        angles = {
            node.arguments[0]: None for node in nodes if node.name in ("sin", "cos") and unknowns_in(node)
        }
        if not (slopes := [derivative(angle, name) for angle in angles for name in names_in([angle])]):
            return None
        program, row = (
            Program(slopes, self.names),
            self._stats.dataset.on_sample(lambda rows: rows.x.take(slice(1))),
        )
        return program, [rounded(numbers_of(one, row)) for one in program.inputs]

    def octaves(self, theta: Array) -> Array:
        """How fast its waves are at each θ: the mean of log₂ of their frequencies, or 0 if it has none."""
        if not self._waves:
            return np.zeros(len(theta))
        program, inputs = self._waves
        logs = [np.log2(abs(slope) + np.zeros((len(theta), 1))) for slope in program.run(theta, inputs)]
        return np.nan_to_num(logs).clip(-100, 100).mean(axis=(0, 2))

    def is_extreme(self, theta: Array) -> bool:
        """Whether some moving column is so large or so small there that its squares are at risk."""
        inputs = self._stats.dataset.on_sample(lambda rows: self.inputs_of(rows.x))
        columns = islice(self.program.run(theta[None], list(inputs)), len(self.moving))
        return any(not 1 / LARGEST < np.max(abs(column)) < LARGEST for column in columns)

    @cached_property
    def by_term(self) -> dict[tuple[int, ...], list[Expression]]:
        """The parts, by the unknowns that each holds."""
        found = defaultdict(list)
        for part in self.parts:
            found[tuple(map(self.names.index, unknowns_in(part)))].append(part)
        return {own: parts for own, parts in found.items() if own}

    @cached_property
    def exchangeable(self) -> list[Array]:
        """Sets of terms that differ only in the names of their own unknowns, as those: (terms, unknowns)."""

        def outline(node: Expression, own: list[str]) -> Hashable:
            if isinstance(node, Unknown):
                return own.index(node.alias) if node.alias in own else node.alias
            return (
                (node.name, *(outline(one, own) for one in node.arguments))
                if isinstance(node, Call)
                else node
            )

        alike, uses = defaultdict(list), np.bincount([k for held in self.by_term for k in held])
        for held, parts in self.by_term.items():
            own = [k for k in held if uses[k] == 1]
            if own and self.design.offset not in parts:
                alike[tuple(outline(part, [self.names[k] for k in own]) for part in parts)].append(own)
        return [np.array(terms) for terms in alike.values() if terms[1:]]

    def in_order(self, theta: Array) -> Array:
        """With exchangeable terms in the order of their starts or ranges, where the ranges allow it."""
        middles = np.array(
            [one.low + one.high if one.start is None else 2 * one.start for one in self.sought]
        )
        for terms in self.exchangeable:
            key = int(
                np.ptp(middles[terms], axis=0).astype(bool).argmax()
            )  # The first that the user told apart.
            terms = terms[middles[terms[:, key]].argsort(kind="stable")]
            swapped, order = theta.copy(), theta[:, terms[:, key]].argsort(axis=1)
            swapped[:, terms] = np.take_along_axis(theta[:, terms], order[..., None], 1)
            allowed = ((swapped >= self.low) & (swapped <= self.high)).all(axis=1)
            theta = np.where(allowed[:, None], swapped, theta)
        return theta
