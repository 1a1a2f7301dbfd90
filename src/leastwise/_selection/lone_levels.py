"""Leaving out a row that is the only one of its level, without a refit.

Without such a row, its level's coefficient is 0 and the others stay. So the coefficient is its residual.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from .._data.dataset import Rows
from .._data.selection import positions_of, size_of
from .._design.design import ProductDesign
from .._design.families import Indicators
from .._design.variables import Variable
from .._inference.model import FittedModel
from .._kernels.float64 import Array
from .._problem.frame import ModelFrame
from .folds import Fold
from .scores import Scores


def waiting_rows(number: int, rows: int, scores: Scores) -> dict[int, Fold]:
    """The folds of one row that a model is still to be refitted on, by that row."""
    return {
        int(positions_of(fold.test, rows)[0]): fold
        for fold, numbers in scores.pending.items()
        if number in numbers and fold.train is None and size_of(fold.test, rows) == 1
    }


def score_lone_levels(
    fit: FittedModel, frame: ModelFrame, waiting: dict[int, Fold], number: int, scores: Scores
) -> None:
    """Score those of the `waiting` rows that are alone in a level. The frame has only usable rows."""
    dataset, design, scaling, rows = frame.dataset, fit.design, fit.predictor.scaling, sorted(waiting)
    assert isinstance(design, ProductDesign)
    some, places = dataset.take(np.array(rows)).block(), {one: k for k, one in enumerate(design.products)}
    weights, scored = frame.weights(some), set[int]()
    for family in (owner for owner in design.owners if isinstance(owner, Indicators)):
        sizes = dataset.reduce(partial(_level_sizes, family.variable), held=2)
        for k, (row, code) in enumerate(zip(rows, family.variable.codes(some.x).tolist(), strict=True)):
            if sizes[code] == 1 and (place := places.get(((family, code),))) and row not in scored:
                misses = (fit.coef[place] * scaling.target_scale)[None, :, None] * scores.units(scaling)
                held = scores.held(misses, weights[k : k + 1])
                scores.add_rows(waiting[row], np.array([number]), held, dataset.count)
                scores.undetermined_rows[number].append(some.x.place(k))
                scores.pending[waiting[row]].remove(number)
                scored.add(row)


def _level_sizes(category: Variable, rows: Rows) -> Array:
    return np.bincount(category.codes(rows.x), minlength=len(category.levels))
