"""What `select` returns.

The public `select`.

Scoring the candidates of `select`, with a search for each strength that is left open.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .._design.bases import Basis
from .._design.design import learn_design
from .._design.expression import label
from .._design.variables import Survey
from .._errors import InputError, counted
from .._inference.covariance import Errors, NeweyWest
from .._inference.new_rows import fitted_rows
from .._inference.sandwich import with_errors
from .._kernels.float64 import Array
from .._output import records as frames
from .._output.blocks import Blocks, Shown
from .._output.tables import table
from .._problem.checks import labelling, switch, texts_in
from .._problem.constraints import Constraint
from .._problem.losses import Criterion
from .._problem.penalties import Penalty
from .._selection.candidates import Candidate, Comparison
from .._selection.scores import Score
from .._selection.search import Search, search
from .._solvers.dispatch import SGD
from .arguments import Reading, check_errors, read_inputs
from .assemble import assembled
from .contest import Contest, at_strength
from .result import Fit
from .rule import caution_for_dates, edge_of, loose_candidates, winners

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Choice(Comparison, Shown):
    """The candidates, their losses and the winner. It holds no rows, and prints as a table.

    Attributes
    ----------
    candidates
        Each has a `basis` or `formula`, a `penalty` and a `constraint`.
    loss, loss_se, train_loss
        For each candidate: as `cross_validate` gives them, the mean over the targets.
    target_loss
        The validation loss as (candidates, targets).
    effective_df
        Of each candidate, fitted to all the rows.
    unsupported
        The reason, by index, for each candidate that some fold cannot support. Its loss is NaN.
    best, best_index, lowest_index
        The winner fitted to all the rows, its index, and the index of the lowest loss. With `per_target`,
        the indices are arrays.
    edge
        A sentence if the winner is at an end of a grid that you gave, and otherwise empty.
    caution
        A sentence if x holds dates and the scheme says nothing of forecasts, and otherwise empty.
    cv, rule, measure, rows
        How the choice was made, what the losses are, and on how many rows.
    """

    best: Fit

    def plot(
        self, *others: Choice, ax: Axes | None = None, path: str | os.PathLike[str] | None = None
    ) -> Figure:
        """Draw the training and validation loss, with standard errors, against the thing varied.

        `others` are drawn on the same axes, to compare schemes. `ax` and `path` are as for `Fit.plot`.
        """
        from .._output.figures import panels
        from .._output.plot_choice import draw_losses

        if not all(isinstance(other, Choice) for other in others):
            raise InputError(
                "plot takes other choices, and path= or ax=. For the curve, use .best.plot(x, y)."
            )
        with panels(1, ax, path) as (figure, (panel,)):
            for choice in (self, *others):
                draw_losses(panel, choice)
        return figure

    def report(
        self, x: Any, y: Any = None, *, path: str | os.PathLike[str], weights: Any = None, sigma: Any = None
    ) -> None:
        """As `Fit.report` for the winner, with this table and the validation curve."""
        from .._output.page import write_page

        write_page(Path(path), self.best, fitted_rows(self.best, x, y, weights, sigma), self)

    def to_frame(self) -> Any:
        """A pandas frame with a row for each candidate."""
        return frames.of_choice(self)

    def _blocks(self) -> Blocks:
        return table(self)


def select(
    x: Any,
    y: Any = None,
    *,
    data: Any = None,
    basis: Basis | Iterable[Basis | None] | None = None,
    intercept: bool = True,
    weights: Any = None,
    sigma: Any = None,
    penalty: Penalty | Iterable[Penalty | None] | None = None,
    constraint: Constraint | Iterable[Constraint | None] | None = None,
    loss: Criterion | None = None,
    solver: SGD | None = None,
    errors: Errors | None = None,
    missing: Literal["raise", "drop"] = "raise",
    cv: Any = None,
    rule: Literal["min", "1se"] = "min",
    per_target: bool = False,
) -> Choice:
    """Cross-validate several models, choose one, and fit it to all the rows.

    The arguments are those of `cross_validate`. `basis`, `penalty` and `constraint` may be lists, and a
    formula may be a list, or hold ranges as in `y ~ poly(x, 0..8)`. The candidates are their product,
    the last varying fastest. `Ridge()`, `Smooth()` and `Principal()` with no number are searched for it.

    Parameters
    ----------
    errors
        For the winner, as in `fit`.
    rule : "min" or "1se"
        Choose the lowest loss, or the fewest degrees of freedom within one standard error of it.
    per_target : bool
        Choose a strength for each target. The candidates must then differ in nothing else.

    Examples
    --------
    >>> import leastwise as lw
    >>> choice = lw.select("time ~ poly(year, 0..8)", lw.olympics())
    >>> choice.candidates[choice.best_index]
    time ~ poly(year, 3)
    """
    if rule not in ("min", "1se"):
        raise InputError(f'rule must be "min" or "1se", not {rule!r}.')
    with np.errstate(all="ignore"):
        reading = Reading(data, intercept, weights, sigma, missing, tuple(texts_in(labelling(errors))))
        contest = Contest.of(x, y, basis, penalty, constraint, loss, solver, reading, cv)
        check_errors(errors, loss, solver, *(candidate.penalty for candidate in contest.candidates))
        targets = len(contest.inputs.responses)
        criteria = np.arange(targets) if switch("per_target", per_target) else np.array([-1])
        with contest.validator.task.naming_bad_values():
            candidates = contest.with_components()
            if per_target:
                _check_only_strengths(candidates)
            candidates, scores = scored(contest, candidates, criteria)
            unsupported = unsupported_among(candidates, scores, contest.validator.plan.held_out)
            numbers = np.array([score[:3] for score in scores])
            numbers[list(unsupported), :2] = np.nan
            df = np.array([score.effective_df for score in scores])
            losses, loss_errors = numbers[:, 0].copy(), numbers[:, 1]
            if not per_target and len(candidates) > 1:
                unsupported |= loose_candidates(
                    contest, candidates, losses, loss_errors, df, int(rule == "1se")
                )
                losses[list(unsupported)] = np.nan
            lowest, simplest = winners(contest, candidates, losses, loss_errors, df, criteria)
            best = simplest if rule == "1se" else lowest
            winner = candidates[best[0]]
            if per_target:
                penalised = next(candidate for candidate in candidates if candidate.penalty)
                winner = at_strength(penalised, [getattr(candidates[k].penalty, "strength", 0) for k in best])
            if labelling(errors) is None:
                fit = contest.fit(winner, errors)
            else:  # The folds may group the rows by another column.
                apart = reading._replace(aside=tuple(texts_in(labelling(contest.cv))))
                inputs = read_inputs(
                    x,
                    y,
                    list(contest.inputs.formulas),
                    apart,
                    labelling(errors),
                    isinstance(errors, NeweyWest),
                )
                task = inputs.task(learn_design(Survey(inputs.source), winner.recipe))
                fit = assembled(task.subject, task.solve(None, winner.constraint), None, winner.constraint)
                fit = with_errors(fit, task, errors)
    contest.warn_about(scores, [scores[index] for index in best])
    for values in (numbers, df):
        values.flags.writeable = False
    return Choice(
        candidates=candidates,
        loss=numbers[:, 0, -1],
        loss_se=numbers[:, 1, -1],
        train_loss=numbers[:, 2, -1],
        target_loss=numbers[:, 0, :targets],
        effective_df=df,
        unsupported=dict(sorted(unsupported.items())),
        best_index=best if per_target else int(best[0]),
        lowest_index=lowest if per_target else int(lowest[0]),
        rule=rule,
        edge=edge_of(contest, candidates, best, len(fit.names) - winner.recipe.intercept),
        caution=caution_for_dates(contest.cv) if fit.dated else "",
        cv=contest.cv,
        measure=contest.measure,
        rows=fit.rows,
        targets=[label(response) for response in contest.inputs.responses],
        best=fit,
    )


def _check_only_strengths(candidates: list[Candidate]) -> None:
    penalties = [candidate.penalty for candidate in candidates if candidate.penalty]
    alike = (
        len({replace(candidate, penalty=None) for candidate in candidates})
        == len({p.form for p in penalties})
        == 1
    )
    if not alike or any(isinstance(penalty.strength, tuple) for penalty in penalties):
        raise InputError(
            "per_target chooses a strength for each target, so the candidates must be one model with one "
            "penalty at several strengths. For other choices, select each target alone."
        )


_FEW_ROWS = 0.05  # A candidate is scored if it leaves open no more than this share of the held-out rows.
_SETTLED_DF = 0.003  # Strengths whose degrees of freedom are this near the last one's are not shown.


def scored(contest: Contest, given: list[Candidate], criteria: Array) -> tuple[list[Candidate], list[Score]]:
    """The searches run in step, so that each round's candidates share their passes."""
    searches: dict[int, Search] = {}
    for place, candidate in enumerate(given):
        if (grid := _grid(contest, candidate)) is not None:
            searches[place] = search(grid)
    asked = {place: [at_strength(given[place], s) for s in next(steps)] for place, steps in searches.items()}
    shown = {place: [candidate] for place, candidate in enumerate(given) if place not in searches}
    known: dict[Candidate, Score] = {}
    fresh = [candidate for line in (shown | asked).values() for candidate in line]
    optional = {candidate for line in asked.values() for candidate in line} - set(given)
    while fresh := [candidate for candidate in dict.fromkeys(fresh) if candidate not in known]:
        known |= zip(fresh, contest.validator.tally(fresh, optional=optional).scores(), strict=True)
        for place in list(asked):
            while place in asked and all(candidate in known for candidate in asked[place]):
                try:
                    more = searches[place].send(np.array([known[c].loss[criteria] for c in asked[place]]))
                    asked[place] = [at_strength(given[place], strength) for strength in more]
                except StopIteration as end:
                    del asked[place]
                    shown[place] = _trimmed(
                        [at_strength(given[place], s) for s in end.value], known, criteria
                    )
        fresh = [candidate for line in asked.values() for candidate in line]
    candidates = [candidate for place in sorted(shown) for candidate in shown[place]]
    return candidates, [known[candidate] for candidate in candidates]


