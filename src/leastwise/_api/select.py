"""The public `select`, and the `Choice` that it returns."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .._design.bases import Basis
from .._errors import InputError
from .._inference.covariance import Clustered, Errors, NeweyWest
from .._inference.new_rows import fitted_rows
from .._output import records
from .._output.blocks import Blocks, Shown
from .._output.tables import table
from .._problem.checks import labelling, switch, texts_in
from .._problem.constraints import Constraint
from .._problem.losses import BaseLoss
from .._problem.penalties import Penalty
from .._problem.sgd_options import SGD
from .._public import public
from .._selection.candidates import Candidate, Comparison
from .._selection.rule import caution_for_dates, edge_of, loose_candidates, unsupported_among, winners
from .._selection.search import scored, with_counts
from .._solvers.dispatch import Estimator
from .arguments import RowOptions, check_errors, read_inputs
from .cross_validate import validator_for, warn_about_folds
from .fit import fit_inputs, of_all_targets, published, with_errors
from .result import Fit, model_of

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@public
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
        self,
        x: Any,
        y: Any = None,
        *,
        path: str | os.PathLike[str],
        weights: Any = None,
        sigma: Any = None,
        counts: Any = None,
    ) -> None:
        """As `Fit.report` for the winner, with this table and the validation curve."""
        from .._output.page import write_page

        rows_of = partial(fitted_rows, x=x, y=y, weights=weights, sigma=sigma, counts=counts)
        write_page(Path(path), model_of(self.best), rows_of, self)

    def to_frame(self) -> pd.DataFrame:
        """A pandas frame with a row for each candidate."""
        return records.of_choice(self)

    def _blocks(self) -> Blocks:
        return table(self)


@public
def select(
    x: Any,
    y: Any = None,
    *,
    data: Any = None,
    basis: Basis | Iterable[Basis | None] | None = None,
    intercept: bool = True,
    weights: Any = None,
    sigma: Any = None,
    counts: Any = None,
    unknown: Mapping[str, Any] | None = None,
    penalty: Penalty | Iterable[Penalty | None] | None = None,
    constraint: Constraint | Iterable[Constraint | None] | None = None,
    loss: BaseLoss | None = None,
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
    the last varying fastest. A penalty, `Subset()`, `Principal()` or `PLS()` with no number is searched for
    it.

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
        options = RowOptions(
            data, intercept, weights, sigma, missing, counts, unknown, tuple(texts_in(labelling(errors)))
        )
        choices = {
            "basis": basis,
            "penalty": penalty,
            "constraint": constraint,
            "loss": loss,
            "solver": solver,
        }
        validator, given, inputs = validator_for(x, y, choices, options, cv)
        check_errors(errors, loss, solver, *(candidate.penalty for candidate in given))
        targets, scheme = inputs.response.names, validator.scheme
        criteria = np.arange(len(targets)) if switch("per_target", per_target) else np.array([-1])
        candidates = with_counts(validator, given, not per_target)
        if per_target:
            _check_only_strengths(candidates)
        candidates, scores = scored(validator, candidates, criteria)
        unsupported = unsupported_among(candidates, scores, validator.held_out)
        numbers = np.array([score[:3] for score in scores])
        numbers[list(unsupported), :2] = np.nan
        df = np.array([score.effective_df for score in scores])
        losses, loss_errors = numbers[:, 0].copy(), numbers[:, 1]
        if not per_target and len(candidates) > 1:
            unsupported |= loose_candidates(
                validator, candidates, losses, loss_errors, df, int(rule == "1se")
            )
            losses[list(unsupported)] = np.nan
        lowest, simplest = winners(validator, candidates, losses, loss_errors, df, criteria)
        best = simplest if rule == "1se" else lowest
        winner = candidates[best[0]]
        if per_target:
            penalised = next(candidate for candidate in candidates if candidate.penalty)
            winner = penalised.at([getattr(candidates[k].penalty, "strength", 0) for k in best])
        if isinstance(errors, Clustered | NeweyWest):  # The folds may group the rows by another column.
            apart = options._replace(aside=tuple(texts_in(labelling(scheme))))
            inputs = read_inputs(x, y, list(inputs.formulas), apart, labelling(errors), errors)
            model = fit_inputs(inputs, winner.term_list, Estimator(constraint=winner.constraint), errors)
        elif winner.term_list.unknown:
            estimator = validator.estimator._replace(penalty=winner.penalty, constraint=winner.constraint)
            model = fit_inputs(inputs, winner.term_list, estimator, errors)
        else:
            models = validator.each(lambda part: with_errors(part.fit(winner), part.frame(winner), errors))
            model = of_all_targets(models, inputs.dataset)
        fit = published(model)
    warn_about_folds(scores, [scores[index] for index in best])
    for values in (numbers, df):
        values.flags.writeable = False
    return Choice(
        candidates=candidates,
        loss=numbers[:, 0, -1],
        loss_se=numbers[:, 1, -1],
        train_loss=numbers[:, 2, -1],
        target_loss=numbers[:, 0, : len(targets)],
        effective_df=df,
        unsupported=dict(sorted(unsupported.items())),
        best_index=best if per_target else int(best[0]),
        lowest_index=lowest if per_target else int(lowest[0]),
        rule=rule,
        edge=edge_of(given, candidates, best, len(fit.names) - winner.term_list.intercept),
        caution=caution_for_dates(scheme) if model.design.dates else "",
        cv=scheme,
        measure=validator.measure,
        rows=fit.rows,
        targets=targets,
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
