"""Which folds lack an end of a variable's range, and so must learn their own design."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from .._design.variable import Variable
from .._numerics.double_double import rounded
from .._numerics.jit import Array
from .._sources.rows import Rows
from .._sources.source import Source
from .folds import Fold
from .plan import Plan


@dataclass(frozen=True)
class _Ends:
    rows: int
    counts: Array  # Of the rows at each end,
    firsts: Array  # and the first of them.

    def __add__(self, other: _Ends) -> _Ends:
        firsts = np.where(self.counts > 0, self.firsts, self.rows + other.firsts)
        return _Ends(self.rows + other.rows, self.counts + other.counts, firsts)


def apart(plan: Plan, source: Source, variables: Iterable[Variable]) -> tuple[Plan, list[Fold]]:
    """The plan whose folds all train on both ends of each variable, and the other folds."""
    if not (variables := list(variables)):
        return plan, []

    def ends(rows: Rows) -> _Ends:
        marks = np.vstack(
            [np.array([[v.low], [v.high]]) == rounded(v.values(rows.x, False)) for v in variables]
        )
        return _Ends(rows.x.rows, marks.sum(axis=1), marks.argmax(axis=1))

    sides = [fold.test if fold.train is None else fold.train for fold in plan.proper]
    whole, *each = source.reduce(ends, held=2, among=[None, *sides])
    lacking = [
        fold
        for fold, own in zip(plan.proper, each, strict=True)
        if not (whole.counts - own.counts if fold.train is None else own.counts).all()
    ]
    return plan.without(lacking, whole.firsts[whole.counts == 1].tolist())
