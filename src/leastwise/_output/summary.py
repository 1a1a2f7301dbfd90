"""A fit in words and tables."""

from __future__ import annotations

import math

import numpy as np

from .._errors import counted, listing
from .._inference.covariance import Autoregressive, Clustered, Independent
from .._inference.model import FittedModel
from .._inference.predictor import categories_of
from .._inference.wald import Test, Wald, analysis_of_variance, overall
from .._problem.checks import ColumnNames, labelling, texts_in
from .._problem.problem import RIDGE
from .blocks import Blocks, Code, Grid, number, p_value
from .equation import equation

_MOST_TERMS = 40
MOST_TARGETS = 6
_MOST_TESTED = 500  # With more coefficients, a summary does not wait for Wald's tests.
_LONGEST_EQUATION = 1200
_WEIGHTING = {"none": "", "weights": ", precision weights", "sigma": ", known sigma"}


def summary(fit: FittedModel, in_full: bool = False) -> Blocks:
    """`in_full` adds the coefficients' intervals and the information criteria."""
    fitted = np.flatnonzero(np.atleast_1d(fit.target_rows))[:MOST_TARGETS].tolist()
    shown = len(fitted)
    lines: Blocks = []
    for target in fitted:
        part, place = fit.part_of(target)
        terms = np.count_nonzero(fit.coef[:, target]) if fit.selects else len(fit.names)
        absorbed = fit.design.absorbed_labels
        written = (
            equation(fit, target) if terms <= _MOST_TERMS and not (part.curve_columns or absorbed) else ""
        )
        if absorbed:
            written = (
                f"{fit.targets[target]} = these terms + an effect for each {' and each '.join(absorbed)}"
            )
        elif part.curve_columns:
            written = f"{fit.targets[target]} = the sum of these terms"
        elif not 0 < len(written) <= (math.inf if in_full else _LONGEST_EQUATION):
            written = f"{fit.targets[target]} = (too long to show; see .equation, or --json)"
        lines += [
            Code(written),
            "",
            *_coefficients(part, place, in_full),
            "",
            *_curves(part),
            *_terms(part.alone(place), in_full),
            *_quality(part, place),
        ]
        aic, bic = (
            (np.atleast_1d(values)[target] for values in (fit.aic, fit.bic)) if in_full else (np.nan,) * 2
        )
        lines += [f"AIC {aic:.2f}, BIC {bic:.2f}", ""] if math.isfinite(aic) else [""]
    if shown == 1:
        lines.pop()
    if len(fit.targets) > shown:
        lines.append(f"... and {counted(len(fit.targets) - shown, 'more target')}")
    return [*lines, *_notes(fit)]


def _coefficients(fit: FittedModel, target: int, in_full: bool) -> Blocks:
    statistics = (fit.coef, fit.stderr, fit.t_values, fit.p_values)
    plain = fit.alone(target).shown_terms
    shown, names = plain[:_MOST_TERMS], fit.names
    columns = [values[shown, target] for values in statistics]
    table = [
        ["term", "coef", "stderr", "z" if fit.noise_is_known and not fit.covariance.sandwich else "t", "p"]
    ]
    for name, coef, stderr, t, p in zip((names[k] for k in shown), *columns, strict=True):
        table.append(
            [
                name,
                f"{coef:.8g}",
                number(stderr, ".3g"),
                number(t, ".2f" if abs(t) < 1e6 else ".3g"),
                p_value(p),
            ]
        )
    if fit.biased[target] or _lacks_errors(fit):
        held = fit.at_bound[shown, target]
        notes = ["", *("at a bound" * int(is_held) for is_held in held)]
        table = [[*row[:2], note] for row, note in zip(table, notes, strict=False)]
    elif in_full and not fit.why_no_errors:
        lower, upper = (end[shown, target] for end in fit.coef_interval())
        ends = (
            f"{number(low, '.6g')} to {number(high, '.6g')}" for low, high in zip(lower, upper, strict=True)
        )
        table = [[*row, cell] for row, cell in zip(table, ["95% interval", *ends], strict=False)]
    lines: Blocks = [Grid(table, [0])]
    hidden = len(plain) - _MOST_TERMS
    return [*lines, f"... and {counted(hidden, 'more term')}"] if hidden > 0 else lines


def _curves(fit: FittedModel) -> Blocks:
    """A row for each, with the test that it is flat."""
    table = [["curve", "df", "F", "p"]]
    for label, ((statistic,), (p,)) in list(fit.term_tests.items())[:_MOST_TERMS]:
        table.append(
            [
                label,
                f"{fit.term_df[label][0]:.2f}",
                _statistic(statistic),
                p_value(p),
            ]
        )
    more = (
        [f"... and {counted(hidden, 'more curve')}"]
        if (hidden := len(fit.term_tests) - _MOST_TERMS) > 0
        else []
    )
    return (
        [Grid([row[:2] for row in table] if fit.why_no_intervals else table, [0]), *more, ""]
        if table[1:]
        else []
    )


