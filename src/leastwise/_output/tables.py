"""Tables of many numbers: the candidates of a choice, the fits of groups, and marginal means."""

from __future__ import annotations

import numbers
from collections import defaultdict
from itertools import islice
from typing import Any

import numpy as np

from .._data.keys import key_text
from .._errors import counted
from .._inference.groups import GroupTable
from .._selection.candidates import Comparison, main_setting
from .blocks import Blocks, Grid, number, p_value
from .summary import reading

_MOST_ROWS = 25
_FIRST_SIZES = 10
_MOST_REASONS = 3


def table(choice: Comparison) -> Blocks:
    marks: dict[int, list[str]] = defaultdict(list)
    several = len(choice.winners) > 1
    for target, (best, lowest) in enumerate(
        zip(choice.winners, np.atleast_1d(choice.lowest_index), strict=True)
    ):
        whose = f" for {choice.targets[target]}" * several
        marks[best].append(f"best{whose}")
        if lowest != best:
            marks[lowest].append(f"lowest loss{whose}")
    shown = _thinned(choice, list(marks))
    rows = [[*(setting.name for setting in choice.settings), "df", "train loss", "validation loss", "±", ""]]
    for index in shown:
        losses = (_rounded(values[index], 5) for values in (choice.train_loss, choice.loss))
        cells = [number(choice.effective_df[index], ".3g"), *losses, _rounded(choice.loss_se[index], 2)]
        note = (
            f"<- {', '.join(marks[index])}" if marks[index] else "unsupported" * (index in choice.unsupported)
        )
        rows.append([*(setting.shown(index) for setting in choice.settings), *cells, note])
    text_columns = [column for column, setting in enumerate(choice.settings) if not setting.numeric]
    return [Grid(rows, [*text_columns, len(rows[0]) - 1]), "", *_notes(choice, len(shown))]


def _rounded(value: float, digits: int) -> str:
    """With trailing zeros, and with no exponent below a million."""
    shown = number(value, f"#.{digits}g").removesuffix(".")
    return f"{float(shown):.0f}" if 10 ** (digits - 1) <= value < 1e6 else shown


def _thinned(choice: Comparison, marked: list[int]) -> list[int]:
    """Evenly spread candidates, with the marked ones and their neighbours, and the smallest few models."""
    count = len(choice.candidates)
    if count <= _MOST_ROWS:
        return list(range(count))
    near = np.add.outer(marked[:6], [-1, 0, 1]).clip(0, count - 1)
    shown = np.union1d(near, np.linspace(0, count - 1, _MOST_ROWS - 8).round().astype(int))
    if (along := main_setting(choice.settings)).numeric and isinstance(along.values[0], numbers.Integral):
        first = np.flatnonzero(np.isin(along.values, np.unique(along.values)[:_FIRST_SIZES]))[:_MOST_ROWS]
    else:  # A lasso's df count its terms.
        df, first = np.unique(choice.effective_df, return_index=True)
        first = first[:_FIRST_SIZES] if not (np.nan_to_num(df) % 1).any() else first[:0]
    return np.union1d(shown, first).tolist()


def _notes(choice: Comparison, shown: int) -> list[str]:
    count = len(choice.candidates)
    scope = f"{counted(count, 'candidate')}{f' ({shown} shown)' * (shown < count)}"
    mean = f" over {len(choice.targets)} targets" * (len(choice.targets) > 1)
    how = (
        "the simplest within one standard error of the lowest loss"
        if choice.rule == "1se"
        else "the lowest loss"
    )
    how += " of those supported" * bool(np.isfinite(choice.loss[list(choice.unsupported)]).any())
    winners = "; ".join(map(choice.described, choice.winners[:6])) + "; ..." * (len(choice.winners) > 6)
    notes = [
        f"{scope}, {choice.cv!r} on {counted(choice.rows, 'row')}, by {choice.measure}{mean}.",
        f"Best: {winners} ({how}).",
    ]
    reasons = [f"Unsupported: {choice.described(index)}. {why}" for index, why in choice.unsupported.items()]
    if len(reasons) > _MOST_REASONS:
        reasons[_MOST_REASONS - 1 :] = [f"{len(reasons) - _MOST_REASONS + 1:,} more are unsupported."]
    return notes + list(filter(None, [choice.edge, choice.caution])) + reasons


