"""Which shortcut suits each model, and which models lie on one path and so can share it.

    nested designs, or one design with equalities     `_nested`
    strengths of one penalty, with any equalities     `_penalised`
    ridges with more terms than rows                  `_dual`
    counts of principal components                    `_principal`
    strengths of a lasso, with any bounds             `_lasso`
    sizes of subsets, and counts of PLS components    `_counted`
    inequalities, REML or a strength for each target  `_refit`

Other losses and SGD never come here, since they are always refitted.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._data.selection import positions_of
from .._kernels.float64 import Array
from .._problem.constraints import PLS, Counted, Principal, parts_of
from .._problem.penalties import Ridge
from .._problem.problem import Problem, QuadraticPenalty
from .candidates import Candidate
from .dual_cv import score_dual
from .folds import FoldMoments, Splits
from .path_cv import from_moments, score_path
from .paths import nested_coordinates, penalised_coordinates, principal_coordinates
from .scores import Scores, Shortcut, Wanted, accept_or_refit

_NO_PENALTY, _RIDGE_FORM = QuadraticPenalty((0.0,)), Ridge().form


class PathMember(NamedTuple):
    number: int  # In the scores.
    model: Candidate
    problem: Problem  # Of this model, or of one that it is beside. Only `strength` tells them apart.
    per_fold: FoldMoments

    @property
    def penalty(self) -> QuadraticPenalty:
        """A model with none, or with one of strength 0, is a plain ridge of strength 0."""
        return next((penalty for penalty in self.problem.penalties if any(penalty.strengths)), _NO_PENALTY)

    @property
    def strength(self) -> float:
        """That of its lasso, or else of its `penalty`."""
        given = self.model.penalty.strength if self.model.penalty else None
        return given if isinstance(given, float) else (self.problem.l1 or self.penalty).strengths[0]

    @property
    def form(self) -> Hashable:
        """Equal for members whose penalties differ only in strength."""
        return self.model.penalty.form if self.model.penalty and self.penalty.strength else _RIDGE_FORM


Route = Callable[[list[PathMember], Splits, Scores], None]


@dataclass
class PathGroups:
    """Models by their route, and by what else they must have in common. Add the larger designs first."""

    members: dict[tuple[Route, Hashable], list[PathMember]] = field(default_factory=dict)
    _chains: list[set[Hashable]] = field(default_factory=list)  # The smallest so far of nested designs.
    _last: list[PathMember] = field(default_factory=list)

    def add(self, member: PathMember) -> None:
        self._last = self.members.setdefault(self._group_of(member), [])
        self._last.append(member)

    def add_beside(self, member: PathMember) -> None:
        """One that differs from the last only in its strength."""
        self._last.append(member)

    def _group_of(self, member: PathMember) -> tuple[Route, Hashable]:
        (_, model, _, per_fold), penalty = member, member.penalty
        design = per_fold.solver.design
        if member.problem.has_curves or len(set(penalty.strengths)) > 1:
            return _refit, None
        if model.penalty and (l1 := member.problem.l1):
            shares = member.problem.is_centred(design.intercept) and len(set(l1.strengths)) == 1
            return (_lasso, (per_fold, model.penalty.form, model.constraint)) if shares else (_refit, None)
        if not model.constraint and per_fold.solver.dual(penalty):
            return _dual, (per_fold, member.form)
        if isinstance(counted := model.constraint, Counted) and len(design.names) > design.intercept:
            if not isinstance(counted, Principal):
                return (_refit, None) if penalty.strength else (_counted, (per_fold, counted.at(None)))
            if design.intercept and (
                not penalty.strength or (member.form == _RIDGE_FORM and not counted.standardize)
            ):
                return _principal, (per_fold, counted.standardize)
        if not model.only_equalities or not (model.has_closed_form_loo or design.intercept):
            return _refit, None
        if penalty.strength:
            return _penalised, (per_fold, member.form, model.constraint)
        if model.constraint:
            return _nested, (per_fold, model.constraint)
        keys: set[Hashable] = {(per_fold.host or per_fold, key) for key in design.keys}
        chain = next((k for k, smallest in enumerate(self._chains) if keys <= smallest), len(self._chains))
        self._chains[chain : chain + 1] = [keys]
        return _nested, chain


def _numbers(members: list[PathMember]) -> Array:
    return np.array([member.number for member in members])


def _strengths(members: list[PathMember]) -> Array:
    return np.array([member.strength for member in members])


def _refit(members: list[PathMember], splits: Splits, scores: Scores) -> None:
    for fold in splits.spelled_out().folds:
        scores.pending[fold] += [member.number for member in members]


def _dual(members: list[PathMember], splits: Splits, scores: Scores) -> None:
    """Ridges with more terms than rows. Standardised ones need each fold's own kernel."""
    dual = members[0].per_fold.solver.dual(members[0].penalty)
    assert dual
    score = partial(score_dual, strengths=_strengths(members), models=_numbers(members), scores=scores)
    if not dual.standardize:
        score(dual, splits=splits)
    for fold in splits.spelled_out().folds if dual.standardize else ():
        score(
            replace(dual, training=positions_of(fold.training(splits.rows), splits.rows)),
            splits=splits.only(fold),
        )