def _terms(fit: FittedModel, in_full: bool) -> Blocks:
    """Their tests, where the coefficients' own do not say whether a category matters. And their inflation."""
    terms = (
        fit.design.terms
        if len(fit.coef) <= _MOST_TESTED and not (fit.why_no_errors or fit.constraint)
        else ()
    )
    categories = {one.label for one in categories_of(fit.design)}
    wide = [
        term for term in terms if len(term.columns) > 1 and not fit.curve_columns.keys() & set(term.factors)
    ]
    inflation = in_full and len(terms) > 1 and not fit.is_shrunk
    if not inflation and not any(categories & set(term.factors) for term in wide):
        return []
    tests = {
        label: test for label, test in analysis_of_variance(fit, False).items() if label not in fit.term_tests
    }
    grid = anova_table(fit, tests, 2)[0]
    assert isinstance(grid, Grid)
    rows = [[row[0], row[1], *row[3:]] for row in grid.rows[: 1 + min(len(tests), _MOST_TERMS)]]
    if inflation:
        factors = (number(value, ".3g") for value in Wald.of(fit, "vif").inflation_factors())
        rows = [[*row, cell] for row, cell in zip(rows, ["variance inflation", *factors], strict=False)]
    return [Grid(rows, [0]), ""] if tests else []


def anova_table(fit: FittedModel, tests: dict[str, Test], kind: int) -> Blocks:
    """For one target."""
    rows = [["term", "df", "sum of squares", "F", "p"]]
    for label, test in tests.items():
        rows.append(
            [
                label,
                _df(test.df),
                number(test.sum_squares, ".6g"),
                _statistic(test.statistic),
                p_value(test.p_value),
            ]
        )
    left = np.nan if fit.loss else (fit.residual_norm[0] * fit.root_weight) ** 2
    rows.append(["residuals", _df(fit.noise_df[0]), number(left, ".6g"), "", ""])
    after = "those before it" if kind == 1 else "all that do not contain it"
    errors = f", with {fit.errors!r} errors" * bool(fit.errors and fit.covariance.sandwich)
    return [Grid(rows, [0]), "", f"Type {kind}: each term is tested after {after}{errors}."]


def _df(df: float) -> str:
    return number(df, ",.0f" if df % 1 == 0 else ".2f")


def _statistic(value: float) -> str:
    return number(value, ".2f" if value < 1e6 else ".3g")


def test_in_words(statistic: float, p: float, df: float, residual_df: float) -> str:
    freedom = _df(residual_df).replace("inf", "∞")
    return f"F {_statistic(statistic)} on {_df(df)} and {freedom} df, p {p_value(p)}"


def _quality(fit: FittedModel, target: int) -> list[str]:
    statistics = fit.r_squared, fit.residual_sd, fit.residual_df, fit.effective_df, fit.equivalent_strength
    r_squared, residual_sd, df, used, strength = (
        np.broadcast_to(v, len(fit.targets))[target] for v in statistics
    )
    # Enough decimals that a near-perfect fit does not read as a perfect one.
    decimals = min(16, max(4, 2 - math.floor(math.log10(1 - r_squared)))) if -math.inf < r_squared < 1 else 0
    df = int(df) if df % 1 == 0 else round(float(df), 2)
    scatter = f", residual sd {number(residual_sd, '.4g')} on {counted(df, 'degree')} of freedom"
    lines = [f"R² {number(r_squared, f'.{decimals}f')} ({fit.r_squared_kind}){scatter * math.isfinite(df)}"]
    alone = fit.alone(target)
    if fit.design.absorbed:
        counts = ", ".join(
            f"{one.label} ({counted(len(one.levels), 'level')})" for one in fit.design.absorbed
        )
        within = number(alone.within_r_squared[0], ".4f")
        lines.append(f"absorbed {counts} on {alone.absorbed_rank:,} df; within R² {within}")
    cheap = len(fit.coef) <= _MOST_TESTED or not (fit.covariance.sandwich or fit.loss)
    if cheap and math.isfinite((test := overall(alone)).statistic):
        adjusted = number(alone.adjusted_r_squared[0], f".{decimals}f")
        tested = "these terms'" if fit.design.absorbed else "overall"
        lines.append(f"adjusted R² {adjusted}; {tested} {test_in_words(*test[:4])}")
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
        found = [
            term.strengths[0]
            for term in fit.terms
            if term.label == RIDGE and fit.penalty and fit.penalty.strength is None
        ]
        like = f", at the strength {found[0]:.4g}" if found else like
        if fit.selects:
            slopes = fit.coef[fit.design.intercept :, target]
            like = f", {np.count_nonzero(slopes):,} of {counted(len(slopes), 'term')} selected{like}"
        lines.append(controls + f": {used:.4g} effective degrees of freedom" * math.isfinite(used) + like)
    return lines


