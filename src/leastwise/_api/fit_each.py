"""The public `fit_each`, and several fits together."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .._design.bases import Basis
from .._errors import InputError, check_count, counted
from .._inference.model import FittedModel
from .._kernels.float64 import Array
from .._problem.constraints import Constraint
from .._problem.losses import BaseLoss
from .._problem.penalties import Penalty
from .._problem.sgd_options import SGD
from .._public import public
from .._selection.candidates import Candidate, Comparison, Setting, settings_of
from .._selection.search import strength_grid, with_counts
from .._selection.validator import CrossValidator
from .._solvers.dispatch import Estimator
from .arguments import RowOptions, check_kinds
from .cross_validate import joint_validator, read_candidates
from .fit import of_all_targets, published, with_errors
from .result import Fit, model_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from .select import Choice


@public
class Fits(tuple[Fit, ...]):
    """Fits of the same targets, to be drawn together. It is a tuple. `labels` name them in a legend."""

    settings: list[Setting]
    _deviations: Array | None = None  # Of the terms, if the fits all treat them as standardised.

    def __new__(cls, fits: Iterable[Fit], labels: Sequence[str] | None = None) -> Fits:
        self = super().__new__(cls, fits)
        if not self or not all(
            isinstance(f, Fit) and (f.inputs, f.targets) == (self[0].inputs, self[0].targets) for f in self
        ):
            raise InputError("Fits takes one or more fits with the same inputs and targets.")
        if labels is not None and len(labels) != len(self):
            raise InputError(f"There are {counted(len(self), 'fit')} but {counted(len(labels), 'label')}.")
        sizes = [counted(len(fit.names), "term") for fit in self]
        described = [
            Candidate(None, size, fit.penalty, fit.constraint) for size, fit in zip(sizes, self, strict=True)
        ]
        if labels is None and len(set(sizes)) == 1:
            self.settings = settings_of(described)
        else:
            self.settings = [Setting("model", list(map(str, described if labels is None else labels)))]
        return self

    def plot(
        self, x: Any, y: Any = None, *, ax: Axes | None = None, path: str | os.PathLike[str] | None = None
    ) -> Figure:
        """Draw the points once, and every curve. The arguments are those of `Fit.plot`."""
        from .._output.plot import plot_fits

        names = [
            ", ".join(setting.described(index) for setting in self.settings) for index in range(len(self))
        ]
        return plot_fits(list(map(model_of, self)), names, x, y, ax, path)

    def plot_path(
        self,
        *,
        chosen: int | Choice | None = None,
        ax: Axes | None = None,
        path: str | os.PathLike[str] | None = None,
    ) -> Figure:
        """Draw each coefficient but the intercept against the thing varied, such as a ridge strength.

        They are on the scale that was penalised, and a lasso's terms are named as they enter. A line marks
        the fit whose index is `chosen`, or the winner of a `Choice`.
        """
        from .._output.figures import panels
        from .._output.plot_choice import draw_path

        along = self.settings[0]
        if isinstance(chosen, Comparison):
            if along.name not in (theirs := dict(chosen.settings)):
                raise InputError(f"These fits vary {along.name}, and that choice does not.")
            marked = [theirs[along.name][winner] for winner in chosen.winners]
        elif chosen is not None:
            check_count("chosen", chosen, 0, len(self) - 1)
            marked = [along.values[chosen]]
        with panels(len(self[0].targets), ax, path) as (figure, axes):
            for target, panel in enumerate(axes):
                at = None if chosen is None else marked[min(target, len(marked) - 1)]
                draw_path(panel, list(map(model_of, self)), self.settings, target, at, self._deviations)
        return figure

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'fit')} by {' and '.join(setting.name for setting in self.settings)}>"


@public
def fit_each(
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
    missing: Literal["raise", "drop"] = "raise",
) -> Fits:
    """Fit each of the candidates that `select` would compare to all the rows, sharing passes.

    A penalty with no number stands for the whole range of strengths that matter.

    Examples
    --------
    >>> import leastwise as lw
    >>> fits = lw.fit_each([1, 2, 3], [1, 3, 5], penalty=[lw.Ridge(0), lw.Ridge(2)])
    >>> [float(fit.coef[1]) for fit in fits]
    [2.0, 0.5]
    """
    with np.errstate(all="ignore"):
        options = RowOptions(data, intercept, weights, sigma, missing, counts, unknown)
        check_kinds(loss=loss, solver=solver)
        choices = {"basis": basis, "penalty": penalty, "constraint": constraint, "loss": loss}
        inputs, given = read_candidates(x, y, choices, options, None)
        validator = joint_validator(inputs, Estimator(loss=loss, sgd=solver), None)
        candidates: list[Candidate] = []
        found: list[Fit] = []
        # The last design is most often the largest, whose pass the others can share.
        for candidate in reversed(with_counts(validator, given)):
            grid = strength_grid(validator, candidate)
            paths = validator.each(partial(_path, candidate, grid))
            candidates[:0] = [candidate] if grid is None else map(candidate.at, grid)
            found[:0] = map(
                published, [of_all_targets(parts, inputs.dataset) for parts in zip(*paths, strict=True)]
            )
        fits = Fits(found)
        fits.settings = settings_of(candidates)
        if all(one.is_standardised and one.term_list == candidates[0].term_list for one in candidates):
            fits._deviations = validator.parts[0].deviations(candidates[0])
    return fits


def _path(candidate: Candidate, grid: Array | None, validator: CrossValidator) -> list[FittedModel]:
    models = [validator.fit(candidate)] if grid is None else validator.path(candidate, grid)
    return [with_errors(model, validator.frame(candidate), None) for model in models]
