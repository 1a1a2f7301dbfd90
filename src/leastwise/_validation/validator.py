"""Any models on any folds: group them into lines that have shortcuts, and refit whatever is left."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from .._controls.constraints import Linear, Principal
from .._controls.penalties import Ridge, Smooth
from .._design.curvature import curved_variables
from .._design.design import Design, learn_design
from .._design.variable import Survey, Variable
from .._errors import InputError
from .._model.candidates import Candidate, Terms
from .._model.curve import Curve
from .._model.task import Task
from .._numerics.double_double import rounded
from .._numerics.jit import Array
from .._solvers.solution import Solution
from .._solvers.solver import Solver
from .._sources.source import Rows
from .folds import WHOLE, Fold
from .lines import nested_frames, principal_frames, strength_frames
from .plan import Plan
from .shortcut import run_line
from .study import Study
from .tally import FLOOR, Held, Tally, residuals_of, weights_of
from .wide import run_wide


def _is_linear(model: Candidate) -> bool:
    """Whether its constraint, if any, is the same equalities in every fold."""
    return not model.constraint or all(isinstance(part, Linear) for part in model.constraint.parts)


def has_leverages(model: Candidate) -> bool:
    """Whether leave-one-out has a closed form."""
    return _is_linear(model) and not (isinstance(model.penalty, Ridge) and model.penalty.standardize)


@dataclass
class Validator:
    """It keeps its passes, so that a search can ask about more models."""

    task: Task  # Of the usable rows. Only its rows and targets count.
    intercept: bool
    survey: Survey
    plan: Plan
    _surveys: dict[Fold, Survey] = field(default_factory=dict)
    _designs: dict[tuple[Fold, Terms], Design] = field(default_factory=dict)
    _studies: dict[Design, Study] = field(default_factory=dict)
    _hosts: dict[Fold, list[Study]] = field(default_factory=lambda: defaultdict(list))

    def design(self, terms: Terms, fold: Fold = WHOLE) -> Design:
        """As a fold's training rows alone would have it, but for knowing every category's levels."""
        if (fold, terms) not in self._designs:
            if fold is not WHOLE and fold not in self._surveys:
                source = self.task.source.take(fold.training(self.plan.rows))
                self._surveys[fold] = Survey(source, categories=self.survey.categories)
            survey, listed = self._surveys.get(fold, self.survey), None if terms is None else list(terms)
            self._designs[fold, terms] = learn_design(survey, listed, self.intercept)
        return self._designs[fold, terms]

    def study(self, terms: Terms, fold: Fold = WHOLE) -> Study:
        """All the rows under a fold's design. Ask for larger designs first, and the smaller share their pass."""
        design = self.design(terms, fold)
        if design not in self._studies:
            solver = replace(self.task, design=design).solver()
            found = ((host, host.places_of(solver)) for host in self._hosts[fold])
            host, columns = next(((host, places) for host, places in found if places is not None), (None, None))
            self._studies[design] = Study(solver, self.plan.rows, host, columns)
            self._hosts[fold] += [] if host else [self._studies[design]]
        return self._studies[design]

    def solve(self, model: Candidate) -> Solution:
        return self.solver(model).solve(model.penalty, model.constraint)

    def solver(self, model: Candidate) -> Solver:
        """On all the rows."""
        study = self.study(model.terms)
        if not study.solver.wide:
            study.read(self.plan.proper if _is_linear(model) or isinstance(model.constraint, Principal) else [])
        return study.solver

    @cached_property
    def _sample_of_y(self) -> Array:
        return rounded(self.task.block(self.task.source.sample, False).targets)

    def negligible_losses(self) -> Array:
        """Smaller differences are rounding. For each target, and then their mean."""
        losses = (FLOOR * self._sample_of_y.std(axis=1)) ** 2
        return np.append(losses, losses.mean())

    def tally(self, models: Sequence[Candidate], keep_residuals: bool = False) -> Tally:
        targets, by_row = len(self.task.responses), self.plan.singles is not None or len(self.plan.proper) == 1
        unit = float(np.ldexp(1.0, np.frexp(np.nan_to_num(abs(self._sample_of_y).max()))[1]))
        tally = Tally(len(models), targets, unit, by_row, keep_residuals)
        by_ranges = defaultdict(dict)
        for number, model in enumerate(models):
            with _failing(tally, WHOLE, number):
                design = self.design(model.terms)
                curved = curved_variables(design) if isinstance(model.penalty, Smooth) else []
                by_ranges[frozenset(design.ranged + curved)][number] = model
        for variables, members in by_ranges.items():
            # A fold that lacks an end of such a variable has a design of its own.
            shared, others = self.plan.apart([mark for variable in variables for mark in self._ends(variable)])
            self._shortcuts(members, WHOLE, shared, tally)
            for fold in others:
                self._shortcuts(members, fold, self.plan.only(fold), tally)
        for fold, numbers in sorted(tally.pending.items(), key=lambda item: item[0] is not WHOLE):
            self._refit(fold, {number: models[number] for number in numbers}, tally)
        return tally

    def _ends(self, variable: Variable) -> Array:
        """Which rows lie at the low end of its range, and which at the high end."""

        def marks(rows: Rows) -> list[Array]:
            return [np.equal.outer([variable.low, variable.high], rounded(variable.values(rows.x, False)))]

        return np.hstack(self.task.source.reduce(marks, held=2))

    def _shortcuts(self, models: dict[int, Candidate], fold: Fold, plan: Plan, tally: Tally) -> None:
        """With the designs of `fold`."""
        sizes = {}
        for number, model in models.items():
            with _failing(tally, fold, number):
                sizes[number] = len(self.design(model.terms, fold).names)
        lines: dict[Hashable, dict[int, Candidate]] = defaultdict(dict)
        chains: list[set[Hashable]] = []
        for number in sorted(sizes, key=lambda number: -sizes[number]):
            with _failing(tally, fold, number):
                model = models[number]
                lines[self._line_of(model, self.study(model.terms, fold), chains)][number] = model
        for key, members in lines.items():
            with _failing(tally, fold, *members):
                self._run(key, members, fold, plan, tally)

    def _line_of(self, model: Candidate, study: Study, chains: list[set[Hashable]]) -> Hashable:
        """A kind of shortcut, and what the models that share one have in common."""
        solver, penalty, constraint = study.solver, model.penalty, model.constraint
        if penalty:
            solver.check(penalty)
        strengths = penalty.strengths(solver.targets) if penalty else np.zeros(1)
        if np.ptp(strengths):
            return "refit",
        if not constraint and solver.dual(penalty if strengths[0] else Ridge()):
            return "wide", study, (penalty if strengths[0] and penalty else Ridge()).form
        if isinstance(constraint, Principal) and not strengths[0] and solver.design.intercept:
            solver.components(constraint)
            return ("principal", study) if len(solver.design.names) > 1 else ("refit",)
        if not _is_linear(model) or not (has_leverages(model) or solver.design.intercept):
            return "refit",
        if penalty and strengths[0]:
            return "strengths", study, penalty.form, constraint
        if constraint:
            return "nested", study, constraint
        # Larger designs come first, so each chain is known by its smallest so far.
        keys = {(study.host or study, key) for key in solver.design.keys}
        chain = next((k for k, smallest in enumerate(chains) if keys <= smallest), len(chains))
        chains[chain : chain + 1] = [keys]
        return "nested", chain

    def _run(self, key: Hashable, members: dict[int, Candidate], fold: Fold, plan: Plan, tally: Tally) -> None:
        kind, numbers, models = key[0], np.array(list(members)), list(members.values())
        penalty, constraint, study = models[0].penalty, models[0].constraint, self.study(models[0].terms, fold)
        solver = study.solver
        strengths = np.array([m.penalty.strengths(solver.targets)[0] if m.penalty else 0 for m in models])
        if kind == "wide":
            dual = solver.dual(penalty if strengths[0] else Ridge())
            assert dual
            for part in [plan.only(f) for f in plan.spelled_out().folds] if dual.standardize else [plan]:
                own = replace(dual, training=part.folds[0].training(plan.rows)) if dual.standardize else dual
                run_wide(own, strengths, numbers, part, tally)
            return
        plan = plan if has_leverages(models[0]) or kind == "nested" else plan.spelled_out()
        if kind == "refit":
            for each in plan.spelled_out().folds:
                tally.pending[each] += members
            return
        if kind == "principal":
            study = Study(solver.rotation[1], plan.rows) if solver.rotates(None, None) else study
            frames = partial(principal_frames, study.solver, np.array([m.constraint.components for m in models]))
        elif kind == "strengths":
            frames = partial(strength_frames, solver, penalty, constraint, strengths)
        else:
            held = [set(self.design(model.terms, fold).keys) for model in models]
            order = np.argsort([-sum(key in keys for keys in held) for key in solver.design.keys], kind="stable")
            frames = partial(nested_frames, solver, constraint, order, np.array(list(map(len, held))))
        study.read(plan.proper)
        run_line(study, frames, numbers, plan, tally)

    def _refit(self, fold: Fold, models: dict[int, Candidate], tally: Tally) -> None:
        source, solvers = self.task.source, {}
        for number, model in models.items():
            if number in tally.failures:
                continue
            with _failing(tally, fold, number):
                task = replace(self.task, design=self.design(model.terms, fold))
                if fold is WHOLE:
                    solution = self.solve(model)
                    tally.effective_df[number] = solution.control.effective_df.mean() if solution.control else solution.rank
                else:
                    if model.terms not in solvers:
                        solvers[model.terms] = replace(task, source=source.take(fold.training(source.count))).solver()
                    solution = solvers[model.terms].solve(model.penalty, model.constraint)
                held = _held_out(replace(task, source=source.take(fold.test)), solution, tally)
                tally.add_rows(fold, np.array([number]), held, source.count)
                if fold is not WHOLE and held.marked:
                    tally.open_rows[number] += fold.positions(source.count)[[row for row, _ in held.marked]].tolist()


def _held_out(task: Task, solution: Solution, tally: Tally) -> Held:
    """The rows that it marks are those whose prediction the training rows leave open."""
    scaling, null_space = solution.scaling, solution.null_space
    curve = Curve(task.design, scaling, solution.estimate.working, null_space)

    def of_rows(rows: Rows) -> Held:
        block = task.block(rows, True)
        residuals = residuals_of(block, scaling, curve.working - scaling.origin) * tally.units(scaling)
        left_open = curve.left_open(block.columns, null_space).nonzero()[0] if null_space else ()
        return Held.of(residuals, weights_of(block), tally.keep, [(row, residuals[..., row]) for row in left_open])

    return task.source.reduce(of_rows, scaling.terms, 2 * task.design.width)


@contextmanager
def _failing(tally: Tally, fold: Fold, *numbers: int) -> Iterator[None]:
    """A model that cannot be fitted does not stop the others."""
    try:
        yield
    except InputError as error:
        for number in numbers:
            tally.failures.setdefault(number, f"{'In one fold: ' * (fold is not WHOLE)}{error}")
