"""Whether a smooth term has too few knots for its data. Either of two signs says so.

It uses nearly all its degrees of freedom, so the knots set its flexibility and the penalty does not.

Or its residuals, in the order of x, still hold a signal, as Wood (2017, section 5.9) checks. In runs of
neighbours, with the sums s = Σ r, q = Σ r² and f = Σ r⁴ of each, independent noise of any sizes makes

    z = Σ (s² − q) / √(2·Σ (q² − f))

about standard normal. Along dates it may be the noise that lasts, so there only the first sign counts.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np

from .._data.dataset import InMemory, Rows
from .._data.gpu import fetched
from .._data.table import Table
from .._design.bases import Factor
from .._design.design import Design, ProductDesign
from .._design.expression import names_in
from .._design.families import Family
from .._design.formula import TermList
from .._design.smooths import MOST_KNOTS, SmoothBasis, SmoothTerm
from .._design.variables import SAMPLED, VariableStats, thinned
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .._problem.frame import ModelFrame
from .._problem.losses import Quantile
from .model import FittedModel
from .new_rows import residuals

_MOST_USED = 0.9  # Of a curve's degrees of freedom. Of a surface's, it is the square of this.
_CLEAR = 4.5  # z
_MOST_TIED = 0.1  # Of the rows, on a quantile's curve.
_RUNS = (4, 16, 64)
_MOST_BORDER = 300  # Columns beside those of the largest term, past which no more are added.


def with_more_knots(
    term_list: TermList, shortages: Mapping[Factor, float], design: Design
) -> TermList | None:
    """With the knots of some factors multiplied. None if the fit would grow too slow."""
    widths = [len(curve.columns) for curve in design.smooth_curves]
    if len(design.names) - max(widths) > _MOST_BORDER:
        return None

    def grown(factor: Factor) -> Factor:
        if factor not in shortages or not isinstance(basis := factor.basis, SmoothBasis):
            return factor
        return factor._replace(basis=replace(basis, growth=basis.growth * shortages[factor]))

    return term_list._replace(terms=tuple(tuple(map(grown, term)) for term in term_list.terms or ()))


def knot_shortages(fit: FittedModel, frame: ModelFrame, stats: VariableStats) -> dict[Factor, float]:
    """For each smooth factor that needs more knots and can have them, by how much to multiply them."""
    design, found = fit.design, {}
    assert isinstance(design, ProductDesign)
    sample = cache(lambda: _sample(fit, frame, stats))
    for term in design.smooths:
        basis, expressions = term.basis, tuple(family.variable.expression for family in term.families)
        count, inputs = basis.count(len(expressions)), len(expressions)
        room = basis.period or any(len(stats.spacing(one).values) - 2 > count for one in expressions)
        if basis.knots is not None or basis.df or count >= MOST_KNOTS[inputs] or not room:
            continue
        for part in (one for one in fit.parts if (one.residual_norm > 1e-9 * one.total_norm).all()):
            if part.term_df[term.label][0] > _MOST_USED**inputs * len(term.columns):
                found[Factor(basis, expressions)] = 2 ** (1 / inputs)
            elif inputs == 1 and not set(names_in(list(expressions))) & set(design.dates):
                rows, left = sample()
                if _signal(term, design, rows.x, left[fit.parts.index(part)]) > _CLEAR:
                    found[Factor(basis, expressions)] = 3
    return found


def _sample(fit: FittedModel, frame: ModelFrame, stats: VariableStats) -> tuple[Rows, Array]:
    """Some rows, and their weighted residuals as (targets, rows).

    Outliers are drawn in, and for a quantile only the signs count.
    """
    dataset = frame.dataset
    if dataset.rows.x.devices:
        rows = dataset.on_sample(lambda some: Rows(*(table and fetched(table) for table in some)))  # type: ignore[arg-type]
    elif isinstance(dataset, InMemory):
        rows = dataset.spread(SAMPLED)
    else:
        total = dataset.count
        rows = Rows.joined(
            stats.sample
            if stats.dataset is dataset and stats.sample
            else dataset.reduce(partial(thinned, total=total))
        )
    left = residuals(fit, rows._replace(x=rows.x.only(fit.inputs)))[0].T * np.sqrt(frame.weights(rows))
    if not rows.x.rows:
        return rows, left
    reach = 4 * np.median(abs(left), axis=1, keepdims=True)
    if isinstance(fit.loss, Quantile):
        # Rows that lie on the curve, as tied ones do, could count for either side.
        on_curve = abs(left) <= 1e-6 * abs(left).mean(axis=1, keepdims=True)
        return rows, (fit.loss.q - (left < 0)) * (on_curve.mean(axis=1, keepdims=True) < _MOST_TIED)
    left = left.clip(-reach, reach) / np.maximum(reach, 1e-300)
    return rows, left - left.mean(axis=1, keepdims=True)


def _signal(term: SmoothTerm, design: ProductDesign, table: Table, left: Array) -> float:
    """The largest z over some lengths of run."""
    (family,), found = term.families, 0.0
    x = rounded(family.position(family.variable.values(table, False)))
    for owner, index in term.multiplier(design.products):
        factor = owner.values(table, False)
        left = left * rounded(factor[index] if isinstance(owner, Family) else factor)
    (used,) = left.nonzero()
    left = left[used[x[used].argsort()]] / max(abs(left).max(initial=0), 1e-300)
    for length in (one for one in _RUNS if len(left) >= one * len(term.columns) / 2):
        runs = left[: len(left) // length * length].reshape(-1, length)
        squares = (each := runs * runs).sum(axis=1)
        spread = 2 * (squares @ squares - np.einsum("ij,ij", each, each))
        found = max(found, ((runs.sum(axis=1) ** 2).sum() - squares.sum()) / math.sqrt(spread + 1e-300))
    return found