def _lacks_errors(fit: FittedModel) -> bool:
    return bool(fit.solver or (fit.loss and not fit.loss.has_errors))


def reading(origin: str, used: int, dropped: int) -> list[str]:
    why = " for missing values" * bool(dropped)
    counts = f"{counted(used, 'row')} used, {counted(dropped, 'row')} dropped{why}"
    return [f"Read {origin}: {counts}."] * bool(origin)


def _notes(fit: FittedModel) -> list[str]:
    rows = counted(fit.rows, "row") + " by their counts" * bool(fit.response.counts)
    if fit.rows_dropped and not fit.origin:
        rows += f" ({counted(fit.rows_dropped, 'row')} dropped for missing values)"
    if (fewest := int(np.min(fit.target_rows))) < fit.rows:
        most = int(np.max(fit.target_rows))
        rows += f", of which each target has {fewest:,}" + f" to {most:,}" * (most > fewest)
    if fit.response.axes[1:]:
        names, sizes = zip(*((axis.name, f"{len(axis.labels):,}") for axis in fit.response.axes), strict=True)
        rows = f"Targets are numbered along {' × '.join(names)} ({' × '.join(sizes)}); {rows}"
    rank = f"rank {fit.rank:,}" + (f" of {len(fit.names) + fit.absorbed_rank:,}" if fit.redundant else "")
    passes = counted(fit.passes, "pass", "passes") if fit.solver else counted(fit.passes, "round")
    facts = (
        []
        if fit.solver
        else [*[rank] * (not (fit.penalty or fit.terms) or bool(fit.redundant)), f"{fit.digits:g} digits"]
    )
    facts += [f"{'converged' if fit.converged else 'NOT converged'} after {passes}"] * bool(fit.passes)
    notes = [f"{rows}{_WEIGHTING[fit.weighting]}, {', '.join(facts)} ({fit.method})"]
    notes += reading(fit.origin, fit.rows, fit.rows_dropped)
    notes += [f"{name} is in {unit}." for name, unit in fit.units.items()]
    if (
        fit.design.dates
        and not (fit.why_no_intervals or fit.errors)
        and fit.covariance.independence == "assumed"
    ):
        notes.append(
            "Standard errors assume independent noise. The rows make no series of dates to test it on."
        )
    if fit.biased.any():
        notes.append(f"No standard errors: {fit.why_no_errors}.")
    freedom = (
        np.nan_to_num(fit.test_df, posinf=fit.rows).astype(int).tolist() if fit.covariance.sandwich else []
    )
    if isinstance(fit.errors, Autoregressive):
        notes.append(
            f"Errors and intervals allow for serial correlation: AR({fit.errors.order}) noise, "
            f"{listing(freedom, MOST_TARGETS)} degrees of freedom."
        )
    elif fit.errors and fit.errors != Independent():
        groups = f" on {freedom[0] + 1:,} groups" * isinstance(fit.errors, Clustered)
        groups += " in the way that has fewest" * isinstance(labelling(fit.errors), ColumnNames)
        notes.append(f"Standard errors by {fit.errors!r}{groups}.")
    notes += cluster_notes(fit)
    lone = [one.label for one in categories_of(fit.design) if len(one.levels) == 1]
    empty = {
        name for term in (fit.design.terms if lone else ()) if not len(term.columns) for name in term.factors
    }
    notes += [f"{name} has only one level, so there is nothing to compare." for name in lone if name in empty]
    if fit.redundant and not fit.unknown.keys() & set(fit.redundant):
        which = (
            listing(fit.redundant)
            if fit.biased.any() or _lacks_errors(fit)
            else "the terms without a standard error"
        )
        notes.append(f"The data do not determine {which}.")
    return [*notes, *[fit.ties] * bool(fit.ties), *fit.doubts]


def cluster_notes(fit: FittedModel) -> list[str]:
    """Where the sandwich is known to mislead."""
    if not (isinstance(fit.errors, Clustered) and (sandwich := fit.covariance.sandwich)):
        return []
    ways, factors = texts_in(fit.errors.groups), {name for term in fit.design.terms for name in term.factors}
    found = [
        f"Each level of {name} is one cluster, so the errors of its own coefficients and means are too small."
        for name in ways
        if name in fit.design.categories and {name, f"C({name})"} & factors
    ]
    if ways[1:] and not sandwich.roots.any(axis=1).all():
        found.append(
            "The crossed covariance had a negative part, which is left out. There may be too few clusters."
        )
    return found
