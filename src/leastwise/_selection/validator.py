"""Any models on any folds: group them into paths that have shortcuts, and refit whatever is left."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np

from .._data.dataset import Dataset, Rows
from .._data.engine import progress
from .._data.selection import size_of
from .._design.design import Design, ProductDesign, learn_design
from .._design.formula import TermList
from .._design.variables import Variable, VariableStats
from .._errors import InputError
from .._inference.joint import joined, with_parts
from .._inference.model import FittedModel
from .._inference.predictor import LinearPredictor
from .._kernels.dense import scale_for
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .._kernels.threads import kept_threads
from .._nonlinear.fitting import fit_unknowns
from .._nonlinear.separable import Separable
from .._problem.absorption import Absorption
from .._problem.constraints import Counted
from .._problem.frame import ModelFrame, Response, naming_bad_values
from .._problem.moments import weights_of, written_out
from .._problem.penalties import ElasticNet
from .._problem.problem import L1Penalty, Problem, QuadraticPenalty
from .._solvers.direct import DirectSolver
from .._solvers.dispatch import Estimator
from .._solvers.solution import Solution, Solver
from .candidates import Candidate
from .folds import WHOLE, Fold, FoldMoments, Splits, without_short_folds
from .lone_levels import score_lone_levels, waiting_rows
from .routes import PathGroups, PathMember
from .schemes import Scheme
from .scores import SHARE_OF_SPREAD, HeldOutSums, Scores

_SPARE_REFITS = 2


class CrossValidator:
    """It scores candidate models on the folds of one dataset, and fits them to all its rows.

    It keeps its designs, passes and fits, so that a search can ask about more models.
    """

    def __init__(
        self,
        dataset: Dataset,
        response: Response,
        estimator: Estimator,
        scheme: Scheme | None,
        stats: VariableStats | None = None,
    ) -> None:
        """Of the `estimator`, only the loss and the solver count. With no scheme, there are no folds.

        Designs are learned from the `stats`, or else from these rows.
        """
        self.given, self.dataset, self.estimator, self.scheme = (
            dataset,
            dataset.only_usable(),
            estimator,
            scheme,
        )
        if not self.dataset.count:
            raise dataset.why_empty()
        self.splits = scheme.splits(self.dataset) if scheme else Splits(self.dataset.count, [WHOLE])
        self.response = response.scaled_for(self.dataset)
        estimator.check_place(dataset)
        self._stats = {WHOLE: stats or VariableStats(self.dataset)}
        self._designs: dict[tuple[Fold, TermList], Design] = {}
        self._per_fold: dict[tuple[Design, bool], FoldMoments] = {}
        self._hosts: dict[Fold, list[FoldMoments]] = defaultdict(list)
        self._iterative: dict[tuple[Design, bool], Solver] = {}
        self._absorptions: dict[tuple[Fold, Design], Absorption | None] = {}
        self._fits: dict[Candidate, FittedModel] = {}
        self._searches: dict[tuple[Fold, TermList, Estimator], FittedModel] = {}

    # Models on all the rows

    def design(self, term_list: TermList, fold: Fold = WHOLE) -> Design:
        """As a fold's training rows alone would have it, but for the levels and perhaps the quantiles."""
        if term_list.unknown:  # For the size of the model, and the scale of its penalty.
            term_list = term_list.at(self._searched(Candidate(term_list=term_list), fold).unknown)
        if (fold, term_list) not in self._designs:
            if fold is not WHOLE:
                self.design(term_list)  # It learns what the folds share.
            self._designs[fold, term_list] = learn_design(self._stats_of(fold), term_list)
        return self._designs[fold, term_list]

    def _stats_of(self, fold: Fold) -> VariableStats:
        if fold not in self._stats:
            training, whole = self.dataset.take(fold.training(self.splits.rows)), self._stats[WHOLE]
            shared = None if self._places_own_knots(fold) else whole
            self._stats[fold] = VariableStats(training, {}, whole.categories, True, shared)
        return self._stats[fold]

    def _searched(self, model: Candidate, fold: Fold) -> FittedModel:
        """A model with unknowns, fitted to a fold's training rows."""
        if (key := (fold, model.term_list, self._estimator(model))) not in self._searches:
            separable = Separable(model.term_list, stats := self._stats_of(fold))
            frame = ModelFrame(
                self.given if fold is WHOLE else stats.dataset, separable.design, self.response
            )
            fits = [fit for fit, _ in fit_unknowns(separable, [frame], self._estimator(model))]
            self._searches[key] = joined(fits, fits[0].rows, fits[0].rows_dropped)
        return self._searches[key]

    def frame(self, model: Candidate) -> ModelFrame:
        """With the rows as they were given, the unusable ones included."""
        design = self.fit(model).design if model.term_list.unknown else self.design(model.term_list)
        return self._frame(self.given, design, model)

    def solver(self, model: Candidate) -> Solver:
        if not self.estimator.iterates:
            return self.direct_solver(model)
        frame = self._frame(self.dataset, self.design(model.term_list), model)
        if (key := (frame.design, frame.screened)) not in self._iterative:
            self._iterative[key] = self.estimator.solver(frame)
        return self._iterative[key]

    def direct_solver(self, model: Candidate) -> DirectSolver:
        """Its first pass is that which gives the folds their moments."""
        per_fold = self._fold_moments(model)
        if not per_fold.solver.wide:
            selects = isinstance(model.constraint, Counted) or (model.penalty and model.penalty.selects)
            by_moments = (model.only_equalities or selects) and not model.term_list.absorbed
            per_fold.read(self.splits.proper if by_moments else [])
        return per_fold.solver

    def fit(self, model: Candidate) -> FittedModel:
        """The model fitted to all the rows, with the textbook errors."""
        if model.term_list.unknown:
            return self._searched(model, WHOLE)
        if model not in self._fits:
            solution = self._solve(model)
            found = FittedModel.of(frame := self.frame(model), self._estimator(model), solution)
            self._fits[model] = with_parts(found, solution, frame.absorption)
        return self._fits[model]

    def path(self, model: Candidate, strengths: Array) -> list[FittedModel]:
        """The same at each of these strengths of its penalty."""
        if model.term_list.unknown:
            return [self.fit(model.at(strength)) for strength in strengths]
        frame, problem = self.frame(model), self._problem(model.at(1))
        solutions = zip(strengths, self.solver(model).path(problem, strengths.tolist()), strict=True)
        return [
            with_parts(FittedModel.of(frame, self._estimator(model.at(s)), one), one, frame.absorption)
            for s, one in solutions
        ]

    def strength_range(self, model: Candidate) -> Array:
        """Where the model's penalty begins to matter, and where it leaves nothing."""
        assert model.penalty
        unit, design = model.penalty.at(1), self.design(model.term_list)
        if self.estimator.sgd:
            self._estimator(model).check_for_sgd()
        if not isinstance(unit, ElasticNet):
            penalty = QuadraticPenalty.of(unit, design, 1)
        elif (l1 := L1Penalty.of(unit, design, 1)).mix == 0:
            (penalty,) = l1.ridge(design.intercept)
        if unit.selects:
            ends = np.array(self.direct_solver(model).selector.strength_range(l1))
        else:
            ends = np.array(
                (self.solver if self.estimator.sgd else self.direct_solver)(model).strength_range(penalty)
            )
        if loss := self.estimator.loss:
            # A strength competes with the weights that the loss gives.
            spread = float(self._sizes_of_y[2].mean()) or 1
            ends *= loss.linearised(np.array([-spread, spread]), spread)[1].mean() or 1
        return ends

    def deviations(self, model: Candidate) -> Array | None:
        """The standard deviations of its terms. SGD keeps its own."""
        if self.estimator.sgd:
            return None
        solver = self.direct_solver(model)
        return solver.selector.row_terms.deviations if solver.wide else solver.statistics.deviations[0]

    def naming_bad_values(self) -> AbstractContextManager[None]:
        return naming_bad_values(self.dataset, self.response)

    def negligible_losses(self) -> Array:
        """For each target, the differences in loss that are only rounding."""
        (_, deviation, robust), loss = SHARE_OF_SPREAD * self._sizes_of_y, self.estimator.loss
        return loss.scores(robust) - loss.scores(0 * robust) if loss else deviation**2

    @cached_property
    def _sizes_of_y(self) -> Array:
        """In a sample of each target: the largest size, the standard deviation and the median deviation."""

        def sizes(rows: Rows) -> Array:
            y = rounded(self.response.values(rows))
            deviations = abs(y - np.median(y, axis=1, keepdims=True))
            return np.array([abs(y).max(axis=1), y.std(axis=1), np.median(deviations, axis=1)])

        return self.dataset.on_sample(sizes)

    def _estimator(self, model: Candidate) -> Estimator:
        return self.estimator._replace(penalty=model.penalty, constraint=model.constraint)

    def _problem(self, model: Candidate, fold: Fold = WHOLE) -> Problem:
        return self._estimator(model).problem(self.design(model.term_list, fold), self.response)

    def _frame(self, dataset: Dataset, design: Design, model: Candidate, fold: Fold = WHOLE) -> ModelFrame:
        """With any absorbed effects as the training rows of a fold have them."""
        frame = ModelFrame(dataset, design, self.response, self._estimator(model).keeps_sparse(design))
        if design.absorbed and (fold, design) not in self._absorptions:
            training = self.dataset if fold is WHOLE else self.dataset.take(fold.training(self.dataset.count))
            # One fold's are kept at a time, since they can be large.
            self._absorptions = {
                key: own for key, own in self._absorptions.items() if key[0] in (WHOLE, fold)
            }
            self._absorptions[fold, design] = replace(frame, dataset=training).absorbing().absorption
        return replace(frame, absorption=self._absorptions[fold, design]) if design.absorbed else frame

    def _solve(self, model: Candidate) -> Solution:
        problem = self._problem(model)
        return self.solver(model).solve_for_intervals(problem)

    def _places_own_knots(self, fold: Fold) -> bool:
        """Knots see no y, so folds share them. But a fold that holds out a stretch may be a forecast."""
        stretch = fold.train is not None or (
            isinstance(fold.test, slice) and size_of(fold.test, self.splits.rows) > 1
        )
        return stretch and any(not spacing.even for spacing in self._stats[WHOLE].spacings.values())

    def _fold_moments(self, model: Candidate, fold: Fold = WHOLE) -> FoldMoments:
        """Of all the rows under a fold's design.

        Smaller designs share the pass of larger ones before them.
        """
        frame = self._frame(self.dataset, design := self.design(model.term_list, fold), model)
        if (key := (design, frame.screened)) not in self._per_fold:
            solver = DirectSolver(frame.model_matrix(), design, frame.wide or frame.screened)
            found = ((host, host.places_of(solver)) for host in self._hosts[fold])
            host, columns = next(
                ((host, places) for host, places in found if places is not None), (None, None)
            )
            self._per_fold[key] = FoldMoments(solver, self.splits.rows, host, columns)
            self._hosts[fold] += [] if host else [self._per_fold[key]]
        return self._per_fold[key]

    # Models on the folds

    @kept_threads()
    def score(
        self, models: Sequence[Candidate], keep_residuals: bool = False, optional: Container[Candidate] = ()
    ) -> Scores:
        """Their held-out losses.

        `optional` models are skipped if they need far more refits than the others.
        """
        splits, targets, loss = self.splits, len(self.response.expressions), self.estimator.loss
        by_row = bool(splits.singles) or len(splits.proper) == 1
        unit = float(1 / scale_for(np.nan_to_num(self._sizes_of_y[0].max())))
        row_loss = self.response.row_loss(loss) if loss else None
        scores = Scores(len(models), targets, unit, by_row, keep_residuals, row_loss, splits.repeats)
        if self.estimator.iterates or any(model.term_list.is_refitted for model in models):
            scores.pending |= {fold: list(range(len(models))) for fold in splits.spelled_out().folds}
        else:
            self._by_shortcuts(models, scores)
        for number, model in enumerate(models if splits.singles and scores.pending else ()):
            self._by_lone_levels(number, model, scores)
        if positions := scores.undetermined_positions:
            place = self.dataset.block().x.place  # Only a wide problem has these, and it is one block.
            scores.undetermined_rows |= {number: list(map(place, rows)) for number, rows in positions.items()}
        costs = Counter(number for numbers in scores.pending.values() for number in numbers)
        spare = [k for k, model in enumerate(models) if model in optional and k not in scores.failures]
        allowance = _SPARE_REFITS + 2 * min((costs[number] for number in spare), default=0)
        scores.failures |= {number: "It was skipped." for number in spare if costs[number] > allowance}
        refits = sorted(scores.pending.items(), key=lambda item: item[0] is not WHOLE)
        with progress("Refitting", "folds", len(refits)) as advance:
            for fold, numbers in refits:
                self._refit(fold, {number: models[number] for number in numbers}, scores)
                advance("")
        return scores

    def _by_shortcuts(self, models: Sequence[Candidate], scores: Scores) -> None:
        """Score the models from moments where they can be, and leave the rest `pending`.

        Folds share the design of all the rows. But one that holds out the lowest x, say, would have put a
        spline's end knot elsewhere, so it learns its own design.
        """
        by_ranges: dict[frozenset[Variable], dict[int, Candidate]] = defaultdict(dict)
        for number, model in enumerate(models):
            if not (number and number - 1 not in scores.failures and model.is_beside(models[number - 1])):
                with _failing(scores, WHOLE, number):
                    design = self.design(model.term_list)
                    ranged = frozenset(
                        [*design.ranged, *(model.penalty.ranged(design) if model.penalty else [])]
                    )
            if number not in scores.failures:
                by_ranges[ranged][number] = model
        for variables, members in by_ranges.items():
            shared, short = without_short_folds(self.splits, self.dataset, variables)
            shared, forecasts = shared.without(
                list(filter(self._places_own_knots, shared.proper)) * bool(variables), []
            )
            self._by_paths(members, WHOLE, shared, scores)
            for fold in short + forecasts:
                self._by_paths(members, fold, self.splits.only(fold), scores)

    def _by_paths(self, models: dict[int, Candidate], fold: Fold, splits: Splits, scores: Scores) -> None:
        """On these splits, with the designs of `fold`."""
        sizes: dict[int, int] = {}
        for term_list, numbers in _by_terms(models).items():
            with _failing(scores, fold, *numbers):
                sizes |= dict.fromkeys(numbers, len(self.design(term_list, fold).names))
        groups, last = PathGroups(), None
        for number in sorted(sizes, key=lambda number: -sizes[number]):
            # A hundred problems would cost more than their path.
            if last and models[number].is_beside(last.model):
                groups.add_beside(last._replace(number=number, model=models[number]))
                continue
            with _failing(scores, fold, number):
                model, last = models[number], None
                per_fold = self._fold_moments(model, fold)
                groups.add(last := PathMember(number, model, self._problem(model, fold), per_fold))
        for (route, _), members in groups.members.items():
            with _failing(scores, fold, *(member.number for member in members)):
                route(members, splits, scores)

    def _by_lone_levels(self, number: int, model: Candidate, scores: Scores) -> None:
        """For plain least squares of full rank, under a design that every fold shares."""
        waiting = waiting_rows(number, self.splits.rows, scores)
        if (
            not waiting
            or any(self._estimator(model))
            or number in scores.failures
            or model.term_list.is_refitted
        ):
            return
        design = self.design(model.term_list)
        if not isinstance(design, ProductDesign) or design.ranged or design.smooths:
            return
        if not (fit := self.fit(model)).redundant:
            score_lone_levels(fit, replace(self.frame(model), dataset=self.dataset), waiting, number, scores)

    def _refit(self, fold: Fold, models: dict[int, Candidate], scores: Scores) -> None:
        dataset, solvers = self.dataset, dict[tuple[Design, bool], Solver]()

        def on_training_rows(design: Design, model: Candidate) -> Solver:
            if (key := (design, self._frame(dataset, design, model, fold).screened)) not in solvers:
                training = dataset.take(fold.training(dataset.count))
                solvers[key] = self.estimator.solver(self._frame(training, design, model, fold))
            return solvers[key]

        for number, model in models.items():
            if number in scores.failures:
                continue
            with _failing(scores, fold, number):
                if model.term_list.unknown:
                    self._score_unknowns(fold, number, model, scores)
                    continue
                design, problem = self.design(model.term_list, fold), self._problem(model, fold)
                solution = (self.solver(model) if fold is WHOLE else on_training_rows(design, model)).solve(
                    problem
                )
                scores.unconverged.update(
                    (number, info.failure) for info in solution.iterations if info.failure
                )
                predictor = LinearPredictor(
                    design, solution.scaling, solution.estimate.working, solution.null_space
                )
                held = _held_out(self._frame(dataset.take(fold.test), design, model, fold), predictor, scores)
                scores.add_rows(fold, np.array([number]), held, dataset.count)
                if fold is WHOLE:
                    absorption = self.frame(model).absorption
                    scores.effective_df[number] = solution.effect.effective_df.mean() + (
                        absorption.rank if absorption else 0
                    )
                else:
                    scores.undetermined_rows[number] += [place for _, place in held.marked]

    def _score_unknowns(self, fold: Fold, number: int, model: Candidate, scores: Scores) -> None:
        """Each fold searches anew, so its test rows play no part in the unknowns."""
        fit = self._searched(model, fold)
        frame = ModelFrame(self.dataset.take(fold.test), fit.design, self.response)
        held = _held_out(frame, fit.predictor, scores)
        scores.add_rows(fold, np.array([number]), held, self.dataset.count)
        if fold is WHOLE:
            scores.effective_df[number] = fit.effective_df.mean()


