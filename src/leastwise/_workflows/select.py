"""The public `select`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from .._controls.constraints import Constraint
from .._controls.errors import Errors, NeweyWest
from .._controls.losses import Criterion
from .._controls.penalties import Penalty
from .._controls.sgd import SGD
from .._controls.values import labelling, switch
from .._design.bases import Basis
from .._design.design import learn_design
from .._design.notation import label
from .._design.survey import Survey
from .._errors import InputError
from .._inference.sandwich import with_errors
from .._model.candidates import Candidate
from .._model.weighting import texts_in
from .arguments import Reading, check_errors, read_inputs
from .assemble import assembled
from .choice import Choice
from .contest import Contest, at_strength
from .scoring import scored, unsupported_among
from .verdict import caution_for_dates, edge_of, loose_candidates, winners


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
