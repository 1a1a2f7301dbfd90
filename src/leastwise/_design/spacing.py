"""Where a variable's distinct values lie, so that knots can be put at their quantiles.

Of very many values, those with the smallest hashes are kept (Bar-Yossef and others, 2002). They are a
uniform sample of the distinct values, and the same one in whatever order and blocks the rows come.
"""

from typing import NamedTuple

import numpy as np

from .._numerics.device import OnDevice
from .._numerics.double_double import rounded
from .._numerics.jit import Array
from .._sources.rows import Rows
from .._sources.source import Source
from .variable import Variable, numbers_of

_KEPT = 2**16
_PROBES = 129
_MULTIPLIER = 0x9E3779B97F4A7C15  # Odd, so that the hash can be undone.


class Spacing(NamedTuple):
    values: Array  # Distinct and ascending, with both ends. They may be on a GPU.

    def quantiles(self, count: int) -> Array:
        """So many, evenly spread from the lowest value to the highest."""
        places = np.linspace(0, last := len(self.values) - 1, count)
        below = places.astype(int)
        low, high = (self.values[own] for own in (below, np.minimum(below + 1, last)))
        low, high = (own.fetched() if isinstance(own, OnDevice) else own for own in (low, high))
        return low + (places - below) * (high - low)


def uneven_spacing(source: Source, variable: Variable) -> Spacing | None:
    """None if the distinct values are evenly spaced."""

    def values_of(rows: Rows) -> Array:
        return rounded(numbers_of(variable.expression, rows.x)) + 0.0

    if source.rows.x.devices:
        pieces = source.reduce(lambda rows: [values_of(rows)], held=4)
        xp = pieces[0].xp
        values = pieces[0].like(xp.sort(xp.unique_values(xp.concat([own.native for own in pieces]))))
    else:
        hashes = source.reduce(
            lambda rows: _smallest(_mixed(values_of(rows).view(np.uint64), _MULTIPLIER)),
            held=4,
            merge=lambda ours, theirs: _smallest(np.concatenate([ours, theirs])),
        )
        values = _mixed(hashes, pow(_MULTIPLIER, -1, 2**64)).view(np.float64)
        values = np.sort(np.append(values, [variable.low, variable.high]))
        values = values[np.diff(values, prepend=-np.inf) > 1000 * variable.noise]
    # A sample of even values strays by Kolmogorov's distance.
    spacing, slack = Spacing(values), 1e-9 if len(values) < _KEPT else 2.5 / _KEPT**0.5
    strays = abs(spacing.quantiles(_PROBES) - np.linspace(variable.low, variable.high, _PROBES)).max()
    return spacing if strays > slack * (variable.high - variable.low) + 1000 * variable.noise else None


def _mixed(bits: Array, multiplier: int) -> Array:
    bits = (bits ^ bits >> np.uint64(32)) * np.uint64(multiplier)
    return bits ^ bits >> np.uint64(32)


def _smallest(hashes: Array) -> Array:
    """The first so many that are distinct. Unless many are equal, they lie in a small part of the range."""
    if len(hashes) > 2 * _KEPT:
        low = _distinct(hashes[hashes < np.uint64(2**64 * 1.2 * _KEPT / len(hashes))])
        if len(low) >= _KEPT:
            return low[:_KEPT]
    return _distinct(hashes)[:_KEPT]


def _distinct(hashes: Array) -> Array:
    hashes = np.sort(hashes)
    return hashes[np.append(True, hashes[1:] != hashes[:-1])[: len(hashes)]]
