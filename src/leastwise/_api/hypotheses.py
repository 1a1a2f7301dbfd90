"""What `Fit.test`, `anova` and `overall` do and return."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._design.expression import Expression, Name, call
from .._errors import InputError
from .._inference.model import FittedModel
from .._inference.questions import linearised
from .._inference.wald import Test, Wald, analysis_of_variance
from .._kernels.double_double import DD
from .._kernels.float64 import Array, PerTarget
from .._kernels.precise import matmul
from .._output.blocks import Blocks, Shown
from .._output.records import frame
from .._output.summary import anova_table
from .._public import public
from .questions import expression_of_coef, with_names_quoted

if TYPE_CHECKING:
    import pandas as pd


@public
class FTest(NamedTuple):
    """A small `p_value` says that the hypothesis, or the smaller model, fits worse than chance would make it.

    `df` has the degrees of freedom above and below. With `sigma` the second is infinite, and the test is
    χ²'s.
    """

    statistic: PerTarget
    p_value: PerTarget
    df: tuple[int | Array, PerTarget]


def f_test_of(fit: FittedModel, numbers: Array) -> FTest:
    """From F, p and the two df, as (4, targets). A df that the targets share is one number."""
    statistic, p_value, *both = numbers[:4]
    df = (
        fit.shaped(own) if len(np.unique(own)) > 1 else int(own[0]) if own[0] % 1 == 0 else float(own[0])
        for own in both
    )
    return FTest(fit.shaped(statistic), fit.shaped(p_value), tuple(df))  # type: ignore[arg-type]


def for_each_target(fit: FittedModel, test: Callable[[FittedModel], Test]) -> FTest:
    with np.errstate(invalid="ignore"):
        return f_test_of(fit, np.transpose([test(fit.alone(target)) for target in range(len(fit.targets))]))


def test_of(fit: FittedModel, texts: Sequence[str]) -> FTest:
    texts = texts[0] if len(texts) == 1 and isinstance(texts[0], list | tuple) else texts
    if not texts or not all(isinstance(text, str) for text in texts):
        raise InputError(f"test takes equations in the coefficients, such as 'a = b', not {texts!r:.80}.")
    hypotheses = [(text, zero) for text in texts for zero in _zeros(fit, text)]

    def of_target(alone: FittedModel) -> Test:
        wald = Wald.of(alone, "test")
        values, gradients = map(
            np.array, zip(*(linearised(alone, zero) for _, zero in hypotheses), strict=True)
        )
        known = np.isfinite(gradients).all(axis=1) & np.isfinite(values) & wald.determines(gradients)
        if not known.all():
            raise InputError(f"The data do not determine what {hypotheses[known.argmin()][0]!r} is about.")
        scaled = gradients / np.where(gradients.any(axis=0), abs(gradients).max(axis=0), 1)
        independent = np.linalg.matrix_rank(scaled, rtol=1e-12) == len(values)
        rows = matmul(gradients, wald.root)
        if alone.constraint:  # What it fixes has rows that are only rounding.
            sizes = abs(gradients) @ np.linalg.norm(wald.root.hi, axis=1)
            spread = np.linalg.svd(rows.hi / np.where(sizes, sizes, 1)[:, None], compute_uv=False)
            independent &= len(spread) == len(values) and spread.min() > 1e-13
        if not (tests := independent and wald.in_turn(rows, DD.of(values[:, None]), [0, len(values)])):
            raise InputError(
                "One of the hypotheses follows from the others or from the constraints, or contradicts them."
            )
        return tests[0]

    return for_each_target(fit, of_target)


def _zeros(fit: FittedModel, text: str) -> list[Expression]:
    """What a hypothesis says is 0. The name of a category, say, stands for all its coefficients."""
    whole = re.sub(r"\s*=\s*0$", "", text.strip())
    for term in fit.design.terms if whole not in fit.names else ():
        if _factors_in(term.label) == _factors_in(whole) and len(term.columns):
            if fit.curve_columns.keys() & set(term.factors):
                raise InputError(f"{term.label} has a test of its own, in anova and in term_p_values.")
            return [Name(fit.design.names[k]) for k in term.columns]
    quoted = with_names_quoted(fit, text)
    cuts = [match for match in re.finditer(r"`[^`]*`|([<>!]?=+|[<>])", quoted) if match[1]]
    if any(match[1] not in ("=", "==") for match in cuts):
        raise InputError(f"A hypothesis is an equation, such as 'a = b', not {text!r}.")
    ends = [0, *(end for match in cuts for end in match.span()), len(quoted)]
    sides = [expression_of_coef(fit, quoted[a:b].strip()) for a, b in zip(ends[::2], ends[1::2], strict=True)]
    return [call("-", *pair) for pair in pairwise(sides)] or sides


def _factors_in(term: str) -> set[str]:
    """However they are spelled or ordered."""
    bare = re.sub(r"\b(?:C|factor|as\.factor)\(([^(),]*)[^()]*\)", r"\1", re.sub(r"\bs\(", "smooth(", term))
    return set(re.sub(r"[\s`]|\b(?:df|degree)\s*=", "", bare).split(":"))


@public
@dataclass(frozen=True, eq=False, repr=False)
class Anova(Shown):
    """The analysis of variance: an entry for each term, with a last axis for any targets.

    Attributes
    ----------
    terms, type
        As the formula has them, such as "wool:tension"; and 1 or 2.
    df, sum_squares
        How many independent coefficients a term adds, and by how much they lower Σ w r².
    statistic, p_values
        Of the F test, under the fit's own errors. It is NaN if there are too few clusters for a term.
    residual_df, residual_sum_squares
        Those of the whole fit.
    """

    terms: list[str]
    type: int
    df: Array
    sum_squares: Array
    statistic: Array
    p_values: Array
    residual_df: PerTarget
    residual_sum_squares: PerTarget
    _tables: Blocks
    _targets: list[str]

    def to_frame(self) -> pd.DataFrame:
        """A pandas frame with a row for each term, and for each target if there are several."""
        columns = {
            "df": self.df,
            "sum_squares": self.sum_squares,
            "statistic": self.statistic,
            "p": self.p_values,
        }
        return frame(self.terms, "term", self._targets, columns.items())

    def _blocks(self) -> Blocks:
        return self._tables


def anova_of(fit: FittedModel, kind: object) -> Anova:
    if (number := {"1": 1, "I": 1, "2": 2, "II": 2}.get(str(kind))) is None:
        raise InputError(
            f"type is 2, for each term after all that do not contain it, or 1, for each in turn; "
            f"not {kind!r}. To test a term beside its interactions, pass its name to test."
        )
    each = [fit.alone(target) for target in range(len(fit.targets))]
    tests = [analysis_of_variance(alone, number == 1) for alone in each]
    if not tests[0]:
        raise InputError("The model is a constant, so it has no terms to test.")
    statistic, p_values, df, _, squares = np.transpose([list(own.values()) for own in tests])
    df = df if np.isnan(df).any() or (df % 1).any() else df.astype(int)
    tables: Blocks = []
    for alone, own in zip(each, tests, strict=True):
        tables += [*[""] * bool(tables), *alone.targets * (len(each) > 1), *anova_table(alone, own, number)]
    left = np.array([(alone.residual_norm[0] * alone.root_weight) ** 2 for alone in each])
    numbers = map(fit.shaped, (df, squares, statistic, p_values))
    return Anova(
        list(tests[0]), number, *numbers, fit.shown("residual_df"), fit.shaped(left), tables, fit.targets
    )  # type: ignore[call-arg]


def vif_of(fit: FittedModel) -> dict[str, PerTarget]:
    def of_part(part: FittedModel) -> Array:
        usable = part.covariance.has_directions and not (
            part.is_shrunk or part.biased.any() or part.constraint
        )
        found = Wald.unchecked(part, "vif").inflation_factors() if usable else [np.nan] * len(labels)
        return np.outer(found, np.ones(len(part.targets)))

    labels = [term.label for term in fit.design.terms]
    return dict(zip(labels, map(fit.shaped, fit.by_part(of_part)), strict=True))
