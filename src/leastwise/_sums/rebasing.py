"""When more rows widen a range or bring a level, the new design's columns in terms of the old one's."""

from __future__ import annotations

import numpy as np

from .._design.design import Design, ProductDesign
from .._design.families import BSplines, Family, Indicators
from .._design.powers import Ladder
from .._numerics.double_double import DD, Numbers, concatenate
from .._numerics.elementary import chebyshev
from .._numerics.elimination import EXACT_INPUT, eliminate
from .._numerics.precise import matmul


def rebased(old: Design, new: Design, only_zero: set[object]) -> DD:
    """M in [1, new columns] = [1, old columns] · M on the old rows, in which some were `only_zero`."""
    if not (isinstance(old, ProductDesign) and isinstance(new, ProductDesign)) or old is new:
        return DD.of(np.eye(len(old.names) + (not old.intercept)))
    matrix = DD.of(np.ones((len(old.names) + (not old.intercept), len(new.names) + (not new.intercept))))
    for ours, theirs in zip(old.owners, new.owners, strict=True):
        rows, columns = _members(old, ours), _members(new, theirs)
        matrix *= _table(ours, theirs, set(rows), ours.variables[0].expression in only_zero)[rows][:, columns]
    return matrix


def _members(design: ProductDesign, owner: Ladder | Family) -> list[int]:
    """For the constant and each column, which of the owner's functions it has as a factor. 0 is none."""
    stand_ins = [(), *design.substitution.stand_ins[design.intercept :]]
    return [dict(one).get(owner, owner.first - 1) - owner.first + 1 for one in stand_ins]


def _table(old: Ladder | Family, new: Ladder | Family, present: set[int], only_zero: bool) -> DD:
    """The same for one owner's functions, of which the old design has only those `present`."""
    if isinstance(old, Indicators) and isinstance(new, Indicators):
        same = (
            np.equal.outer(*(np.array([None, *one.variable.levels], dtype=object) for one in (old, new)))
            * 1.0
        )
        if 1 not in present:  # The base level is what the others leave of the constant.
            same += np.outer([1, -1, *[-1] * (len(same) - 2)], same[1])
        return DD.of(same)
    if isinstance(old, Ladder) and isinstance(new, Ladder):
        (centre, radius), steps = old.frame, old.highest - old.lowest
        x = DD.of(np.cos(np.pi * (np.arange(steps + 1) + 0.5) / (steps + 1)) * radius) + centre
        values = chebyshev(x, *old.frame, steps), chebyshev(x * (not only_zero), *new.frame, steps)
        return _interpolated(*values) if not old.lowest else _inserted(_interpolated(*values), 0)
    if isinstance(old, BSplines) and isinstance(new, BSplines):
        padded = np.pad(old.knots, 2, mode="edge")
        x = (DD.of(padded[:-2]) + padded[1:-1] + padded[2:]) / 3  # Greville's points.
        return _inserted(_interpolated(old.at(x)[1:], new.at(x * (not only_zero))[1:]), 1)
    assert isinstance(old, Family)
    return DD.of(np.eye(len(old.names) + 1))


def _interpolated(old: Numbers, new: Numbers) -> DD:
    """Given their values at as many points as there are old functions, the constant included."""
    ones = np.ones((1, old.shape[1]))
    inverse = eliminate(DD.of(concatenate([ones, old])).T, EXACT_INPUT).inverse
    table = matmul(inverse, concatenate([ones, new]).T)
    table[:, 0] = np.eye(len(table))[0]
    return table


def _inserted(table: DD, place: int) -> DD:
    """With one more function on each side, which goes to itself."""
    larger = DD.zeros(table.shape[0] + 1, table.shape[1] + 1)
    larger[np.ix_(*(np.delete(np.arange(size), place) for size in larger.shape))], larger[place, place] = (
        table,
        1.0,
    )
    return larger
