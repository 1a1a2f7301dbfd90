"""What the residuals show, in plain words."""

import math

import numpy as np

from .._controls.errors import Autoregressive, NeweyWest
from .._inference.diagnostics import Findings
from .._model.estimates import Estimates
from .blocks import Blocks, Grid, number

_MOST_TARGETS = 6
_CHANCE = 0.001  # That normal noise alone has some row called an outlier.


def notes(fit: Estimates, findings: Findings) -> list[str]:
    from scipy.special import stdtrit

    found, takes_errors = [], not (fit.penalty or fit.loss or fit.solver or fit.biased.any())
    (correlated,) = (
        findings.autocorrelated(np.nan_to_num(fit._effect.effective_df)) & ~fit._is_exact
    ).nonzero()
    for target in correlated[:_MOST_TARGETS]:
        whose, size = f" of {fit.targets[target]}" * (len(fit.targets) > 1), findings.autocorrelation[target]
        found.append(
            f"The residuals{whose} are autocorrelated: each tends to {'follow' if size > 0 else 'oppose'} "
            f"the one in the row before (correlation {size:.2f})."
        )
    if len(correlated) and isinstance(fit.errors, Autoregressive):
        found[-1] += " Standard errors and intervals allow for that. To validate, use forward folds."
    elif len(correlated):
        allowed = isinstance(fit.errors, NeweyWest)
        narrow = "narrow" if findings.autocorrelation[correlated].max() > 0 else "wide"
        remedy = "Newey-West errors and " * (takes_errors and not allowed) + "forward folds"
        found[-1] += (
            f" {'Prediction intervals' if allowed else 'Standard errors and intervals'} assume that they are "
            f"independent, so they are likely too {narrow}. Shuffled and leave-one-out folds mislead too. "
            f"If the rows are in time order, use {remedy}. "
            f"Otherwise the model may lack a term, or the rows may be sorted by y."
        )
    unequal = findings.unequal_noise & ~fit._is_exact
    for target in unequal.nonzero()[0][: 0 if fit.loss else _MOST_TARGETS]:
        whose = f" of {fit.targets[target]}" * (len(fit.targets) > 1)
        advice = "weights" + ", or HC3 standard errors" * (takes_errors and not fit._sandwich)
        found.append(
            f"The noise{whose} is larger in some rows than in others, so intervals are too narrow there and "
            f"too wide elsewhere. Consider {advice}."
        )
    far = -stdtrit(np.inf if fit.noise_is_known else fit._residual_df.min() - 1, _CHANCE / 2 / findings.rows)
    for one in findings.notable:
        if math.isinf(one.cooks_distance):
            found.append(f"Some coefficient rests on {one.place} alone, so nothing checks it.")
        elif one.cooks_distance > 1 and not (fit.loss or fit._is_exact[one.target]):
            found.append(f"The fit leans heavily on {one.place} (Cook's distance {one.cooks_distance:.3g}).")
        elif abs(one.studentised) > far and not (fit.loss or fit._is_exact[one.target]):
            found.append(f"There is an outlier in {one.place} (studentised residual {one.studentised:.3g}).")
    return list(dict.fromkeys(found))


def findings_table(fit: Estimates, findings: Findings) -> Blocks:
    several = len(fit.targets) > 1
    rows = [
        ["most influential", *["target"] * several, "residual", "studentised", "leverage", "Cook's distance"]
    ]
    for place, target, *numbers in findings.suspects:
        rows.append([place, *[fit.targets[target]] * several, *(number(value, ".3g") for value in numbers)])
    statistics = zip(
        fit.targets[:_MOST_TARGETS], findings.autocorrelation, findings.durbin_watson, strict=False
    )
    lines = [
        f"Correlation of neighbouring residuals{f' of {name}' * several} {number(size, '.2f')}, "
        f"Durbin-Watson {number(ratio, '.2f')}."
        for name, size, ratio in statistics
    ]
    lacking = ["This kind of fit has no leverages, so no row is singled out."] * (fit._axes is None)
    return [Grid(rows, range(1 + several)), "", *lines] if findings.suspects else [*lacking, *lines]
