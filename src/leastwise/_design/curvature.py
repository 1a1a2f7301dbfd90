"""The roughness penalty: P with ‖Pβ‖² = Σ ∫ f″(t)² dt over a design's curves (Green and Silverman, 1994).

t is x with its range mapped to [0, 1], so a strength means the same in any units. Each row of P is f″ at one
node of a Gauss-Legendre rule, times the root of that node's weight. The rule is exact for splines and
polynomials. f″ comes from five-point differences in double-double, so a basis needs no derivative of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from operator import mul
from typing import NoReturn

import numpy as np

from .._errors import InputError
from .._kernels.double_double import DD, concatenate
from .._kernels.float64 import Array
from .._kernels.precise import Sparse
from .expression import COMPARISONS, Call, names_in
from .families import BSplines, Family, Harmonics, Indicators, RadialBasis
from .powers import ChebyshevBasis, WorkingTerm
from .variables import Variable

_MOST_CELLS = 20_000_000
_ADVICE = 'Name the kind of term to smooth, as in on="spline", or use Ridge'
_STENCIL = np.array([-1.0, 16, -30, 16, -1])  # Over 12h², a second derivative with an error of order h⁴.

CURVE_KINDS = {"poly": ChebyshevBasis, "spline": BSplines, "fourier": Harmonics, "gaussian": RadialBasis}

Curves = dict[tuple[Variable, WorkingTerm], dict[int, WorkingTerm]]


def roughness(curves: Curves, terms: int) -> Sparse:
    """P, as (rows, terms), for the coefficients of the design's own columns."""
    pieces = [DD.zeros(1, terms)]
    for (variable, _), columns in curves.items():
        second = _second_derivatives(variable, list(columns.values()), terms)
        pieces.append(DD.zeros(second.shape[1], terms))
        pieces[-1][:, list(columns)] = second.T
    return Sparse.of(concatenate(pieces))


def find_curves(columns: Sequence[WorkingTerm], names: Sequence[str], on: str | None) -> Curves:
    """The columns that bend, by place, grouped by their variable and the categories that they multiply."""
    if not columns:
        _refuse("this model has none. Add a basis, such as Spline(10) or spline(x, 10) in a formula")
    curves: Curves = defaultdict(dict)
    straight: dict[Variable, str] = {}
    for place, working_term in enumerate(columns):
        numeric = tuple(atom for atom in working_term if not isinstance(atom[0], Indicators))
        variables = [variable for owner, _ in numeric for variable in owner.variables]
        if on and not any(isinstance(owner, CURVE_KINDS[on]) for owner, _ in numeric):
            continue
        if len(set(variables)) == len(numeric) and all(
            isinstance(o, ChebyshevBasis) and k == 1 for o, k in numeric
        ):
            straight |= dict.fromkeys(variables, names[place])
        elif len(set(variables)) > 1:
            _refuse(f"{names[place]!r} bends in several variables at once. Use Ridge")
        elif variables[0].low < variables[0].high:
            curves[variables[0], tuple(atom for atom in working_term if atom not in numeric)][place] = numeric
    if on and not (curves or straight):
        _refuse(f"this model has no {on} terms")
    bent = {variable for variable, _ in curves}
    for variable, name in straight.items():
        others = [other.expression for other in bent or straight.keys() - {variable}]
        shared = set(names_in([variable.expression])) & set(names_in(others))
        users_function = isinstance(variable.expression, Call) and variable.expression.function
        bends = isinstance(variable.expression, Call) and variable.expression.name not in COMPARISONS
        if users_function or (bends and shared and variable not in bent):
            _refuse(f"the curvature of {name!r} is unknown. {_ADVICE}")
    return curves


def _refuse(cause: str) -> NoReturn:
    raise InputError(
        f"Smooth needs polynomial, Fourier, Gaussian or spline curves in one variable each, but {cause}."
    )


def _second_derivatives(variable: Variable, columns: list[WorkingTerm], terms: int) -> DD:
    """At Gauss's nodes, times the roots of their weights. Differences in double-double keep 20 digits."""
    owners: list[ChebyshevBasis | Family] = list(dict(atom for column in columns for atom in column))
    low, length = variable.low, variable.high - variable.low
    panels = [owner.panels(_MOST_CELLS // terms) for owner in owners]
    breaks = np.unique(np.clip(np.concatenate([[0, length], *(inner for inner, _ in panels)]), 0, length))
    nodes, weights = np.polynomial.legendre.leggauss(sum(count for _, count in panels))
    if len(breaks) * len(nodes) * terms > _MOST_CELLS:
        raise InputError(
            f"The curve has too many turns over the range of {variable.label!r} for Smooth. {_ADVICE}."
        )
    halves = np.diff(breaks)[:, None] / 2
    offsets = (breaks[:-1, None] + halves * (1 + nodes)).ravel()
    steps: Array = np.exp2(np.floor(np.log2(1e-4 * halves / len(nodes) ** 2))).repeat(len(nodes))
    total = DD.zeros(len(columns), len(offsets))
    for distance, weight in enumerate(_STENCIL, start=-2):
        values = {owner: owner.at(DD.of(offsets) + low + distance * steps) for owner in owners}
        rows = [reduce(mul, (values[o][k - o.first] for o, k in column))[None] for column in columns]
        total += DD.of(concatenate(rows)) * weight
    return total * ((length / steps) ** 2 / 12 * np.sqrt(halves * weights / length).ravel())
