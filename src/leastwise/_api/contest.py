"""The candidates of a call, on its rows and folds. `cross_validate`, `select` and `fit_each` share this."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import and_
from typing import Any

from .._design.design import Recipe, learn_design
from .._design.parser import MOST_CANDIDATES, variants
from .._design.variables import Survey
from .._errors import ConvergenceWarning, InputError, RankWarning, counted
from .._inference.covariance import Errors
from .._inference.sandwich import with_errors
from .._problem.checks import labelling
from .._problem.constraints import Principal, parts_of
from .._selection.candidates import Candidate
from .._selection.folds import WHOLE, Plan
from .._selection.schemes import Forward, KFold, LeaveOneOut, Scheme, scheme_of
from .._selection.scores import Score
from .._selection.search import component_counts
from .._selection.validator import Validator, has_leverages
from .._solvers.frame import Task
from .._solvers.sgd_objective import check_supported
from .arguments import Inputs, Reading, check_kinds, formulas_in, read_inputs
from .assemble import described
from .result import Fit

_NO_FOLDS = object()


@dataclass(frozen=True)
class Contest:
    inputs: Inputs
    candidates: list[Candidate]  # As the user gave them, perhaps with numbers left open.
    cv: Scheme | None
    validator: Validator
    _fits: dict[Candidate, tuple[Fit, list[Warning]]] = field(default_factory=dict)

    @staticmethod
    def of(
        x: Any,
        y: Any,
        basis: Any,
        penalty: Any,
        constraint: Any,
        loss: Any,
        solver: Any,
        reading: Reading,
        cv: Any = _NO_FOLDS,
    ) -> Contest:
        check_kinds(loss=loss, solver=solver)
        scheme = None if cv is _NO_FOLDS else scheme_of(cv)
        given = {"basis": basis, "penalty": penalty, "constraint": constraint}
        bases, penalties, constraints = (_listed(name, values) for name, values in given.items())
        formulas = [one for formula in formulas_in(x, basis) for one in variants(formula)]
        check_candidate_count(len(formulas or bases) * len(penalties) * len(constraints))
        inputs = read_inputs(x, y, formulas, reading, labelling(scheme), isinstance(scheme, Forward))
        models = [Candidate(formula=one, recipe=inputs.recipe(one)) for one in formulas] or [
            Candidate(one, recipe=inputs.recipe(one)) for one in bases
        ]
        candidates = [
            replace(model, penalty=one, constraint=other)
            for model, one, other in itertools.product(models, penalties, constraints)
        ]

        usable = inputs.source.only_usable()
        rows, survey = usable.count, Survey(usable)
        if not rows:
            raise inputs.source.why_empty()
        if scheme is None and cv is not _NO_FOLDS:
            closed_form = not (loss or solver) and all(map(has_leverages, candidates))
            scheme = LeaveOneOut() if closed_form else KFold(min(10, max(rows, 2)))
        if isinstance(scheme, LeaveOneOut):
            plan = Plan(scheme.rows(usable), [WHOLE], all_but=())
        else:
            plan = Plan(rows, [WHOLE, *(scheme.folds(usable) if scheme else [])])
        task = replace(inputs, source=usable).task(learn_design(survey, Recipe((), True)), loss, solver)
        return Contest(inputs, candidates, scheme, Validator(task, survey, plan))

    def with_components(self) -> list[Candidate]:
        """Each `Principal()` becomes every number of components that all the folds have rows for."""
        found = []
        for candidate in self.candidates:
            if Principal() not in parts_of(candidate.constraint, Principal):
                found.append(candidate)
                continue
            assert candidate.constraint
            if self.validator.task.sgd:
                check_supported(candidate.constraint)
            for count in component_counts(
                self.validator.solver(candidate), self.validator.plan.least_training
            ):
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
        return self.validator.grid(candidate)

    def task(self, candidate: Candidate) -> Task:
        design = self.validator.design(candidate.recipe)
        return replace(self.validator.task, source=self.inputs.source, design=design)

    def plain_fit(self, candidate: Candidate) -> tuple[Fit, list[Warning]]:
        """With the textbook errors, and what to warn of."""
        if candidate not in self._fits:
            subject, solution = self.task(candidate).subject, self.validator.solve(candidate)
            self._fits[candidate] = described(subject, solution, candidate.penalty, candidate.constraint)
        return self._fits[candidate]

    def fit(self, candidate: Candidate, errors: Errors | None = None) -> Fit:
        result, doubts = self.plain_fit(candidate)
        for doubt in doubts:
            warnings.warn(doubt, stacklevel=3)
        return with_errors(result, self.task(candidate), errors)

    @property
    def measure(self) -> str:
        loss = self.validator.task.loss
        return loss.measure if loss else "mean squared residual"

    def warn_about(self, scores: list[Score], winners: list[Score]) -> None:
        if shortfall := next((score.shortfall for score in scores if score.shortfall), ""):
            warnings.warn(f"In some fold: {shortfall}", ConvergenceWarning, stacklevel=3)
        if rows := list(dict.fromkeys(row for score in winners for row in score.open_rows)):
            places = rows[:5]
            more = f" and {counted(len(rows) - len(places), 'other')}" * (len(rows) > len(places))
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
