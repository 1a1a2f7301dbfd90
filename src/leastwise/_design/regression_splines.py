"""R's `bs` and `ns`, with its coefficients (Hastie, 1992), as combinations of cubic B-splines.

A natural spline has no curvature at its end knots. Its columns are an orthonormal basis, from a QR
factorisation, of the B-spline coefficients that meet those two conditions. A spline of a lower degree is a
cubic one with repeated knots, whose coefficients follow from interpolating it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._errors import InputError
from .._kernels.float64 import Array
from .bases import Basis, Product, members_of
from .families import Combinations
from .splines import BSplines
from .variables import Variable


@dataclass(frozen=True)
class RegressionSpline(Basis):
    natural: bool
    knots: tuple[float, ...]  # Ascending, the two ends included.
    degree: int
    intercept: bool

    @property
    def _name(self) -> str:
        return "ns" if self.natural else "bs"

    def _label(self, inputs: str) -> str:
        df = len(self.knots) - 2 + (1 if self.natural else self.degree) + self.intercept
        return f"{self._name}({inputs}, {df})"

    def products(self, variables: list[Variable]) -> list[Product]:
        (x,), knots, first = variables, np.array(self.knots), int(not self.intercept)
        if x.partial and len(knots := np.unique(knots.clip(x.low, x.high))) < 2:  # As for `Spline`.
            raise InputError(f"A spline needs {x.label!r} to vary, but it is {x.low:g} in every row.")
        cubics = BSplines(x, np.hstack([knots[0], knots[1:-1].repeat(4 - self.degree), knots[-1]]))
        if self.degree == 3 and not self.natural:
            return members_of(cubics)[first:]
        if self.natural:
            bends = _b_splines(knots, 3)(knots[[0, -1]] - knots[0], 2)[:, first:]
            matrix = np.pad(np.linalg.qr(bends.T, "complete")[0][:, 2:].T, [(0, 0), (first, 0)])
        else:
            padded = np.pad(cubics.knots - knots[0], 2, mode="edge")
            points = np.convolve(padded, np.ones(3) / 3, "valid").clip(0, padded[-1])  # Greville's.
            values = _b_splines(cubics.knots, 3)(points), _b_splines(knots, self.degree)(points)
            matrix = np.linalg.solve(*values).T[first:]
            matrix[abs(matrix) < 1e-13] = 0
        names = [f"{self._name}{k}({x.label})" for k in range(1, len(matrix) + 1)]
        return members_of(Combinations(cubics, matrix, names))


def _b_splines(knots: Array, degree: int) -> Any:
    """All of them, as a function of the distance from the first knot."""
    from scipy.interpolate import BSpline

    return BSpline(np.pad(knots - knots[0], degree, mode="edge"), np.eye(len(knots) + degree - 1), degree)
