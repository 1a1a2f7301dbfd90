"""Cubic splines as families of B-splines, open or periodic, and their roughness (de Boor, 1978).

For f = Σ cᵢ·Bᵢ on the padded knots t, the slope and the curvature are splines with the coefficients

    c′ᵢ = 3·(cᵢ₊₁ − cᵢ) / (tᵢ₊₄ − tᵢ₊₁),   c″ᵢ = 2·(c′ᵢ₊₁ − c′ᵢ) / (tᵢ₊₄ − tᵢ₊₂).

f″ is straight between the knots, and c″ are its values there. So ∫ f″² = c″ᵀ·T·c″, where a span of width h
adds h/3 to the diagonal of T at each end, and h/6 beside it. T has a root with two diagonals, so the
roughness is a sum of squares of rows with four entries, and is banded as the moments are.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from .._data.table import Table
from .._kernels.double_double import DD, Numbers, rounded
from .._kernels.float64 import Array
from .._kernels.functions import b_splines
from .expression import PIECES, Call, Constant, Expression, call, minus, power
from .families import OfOneVariable
from .variables import Variable

_MOST_REPEATED_KNOTS = 100_000


@dataclass(frozen=True, eq=False)
class BSplines(OfOneVariable):
    """The cubic B-splines on some knots, straight lines beyond the outer two."""

    knots: Array  # Ascending, the two ends included.
    active: ClassVar = 4

    @property
    def identity(self) -> Hashable:
        return self.variable, self.knots.tobytes()

    @property
    def follows_range(self) -> bool:
        return True

    @cached_property
    def names(self) -> list[str]:
        label = self.variable.label
        return [f"spline{k}({label})" for k in range(len(self.knots) + 2)]

    @property
    def roundings(self) -> float:
        return 8

    @property
    def _spans(self) -> slice:
        """Those that x can lie in."""
        return slice(0, len(self.knots) - 1)

    @property
    def breaks(self) -> Array:
        """The knots at the ends of those spans."""
        return self.knots[self._spans.start : self._spans.stop + 1]

    def position(self, x: Numbers) -> Numbers:
        """Of x among the knots."""
        return x

    def knots_within(self, low: float, high: float) -> Array:
        """Ascending. There may be more."""
        return self.knots

    def panels(self, most: int) -> tuple[Array, int]:
        return self.knots - self.knots[0], 2

    def at(self, *values: Numbers) -> Numbers:
        spans, active = b_splines(x := self.position(values[0]), self.knots)
        both = np.zeros((1 + isinstance(x, DD), len(self.names), len(spans)), like=rounded(x))
        columns = DD(both[0], both[1]) if isinstance(x, DD) else both[0]
        for k in range(4):
            columns[self._members_at(spans + k), np.arange(len(spans))] = active[k]
        return columns

    def _members_at(self, places: Array) -> Array:
        return places

    @property
    def band_members(self) -> Array:
        return self._members_at(np.arange(len(self.knots) + 2))

    def band(self, table: Table, precise: bool) -> tuple[Array, Numbers]:
        return b_splines(self.position(self.variable.values(table, precise)), self.knots)

    def _curves(self, coef: Array) -> Any:
        """SciPy's spline of the distance from the first knot."""
        from scipy.interpolate import BSpline

        return BSpline(np.pad(self.knots - self.knots[0], 3, mode="edge"), coef, 3)

    def derivatives(self, x: Numbers, order: int) -> Array:
        found, rows = np.zeros((order + 1, len(self.names), len(x))), np.arange(len(x))
        found[0], along = rounded(self.at(x)), rounded(self.position(x) - self.knots[0])
        knots = self.knots - self.knots[0]
        inside = along.clip(0, knots[-1])
        spans = (knots.searchsorted(inside, "right") - 1).clip(max=len(knots) - 2)
        # Of every fourth B-spline at most one is not zero, so four sums give them all.
        sums = self._curves(np.eye(4)[np.arange(len(knots) + 2) % 4])
        for k in range(1, min(order, 3) + 1):
            values = sums(inside, k) * ((inside == along) | (k == 1))[:, None]
            for places in spans + np.arange(4)[:, None]:
                found[k, self._members_at(places), rows] = values[rows, places % 4]
        return found

    def roughness(self) -> tuple[Array, DD]:
        """Rows whose squares add up to ∫ f″², with the range mapped to [0, 1].

        They come as their members and their entries, each (rows, 4). The entries are in double-double, so
        that a straight line costs nothing under any strength.
        """
        from scipy.linalg.lapack import dpttrf

        length, spans = self.breaks[-1] - self.breaks[0], self._spans
        t = DD.of(self.knots[np.arange(-3, len(self.knots) + 3).clip(0, len(self.knots) - 1)])
        slopes, bends = 3 * length / (t[4:-1] - t[1:-4]), 2 * length / (t[4:-2] - t[2:-4])
        before, after = bends * slopes[:-1], bends * slopes[1:]
        at_knots = DD.zeros(len(self.knots) + 1, 5)
        at_knots[:-1, 1], at_knots[:-1, 2], at_knots[:-1, 3] = before, -(before + after), after
        widths, places = np.diff(self.breaks) / length, np.arange(spans.start, spans.stop + 1)
        pivots, beside, _ = dpttrf(np.append(widths, 0) / 3 + np.append(0, widths) / 3, widths / 6)
        rows = at_knots[places, 1:] + at_knots[places + 1, :-1] * np.append(beside, 0)[:, None]
        members = np.minimum(places[:, None] + np.arange(4), spans.stop + 2)  # The last entry is 0.
        return self._members_at(members), rows * np.sqrt(pivots)[:, None]

    def means(self) -> Array:
        """Of each column, over the knots and so about over the data. It is Simpson's rule on each span."""
        ends = self.breaks
        spans, values = b_splines(np.concatenate([ends, ends[:-1] / 2 + ends[1:] / 2]), self.knots)
        weights = np.concatenate([[1], np.full(len(ends) - 2, 2), [1], np.full(len(ends) - 1, 4)])
        members = self._members_at(spans + np.arange(4)[:, None])
        return (
            np.bincount(members.ravel(), (rounded(values) * weights).ravel(), len(self.names)) / weights.sum()
        )

    def polynomials(self, weights: dict[int, float]) -> Array:
        """Σ weights[j] · column j, as (spans + 1, 4): its Taylor coefficients at each of the `breaks`."""
        curve = self._curves(np.array([weights.get(index, 0.0) for index in self.band_members.tolist()]))
        return np.array([curve(self.breaks - self.knots[0], k) / math.factorial(k) for k in range(4)]).T

    @property
    def argument(self) -> Expression:
        """`position`, for an equation."""
        return self.variable.expression

    def piecewise(self, weights: dict[int, float]) -> list[tuple[float, Expression]]:
        """A line, a cubic for each span and a line, each by Horner's rule in the distance from its knot."""
        x, knots, taylor = self.argument, self.breaks.tolist(), self.polynomials(weights).tolist()
        pieces: list[Expression] = []
        for start, coef in [
            (knots[0], taylor[0][:2]),
            *zip(knots[:-1], taylor, strict=False),
            (knots[-1], taylor[-1][:2]),
        ]:
            piece: Expression = Constant(coef[-1])
            for lower in reversed(coef[:-1]):
                piece = (
                    Constant(lower)
                    if piece == Constant(0.0)
                    else call("+", lower, call("*", minus(x, start), piece))
                )
            # A product of splines has long stretches of 0.
            if pieces and piece == pieces[-1]:
                continue
            pieces += [Constant(start), piece] if pieces else [piece]
        return [(1.0, Call(PIECES, (x, *pieces)) if pieces[1:] else pieces[0])]

    def combination(self, weights: dict[int, float]) -> list[tuple[float, Expression]]:
        """One cubic per span, each in x clamped to that span, so that no large terms cancel."""
        x, knots, taylor = self.argument, self.breaks.tolist(), self.polynomials(weights).tolist()
        terms: list[tuple[float, Expression]] = [
            (taylor[0][0], Constant(1.0)),
            (taylor[0][1], call("min", minus(x, knots[0]), 0)),
        ]
        for start, width, coef in zip(knots, np.diff(knots), taylor, strict=False):
            along = call("min", call("max", minus(x, start), 0), width)
            terms += [(coef[k], power(along, k)) for k in (1, 2, 3)]
        return [*terms, (taylor[-1][1], call("max", minus(x, knots[-1]), 0))]