def _grid(contest: Contest, candidate: Candidate) -> Array | None:
    try:
        return contest.grid(candidate)
    except InputError:
        return np.ones(1)  # Scoring it meets the same error, and shows it.


def _trimmed(line: list[Candidate], known: dict[Candidate, Score], criteria: Array) -> list[Candidate]:
    """Without the flat ends of a search's range."""
    df = np.array([known[candidate].effective_df for candidate in line])
    lowest = np.nan_to_num([known[candidate].loss[criteria] for candidate in line], nan=np.inf).argmin(axis=0)
    first = int((abs(df - df[0]) < _SETTLED_DF).sum()) - 1
    last = len(df) - int((abs(df - df[-1]) < _SETTLED_DF).sum())
    return line[max(min(first, lowest.min() - 2), 0) : max(last, lowest.max() + 2) + 1]


def unsupported_among(candidates: list[Candidate], scores: list[Score], rows: int) -> dict[int, str]:
    """Rows that no candidate can predict count against none, and a ridge of strength 0 has its limit."""
    fitted = [set(score.open_rows) for score in scores if not score.failure]
    if not fitted:
        raise InputError(scores[0].failure)
    least = min(map(len, fitted))
    reasons = {}
    for index, (candidate, score) in enumerate(zip(candidates, scores, strict=True)):
        if score.failure:
            reasons[index] = score.failure
        elif (count := len(set(score.open_rows))) > least + _FEW_ROWS * rows and candidate.penalty is None:
            reasons[index] = (
                f"The training rows do not determine its prediction for {counted(count, 'held-out row')}."
            )
    return reasons
