"""The candidates of a call, on its rows and folds. `cross_validate`, `select` and `fit_each` share this."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_
from typing import Any

import numpy as np

from .._controls.constraints import Principal, parts_of
from .._design.design import learn_design
from .._design.parser import MOST_CANDIDATES, variants
from .._design.variable import Survey
from .._errors import InputError, RankWarning, counted
from .._model.candidates import Candidate
from .._model.task import Task, root_weight
from .._validation.folds import WHOLE
from .._validation.plan import Plan
from .._validation.routes import has_leverages
from .._validation.schemes import GroupFold, KFold, LeaveOneOut, Scheme, Usable, scheme_of
from .._validation.search import component_counts, strength_grid
from .._validation.validator import Validator
from .arguments import Inputs, check_kinds, model_of, read_inputs
from .fit import report
from .result import Fit


@dataclass(frozen=True)
class Contest:
    inputs: Inputs
    candidates: list[Candidate]  # As the user gave them, perhaps with numbers left open.
    cv: Scheme | None
    validator: Validator

    @staticmethod
    def of(x: Any, y: Any, cv: Any, basis: Any, penalty: Any, constraint: Any, **options: Any) -> Contest:
        """`cv` is False if nothing is to be held out."""
        scheme = None if cv is False else scheme_of(cv)
        given = {"basis": basis, "penalty": penalty, "constraint": constraint}
        bases, penalties, constraints = (_listed(name, values) for name, values in given.items())
        models = [model_of(x, one) for one in bases]
        models = [*variants(x)] if isinstance(x, str) else models
        check_candidate_count(len(models) * len(penalties) * len(constraints))
        groups = scheme.groups if isinstance(scheme, GroupFold) else None
        inputs = read_inputs(models[0] if isinstance(x, str) else x, y, groups=groups, **options)
        candidates = []
        for model in models:
            terms = inputs.terms(model)
            named = Candidate(formula=model) if isinstance(model, str) else Candidate(model)
            for one, other in itertools.product(penalties, constraints):
                candidates.append(
                    replace(
                        named, penalty=one, constraint=other, terms=None if terms is None else tuple(terms)
                    )
                )

        weight = root_weight(inputs.source)
        usable = Usable(inputs.source.only_usable(), inputs.data)
        rows, survey = usable.source.count, Survey(usable.source)
        if not rows:
            inputs.source.reduce(len)  # It says why.
        if scheme is None and cv is not False:
            scheme = LeaveOneOut() if all(map(has_leverages, candidates)) else KFold(min(10, max(rows, 2)))
        if isinstance(scheme, LeaveOneOut):
            plan = Plan(rows, [WHOLE], np.ones(scheme.rows(usable), dtype=bool))
        else:
            plan = Plan(rows, [WHOLE, *(scheme.folds(usable) if scheme else [])])
        task = Task(usable.source, learn_design(survey, [], True), inputs.responses, inputs.single, weight)
        return Contest(inputs, candidates, scheme, Validator(task, inputs.intercept, survey, plan))

    def with_components(self) -> list[Candidate]:
        """Each `Principal()` becomes every number of components that all the folds have rows for."""
        plan, found = self.validator.plan, []
        for candidate in self.candidates:
            if Principal() not in parts_of(candidate.constraint, Principal):
                found.append(candidate)
                continue
            assert candidate.constraint
            least = min(
                (fold.training_rows(plan.rows) for fold in plan.proper),
                default=plan.rows - (plan.singles is not None),
            )
            for count in component_counts(self.validator.solver(candidate), least):
                parts = [
                    Principal(count) if part == Principal() else part for part in candidate.constraint.parts
                ]
                found.append(replace(candidate, constraint=reduce(and_, parts)))
        check_candidate_count(len(found))
        return found

    def grid(self, candidate: Candidate) -> Any:
        """The strengths to start from, if the candidate leaves its own open."""
        if candidate.penalty is None or candidate.penalty.strength is not None:
            return None
        return strength_grid(self.validator.solver(candidate), candidate.penalty)

    def fit(self, candidate: Candidate) -> Fit:
        task = replace(
            self.validator.task, source=self.inputs.source, design=self.validator.design(candidate.terms)
        )
        return report(
            task, self.validator.solve(candidate), candidate.penalty, candidate.constraint, stacklevel=4
        )

    def places(self, rows: Iterable[int]) -> Any:
        """Among the user's rows."""
        return Usable(self.validator.task.source, self.inputs.data).positions[np.asarray(rows, dtype=int)]

    def warn_of_open_rows(self, rows: list[int]) -> None:
        if rows:
            places = [self.inputs.data.place(int(row)) for row in np.unique(self.places(rows))[:5]]
            more = f" and {counted(len(set(rows)) - len(places), 'other')}" * (len(set(rows)) > len(places))
            warnings.warn(
                f"The other rows do not determine the held-out prediction for {', '.join(places)}{more}. "
                f"The loss counts the prediction of the shortest solution.",
                RankWarning,
                stacklevel=3,
            )


def at_strength(candidate: Candidate, strength: Any) -> Candidate:
    assert candidate.penalty
    return replace(candidate, penalty=candidate.penalty.at(strength))


def check_candidate_count(count: int) -> None:
    if count > MOST_CANDIDATES:
        raise InputError(
            f"There are {count:,} candidates, and {MOST_CANDIDATES:,} is the most. Use a coarser grid."
        )


def _listed(name: str, values: Any) -> list[Any]:
    many = isinstance(values, Iterable) and not isinstance(values, str)
    listed = list(itertools.islice(values, MOST_CANDIDATES + 1)) if many else [values]
    if not listed:
        raise InputError(
            f"The list of candidates for {name} is empty. Put at least one in it, or leave it out."
        )
    for value in listed:
        check_kinds(**{name: value})
    return listed
