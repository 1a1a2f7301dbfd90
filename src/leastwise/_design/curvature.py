"""The roughness penalty: P with ‖Pβ‖² = Σ ∫ f″(t)² dt over a design's curves (Green and Silverman, 1994).

t is x with its range mapped to [0, 1], so a strength means the same in any units. A spline has its own rows
of P. For other curves, each row is f″ at one node of a Gauss-Legendre rule, times the root of that node's
weight. The rule is exact for polynomials, and f″ comes from five-point differences in double-double.

A surface has two penalties, ∫∫ (∂²f/∂s²)² and ∫∫ (∂²f/∂t²)², so that it can bend along one input and stay
straight along the other (Wood, 2006). With R the root of a spline's ∫ f², they are P ⊗ R and R ⊗ P.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence
from functools import reduce
from operator import mul
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.polynomial.legendre import leggauss

from .._errors import InputError
from .._kernels.double_double import DD, concatenate, rounded
from .._kernels.float64 import Array
from .._kernels.precise import Sparse
from .bases import Product
from .expression import COMPARISONS, Call, names_in
from .families import Family, Harmonics, RadialBasis
from .powers import ChebyshevBasis, WorkingTerm
from .smooths import SmoothTerm, term_name
from .splines import BSplines, PeriodicSplines
from .variables import Variable

_MOST_CELLS = 20_000_000
_ADVICE = 'Name the kind of term to smooth, as in on="spline", or use Ridge'
_STENCIL = np.array([-1.0, 16, -30, 16, -1])  # Over 12h², a second derivative with an error of order h⁴.

CURVE_KINDS = {"poly": ChebyshevBasis, "spline": BSplines, "fourier": Harmonics, "gaussian": RadialBasis}

_Groups = dict[tuple[Variable, WorkingTerm], dict[int, WorkingTerm]]


class Curve(NamedTuple):
    """Columns that are penalised together."""

    label: str
    columns: Array
    variables: tuple[Variable, ...]
    roughness: tuple[Sparse, ...]  # Each P, for the coefficients of all the design's own columns.
    eigenvalues: Array  # (directions, penalties): of each PᵀP in a basis that they share, where any acts.
    df: float | None = None  # If the user has fixed it.


def curve_of(term: SmoothTerm, products: Sequence[Product]) -> Curve:
    places = np.full([len(family.names) for family in term.families], -1)
    places[tuple(term.members(products))] = term.columns
    variables, width = tuple(family.variable for family in term.families), len(products)
    if len(term.families) == 1:
        return _of_spline(term.label, term.families[0], places, width)._replace(df=term.basis.df)
    (p, r, a), (q, s, b) = map(_side_of_surface, term.families)
    roughness = tuple(_kronecker(*pair, places, width) for pair in ((p, s), (r, q)))
    eigenvalues = np.array(np.meshgrid(a, b)).reshape(2, -1).T
    return Curve(
        term.label, term.columns, variables, roughness, eigenvalues[eigenvalues.any(axis=1)], term.basis.df
    )


def _of_spline(label: str, family: BSplines, places: Array, width: int) -> Curve:
    """`places` has the column of each of its members, or −1."""
    members, values = family.roughness()
    rows, entries = np.nonzero((columns := places[members]) >= 0)
    roughness = Sparse(rows.copy(), columns[rows, entries], values[rows, entries], (len(members), width))
    rank = len(places) - (1 if isinstance(family, PeriodicSplines) else 2)
    return Curve(label, places[places >= 0], (family.variable,), (roughness,), np.ones((rank, 1)))


def _side_of_surface(family: BSplines) -> tuple[DD, DD, Array]:
    """P and R, and the eigenvalues of PᵀP relative to RᵀR."""
    (members, values), knots, (nodes, weights) = family.roughness(), family.knots, leggauss(4)
    rough, widths = DD.zeros(len(members), len(family.names)), np.diff(knots)[:, None]
    rows, entries = values.hi.nonzero()
    rough[rows, members[rows, entries]] = values[rows, entries]
    columns = rounded(family.at(DD.of((widths * (1 + nodes) / 2).ravel()) + knots[:-1].repeat(4)))
    root = np.linalg.cholesky((columns * (widths * weights / 2 / widths.sum()).ravel()) @ columns.T).T
    singular = np.linalg.svd(np.linalg.solve(root.T, rough.hi.T), compute_uv=False)[: len(knots)]
    return rough, DD.of(root), np.append(singular**2, [0, 0])


def _kronecker(left: DD, right: DD, places: Array, width: int) -> Sparse:
    a, b = Sparse.of(left), Sparse.of(right)
    ours, theirs = np.nonzero((columns := places[a.columns[:, None], b.columns]) >= 0)
    rows, values = a.rows[ours] * len(right) + b.rows[theirs], a.values[ours] * b.values[theirs]
    return Sparse(rows, columns[ours, theirs], values, (len(left) * len(right), width))


def plain_curves(
    columns: Sequence[WorkingTerm], names: Sequence[str], on: str | None, taken: Container[int]
) -> list[Curve]:
    """Those that `Smooth` finds among the columns that are not `taken` by smooth terms."""
    curves, width = [], len(columns)
    for (variable, levels), own in _bending(columns, names, on, taken).items():
        places, atoms = np.fromiter(own, int), list(own.values())
        label = ":".join([term_name([variable.label]), *(family.names[k] for family, k in levels)])  # type: ignore[union-attr]
        if isinstance(family := atoms[0][0][0], BSplines) and all(
            len(one) == 1 and one[0][0] is family for one in atoms
        ):
            among = np.full(len(family.names), -1)
            among[[one[0][1] for one in atoms]] = places
            curves.append(_of_spline(label, family, among, width))
            continue
        second = _second_derivatives(variable, atoms, width).T
        rows = Sparse.of(second)
        roughness = rows._replace(columns=places[rows.columns], shape=(len(second), width))
        rank = np.linalg.matrix_rank(second.hi, rtol=1e-14)
        curves.append(Curve(label, places, (variable,), (roughness,), np.ones((rank, 1))))
    return curves


def _bending(
    columns: Sequence[WorkingTerm], names: Sequence[str], on: str | None, taken: Container[int]
) -> _Groups:
    """The columns that bend, by place, grouped by their variable and the categories that they multiply."""
    if not columns:
        _refuse("this model has none. Add a basis, such as Spline(10) or spline(x, 10) in a formula")
    curves: _Groups = defaultdict(dict)
    straight: dict[Variable, str] = {}
    alone: dict[object, dict[int, WorkingTerm]] = {}  # The curve that a family on its own went to.
    for place, working_term in enumerate(columns):
        if place in taken:
            continue
        if len(working_term) == 1 and working_term[0][0] in alone:
            alone[working_term[0][0]][place] = working_term
            continue
        numeric = tuple(atom for atom in working_term if not atom[0].variables[0].levels)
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
            curve = curves[variables[0], tuple(atom for atom in working_term if atom not in numeric)]
            curve[place] = numeric
            if len(working_term) == 1 and isinstance(working_term[0][0], Family):
                alone[working_term[0][0]] = curve
    if on and not (curves or straight or (taken and on == "spline")):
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
    nodes, weights = leggauss(sum(count for _, count in panels))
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
