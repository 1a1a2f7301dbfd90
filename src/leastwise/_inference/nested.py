"""Whether one model is a special case of another."""

import numpy as np

from .._model.estimates import Estimates
from .._numerics.jit import Array
from .._sources.column import Column, Kind
from .._sources.table import Table
from .projection import Projection


def is_nested(small: Estimates, large: Estimates) -> bool:
    """Whether, at random points in the range of the data, the large model can draw every curve of the small.

    Columns of arrays have no names to match, so there it can only be assumed.
    """
    ours, theirs = small.curve.design, large.curve.design
    if not (ours.labelled and theirs.labelled) and ours.inputs and ours.inputs != theirs.inputs:
        return True
    if not set(ours.inputs) <= set(theirs.inputs):
        return False
    table = _random_rows(small, large)
    (inner, own), (outer, other) = _curves(small, table), _curves(large, table)
    if (
        large.redundant
    ):  # On other rows than the data's, the terms that were left out add to what it can draw.
        outer = large.curve.scaling.apply(theirs.columns(table.only(large.inputs), True))
        outer = np.vstack([outer, np.ones((int(theirs.intercept), table.rows))])
    wanted = np.vstack([inner, own - other]).T
    usable = np.isfinite(wanted).all(axis=1) & np.isfinite(outer).all(axis=0)
    wanted, outer = wanted[usable], outer.T[usable]
    left = wanted - outer @ np.linalg.lstsq(outer, wanted)[0]
    rounding = 1e-13 * np.append(np.zeros(len(inner)), abs(own[:, usable]).max(axis=1, initial=0))
    return bool((abs(left) <= 1e-6 * abs(wanted).max(axis=0, initial=0) + rounding).all())


def _curves(fit: Estimates, table: Table) -> tuple[Array, Array]:
    """The ways that the curve could move, and where it is."""
    projection, table = Projection.of(fit), table.only(fit.inputs)
    columns = fit.curve.design.columns(table, projection.precise)
    return projection.directions(columns), fit.curve.evaluate(table)[0].T


def _random_rows(*fits: Estimates) -> Table:
    random, columns = np.random.default_rng(0), {}
    count = 2 * len(fits[-1].names) + 50
    for name in fits[-1].inputs:
        low, high = fits[-1].ranges.get(name, (0, 1))
        columns[name] = Column(Kind.NUMBER, random.uniform(low, high, count))
    for fit in fits:
        for name, levels in fit.curve.design.categories.items():
            codes = random.permutation(count) % len(levels)
            numeric = not any(isinstance(level, str) for level in levels)
            columns[name] = (
                Column(Kind.NUMBER, np.array(levels)[codes])
                if numeric
                else Column(Kind.CATEGORY, codes, levels)
            )
    return Table.of(columns, count)
