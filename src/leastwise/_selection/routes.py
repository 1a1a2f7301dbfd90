"""Which shortcut suits each model, and which models lie on one path and so can share it.

    nested designs, or one design with equalities     `_nested`
    strengths of one penalty, with any equalities     `_penalised`
    ridges with more terms than rows                  `_dual`
    counts of principal components                    `_principal`
    inequalities, REML or a strength for each target  `_refit`

Other losses and SGD never come here, since they are always refitted.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._data.selection import positions_of
from .._kernels.float64 import Array
from .._problem.constraints import Principal, parts_of
from .._problem.penalties import Ridge
from .._problem.problem import Problem, QuadraticPenalty
from .candidates import Candidate
from .dual_cv import score_dual
from .folds import FoldMoments, Splits
from .path_cv import score_path
from .paths import nested_coordinates, penalised_coordinates, principal_coordinates
from .scores import Scores

_NO_PENALTY, _RIDGE_FORM = QuadraticPenalty((0.0,)), Ridge().form


class PathMember(NamedTuple):
    number: int  # In the scores.
    model: Candidate
    problem: Problem
    per_fold: FoldMoments

    @property
    def penalty(self) -> QuadraticPenalty:
        """A model with none, or with one of strength 0, is a plain ridge of strength 0."""
        return next((penalty for penalty in self.problem.penalties if any(penalty.strengths)), _NO_PENALTY)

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

    def add(self, member: PathMember) -> None:
        self.members.setdefault(self._group_of(member), []).append(member)

    def _group_of(self, member: PathMember) -> tuple[Route, Hashable]:
        (_, model, _, per_fold), penalty = member, member.penalty
        design = per_fold.solver.design
        if member.problem.has_curves or len(set(penalty.strengths)) > 1:
            return _refit, None
        if not model.constraint and per_fold.solver.dual(penalty):
            return _dual, (per_fold, member.form)
        if isinstance(model.constraint, Principal) and member.form == _RIDGE_FORM:
            return _principal if design.intercept and len(design.names) > 1 else _refit, per_fold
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
    return np.array([member.penalty.strength for member in members])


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
    per_fold = members[0].per_fold
    if per_fold.solver.reduces(Problem()):
        per_fold = FoldMoments(per_fold.solver.reduction[1], splits.rows)
    counts = np.array([parts_of(member.model.constraint, Principal)[0].components for member in members])
    attempts = partial(principal_coordinates, per_fold.solver, counts, _strengths(members))
    score_path(per_fold, attempts, _numbers(members), splits.spelled_out(), scores)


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
