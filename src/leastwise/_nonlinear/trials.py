"""Where in their ranges to try the unknowns.

Trials are evenly spaced in the angle by which the model's columns turn, as measured on the rows. That makes
them even in the logarithm for a rate, even in frequency for a period and as fine as its span of time demands,
and a fraction of a width apart for a peak. A share of them is spread over the range regardless: on a log
scale if it spans decades. Several unknowns take an additive recurrence through the cube (Niederreiter, 1992).
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .._design.unknowns import Sought
from .._kernels.float64 import Array
from .projection import Held

_PROBES = 5  # Of the speed in each cell of a range, with the other unknowns at other values.
_LEAST_TURN_OF_KINK = 20.0


def spread(count: int, dimensions: int, skipped: int = 0) -> Array:
    """Points that fill the unit cube evenly, as (count, dimensions)."""
    root = 2.0
    for _ in range(40):  # Of x^(d + 1) = x + 1, the golden ratio's like.
        root = (1 + root) ** (1 / (dimensions + 1))
    return (0.5 + np.outer(skipped + np.arange(1, count + 1), root ** -np.arange(1.0, dimensions + 1))) % 1


class Axis(NamedTuple):
    """A map from [0, 1] to one unknown's range."""

    edges: Array
    turns: Array  # How far it is to each edge, in radians.

    @staticmethod
    def plain(one: Sought) -> Axis:
        """Of length 1. Its cells are fine near 0, where a rate's or a period's effect changes most."""
        if one.start is not None:
            return Axis(np.full(2, one.start), np.arange(2.0))
        near, far = sorted([abs(one.low), abs(one.high)])
        if one_sided := one.low > 0 or one.high < 0:
            decades = math.log10(far) - math.log10(near)
        sizes = (
            np.geomspace(near, far, 2 + int(min(12 * decades, 400)))
            if one_sided
            else np.geomspace(far / 1e6, far, 49)
        )
        edges = np.unique(np.clip([*np.linspace(one.low, one.high, 17), *sizes, *-sizes], one.low, one.high))
        turns = np.log(abs(edges)) if one_sided and decades > 1 else edges
        return Axis(edges, (turns - turns[0]) / (turns[-1] - turns[0]))

    @property
    def length(self) -> float:
        return float(self.turns[-1])

    def at(self, shares: Array) -> Array:
        return np.interp(shares * self.length, self.turns, self.edges)


def axes_of(objective: Held) -> dict[int, Axis]:
    """For each unknown that has a range."""
    model, found = objective.model, {}
    plain = list(map(Axis.plain, model.sought))
    for k in np.flatnonzero(np.isfinite(model.low)).tolist():
        edges, widths = plain[k].edges, np.diff(plain[k].edges)
        shares = spread(_PROBES * len(widths), len(plain)).T
        theta = np.column_stack([axis.at(own) for axis, own in zip(plain, shares, strict=True)])
        theta[:, k] = np.repeat(edges[:-1], _PROBES) + shares[k] * np.repeat(widths, _PROBES)
        groups = np.arange(len(theta)) * 7919 % len(objective.freedom)
        speeds = np.max([part.speeds()[:, k] for part in objective.projections(theta, groups)], axis=0)
        # Not the highest, since a column that all but vanishes at one point turns very fast there.
        turns = np.append(0, np.cumsum(np.sort(speeds.reshape(-1, _PROBES))[:, -2] * widths))
        regardless = max(turns[-1] / 4 + 1, model.kinked[k] * _LEAST_TURN_OF_KINK)
        found[k] = Axis(edges, turns + regardless * plain[k].turns)
    return found