def _by_terms(models: dict[int, Candidate]) -> dict[TermList, list[int]]:
    numbers = defaultdict(list)
    for number, model in models.items():
        numbers[model.term_list].append(number)
    return numbers


def _held_out(frame: ModelFrame, predictor: LinearPredictor, scores: Scores) -> HeldOutSums:
    """A predictor's sums on some rows. It marks, with their places, those whose prediction it leaves open."""
    scaling, null_space = predictor.scaling, predictor.null_space

    def of_rows(rows: Rows) -> HeldOutSums:
        block = frame.block(rows, True)
        residuals = scaling.residuals(predictor.working - scaling.origin, block) * scores.units(scaling)
        undetermined = (
            predictor.undetermined(written_out(block.columns), null_space) if null_space else np.empty(0)
        )
        marked = [(row, rows.x.place(row)) for row in np.flatnonzero(undetermined).tolist()]
        return scores.held(residuals, weights_of(block), marked)

    return frame.dataset.reduce(of_rows, frame.dataset.width, 2 * frame.width)


@contextmanager
def _failing(scores: Scores, fold: Fold, *numbers: int) -> Iterator[None]:
    """A model that cannot be fitted does not stop the others."""
    try:
        yield
    except InputError as error:
        for number in numbers:
            scores.failures.setdefault(number, f"{'In one fold: ' * (fold is not WHOLE)}{error}")