def _principal(members: list[PathMember], splits: Splits, scores: Scores) -> None:
    """Counts of principal components, with any plain ridge."""
    from . import term_paths

    per_fold, counts, strengths = members[0].per_fold, _counts(members), _strengths(members)
    standardize, solver = parts_of(members[0].model.constraint, Principal)[0].standardize, per_fold.solver
    scoring = _numbers(members), splits.spelled_out(), scores

    def shortcuts(wanted: Wanted) -> Iterator[Shortcut]:
        if not solver.wide:
            per_fold.read(scoring[1].proper)
        if standardize or (not strengths.any() and (solver.wide or solver.selector.finds_leading_axes())):
            method = partial(term_paths.principal_components, standardize, counts)
            yield from term_paths.shortcuts_by(method, standardize, per_fold, *scoring, wanted)
        if not standardize and wanted().any():
            own = (
                FoldMoments(solver.reduction(False)[1], splits.rows)
                if solver.reduces(Problem())
                else per_fold
            )
            yield from from_moments(
                own, partial(principal_coordinates, own.solver, counts, strengths), *scoring, wanted
            )

    accept_or_refit(shortcuts, *scoring)


def _counts(members: list[PathMember]) -> Array:
    return np.array([parts_of(member.model.constraint, Counted)[0].number for member in members])


def _counted(members: list[PathMember], splits: Splits, scores: Scores) -> None:
    """Sizes of a subset, or counts of the components of partial least squares."""
    from . import term_paths

    (_, model, _, per_fold), counts = members[0], _counts(members)
    if isinstance(model.constraint, PLS):
        method = partial(
            term_paths.pls, per_fold.solver.selector, standardize := model.constraint.standardize, counts
        )
    else:
        method, standardize = partial(term_paths.subsets, per_fold.solver.design.groups, counts), False
    scoring = _numbers(members), splits.spelled_out(), scores
    accept_or_refit(partial(term_paths.shortcuts_by, method, standardize, per_fold, *scoring), *scoring)


def _lasso(members: list[PathMember], splits: Splits, scores: Scores) -> None:
    """Strengths of one lasso or elastic net, within the same bounds."""
    from . import term_paths

    _, _, problem, per_fold = members[0]
    assert problem.l1
    method, scoring = (
        partial(term_paths.lassos, problem, _strengths(members)),
        (_numbers(members), splits.spelled_out(), scores),
    )
    accept_or_refit(
        partial(term_paths.shortcuts_by, method, problem.l1.standardize, per_fold, *scoring), *scoring
    )


def _penalised(members: list[PathMember], splits: Splits, scores: Scores) -> None:
    """Strengths of one penalty, under the same equalities."""
    _, model, problem, per_fold = members[0]
    attempts = partial(
        penalised_coordinates, per_fold.solver, members[0].penalty, problem, _strengths(members)
    )
    score_path(
        per_fold,
        attempts,
        _numbers(members),
        splits if model.has_closed_form_loo else splits.spelled_out(),
        scores,
    )


def _nested(members: list[PathMember], splits: Splits, scores: Scores) -> None:
    """Designs that each hold the next, with the terms that most of them share put first."""
    _, _, problem, per_fold = members[0]
    designs = [set(member.per_fold.solver.design.keys) for member in members]
    order = np.argsort(
        [-sum(key in keys for keys in designs) for key in per_fold.solver.design.keys], kind="stable"
    )
    attempts = partial(nested_coordinates, per_fold.solver, problem, order, np.array(list(map(len, designs))))
    score_path(per_fold, attempts, _numbers(members), splits, scores)
