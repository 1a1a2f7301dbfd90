"""Any models on any folds: group them into lines that have shortcuts, and refit whatever is left.

Which shortcut suits each model, and which models can share one.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from .._data.dataset import Rows
from .._data.engine import progress
from .._data.selection import positions_of, size_of
from .._design.curvature import curved_variables
from .._design.design import Design, Recipe, learn_design
from .._design.variables import Survey, Variable
from .._errors import InputError
from .._inference.predictor import Curve
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .._kernels.functions import written_out
from .._kernels.threads import kept_threads
from .._problem.constraints import Linear, Principal, parts_of
from .._problem.moments import Block, scale_for, weights_of
from .._problem.penalties import Penalty, Ridge, Smooth
from .._solvers.direct import Solver
from .._solvers.frame import Task
from .._solvers.problem import components_of
from .._solvers.solution import Solution
from .candidates import Candidate
from .dual_cv import run_wide
from .folds import WHOLE, Fold, Plan, Study, apart
from .path_cv import run_line
from .paths import nested_frames, principal_frames, strength_frames
from .scores import SHARE_OF_SPREAD, Held, Tally, residuals_of
from .search import strength_grid, strength_range

_SPARE_REFITS = 2


@dataclass
class Validator:
    """It keeps its passes, so that a search can ask about more models."""

    task: Task  # Of the usable rows. Only its rows and targets count.
    survey: Survey
    plan: Plan
    _surveys: dict[Fold, Survey] = field(default_factory=dict)
    _designs: dict[tuple[Fold, Recipe], Design] = field(default_factory=dict)
    _studies: dict[Design, Study] = field(default_factory=dict)
    _tasks: dict[Recipe, Task] = field(default_factory=dict)
    _hosts: dict[Fold, list[Study]] = field(default_factory=lambda: defaultdict(list))

    def design(self, recipe: Recipe, fold: Fold = WHOLE) -> Design:
        """As a fold's training rows alone would have it, but for the levels and perhaps the quantiles."""
        if (fold, recipe) not in self._designs:
            if fold is not WHOLE:
                self.design(recipe)  # It surveys what the folds share.
            if fold is not WHOLE and fold not in self._surveys:
                source = self.task.source.take(fold.training(self.plan.rows))
                shared = None if self._places_own_knots(fold) else self.survey
                self._surveys[fold] = Survey(source, {}, self.survey.categories, True, shared)
            self._designs[fold, recipe] = learn_design(self._surveys.get(fold, self.survey), recipe)
        return self._designs[fold, recipe]

    def _places_own_knots(self, fold: Fold) -> bool:
        """Knots see no y, so folds share them. But a fold that holds out a stretch may be a forecast."""
        stretch = fold.train is not None or (
            isinstance(fold.test, slice) and size_of(fold.test, self.plan.rows) > 1
        )
        return stretch and any(own is not None for own in self.survey.spacings.values())

    def study(self, recipe: Recipe, fold: Fold = WHOLE) -> Study:
        """All the rows under a fold's design. Smaller designs share the pass of larger ones before them."""
        design = self.design(recipe, fold)
        if design not in self._studies:
            solver = replace(self.task, design=design).solver
            found = ((host, host.places_of(solver)) for host in self._hosts[fold])
            host, columns = next(
                ((host, places) for host, places in found if places is not None), (None, None)
            )
            self._studies[design] = Study(solver, self.plan.rows, host, columns)
            self._hosts[fold] += [] if host else [self._studies[design]]
        return self._studies[design]

    def solve(self, model: Candidate) -> Solution:
        """On all the rows."""
        solver = self.task_of(model.recipe) if self.task.iterates else self.solver(model)
        return solver.solve(model.penalty, model.constraint)

    def grid(self, model: Candidate) -> Array:
        """The strengths to start a search from. They are few if each needs its own iteration."""
        assert model.penalty
        task = self.task_of(model.recipe)
        ends = np.array(
            task.descender.strength_range(model.penalty)
            if task.sgd
            else strength_range(self.solver(model), model.penalty)
        )
        if task.loss:
            # A strength competes with the weights that the loss gives.
            spread = float(self._sizes_of_y[2].mean()) or 1
            ends *= task.loss.linearised(np.array([-spread, spread]), spread)[1].mean() or 1
        return strength_grid(ends[0], ends[1], coarse=task.iterates)

    def task_of(self, recipe: Recipe) -> Task:
        if recipe not in self._tasks:
            self._tasks[recipe] = replace(self.task, design=self.design(recipe))
        return self._tasks[recipe]

    def solver(self, model: Candidate) -> Solver:
        """On all the rows."""
        study = self.study(model.recipe)
        if not study.solver.wide:
            study.read(
                self.plan.proper if is_linear(model) or isinstance(model.constraint, Principal) else []
            )
        return study.solver

    @cached_property
    def _sizes_of_y(self) -> Array:
        """In a sample of each target: the largest size, the standard deviation and the median deviation."""

        def sizes(block: Block) -> Array:
            y = rounded(block.targets)
            deviations = abs(y - np.median(y, axis=1, keepdims=True))
            return np.array([abs(y).max(axis=1), y.std(axis=1), np.median(deviations, axis=1)])

        return self.task.probe(sizes)

    def negligible_losses(self) -> Array:
        """Smaller differences are rounding. For each target, and then their mean."""
        (_, deviation, robust), loss = SHARE_OF_SPREAD * self._sizes_of_y, self.task.loss
        losses = loss.scores(robust) - loss.scores(0 * robust) if loss else deviation**2
        return np.append(losses, losses.mean())

    @kept_threads()
    def tally(
        self, models: Sequence[Candidate], keep_residuals: bool = False, optional: Container[Candidate] = ()
    ) -> Tally:
        """`optional` models are skipped if they need many more refits than the others of them."""
        plan, source = self.plan, self.task.source
        by_row = bool(plan.singles) or len(plan.proper) == 1
        unit = float(1 / scale_for(np.nan_to_num(self._sizes_of_y[0].max())))
        tally = Tally(
            len(models),
            len(self.task.responses),
            unit,
            by_row,
            keep_residuals,
            self.task.row_loss,
            plan.repeats,
        )
        if self.task.iterates:
            tally.pending |= {fold: list(range(len(models))) for fold in self.plan.spelled_out().folds}
        else:
            self._share(models, tally)
        if tally.open_positions:
            place = source.block().x.place  # Only a wide problem has these, and it is one block.
            tally.open_rows |= {
                number: list(map(place, rows)) for number, rows in tally.open_positions.items()
            }
        costs = Counter(number for numbers in tally.pending.values() for number in numbers)
        spare = [
            number
            for number, model in enumerate(models)
            if model in optional and number not in tally.failures
        ]
        allowance = _SPARE_REFITS + 2 * min((costs[number] for number in spare), default=0)
        tally.failures |= {number: "It was skipped." for number in spare if costs[number] > allowance}
        refits = sorted(tally.pending.items(), key=lambda item: item[0] is not WHOLE)
        with progress("Refitting", "folds", len(refits)) as advance:
            for fold, numbers in refits:
                self._refit(fold, {number: models[number] for number in numbers}, tally)
                advance("")
        return tally

    def _share(self, models: Sequence[Candidate], tally: Tally) -> None:
        """Take what shortcuts there are."""
        by_ranges: dict[frozenset[Variable], dict[int, Candidate]] = defaultdict(dict)
        for number, model in enumerate(models):
            with _failing(tally, WHOLE, number):
                design = self.design(model.recipe)
                curved = (
                    curved_variables(design, model.penalty.on) if isinstance(model.penalty, Smooth) else []
                )
                by_ranges[frozenset(design.ranged + curved)][number] = model
        for variables, members in by_ranges.items():
            shared, others = apart(self.plan, self.task.source, variables)
            shared, more = shared.without(
                list(filter(self._places_own_knots, shared.proper)) * bool(variables), []
            )
            self._shortcuts(members, WHOLE, shared, tally)
            for fold in others + more:
                self._shortcuts(members, fold, self.plan.only(fold), tally)

    def _shortcuts(self, models: dict[int, Candidate], fold: Fold, plan: Plan, tally: Tally) -> None:
        """With the designs of `fold`."""
        sizes = {}
        for number, model in models.items():
            with _failing(tally, fold, number):
                sizes[number] = len(self.design(model.recipe, fold).names)
        lines = Lines()
        for number in sorted(sizes, key=lambda number: -sizes[number]):
            with _failing(tally, fold, number):
                lines.add(number, models[number], self.study(models[number].recipe, fold))
        for (route, _), line in lines.members.items():
            with _failing(tally, fold, *(entry.number for entry in line)):
                route(line, plan, tally)

    def _refit(self, fold: Fold, models: dict[int, Candidate], tally: Tally) -> None:
        source = self.task.source

        @cache
        def training(design: Design) -> Task:
            return replace(self.task, design=design, source=source.take(fold.training(source.count)))

        for number, model in models.items():
            if number in tally.failures:
                continue
            with _failing(tally, fold, number):
                design = self.design(model.recipe, fold)
                solution = (
                    self.solve(model)
                    if fold is WHOLE
                    else training(design).solve(model.penalty, model.constraint)
                )
                tally.shortfalls.update((number, run.shortfall) for run in solution.runs if run.shortfall)
                held = _held_out(
                    replace(self.task, design=design, source=source.take(fold.test)), solution, tally
                )
                tally.add_rows(fold, np.array([number]), held, source.count)
                if fold is WHOLE:
                    control = solution.control
                    tally.effective_df[number] = control.effective_df.mean() if control else solution.rank
                else:
                    tally.open_rows[number] += [place for _, place in held.marked]


def _held_out(task: Task, solution: Solution, tally: Tally) -> Held:
    """It marks, with their places, the rows whose prediction the training rows leave open."""
    scaling, null_space = solution.scaling, solution.null_space
    curve = Curve(task.design, scaling, solution.estimate.working, null_space)

    def of_rows(rows: Rows) -> Held:
        block = task.block(rows, True)
        residuals = residuals_of(block, scaling, curve.working - scaling.origin) * tally.units(scaling)
        left_open = curve.left_open(written_out(block.columns), null_space) if null_space else np.empty(0)
        marked = [(row, rows.x.place(row)) for row in np.flatnonzero(left_open).tolist()]
        return tally.held(residuals, weights_of(block), marked)

    return task.source.reduce(of_rows, task.source.width, 2 * task.width)


@contextmanager
def _failing(tally: Tally, fold: Fold, *numbers: int) -> Iterator[None]:
    """A model that cannot be fitted does not stop the others."""
    try:
        yield
    except InputError as error:
        for number in numbers:
            tally.failures.setdefault(number, f"{'In one fold: ' * (fold is not WHOLE)}{error}")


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
