"""Linear inequalities that keep a curve monotone or convex over a whole range.

The range is cut into panels, on each of which the derivative is a polynomial: exactly for splines and powers,
and to about float64 for other curves. A polynomial lies within the hull of its Bernstein coefficients
(Farouki, 2012), so it is not negative if they are not. That asks slightly more than it must, by a share that
falls with the square of the panels' width.

If the curve is multiplied by other inputs, the same must hold at each corner of what those can be.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np

from .._data.column import Column, Kind
from .._data.table import Table
from .._errors import InputError
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .calculus import Along, Owner, breaks, depends_on, derivative_columns
from .design import Design, ProductDesign
from .expression import Name, names_in
from .families import Combinations, Family, Harmonics, Indicators, RadialBasis
from .powers import ChebyshevBasis
from .splines import BSplines

_PANELS = 120  # At least.
_DEGREE = 5  # On a panel of a curve that is no cubic.
_MOST_ENTRIES = 2**25
_NUDGE = 1e-9  # Of a panel. It moves a point to one side of a kink.


def shape_rows(design: Design, name: str, order: int) -> Array:
    """B, for the coefficients of the design's own columns. If B·β ≥ 0, so is this derivative in an input."""
    if not isinstance(design, ProductDesign):
        return derivative_columns(design, _line(name)(np.zeros(1)), name, order).T
    own = [owner for owner in design.owners if depends_on(owner, name)]
    variable = next(one for one in design.variables if one.expression == Name(name))
    if any(names_in([one.expression for one in owner.variables]) != [name] for owner in own):
        raise InputError(f"A shape in {name!r} needs terms in which no function mixes it with another input.")
    if design.offset and name in names_in([design.offset]):
        raise InputError(f"A shape in {name!r} cannot be kept beside an offset in it.")
    low, high, along = variable.low, variable.high, _line(name)
    knots, kinks = breaks(design, along, name, low, high)
    cubic = all(map(_is_cubic, own)) and all(sum(one in own for one, _ in run) <= 1 for run in design.runs)
    edges = np.unique([low, *knots, *kinks, high])
    edges = edges if cubic and order == 2 else _subdivided(edges, own)  # A cubic's f″ is straight already.
    degree = 3 - order if cubic else _DEGREE
    nodes = (1 - np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))) / 2
    points, beside = edges[:-1, None] + np.diff(edges)[:, None] * nodes, _NUDGE * (high - low) / _PANELS
    k = np.arange(degree + 1)
    bernstein = nodes[:, None] ** k * (1 - nodes[:, None]) ** (degree - k) * [math.comb(degree, j) for j in k]
    corners = _corners(design, own, name, points.size)

    def at(x: Array, order: int, corner: dict[Owner, Array]) -> Array:
        with np.errstate(all="ignore"):
            columns = derivative_columns(design, along(x.ravel()), name, order, corner)
        return columns[: len(design.names)].T.reshape(*x.shape, -1)

    rows = []
    for corner in corners:
        coef = np.linalg.inv(bernstein) @ at(points, order, corner)
        # A panel ends as the next begins, unless there is a kink.
        rows += [coef[:, :-1].reshape(-1, len(design.names)), coef[np.isin(edges[1:], [*kinks, high]), -1]]
        for lower in range(order) if len(kinks) else ():
            sides = [_limit(at, kinks, sign * beside, lower, corner) for sign in (-1, 1)]
            jump = np.where(
                abs(sides[1] - sides[0]) > 1e-7 * abs(np.array(sides)).max(axis=(0, 1)),
                sides[1] - sides[0],
                0,
            )
            rows += [jump] if lower == order - 1 else [jump, -jump]  # A convex curve cannot jump at all.
    if not np.isfinite(found := np.vstack(rows)).all():
        raise InputError(
            f"The model is not defined over the whole range of {name!r}, so it can have no shape there."
        )
    return found[found.any(axis=1)]


def _limit(
    at: Callable[[Array, int, dict[Owner, Array]], Array],
    x: Array,
    step: float,
    order: int,
    corner: dict[Owner, Array],
) -> Array:
    """From one side."""
    step = np.copysign(np.maximum(abs(step), 4 * np.spacing(abs(x))), step)
    return 2 * at(x + step, order, corner) - at(x + 2 * step, order, corner)


def _line(name: str) -> Along:
    return lambda x: Table.of({name: Column(Kind.NUMBER, x)}, len(x))


def _is_cubic(owner: Owner) -> bool:
    piecewise = isinstance(owner, BSplines) or (isinstance(owner, ChebyshevBasis) and owner.highest <= 3)
    return piecewise and isinstance(owner.variables[0].expression, Name)


def _subdivided(breaks: Array, owners: list[Owner]) -> Array:
    turns = [
        len(one.panels(_MOST_ENTRIES)[0])
        for one in owners
        if isinstance(one, Harmonics | RadialBasis) and len(one.variables) == 1
    ]
    pieces = -(-max([_PANELS, *(16 * count for count in turns)]) // (len(breaks) - 1))
    shares = np.arange(pieces) / pieces
    return np.append((breaks[:-1, None] + np.diff(breaks)[:, None] * shares).ravel(), breaks[-1])


def _corners(design: ProductDesign, own: list[Owner], name: str, points: int) -> list[dict[Owner, Array]]:
    """Values of the other owners, in whose hull lie all that they can take."""
    partners = {owner for run in design.runs if any(one in own for one, _ in run) for owner, _ in run}
    choices = {}
    for owner in (one for one in design.owners if one not in own):
        count = len(owner.names) if isinstance(owner, Family) else owner.highest - owner.first + 1
        if owner not in partners:
            choices[owner] = np.zeros((1, count))
        elif isinstance(owner, Indicators | BSplines):
            choices[owner] = np.eye(count)
        elif isinstance(owner, Combinations):
            choices[owner] = owner.matrix.T
        elif isinstance(owner, ChebyshevBasis) and owner.highest == 1:
            choices[owner] = rounded(owner.at(np.array([owner.variable.low, owner.variable.high]))).T
        else:
            raise InputError(
                f"A shape in {name!r} cannot be kept while it is multiplied by a curve in "
                f"{owner.variables[0].label!r}. For a surface, use smooth(x, z)."
            )
    if math.prod(map(len, choices.values())) * points * len(design.names) > _MOST_ENTRIES:
        raise InputError(f"The model has too many knots or levels for a shape in {name!r}.")
    return [
        dict(zip(choices, (row[:, None] for row in rows), strict=True))
        for rows in itertools.product(*choices.values())
    ]