_MOST_PROBLEMS = 5


def group_table(fits: GroupTable, most: int | None = None) -> Blocks:
    count, several = len(fits.labels), len(fits.targets) > 1
    shown = (
        range(count)
        if most is None or count <= most
        else [*range(most // 2), *range(count - most // 2, count)]
    )
    of_curves = [place for curve in fits.design.smooth_curves for place in curve.columns.tolist()]
    plain, by = (
        np.delete(np.arange(len(fits.names)), of_curves),
        fits.by.names if fits.by.names[1:] else ["group"],
    )
    coef, names = fits.coef.reshape(count, len(fits.names), -1)[:, plain], [fits.names[k] for k in plain]
    quality = np.stack([fits.r_squared, fits.residual_sd]).reshape(2, count, -1)
    rows = [[*by, *["target"] * several, "rows", *names, "R²", "residual sd", ""]]
    for place in shown:
        if place != shown[0] and place - 1 not in shown:
            rows.append(["...", *[""] * (len(rows[0]) - 1)])
        for target, name in enumerate(fits.targets):
            key, (r_squared, residual_sd) = fits.labels[place], quality[:, place, target]
            cells = [*(number(value, ".8g") for value in coef[place, :, target]), number(r_squared, ".4f")]
            labels = [
                *map(str, key if by[1:] else [key]),
                *[name] * several,
                f"{fits.target_rows[place, target]:,}",
            ]
            rows.append([*labels, *cells, number(residual_sd, ".4g"), "*" * (key in fits.problems)])
    used = counted(int(fits.rows.sum()), "row")
    dropped = f" ({counted(fits.rows_dropped, 'row')} dropped for missing values)" * bool(
        fits.rows_dropped and not fits.origin
    )
    notes = [f"{', '.join(fits.targets)} in {counted(count, 'group')}, {used}{dropped}"]
    notes += reading(fits.origin, int(fits.rows.sum()), fits.rows_dropped)
    notes += ["The coefficients of smooth terms are not shown."] * bool(of_curves)
    notes += [f"* {key_text(key)}: {why}" for key, why in list(fits.problems_by_key.items())[:_MOST_PROBLEMS]]
    if len(fits.problems) > _MOST_PROBLEMS:
        notes.append(f"* and {len(fits.problems) - _MOST_PROBLEMS:,} more")
    return [Grid(rows, range(len(by) + several)), "", *notes]


_MOST_ESTIMATES = 100


def estimates_table(
    headings: list[str], labels: list[str], targets: list[str], numbers: list[Any], level: float
) -> Grid:
    """The `numbers` are the values, their errors, the ends of their intervals, and perhaps p values."""
    several, tested = len(targets) > 1, len(numbers) > 4
    rows = [
        [
            headings[0],
            *["target"] * several,
            headings[1],
            "stderr",
            f"{100 * level:g}% interval",
            *["p"] * tested,
        ]
    ]
    cells = np.reshape(numbers, (len(numbers), len(labels), len(targets)))
    for place, target in islice(np.ndindex(cells.shape[1:]), _MOST_ESTIMATES):
        value, stderr, lower, upper, *p = cells[:, place, target]
        ends = f"{lower:.6g} to {upper:.6g}" if np.isfinite(lower) else "-"
        own = [number(value, ".6g"), number(stderr, ".3g"), ends, *map(p_value, p)]
        rows.append([labels[place], *[targets[target]] * several, *own])
    if (hidden := cells[0].size - _MOST_ESTIMATES) > 0:
        rows.append([f"... and {hidden:,} more", *[""] * (len(rows[0]) - 1)])
    return Grid(rows, range(1 + several))
