"""The public `cross_validate`."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from .._data.dataset import InMemory
from .._data.gpu import like_input
from .._design.bases import Basis
from .._design.parser import MOST_CANDIDATES, variants
from .._design.variables import VariableStats
from .._errors import ConvergenceWarning, InputError, RankWarning, counted
from .._kernels.float64 import Array
from .._problem.checks import labelling
from .._problem.constraints import Constraint
from .._problem.losses import BaseLoss
from .._problem.penalties import Penalty
from .._problem.sgd_options import SGD
from .._public import public
from .._selection.candidates import Candidate, check_candidate_count
from .._selection.joint import JointValidator
from .._selection.schemes import GivenSplits, KFold, LeaveOneOut, Scheme, scheme_of
from .._selection.scores import Score
from .._selection.validator import CrossValidator
from .._solvers.dispatch import Estimator
from .arguments import Inputs, RowOptions, check_kinds, formulas_in, read_inputs
from .fit import with_enough_knots


@public
@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """How well one model predicts rows that it has not seen.

    Attributes
    ----------
    loss, loss_se
        The weighted mean of the held-out squared residuals, over all folds and targets, and its standard
        error: from the scatter of the folds, or of the rows if there is one fold.
    target_loss
        The same for each target.
    train_loss
        Of the model fitted to all the rows.
    residuals, held_out
        y minus the held-out prediction, in row order, and the position of each such row in the data.
        A target that lacks a row has NaN. Both are None for a large file, or under Dask. Residuals stay on
        the GPU if the rows are there.
    rows
        How many were held out.
    cv, measure
        The scheme that was used, and what the losses are: with another `loss`, not squares.
    """

    loss: float
    loss_se: float
    target_loss: Array
    train_loss: float
    residuals: Array | None
    held_out: Array | None
    rows: int
    cv: Scheme
    measure: str

    def __repr__(self) -> str:
        return (
            f"Validation loss {self.loss:.6g} ± {self.loss_se:.2g} ({self.measure}) by {self.cv!r} on "
            f"{counted(self.rows, 'held-out row')}; training loss {self.train_loss:.6g}"
        )


@public
def cross_validate(
    x: Any,
    y: Any = None,
    *,
    data: Any = None,
    basis: Basis | None = None,
    intercept: bool = True,
    weights: Any = None,
    sigma: Any = None,
    counts: Any = None,
    unknown: Mapping[str, Any] | None = None,
    penalty: Penalty | None = None,
    constraint: Constraint | None = None,
    loss: BaseLoss | None = None,
    solver: SGD | None = None,
    missing: Literal["raise", "drop"] = "raise",
    cv: Any = None,
) -> Validation:
    """The loss of a model on held-out rows. Each fold learns its own scales, knots, components and unknowns.

    The arguments are those of `fit`, and `cv`: `LeaveOneOut()`, `KFold`, `HoldOut`, `GroupFold`, `Forward`,
    a number of folds, a scikit-learn splitter, or (train, test) pairs of row positions. The default is
    leave-one-out where that has a closed form, and otherwise `KFold(10)`.

    Warns
    -----
    RankWarning
        If a fold's training rows do not determine a held-out prediction.

    Examples
    --------
    >>> cross_validate([1, 2, 3, 4], [1, 3, 2, 5]).residuals.round(6)
    array([-0.333333,  1.142857, -1.857143,  2.      ])
    """
    check_kinds(basis=basis, penalty=penalty, constraint=constraint)
    with np.errstate(all="ignore"):
        options = RowOptions(data, intercept, weights, sigma, missing, counts, unknown)
        choices = {
            "basis": basis,
            "penalty": penalty,
            "constraint": constraint,
            "loss": loss,
            "solver": solver,
        }
        validator, candidates, inputs = validator_for(x, y, choices, options, cv, searches=False)
        if len(candidates) > 1:
            raise InputError("A range or a list of formulas is several models. To compare them, use select.")
        keep = all(isinstance(part.dataset, InMemory) for part in validator.parts)
        scores = validator.each(lambda part: part.score(candidates, keep_residuals=keep))
        (score,) = validator.joined(scores)
    if score.failure:
        raise InputError(score.failure)
    warn_about_folds([score], [score])
    residuals = held_out = None
    if keep:
        held_out, found = validator.residuals(scores)
        residuals = like_input(found.T[0] if inputs.response.single else found, x)
    return Validation(
        loss=float(score.loss[-1]),
        loss_se=float(score.loss_se[-1]),
        target_loss=score.loss[: len(inputs.response.expressions)],
        train_loss=float(score.train_loss[-1]),
        residuals=residuals,
        held_out=held_out,
        rows=validator.held_out,
        cv=validator.scheme,
        measure=validator.measure,
    )


def read_candidates(
    x: Any, y: Any, choices: dict[str, Any], options: RowOptions, scheme: Scheme | None
) -> tuple[Inputs, list[Candidate]]:
    """For a call that takes several models.

    `choices` has a basis, a penalty and a constraint, or lists of them.
    """
    bases, penalties, constraints = (
        _listed(name, choices[name]) for name in ("basis", "penalty", "constraint")
    )
    formulas = [one for formula in formulas_in(x, choices["basis"]) for one in variants(formula)]
    check_candidate_count(len(formulas or bases) * len(penalties) * len(constraints))
    inputs = read_inputs(x, y, formulas, options, labelling(scheme), scheme)
    models = [Candidate(formula=one, term_list=inputs.term_list(one)) for one in formulas]
    models = models or [Candidate(one, term_list=inputs.term_list(one)) for one in bases]
    stats, loss = VariableStats(inputs.dataset), choices.get("loss")
    settled = (with_enough_knots(inputs.suited_to(loss), model.term_list, stats, loss) for model in models)
    models = [replace(model, term_list=own) for model, own in zip(models, settled, strict=True)]
    combinations = itertools.product(models, penalties, constraints)
    return inputs, [replace(model, penalty=one, constraint=other) for model, one, other in combinations]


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


def validator_for(
    x: Any, y: Any, choices: dict[str, Any], options: RowOptions, cv: Any, searches: bool = True
) -> tuple[JointValidator, list[Candidate], Inputs]:
    """With the scheme that `cv` names. By default that is leave-one-out, where it has a closed form.

    Unless it `searches` for the strengths that are left open, each fold finds its own by REML.
    """
    check_kinds(loss=choices["loss"], solver=choices["solver"])
    estimator, scheme = Estimator(loss=choices["loss"], sgd=choices["solver"]), scheme_of(cv)
    inputs, candidates = read_candidates(x, y, choices, options, scheme)
    if not isinstance(scheme, GivenSplits):
        inputs = inputs.repeated("cross-validation, except on folds that are given as (train, test) pairs")
    if scheme is None:
        closed_form = not estimator.iterates and all(
            candidate.has_closed_form_loo and not candidate.term_list.is_refitted for candidate in candidates
        )
        closed_form &= searches or not any(candidate.has_open_strength for candidate in candidates)
        rows = (part.dataset.only_usable().count for part in inputs.parts)
        scheme = LeaveOneOut() if closed_form else KFold(min(10, max(min(rows), 2)))
    return joint_validator(inputs, estimator, scheme), candidates, inputs


def joint_validator(inputs: Inputs, estimator: Estimator, scheme: Scheme | None) -> JointValidator:
    inputs = inputs.suited_to(estimator.loss)
    stats = VariableStats(inputs.dataset) if inputs.apart else None
    return JointValidator(
        [CrossValidator(one.dataset, one.response, estimator, scheme, stats) for one in inputs.parts]
    )


def warn_about_folds(scores: list[Score], winners: list[Score]) -> None:
    if failure := next((score.unconverged for score in scores if score.unconverged), ""):
        warnings.warn(f"In some fold: {failure}", ConvergenceWarning, stacklevel=3)
    if rows := list(dict.fromkeys(row for score in winners for row in score.undetermined_rows)):
        places = rows[:5]
        more = f" and {counted(len(rows) - len(places), 'other')}" * (len(rows) > len(places))
        warnings.warn(
            f"The other rows do not determine the held-out prediction for {', '.join(places)}{more}. "
            f"The loss counts the prediction of the shortest solution.",
            RankWarning,
            stacklevel=3,
        )
