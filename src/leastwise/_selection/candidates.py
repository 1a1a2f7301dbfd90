"""Candidate models, what tells them apart, and the table of their losses."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import and_
from typing import Any, NamedTuple

import numpy as np

from .._design.bases import Basis
from .._design.expression import label
from .._design.formula import TermList
from .._design.parser import MOST_CANDIDATES
from .._design.products import has_smooths
from .._errors import InputError
from .._kernels.float64 import Array
from .._problem.constraints import Ball, Constraint, Counted, Equal, Subset, Subspace, parts_of
from .._problem.penalties import Penalty
from .._public import public
from .schemes import Scheme


@public
@dataclass(frozen=True, repr=False)
class Candidate:
    """One model of those compared. Its `basis` or `formula`, `penalty` and `constraint` can go to `fit`."""

    basis: Basis | None = None
    formula: str | None = None
    penalty: Penalty | None = None
    constraint: Constraint | None = None
    term_list: TermList = field(default=TermList(None, True), compare=False)

    @property
    def only_equalities(self) -> bool:
        # Its constraint, if any, is the same equalities in every fold.
        return not self.constraint or all(
            isinstance(part, Equal | Subspace) for part in self.constraint.parts
        )

    @property
    def has_closed_form_loo(self) -> bool:
        # Leave-one-out has a closed form.
        return (
            self.only_equalities
            and not (self.penalty and (self.penalty.follows_rows or self.penalty.selects))
            and not has_smooths(self.term_list.terms)
        )

    @property
    def has_open_strength(self) -> bool:
        return self.penalty is not None and self.penalty.strength is None

    @property
    def is_standardised(self) -> bool:
        # Whether it acts on the terms over their standard deviations, or is blind to units.
        choices = [self.penalty, *parts_of(self.constraint, Counted)]
        return any(getattr(one, "standardize", isinstance(one, Subset)) for one in choices)

    @property
    def open_count(self) -> Counted | None:
        # The part of its constraint whose number is left to `select`.
        return next((part for part in parts_of(self.constraint, Counted) if part.number is None), None)

    def is_beside(self, other: Candidate) -> bool:
        # Whether they differ only in a strength, which is one number above 0 in both.
        ours, theirs = self.penalty, other.penalty
        if not (ours and theirs and ours.form == theirs.form):
            return False
        alike = self.term_list is other.term_list and self.constraint is other.constraint
        return alike and all(isinstance(one.strength, float) and one.strength > 0 for one in (ours, theirs))

    def at(self, strength: Any) -> Candidate:
        assert self.penalty
        return replace(self, penalty=self.penalty.at(strength))

    def with_count(self, count: int) -> Candidate:
        parts = parts_of(self.constraint, Constraint)
        counted = (part.at(int(count)) if isinstance(part, Counted) else part for part in parts)
        return replace(self, constraint=reduce(and_, counted))

    def __repr__(self) -> str:
        parts = (self.basis, self.formula, self.penalty, self.constraint)
        return ", ".join(str(part) for part in parts if part is not None) or "the columns as they are"


class Setting(NamedTuple):
    """Something that varies among the candidates."""

    name: str
    values: list[Any]  # Numbers, or else text.

    @property
    def numeric(self) -> bool:
        return not isinstance(self.values[0], str)

    def shown(self, index: int) -> str:
        return f"{self.values[index]:.4g}" if self.numeric else self.values[index]

    def described(self, index: int) -> str:
        return f"{self.name} {self.shown(index)}" if self.numeric else self.shown(index)


def settings_of(candidates: Sequence[Candidate]) -> list[Setting]:
    found = [*_of_terms(candidates), *_of_penalties(candidates), *_of_constraints(candidates)]
    return [setting for setting in found if len(set(setting.values)) > 1] or [
        Setting("model", list(map(repr, candidates)))
    ]


def main_setting(settings: Sequence[Setting]) -> Setting:
    """The one to plot against."""
    return max(reversed(settings), key=lambda setting: (setting.numeric, len(set(setting.values))))


def _of_terms(candidates: Sequence[Candidate]) -> list[Setting]:
    def fields(candidate: Candidate) -> dict[tuple[str, str, object], Any]:
        factors = [factor for term in candidate.term_list.terms or () for factor in term if factor.basis]
        return {
            (name, ", ".join(map(label, factor.expressions)), (place, type(factor.basis))): value
            for place, factor in enumerate(factors)
            for name, value in vars(factor.basis).items()
        }

    tables = list(map(fields, candidates))
    outlines = {
        (c.term_list._replace(terms=None), *(tuple(f[1:] for f in term) for term in c.term_list.terms or ()))
        for c in candidates
    }
    if len(outlines) == 1 and all(table.keys() == tables[0].keys() for table in tables):
        # A basis applied to several columns varies alike in each.
        columns = {tuple(table[key] for table in tables): key for key in reversed(tables[0])}
        varied = [(key, list(values)) for values, key in reversed(columns.items()) if len(set(values)) > 1]
        if all(isinstance(value, numbers.Real) for _, values in varied for value in values):
            repeats = Counter(name for (name, _, _), _ in varied)
            return [
                Setting(f"{name} of {x}" if repeats[name] > 1 else name, values)
                for (name, x, _), values in varied
            ]
    return [
        Setting(
            "formula" if candidates[0].formula else "basis",
            [str(candidate.formula or candidate.basis or "none") for candidate in candidates],
        )
    ]


def _of_penalties(candidates: Sequence[Candidate]) -> list[Setting]:
    penalties = [candidate.penalty for candidate in candidates]
    strengths = [penalty.strength if penalty else 0.0 for penalty in penalties]
    if not all(isinstance(strength, float) for strength in strengths):
        return [Setting("penalty", [str(penalty or "none") for penalty in penalties])]
    forms = {penalty.form: penalty for penalty in penalties if penalty}
    kinds = {form: str(penalty.at(None)).removesuffix("()") for form, penalty in forms.items()}
    names = [kinds[penalty.form] if penalty else "none" for penalty in penalties]
    return [Setting("penalty", names)] * (len(kinds) > 1) + [Setting("strength", strengths)]


def _of_constraints(candidates: Sequence[Candidate]) -> list[Setting]:
    constraints = [candidate.constraint for candidate in candidates]
    parts = [constraint.parts if constraint else () for constraint in constraints]

    def varied(kind: type[Constraint]) -> list[Any]:
        """Each one's part of this kind, if all have one and they share their other parts."""
        own = [part for each in parts for part in each if isinstance(part, kind)]
        rests = {tuple(part for part in each if not isinstance(part, kind)) for each in parts}
        return own if len(own) == len(parts) and len(rests) == 1 else []

    if counted := varied(Counted):
        names = {part.setting for part in counted}
        kinds = Setting("constraint", [str(part.at(None)).removesuffix("()") for part in counted])
        return [kinds, Setting(" or ".join(sorted(names)), [part.number for part in counted])]
    if len({ball.shrink_intercept for ball in varied(Ball)}) == 1:
        return [Setting("radius", [ball.radius for ball in varied(Ball)])]
    return [Setting("constraint", [str(constraint or "none") for constraint in constraints])]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """See `Choice` for what each number means."""

    candidates: list[Candidate]
    loss: Array
    loss_se: Array
    train_loss: Array
    target_loss: Array
    effective_df: Array
    unsupported: dict[int, str]
    best_index: int | Array
    lowest_index: int | Array
    rule: str
    edge: str
    caution: str
    cv: Scheme
    measure: str
    rows: int
    targets: list[str]

    @cached_property
    def settings(self) -> list[Setting]:
        return settings_of(self.candidates)

    @property
    def winners(self) -> list[int]:
        """One, or one for each target."""
        return np.atleast_1d(self.best_index).tolist()

    def described(self, index: int) -> str:
        return ", ".join(setting.described(index) for setting in self.settings)


def check_candidate_count(count: int) -> None:
    if count > MOST_CANDIDATES:
        raise InputError(
            f"There are {count:,} candidates, and {MOST_CANDIDATES:,} is the most. Use a coarser grid."
        )
