"""Families of columns that a basis has fixed to the data: its knots, centres or levels are known."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import ClassVar

import numpy as np

from .._data.table import Table
from .._kernels.double_double import DD, Numbers, concatenate, ones, rounded
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.functions import exp, sine_and_cosine
from .._kernels.precise import matmul
from .expression import Constant, Expression, call, is_loose, minus, power, product, weighted_sum
from .levels import has_level, shown_level
from .variables import Variable


class Family(ABC):
    """Columns of size at most 1, whose coefficients are the user's as they stand."""

    first = 0  # The index of the first row of `values`.
    active: ClassVar = 0  # If only so many neighbouring columns are not zero in any row.

    @property
    @abstractmethod
    def variables(self) -> tuple[Variable, ...]: ...

    @property
    @abstractmethod
    def identity(self) -> Hashable:
        """Equal for families whose columns of the same index are the same."""

    @property
    def underlying(self) -> Family:
        """The family whose span it lies in."""
        return self

    @property
    def follows_range(self) -> bool:
        """Whether the columns would be others if the variable had another range."""
        return False

    @property
    @abstractmethod
    def names(self) -> list[str]: ...

    def values(self, table: Table, precise: bool) -> Numbers:
        """The columns, as (columns, rows)."""
        return self.at(*(variable.values(table, precise) for variable in self.variables))

    def at(self, *x: Numbers) -> Numbers:
        """The same, given the values of the variables."""
        raise NotImplementedError

    def band(self, table: Table, precise: bool) -> tuple[Array, Numbers]:
        """The first of the `active` columns of each row, and their values."""
        raise NotImplementedError

    @property
    def band_members(self) -> Array:
        """The column that each place counted by `band` belongs to."""
        return np.arange(len(self.names))

    def derivatives(self, x: Numbers, order: int) -> Array:
        """The columns of a family of one variable and their derivatives, as (order + 1, columns, rows)."""
        raise NotImplementedError

    def panels(self, most: int) -> tuple[Array, int]:
        """Where to cut the range, counting from its low end, and how many nodes integrate f″² on a piece."""
        raise NotImplementedError

    @abstractmethod
    def combination(self, weights: dict[int, float]) -> list[tuple[float, Expression]]:
        """Σ weights[j] · column j, as the terms of an equation."""

    def piecewise(self, weights: dict[int, float]) -> list[tuple[float, Expression]]:
        """The same for a language that can branch."""
        return self.combination(weights)

    def noise(self, index: int) -> float:
        """How far the rounding of the inputs may have moved a column."""
        return ROUNDOFF

    @property
    def roundings(self) -> float:
        """The error of `values` in float64, as a count of roundings."""
        return 0


@dataclass(frozen=True, eq=False)
class OfOneVariable(Family):
    variable: Variable

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.variable,)


class Indicators(OfOneVariable):
    """One column per level of a category."""

    active: ClassVar = 1

    @property
    def identity(self) -> Hashable:
        return self.variable

    @cached_property
    def names(self) -> list[str]:
        stem = self.stem
        return [f"{stem}[{shown_level(level)}]" for level in self.variable.levels]

    @property
    def stem(self) -> str:
        return f"({self.variable.label})" if is_loose(self.variable.expression) else self.variable.label

    def values(self, table: Table, precise: bool) -> Numbers:
        columns = np.zeros((len(self.variable.levels), table.rows))
        columns[self.variable.codes(table), np.arange(table.rows)] = 1
        return columns

    def band(self, table: Table, precise: bool) -> tuple[Array, Numbers]:
        return self.variable.codes(table).astype(np.int64), ones(table.rows)

    def combination(self, weights: dict[int, float]) -> list[tuple[float, Expression]]:
        variable = self.variable
        return [(weight, has_level(variable.expression, variable.levels[j])) for j, weight in weights.items()]


@dataclass(frozen=True, eq=False)
class Combinations(Family):
    """Of another family's columns: contrasts of levels, or natural splines."""

    base: Family
    matrix: Array  # (columns, the base's columns)
    labels: list[str]

    @property
    def underlying(self) -> Family:
        return self.base

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.base.variables

    @property
    def identity(self) -> Hashable:
        return self.base.identity, self.matrix.tobytes()

    @property
    def follows_range(self) -> bool:
        return self.base.follows_range

    @property
    def names(self) -> list[str]:
        return self.labels

    def values(self, table: Table, precise: bool) -> Numbers:
        if isinstance(self.base, Indicators):
            return self.matrix[:, self.base.variable.codes(table)]
        return super().values(table, precise)

    def at(self, *x: Numbers) -> Numbers:
        columns = self.base.at(*x)
        return matmul(self.matrix, columns) if isinstance(columns, DD) else self.matrix @ columns

    def derivatives(self, x: Numbers, order: int) -> Array:
        return self.matrix @ self.base.derivatives(x, order)

    def panels(self, most: int) -> tuple[Array, int]:
        return self.base.panels(most)

    def combination(self, weights: dict[int, float]) -> list[tuple[float, Expression]]:
        return self.base.combination(self._of_base(weights))

    def piecewise(self, weights: dict[int, float]) -> list[tuple[float, Expression]]:
        return self.base.piecewise(self._of_base(weights))

    def _of_base(self, weights: dict[int, float]) -> dict[int, float]:
        return dict(enumerate((np.array(list(weights.values())) @ self.matrix[list(weights)]).tolist()))

    @property
    def roundings(self) -> float:
        return 4 * self.base.roundings


