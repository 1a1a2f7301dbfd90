"""The report: one HTML page that needs no other file, no script and no network."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from .._data.dataset import Dataset
from .._design.design import ProductDesign
from .._design.levels import parts_of_cells, shown_level
from .._errors import InputError, listing
from .._inference.diagnostics import Influence, ResidualStats
from .._inference.means import mean_columns_of
from .._inference.model import FittedModel
from .._inference.predictor import categories_of
from .._inference.questions import by_columns
from .._selection.candidates import Comparison
from .blocks import Blocks, as_html
from .figures import panels, picture
from .findings import findings_table, notes
from .plot import LEVEL, draw_fits, points_from
from .plot_choice import draw_losses
from .plot_diagnostics import draw_diagnostics
from .plot_levels import MOST_LEVELS
from .plot_terms import draw_terms, panels_of
from .summary import summary
from .tables import estimates_table, table
from .writing import REPORT, write_whole

_MOST_TARGETS = 3  # That get pictures of their residuals.
_MOST_NAMES = 4


class _Picture(NamedTuple):
    content: str
    width: int


class _Section(NamedTuple):
    heading: str
    blocks: Blocks
    picture: _Picture | None = None


def write_page(
    path: Path, fit: FittedModel, rows_of: Callable[[FittedModel], Dataset], choice: Comparison | None
) -> None:
    """It reads all the rows of each part of the fit once, and draws a sample of them."""
    influence = {part: Influence.of(part, rows_of(part)) for part in fit.parts}
    findings = ResidualStats.side_by_side(
        [(part.response, one.findings()[0]) for part, one in influence.items()]
    )
    points = points_from(fit, lambda part: influence[part].frame.dataset)
    # The page is for others, who need not see the folders that the file is in.
    influential = [
        one._replace(place=re.sub(r"(?s) of .*[/\\]", " of ", one.place)) for one in findings.notable
    ]
    findings = replace(findings, notable=influential)
    curves = _drawn(len(points), lambda axes: draw_fits(axes, [fit], ["fit"], points))
    sections = [_Section("The fit and the data", [], curves)]
    for target, name in enumerate(
        fit.targets[:_MOST_TARGETS] if len(fit.inputs) > 1 and fit.selected else []
    ):
        alone = fit.alone(target)
        terms = _drawn(len(panels_of(alone)), partial(draw_terms, fit=alone, rows=points[target][0]))
        sections.append(_Section(f"Each term of {name}", [], terms))
    if choice:
        losses = _drawn(1, lambda axes: draw_losses(axes[0], choice))
        sections.append(_Section("How it was chosen", table(choice), losses))
    sections.append(_Section("Model", summary(fit, in_full=True)))
    if means := _means(fit):
        sections.append(_Section("Means of the levels", means))
    sections.append(_Section("Diagnostics", findings_table(fit, findings)))
    for target, name in enumerate(fit.targets[:_MOST_TARGETS]):
        (part, place), (rows, total) = fit.part_of(target), points[target]
        marked = [one._replace(target=place) for one in findings.influential if one.target == target]
        numbers = influence[part].numbers(rows)
        draw = partial(draw_diagnostics, numbers=numbers, target=place, name=name, influential=marked)
        sections.append(_Section(f"Residuals of {name}", [], _drawn(4, partial(draw, total=total))))
    page = as_html(
        "page.html",
        title=f"{_names(fit.targets)} against {_names(fit.inputs) or 'a constant'}",
        warnings=[*_warnings(fit, choice), *notes(fit, findings)],
        sections=sections,
        version=version("leastwise"),
    )
    write_whole(path, [page.encode()], REPORT)


def _means(fit: FittedModel) -> Blocks:
    """A table for each of the first few categories that have few levels."""
    design = fit.design
    if (
        not isinstance(design, ProductDesign)
        or design.absorbed
        or fit.why_no_errors
        or fit.targets[_MOST_TARGETS:]
    ):
        return []
    factors, tables = {name for term in design.terms for name in term.factors}, Blocks()
    for category in categories_of(design):
        if (
            category.label in factors
            and 1 < len(category.levels) <= MOST_LEVELS
            and not parts_of_cells(category.expression)
        ):
            with suppress(InputError), np.errstate(all="ignore"):  # An old file has no means of its inputs.
                (codes,), columns = mean_columns_of(fit, [category], {}, {})
                value, stderr = by_columns(fit, columns)
                numbers = [
                    value,
                    stderr,
                    *(value + sign * fit.critical_value(LEVEL) * stderr for sign in (-1, 1)),
                ]
                labels = [shown_level(category.levels[code]) for code in codes]
                tables += [estimates_table([category.label, "mean"], labels, fit.targets, numbers, LEVEL)]
    note = "Each is averaged over the levels of any other categories, with numeric inputs at their means."
    return [*tables[:_MOST_NAMES], note] if tables else []


def _names(names: list[str]) -> str:
    more = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + f" and {more:,} more" * (more > 0)


def _warnings(fit: FittedModel, choice: Comparison | None) -> list[str]:
    found = [text for run in fit.iterations for text in (run.failure, run.ambiguity)]
    found += [f"The data do not determine the coefficients of {listing(fit.redundant)}."] * bool(
        fit.redundant
    )
    found.append(fit.ties)
    if np.any((fit.chi_squared_p < 0.005) | (fit.chi_squared_p > 0.995)) and not fit.covariance.sandwich:
        found.append("The scatter does not match sigma, as χ² shows, so the standard errors are in doubt.")
    return list(dict.fromkeys(filter(None, [*found, *([choice.edge, choice.caution] if choice else [])])))


def _drawn(count: int, draw: Callable[[list[Axes]], None]) -> _Picture:
    with panels(count, None, None, on_screen=False) as (figure, axes):
        draw(axes)
    return _Picture(base64.b64encode(picture(figure, "png", 120)).decode(), round(96 * figure.get_figwidth()))
