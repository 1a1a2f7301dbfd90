"""Predictions for rows that lack a value, or have a level that the fit never saw."""

import numpy as np

from .._design.design import Design, ProductDesign
from .._design.families import Indicators
from .._design.variable import Variable
from .._numerics.jit import Array
from .._sources.source import blocks
from .._sources.table import Table
from .curve import Curve


def categories_of(design: Design) -> list[Variable]:
    return [one for one in design.variables if one.levels] if isinstance(design, ProductDesign) else []


def unseen(design: Design, table: Table) -> Array:
    """Which complete rows of conformed inputs have such a level."""
    found = np.zeros(table.rows, dtype=bool)
    for variable in categories_of(design) if table.rows else ():
        found |= variable.positions(table) < 0
    return found & ~table.missing() if found.any() else found


def predicted_or_nan(curve: Curve, table: Table) -> Array:
    (known,) = (~(table.missing() | unseen(curve.design, table))).nonzero()
    if len(known) == table.rows:
        return curve.predict(table)
    values = np.full((table.rows, curve.working.shape[1]), np.nan)
    if len(known):
        values[known] = curve.predict(table.take(known))
    return values


def level_shares(design: Design, table: Table, weights: Array | None) -> dict[str, Array]:
    """For each category, the share of the fitted rows' weight that each level has."""
    kept = slice(None) if weights is None else np.flatnonzero(weights)
    table, weights = table.take(kept), None if weights is None else weights[kept]
    sums = {
        one.label: np.bincount(one.codes(table), weights, len(one.levels)) for one in categories_of(design)
    }
    return {name: own / own.sum() for name, own in sums.items()}


def predicted_as_mixtures(curve: Curve, table: Table, shares: dict[str, Array]) -> Array:
    """An unseen level counts as the known ones in their `shares`, so it gets their weighted mean."""
    design = curve.design
    assert isinstance(design, ProductDesign)
    design.check(table, "")

    def mixed(owner: Indicators, some: Table) -> Array:
        positions, own = owner.variable.positions(some), shares[owner.variable.label]
        return np.where(positions < 0, own[:, None], positions == np.arange(len(own))[:, None])

    def of_rows(some: Table) -> Array:
        values = {
            o: mixed(o, some) if isinstance(o, Indicators) else o.values(some, True) for o in design.owners
        }
        sums = curve.scaling.combine(curve.working.T, design.multiplied(values, some.rows))
        return sums.hi.T / curve.scaling.target_scale

    return np.vstack([of_rows(table.take(index)) for index in blocks(table.rows, design.width, design.width)])