@dataclass(frozen=True, eq=False)
class Harmonics(OfOneVariable):
    """sin 1, cos 1, sin 2, ... of one period."""

    count: int
    period: float

    @property
    def identity(self) -> Hashable:
        return self.variable, self.period

    @cached_property
    def names(self) -> list[str]:
        return [
            f"{wave}{k}({self.variable.label})" for k in range(1, self.count + 1) for wave in ("sin", "cos")
        ]

    def panels(self, most: int) -> tuple[Array, int]:
        length = self.variable.high - self.variable.low
        pieces = math.ceil(min(length * self.count / self.period, most))
        # On a part of its period, a series acts like a polynomial with as many terms.
        return np.linspace(0, length, pieces + 1), 20 + 2 * self.count // pieces

    def at(self, *x: Numbers) -> Numbers:
        sine, cosine = waves = sine_and_cosine(x[0], self.period)
        columns = list(waves)
        for _ in range(1, self.count):
            last_sine, last_cosine = columns[-2:]
            columns += [last_sine * cosine + last_cosine * sine, last_cosine * cosine - last_sine * sine]
        return concatenate([column[None] for column in columns])

    def derivatives(self, x: Numbers, order: int) -> Array:
        found = [rounded(self.at(x))]
        rates = np.outer(np.arange(1, self.count + 1) * 2 * np.pi / self.period, [1, -1]).reshape(-1, 1)
        for _ in range(order):
            found.append(rates * found[-1][np.arange(2 * self.count) ^ 1])  # A sine and its cosine swap.
        return np.array(found)

    def combination(self, weights: dict[int, float]) -> list[tuple[float, Expression]]:
        x, low = self.variable.expression, self.variable.low
        if abs(low) > 100 * self.period:
            # Whole periods come off in two exact steps, which keeps the phase of a timestamp.
            x = minus(minus(x, low), -math.fmod(low, self.period))

        def wave(index: int) -> Expression:
            angle = product([Constant(2.0 * (index // 2 + 1)), Constant(math.pi), x])
            return call("cos" if index % 2 else "sin", call("/", angle, self.period))

        return [(weight, wave(index)) for index, weight in weights.items()]

    def noise(self, index: int) -> float:
        # The period is rounded even where x is not.
        return ROUNDOFF * max(1, 2 * math.pi * (index // 2 + 1) * self.variable.size / self.period)

    @property
    def roundings(self) -> float:
        return 12 * self.count


@dataclass(frozen=True, eq=False)
class RadialBasis(Family):
    """exp(−‖x − centre‖² / 2σ²) for each centre."""

    inputs: tuple[Variable, ...]
    centres: Array  # (centres, variables)
    width: float
    spread: bool  # Whether the centres were spread over the range.

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.inputs

    @property
    def identity(self) -> Hashable:
        return self.inputs, self.centres.tobytes(), self.width

    @property
    def follows_range(self) -> bool:
        return self.spread

    @cached_property
    def names(self) -> list[str]:
        inputs = ", ".join(variable.label for variable in self.variables)
        return [f"gauss{k}({inputs})" for k in range(1, len(self.centres) + 1)]

    def panels(self, most: int) -> tuple[Array, int]:
        # Ten widths from its centre, a Gaussian is gone.
        near = np.floor((self.centres - self.inputs[0].low) / self.width) + np.arange(-10, 12)
        return np.unique(near) * self.width, 16

    def at(self, *x: Numbers) -> Numbers:
        offsets = (
            (values[None] - centres[:, None]) / self.width
            for values, centres in zip(x, self.centres.T, strict=True)
        )
        return exp(reduce(add, (offset * offset for offset in offsets)) * -0.5)

    def combination(self, weights: dict[int, float]) -> list[tuple[float, Expression]]:
        def bump(centre: Array) -> Expression:
            offsets = [minus(v.expression, float(c)) for v, c in zip(self.variables, centre, strict=True)]
            squares = [(-0.5, power(call("/", offset, self.width), 2)) for offset in offsets]
            return call("exp", weighted_sum(squares))

        return [(weight, bump(self.centres[index])) for index, weight in weights.items()]

    @property
    def roundings(self) -> float:
        return 8
