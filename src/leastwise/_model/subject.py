"""What was fitted, as far as a `Fit` tells of it. It may have been rows, or only their sums."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from .._controls.losses import Criterion
from .._controls.sgd import SGD
from .._design.design import Design
from .._design.expression import Expression
from .._numerics.double_double import rounded
from .._numerics.jit import Array
from .._numerics.scaling import scale_for
from .._sources.rows import Rows
from .._sources.source import Source


class Weighing(NamedTuple):
    root: float  # A power of two near the square root of the largest weight. Dividing by it avoids overflow.
    logs: float  # The sum of the weights' logarithms, for the likelihood.

    @staticmethod
    def of(source: Source) -> Weighing:
        if source.rows.weights is None:
            return Weighing(1.0, 0.0)

        def of_rows(rows: Rows) -> Weighing:
            values = rounded(rows.weights.numbers())  # type: ignore[union-attr]
            root = 1 / float(values.min()) if source.sigma else math.sqrt(values.max())
            return Weighing(root, float(np.log(values).sum()) * (-2 if source.sigma else 1))

        root, logs = source.reduce(of_rows, merge=Weighing.joined)
        return Weighing(float(1 / scale_for(root)), logs)

    def joined(self, other: Weighing) -> Weighing:
        return Weighing(max(self.root, other.root), self.logs + other.logs)


class Subject(NamedTuple):
    design: Design
    responses: tuple[Expression, ...]
    single: bool
    weighting: Literal["none", "weights", "sigma"]
    weighing: Weighing
    limits: Callable[[], Array]  # Of a plain design's columns. Like the next, it may take a pass.
    dropped: Callable[[int], int]  # The rows that lack a value, given how many were used.
    weight_rule: Expression | None = None
    loss: Criterion | None = None
    sgd: SGD | None = None
    origin: str = ""
