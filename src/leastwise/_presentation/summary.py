"""A fit as a few lines of text."""

import math
from collections.abc import Container

import numpy as np

from .._errors import counted, listing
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
        lines += [written, "", *_coefficients(fit, target), "", *_quality(fit, target), ""]
    if shown == 1:
        lines.pop()
    if len(fit.targets) > shown:
        lines.append(f"... and {counted(len(fit.targets) - shown, 'more target')}")
    return "\n".join(map(printable, lines + _notes(fit)))


def printable(text: str) -> str:
    """Escape what a terminal would act on. Names come from the user's files."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def aligned(table: list[list[str]], flush_left: Container[int]) -> list[str]:
    """Rows of cells as lines, with the other columns flush right."""
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    justify = [str.ljust if column in flush_left else str.rjust for column in range(len(widths))]
    return [
        "  ".join(j(cell, w) for j, cell, w in zip(justify, row, widths, strict=True)).rstrip()
        for row in table
    ]


def _coefficients(fit: Estimates, target: int) -> list[str]:
    statistics = (fit.coef, fit.stderr, fit.t_values, fit.p_values)
    columns = [values.reshape(len(values), -1)[:_MOST_TERMS, target] for values in statistics]
    table = [["term", "coef", "stderr", "z" if fit.noise_is_known else "t", "p"]]
    for name, coef, stderr, t, p in zip(fit.names, *columns, strict=False):
        shown_p = "<1e-99" if p < 1e-99 else number(p, ".2g")
        table.append(
            [
                printable(name),
                f"{coef:.8g}",
                number(stderr, ".3g"),
                number(t, ".2f" if abs(t) < 1e6 else ".3g"),
                shown_p,
            ]
        )
    if fit.biased[target] or _lacks_errors(fit):
        held = fit.at_bound.reshape(len(fit.names), -1)[:, target]
        notes = ["", *("at a bound" * int(is_held) for is_held in held)]
        table = [[*row[:2], note] for row, note in zip(table, notes, strict=False)]
    lines = aligned(table, [0])
    hidden = len(fit.names) - _MOST_TERMS
    return [*lines, f"... and {counted(hidden, 'more term')}"] if hidden > 0 else lines


def _quality(fit: Estimates, target: int) -> list[str]:
    statistics = fit.r_squared, fit.residual_sd, fit.residual_df, fit.effective_df, fit.equivalent_strength
    r_squared, residual_sd, df, used, strength = (
        np.broadcast_to(v, len(fit.targets))[target] for v in statistics
    )
    # Enough decimals that a near-perfect fit does not read as a perfect one.
    decimals = min(16, max(4, 2 - math.floor(math.log10(1 - r_squared)))) if r_squared < 1 else 0
    df = int(df) if df % 1 == 0 else round(float(df), 2)
    scatter = f", residual sd {number(residual_sd, '.4g')} on {counted(df, 'degree')} of freedom"
    lines = [f"R² {number(r_squared, f'.{decimals}f')} ({fit.r_squared_kind}){scatter * math.isfinite(df)}"]
    if fit.loss:
        loss, scale = (np.atleast_1d(values)[target] for values in (fit.train_loss, fit.scale))
        lines.append(f"{fit.loss!r}: mean loss {loss:.6g}, robust scale {scale:.4g}")
    if fit.penalty or fit.constraint:
        controls = " and ".join(str(control) for control in (fit.penalty, fit.constraint) if control)
        like = f", as with a ridge of strength {strength:.10g}" if strength else ""
        lines.append(controls + f": {used:.4g} effective degrees of freedom" * math.isfinite(used) + like)
    return lines


def _lacks_errors(fit: Estimates) -> bool:
    return bool(fit.solver or (fit.loss and not fit.loss.has_errors))


def _notes(fit: Estimates) -> list[str]:
    rows = counted(fit.rows, "row")
    if fit.rows_dropped:
        rows += f" ({counted(fit.rows_dropped, 'row')} dropped for missing values)"
    rank = f"rank {fit.rank:,}" + (f" of {len(fit.names):,}" if fit.redundant else "")
    passes = counted(fit.passes, "pass", "passes") if fit.solver else counted(fit.passes, "round")
    facts = [] if fit.solver else [rank, f"{fit.digits:g} digits"]
    facts += [f"{'converged' if fit.converged else 'NOT converged'} after {passes}"] * bool(fit.passes)
    notes = [f"{rows}{_WEIGHTING[fit.weighting]}, {', '.join(facts)} ({fit.method})"]
    notes += [f"{name} is in {unit}." for name, unit in fit.units.items()]
    if fit.biased.any():
        notes.append(
            "No standard errors: the penalty or constraint biases the coefficients, which makes them invalid."
        )
    if fit.redundant:
        which = (
            listing(fit.redundant)
            if fit.biased.any() or _lacks_errors(fit)
            else "the terms without a standard error"
        )
        notes.append(f"The data do not determine {which}.")
    return notes


def number(value: float, style: str) -> str:
    return "-" if math.isnan(value) else format(value, style)
