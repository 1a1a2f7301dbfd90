"""Which shortcut suits each model, and which models can share one."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._controls.constraints import Linear, Principal, parts_of
from .._controls.penalties import Penalty, Ridge
from .._model.candidates import Candidate
from .._numerics.jit import Array
from .._solvers.demands import components_of
from .._sources.selection import positions_of
from .frames import nested_frames, principal_frames, strength_frames
from .plan import Plan
from .shortcut import run_line
from .study import Study
from .tally import Tally
from .wide import run_wide


def is_linear(model: Candidate) -> bool:
    """Whether its constraint, if any, is the same equalities in every fold."""
    return not model.constraint or all(isinstance(part, Linear) for part in model.constraint.parts)


def has_leverages(model: Candidate) -> bool:
    """Whether leave-one-out has a closed form."""
    return is_linear(model) and not (isinstance(model.penalty, Ridge) and model.penalty.standardize)


class Entry(NamedTuple):
    number: int  # In the tally.
    model: Candidate
    study: Study
    strength: float

    @property
    def penalty(self) -> Penalty:
        return self.model.penalty if self.strength and self.model.penalty else _PLAIN


_PLAIN = Ridge()

Route = Callable[[list[Entry], Plan, Tally], None]


@dataclass
class Lines:
    """Models by their route and what else they must have in common. Add the larger designs first."""

    members: dict[tuple[Route, Hashable], list[Entry]] = field(default_factory=dict)
    _chains: list[set[Hashable]] = field(default_factory=list)  # The smallest so far of nested designs.

    def add(self, number: int, model: Candidate, study: Study) -> None:
        if model.penalty:
            study.solver.check(model.penalty)
        strengths = model.penalty.strengths(study.solver.targets) if model.penalty else (0.0,)
        entry = Entry(number, model, study, strengths[0])
        line = self._line_of(entry) if len(set(strengths)) == 1 else (_refit, None)
        self.members.setdefault(line, []).append(entry)

    def _line_of(self, entry: Entry) -> tuple[Route, Hashable]:
        (_, model, study, strength), solver = entry, entry.study.solver
        if not model.constraint and solver.row_space(entry.penalty):
            return _wide, (study, entry.penalty.form)
        if isinstance(model.constraint, Principal) and entry.penalty.form == _PLAIN.form:
            components_of(model.constraint, solver.design)
            has_components = solver.design.intercept and len(solver.design.names) > 1
            return _principal if has_components else _refit, study
        if not is_linear(model) or not (has_leverages(model) or solver.design.intercept):
            return _refit, None
        if strength:
            return _strengths, (study, entry.penalty.form, model.constraint)
        if model.constraint:
            return _nested, (study, model.constraint)
        keys: set[Hashable] = {(study.host or study, key) for key in solver.design.keys}
        chain = next((k for k, smallest in enumerate(self._chains) if keys <= smallest), len(self._chains))
        self._chains[chain : chain + 1] = [keys]
        return _nested, chain


def _numbers(line: list[Entry]) -> Array:
    return np.array([entry.number for entry in line])


def _strengths_of(line: list[Entry]) -> Array:
    return np.array([entry.strength for entry in line])


def _refit(line: list[Entry], plan: Plan, tally: Tally) -> None:
    for fold in plan.spelled_out().folds:
        tally.pending[fold] += [entry.number for entry in line]


def _wide(line: list[Entry], plan: Plan, tally: Tally) -> None:
    space = line[0].study.solver.row_space(line[0].penalty)
    assert space
    run = partial(run_wide, strengths=_strengths_of(line), models=_numbers(line), tally=tally)
    if space.standardize:
        for fold in plan.spelled_out().folds:
            run(
                replace(space, training=positions_of(fold.training(plan.rows), plan.rows)),
                plan=plan.only(fold),
            )
    else:
        run(space, plan=plan)


def _principal(line: list[Entry], plan: Plan, tally: Tally) -> None:
    study = line[0].study
    if study.solver.rotates(None, None):
        study = Study(study.solver.rotation[1], plan.rows)
    counts = np.array([parts_of(entry.model.constraint, Principal)[0].components for entry in line])
    frames = partial(principal_frames, study.solver, counts, _strengths_of(line))
    run_line(study, frames, _numbers(line), plan.spelled_out(), tally)


def _strengths(line: list[Entry], plan: Plan, tally: Tally) -> None:
    _, model, study, _ = line[0]
    frames = partial(strength_frames, study.solver, line[0].penalty, model.constraint, _strengths_of(line))
    run_line(study, frames, _numbers(line), plan if has_leverages(model) else plan.spelled_out(), tally)


def _nested(line: list[Entry], plan: Plan, tally: Tally) -> None:
    _, model, study, _ = line[0]
    held = [set(entry.study.solver.design.keys) for entry in line]
    order = np.argsort(
        [-sum(key in keys for keys in held) for key in study.solver.design.keys], kind="stable"
    )
    frames = partial(nested_frames, study.solver, model.constraint, order, np.array(list(map(len, held))))
    run_line(study, frames, _numbers(line), plan, tally)
