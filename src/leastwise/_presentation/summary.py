"""A fit as a few lines of text."""

import math

import numpy as np

from .._controls.errors import Autoregressive, Clustered, Independent
from .._errors import counted, listing
from .._model.estimates import Estimates
from .blocks import Blocks, Code, Grid, number
from .equation import equation

_MOST_TERMS = 40
_MOST_TARGETS = 6
_LONGEST_EQUATION = 1200
_WEIGHTING = {"none": "", "weights": ", precision weights", "sigma": ", known sigma"}


def summary(fit: Estimates, in_full: bool = False) -> Blocks:
    """`in_full` adds the coefficients' intervals and the information criteria."""
    shown = min(len(fit.targets), _MOST_TARGETS)
    lines: Blocks = []
    for target in range(shown):
        written = equation(fit, target) if len(fit.names) <= _MOST_TERMS else ""
        if not 0 < len(written) <= (math.inf if in_full else _LONGEST_EQUATION):
            written = f"{fit.targets[target]} = (too long to show; see .equation, or --json)"
        lines += [Code(written), "", *_coefficients(fit, target, in_full), "", *_quality(fit, target)]
        aic, bic = (
            (np.atleast_1d(values)[target] for values in (fit.aic, fit.bic)) if in_full else (np.nan,) * 2
        )
        lines += [f"AIC {aic:.2f}, BIC {bic:.2f}", ""] if math.isfinite(aic) else [""]
    if shown == 1:
        lines.pop()
    if len(fit.targets) > shown:
        lines.append(f"... and {counted(len(fit.targets) - shown, 'more target')}")
    return [*lines, *_notes(fit)]


def _coefficients(fit: Estimates, target: int, in_full: bool) -> Blocks:
    statistics = (fit.coef, fit.stderr, fit.t_values, fit.p_values)
    columns = [values.reshape(len(values), -1)[:_MOST_TERMS, target] for values in statistics]
    table = [["term", "coef", "stderr", "z" if fit.noise_is_known and not fit._sandwich else "t", "p"]]
    for name, coef, stderr, t, p in zip(fit.names, *columns, strict=False):
        shown_p = "<1e-99" if p < 1e-99 else number(p, ".2g")
        table.append(
            [
                name,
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
    elif in_full and not fit.why_no_errors:
        lower, upper = (end.reshape(len(end), -1)[:, target] for end in fit.coef_interval())
        ends = (
            f"{number(low, '.6g')} to {number(high, '.6g')}" for low, high in zip(lower, upper, strict=True)
        )
        table = [[*row, own] for row, own in zip(table, ["95% interval", *ends], strict=False)]
    lines: Blocks = [Grid(table, [0])]
    hidden = len(fit.names) - _MOST_TERMS
    return [*lines, f"... and {counted(hidden, 'more term')}"] if hidden > 0 else lines


def _quality(fit: Estimates, target: int) -> list[str]:
    statistics = fit.r_squared, fit.residual_sd, fit.residual_df, fit.effective_df, fit.equivalent_strength
    r_squared, residual_sd, df, used, strength = (
        np.broadcast_to(v, len(fit.targets))[target] for v in statistics
    )
    # Enough decimals that a near-perfect fit does not read as a perfect one.
    decimals = min(16, max(4, 2 - math.floor(math.log10(1 - r_squared)))) if -math.inf < r_squared < 1 else 0
    df = int(df) if df % 1 == 0 else round(float(df), 2)
    scatter = f", residual sd {number(residual_sd, '.4g')} on {counted(df, 'degree')} of freedom"
    lines = [f"R² {number(r_squared, f'.{decimals}f')} ({fit.r_squared_kind}){scatter * math.isfinite(df)}"]
    if fit.noise_is_known and not fit.loss:
        misfit, p = (np.atleast_1d(values)[target] for values in (fit.chi_squared, fit.chi_squared_p))
        lines.append(
            f"χ² {misfit:.6g}" + f", which sigma alone would exceed with p = {p:.2g}" * math.isfinite(p)
        )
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


def reading(origin: str, used: int, dropped: int) -> list[str]:
    why = " for missing values" * bool(dropped)
    counts = f"{counted(used, 'row')} used, {counted(dropped, 'row')} dropped{why}"
    return [f"Read {origin}: {counts}."] * bool(origin)


def _notes(fit: Estimates) -> list[str]:
    rows = counted(fit.rows, "row")
    if fit.rows_dropped and not fit.origin:
        rows += f" ({counted(fit.rows_dropped, 'row')} dropped for missing values)"
    rank = f"rank {fit.rank:,}" + (f" of {len(fit.names):,}" if fit.redundant else "")
    passes = counted(fit.passes, "pass", "passes") if fit.solver else counted(fit.passes, "round")
    facts = (
        [] if fit.solver else [*[rank] * (not fit.penalty or bool(fit.redundant)), f"{fit.digits:g} digits"]
    )
    facts += [f"{'converged' if fit.converged else 'NOT converged'} after {passes}"] * bool(fit.passes)
    notes = [f"{rows}{_WEIGHTING[fit.weighting]}, {', '.join(facts)} ({fit.method})"]
    notes += reading(fit.origin, fit.rows, fit.rows_dropped)
    notes += [f"{name} is in {unit}." for name, unit in fit.units.items()]
    if fit.dated and not (fit.why_no_errors or fit.errors) and fit._independence == "assumed":
        notes.append(
            "Standard errors assume independent noise. The rows make no series of dates to test it on."
        )
    if fit.biased.any():
        notes.append(f"No standard errors: {fit.why_no_errors}.")
    freedom = fit._sandwich.freedom.astype(int).tolist() if fit._sandwich else []
    if isinstance(fit.errors, Autoregressive):
        notes.append(
            f"Errors and intervals allow for serial correlation: AR({fit.errors.order}) noise, "
            f"{listing(freedom, _MOST_TARGETS)} degrees of freedom."
        )
    elif fit.errors and fit.errors != Independent():
        groups = f" on {freedom[0] + 1:,} groups" * isinstance(fit.errors, Clustered)
        notes.append(f"Standard errors by {fit.errors!r}{groups}.")
    if fit.redundant:
        which = (
            listing(fit.redundant)
            if fit.biased.any() or _lacks_errors(fit)
            else "the terms without a standard error"
        )
        notes.append(f"The data do not determine {which}.")
    return notes