@dataclass(frozen=True, eq=False)
class PeriodicSplines(BSplines):
    """Its knots divide the period from 0 evenly, and go on for three spans past each end."""

    @staticmethod
    def of(variable: Variable, count: int, period: float) -> PeriodicSplines:
        return PeriodicSplines(variable, np.arange(-3, count + 4) / count * period)

    @property
    def period(self) -> float:
        return float(self.knots[-4])

    @property
    def follows_range(self) -> bool:
        return False

    @cached_property
    def names(self) -> list[str]:
        return [f"cycle{k}({self.variable.label})" for k in range(len(self.knots) - 7)]

    @property
    def _spans(self) -> slice:
        return slice(3, len(self.knots) - 4)

    def position(self, x: Numbers) -> Numbers:
        """The remainder is exact, so a large x costs no digits."""
        remainder = np.fmod(rounded(x), self.period)
        turns = self.period * (remainder < 0)
        return DD.of(remainder) + x.lo + turns if isinstance(x, DD) else remainder + turns

    def _members_at(self, places: Array) -> Array:
        return places % len(self.names)

    def knots_within(self, low: float, high: float) -> Array:
        step = self.period / len(self.names)
        return (math.floor(low / step) + np.arange(min((high - low) / step + 2, _MOST_REPEATED_KNOTS))) * step

    @property
    def argument(self) -> Expression:
        x = self.variable.expression
        return call("-", x, call("*", self.period, call("floor", call("/", x, self.period))))
