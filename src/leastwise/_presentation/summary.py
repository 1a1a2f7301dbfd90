"""A fit as a few lines of text."""

import math

import numpy as np

from .._errors import counted
from .._model.estimates import Estimates
from .equation import equation

_MOST_TERMS = 40
_MOST_TARGETS = 6
_LONGEST_EQUATION = 1200
_WEIGHTING = {"none": "", "weights": ", precision weights", "sigma": ", known sigma"}


def summary(fit: Estimates) -> str:
    shown = min(len(fit.targets), _MOST_TARGETS)
    lines = []
    for target in range(shown):
        written = equation(fit, target) if len(fit.names) <= _MOST_TERMS else ""
        if not 0 < len(written) <= _LONGEST_EQUATION:
            written = f"{fit.targets[target]} = (too long to show; see .equation, or --json)"
        lines += [written, "", *_coefficients(fit, target), "", _quality(fit, target), ""]
    if shown == 1:
        lines.pop()
    if len(fit.targets) > shown:
        lines.append(f"... and {counted(len(fit.targets) - shown, 'more target')}")
    return "\n".join(map(printable, lines + _notes(fit)))


def printable(text: str) -> str:
    """Escape what a terminal would act on. Names come from the user's files."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _coefficients(fit: Estimates, target: int) -> list[str]:
    statistics = (fit.coef, fit.stderr, fit.t_values, fit.p_values)
    columns = [values.reshape(len(values), -1)[:_MOST_TERMS, target] for values in statistics]
    table = [["term", "coef", "stderr", "z" if fit.weighting == "sigma" else "t", "p"]]
    for name, coef, stderr, t, p in zip(fit.names, *columns, strict=False):
        shown_p = "<1e-99" if p < 1e-99 else _number(p, ".2g")
        table.append(
            [
                printable(name),
                f"{coef:.8g}",
                _number(stderr, ".3g"),
                _number(t, ".2f" if abs(t) < 1e6 else ".3g"),
                shown_p,
            ]
        )
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    lines = ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in table]
    hidden = len(fit.names) - _MOST_TERMS
    return [*lines, f"... and {counted(hidden, 'more term')}"] if hidden > 0 else lines


def _quality(fit: Estimates, target: int) -> str:
    r_squared, residual_sd = (np.atleast_1d(values)[target] for values in (fit.r_squared, fit.residual_sd))
    # Enough decimals that a near-perfect fit does not read as a perfect one.
    decimals = min(16, max(4, 2 - math.floor(math.log10(1 - r_squared)))) if r_squared < 1 else 0
    return (
        f"R² {_number(r_squared, f'.{decimals}f')} ({fit.r_squared_kind}), "
        f"residual sd {_number(residual_sd, '.4g')} on {counted(fit.residual_df, 'degree')} of freedom"
    )


def _notes(fit: Estimates) -> list[str]:
    rows = counted(fit.rows, "row")
    if fit.rows_dropped:
        rows += f" ({counted(fit.rows_dropped, 'row')} dropped for missing values)"
    rank = f"rank {fit.rank:,}" + (f" of {len(fit.names):,}" if fit.redundant else "")
    notes = [f"{rows}{_WEIGHTING[fit.weighting]}, {rank}, {fit.digits:g} digits ({fit.method})"]
    notes += [f"{name} is in {unit}." for name, unit in fit.units.items()]
    if fit.redundant:
        notes.append("The data do not determine the terms without a standard error.")
    return notes


def _number(value: float, style: str) -> str:
    return "-" if math.isnan(value) else format(value, style)
