"""What a fit's residuals show, and the rows that a robust loss discounts, in words."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from .._data.convert import dataset_of
from .._data.dataset import Rows
from .._errors import counted
from .._inference.covariance import Autoregressive, Clustered, NeweyWest
from .._inference.diagnostics import ResidualStats
from .._inference.model import FittedModel
from .._inference.new_rows import DISCOUNTED, observed_rows, robust_weights
from .._problem.losses import Quantile
from .blocks import Blocks, Grid, number, p_value, printable
from .summary import MOST_TARGETS, test_in_words

_LACK = 0.01  # The p value below which lack of fit gets a note.
_CHANCE = 0.001  # That normal noise alone has some row called an outlier.


def notes(fit: FittedModel, findings: ResidualStats) -> list[str]:
    from scipy.special import stdtrit

    found, takes_errors = [], not (fit.penalty or fit.loss or fit.solver or fit.biased.any())
    (correlated,) = (findings.autocorrelated(np.nan_to_num(fit.effective_df)) & ~fit.is_exact).nonzero()
    for target in correlated[:MOST_TARGETS]:
        whose, size = f" of {fit.targets[target]}" * (len(fit.targets) > 1), findings.autocorrelation[target]
        found.append(
            f"The residuals{whose} are autocorrelated: each tends to {'follow' if size > 0 else 'oppose'} "
            f"the one in the row before (correlation {size:.2f})."
        )
    if len(correlated) and isinstance(fit.errors, Autoregressive):
        found[-1] += " Standard errors and intervals allow for that. To validate, use forward folds."
    elif len(correlated):
        allowed = isinstance(fit.errors, NeweyWest | Clustered)
        narrow = "narrow" if findings.autocorrelation[correlated].max() > 0 else "wide"
        remedy = "Newey-West errors and " * (takes_errors and not allowed) + "forward folds"
        found[-1] += (
            f" {'Prediction intervals' if allowed else 'Standard errors and intervals'} assume that they are "
            f"independent, so they are likely too {narrow}. Shuffled and leave-one-out folds mislead too. "
            f"If the rows are in time order, use {remedy}. "
            f"Otherwise the model may lack a term, or the rows may be sorted by y."
        )
    unequal = findings.unequal_noise & ~fit.is_exact
    for target in unequal.nonzero()[0][: 0 if fit.loss else MOST_TARGETS]:
        whose = f" of {fit.targets[target]}" * (len(fit.targets) > 1)
        advice = "weights" + ", or HC3 standard errors" * (takes_errors and not fit.covariance.sandwich)
        found.append(
            f"The noise{whose} is larger in some rows than in others, so intervals are too narrow there and "
            f"too wide elsewhere. Consider {advice}."
        )
    for target in np.flatnonzero(findings.lack_of_fit[1] < _LACK)[:MOST_TARGETS]:
        whose = f" of {fit.targets[target]}" * (len(fit.targets) > 1)
        found.append(
            f"The fit{whose} misses the means of the rows that share their inputs by more than their scatter "
            f"explains (p {p_value(findings.lack_of_fit[1, target])}). The model may lack a term, or those "
            f"rows may not be independent measurements."
        )
    chance = _CHANCE / 2 / np.max(findings.rows)
    far = -stdtrit(np.inf if fit.noise_is_known else fit.noise_df.min() - 1, chance)
    for one in findings.notable:
        if math.isinf(one.cooks_distance):
            found.append(f"Some coefficient rests on {one.place} alone, so nothing checks it.")
        elif one.cooks_distance > 1 and not (fit.loss or fit.is_exact[one.target]):
            found.append(f"The fit leans heavily on {one.place} (Cook's distance {one.cooks_distance:.3g}).")
        elif abs(one.studentised) > far and not (fit.loss or fit.is_exact[one.target]):
            found.append(f"There is an outlier in {one.place} (studentised residual {one.studentised:.3g}).")
    return list(dict.fromkeys(found))


def findings_table(fit: FittedModel, findings: ResidualStats) -> Blocks:
    several = len(fit.targets) > 1
    rows = [
        ["most influential", *["target"] * several, "residual", "studentised", "leverage", "Cook's distance"]
    ]
    for place, target, *numbers in findings.influential:
        rows.append([place, *[fit.targets[target]] * several, *(number(value, ".3g") for value in numbers)])
    statistics = zip(
        fit.targets[:MOST_TARGETS], findings.autocorrelation, findings.durbin_watson, strict=False
    )
    lines = [
        f"Correlation of neighbouring residuals{f' of {name}' * several} {number(size, '.2f')}, "
        f"Durbin-Watson {number(ratio, '.2f')}."
        for name, size, ratio in statistics
    ]
    lines += [
        f"Lack of fit{f' of {name}' * several}: {test_in_words(*test)}."
        for name, test in zip(fit.targets[:MOST_TARGETS], findings.lack_of_fit.T, strict=False)
        if np.isfinite(test[0])
    ]
    lacking = ["This kind of fit has no leverages, so no row is singled out."] * (
        not fit.covariance.has_directions or bool(fit.design.absorbed)
    )
    return [Grid(rows, range(1 + several)), "", *lines] if findings.influential else [*lacking, *lines]


_MOST_SHOWN = 5
_MOST_LISTED = 1000

Lowest = tuple[int, list[tuple[float, str]]]  # How many weights are low, and the lowest with their places.


def discounts(fit: FittedModel) -> bool:
    """A quantile counts every row by its side alone, so it singles none out."""
    return fit.loss is not None and not isinstance(fit.loss, Quantile)


def downweighted(fit: FittedModel, data: object) -> list[dict[str, Any]]:
    """The lowest weights under 1, for any target, lowest first."""
    return [{"place": place, "weight": weight} for weight, place in _lowest(fit, data, 1, _MOST_LISTED)[1]]


def outliers(fit: FittedModel, data: object) -> str:
    count, lowest = _lowest(fit, data, DISCOUNTED, _MOST_SHOWN)
    lines = [f"  {weight:.3f} in {place}" for weight, place in lowest]
    heading = f"The loss gives a weight below {DISCOUNTED} to {counted(count, 'row')}{':' if count else '.'}"
    return "\n".join(map(printable, [heading, *lines, *["  ..."] * (count > _MOST_SHOWN)]))


def _lowest(fit: FittedModel, data: object, below: float, most: int) -> Lowest:
    def of_rows(part: FittedModel, rows: Rows) -> Lowest:
        weights = robust_weights(part, rows).min(axis=1)
        (low,) = (weights < below).nonzero()
        chosen = low[weights[low].argsort(kind="stable")[:most]].tolist()
        return len(low), [(float(weights[row]), rows.x.place(row)) for row in chosen]

    def merge(ours: Lowest, theirs: Lowest) -> Lowest:
        return ours[0] + theirs[0], sorted(ours[1] + theirs[1], key=lambda pair: pair[0])[:most]

    def of_part(part: FittedModel) -> Lowest:
        dataset = dataset_of(
            observed_rows(part, data, None), drop_missing=True, sigma=fit.weighting == "sigma"
        )
        return dataset.reduce(partial(of_rows, part), held=fit.design.width + 8, merge=merge)

    return reduce(merge, map(of_part, fit.parts))
