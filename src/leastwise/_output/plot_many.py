"""Pictures of many fits: small multiples of groups, and the coefficients of windows over time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.special import stdtrit

from .._data.column import Kind
from .._data.convert import dataset_of
from .._data.dataset import Rows
from .._data.gaps import places_by
from .._data.keys import key_text
from .._data.table import Table
from .._errors import InputError
from .._inference.matching import own_targets
from .._inference.model import FittedModel, place_of_target
from .._inference.windows import WindowTable
from .._kernels.double_double import rounded
from .blocks import printable
from .figures import MOST_CURVES, MOST_PANELS, Destination, label, legend, small_panels
from .plot import LEVEL, draw_fits, points_from, show_dates

MOST_GROUPS = 24
_MOST_LINES = 50
_MOST_STEPS = 4000  # Of one line.


def plot_groups(
    groups: Sequence[tuple[Any, FittedModel, Table, Table]], total: int, path: Destination
) -> Figure:
    """Each has its key, its fit of one target, and its x and y."""
    if not 0 < len(groups) <= 4 * MOST_GROUPS:
        raise InputError(f"From 1 to {4 * MOST_GROUPS} groups with a fit can be drawn, not {len(groups):,}.")
    across = min(len(groups), max(3, round((1.5 * len(groups)) ** 0.5)))
    with small_panels(len(groups), across, (2.2, 1.9), path, sharex=True, sharey=True) as (figure, axes):
        shown = []
        for panel, (key, fit, x, y) in zip(axes, groups, strict=True):
            dataset = dataset_of(Rows(x, own_targets(fit.response, y)), drop_missing=True)
            if x.rows:
                panel.autoscale()
                draw_fits([panel], [fit], ["fit"], points_from(fit, lambda _, rows=dataset: rows))  # type: ignore[misc]
                shown.append((panel.get_xlabel(), panel.get_ylabel()))
            panel.set_title("", loc="right")
            panel.set_title(printable(key_text(key))[:28], fontsize="small")
            panel.set(xlabel="", ylabel="")
            panel.tick_params(labelsize="small")
            if (entries := panel.get_legend()) and (panel is not axes[0] or not fit.design.categories):
                entries.remove()
        if not shown:
            raise InputError("These groups have no rows to plot.")
        figure.supxlabel(shown[0][0], fontsize="medium")
        figure.supylabel(shown[0][1], fontsize="medium")
        if total > len(groups):
            figure.suptitle(f"{len(groups)} of {total:,} groups", x=0.99, ha="right", fontsize="small")
    return figure


def plot_windows(fits: WindowTable, target: str | None, path: Destination) -> Figure:
    place, count, names = place_of_target(fits.targets, target), len(fits.coef), fits.names[:MOST_PANELS]
    coef, stderr = (one.reshape(count, len(fits.names), -1)[..., place] for one in (fits.coef, fits.stderr))
    rows = fits.rows.reshape(count, -1)[:, place if fits.rows.ndim > 1 else 0]
    reach = stderr * -stdtrit(
        np.inf if fits._known_noise else (rows - len(fits.names))[:, None], (1 - LEVEL) / 2
    )
    times, along = _times(fits)
    (fitted,) = (~np.isnan(coef[:, 0])).nonzero()
    fitted = fitted[times[fitted].argsort(kind="stable")]
    codes, keys = fits._keys.categories if fits._keys else (np.zeros(count, int), ("",))
    groups = [fitted[own] for own in places_by(codes[fitted].tolist())[:_MOST_LINES]]
    across = 1 + (len(names) > 4)
    with small_panels(len(names), across, (6.4, 1.7), path, sharex=True) as (figure, axes):
        for term, panel in enumerate(axes):
            lines = []
            for number, own in enumerate(one[:: len(one) // _MOST_STEPS + 1] for one in groups):
                is_crowd, values = len(groups) > MOST_CURVES, coef[own, term]
                colour = "C0" if is_crowd else f"C{number}"
                (line,) = panel.plot(
                    times[own], values, color=colour, linewidth=1, alpha=0.3 if is_crowd else 1
                )
                lines.append((line, key_text(keys[codes[own[0]]])))
                if len(groups) <= 3:
                    ends = values - reach[own, term], values + reach[own, term]
                    panel.fill_between(times[own], *ends, color=colour, alpha=0.2, linewidth=0)
            _fit_limits(panel, coef[fitted, term], reach[fitted, term] * (len(groups) <= 3))
            label(panel, along * (term >= len(axes) - across), names[term])
            if times.dtype.kind == "M":
                show_dates(panel.xaxis)
        if 1 < len(groups) <= MOST_CURVES:
            legend(axes[across - 1], lines, loc="upper left", bbox_to_anchor=(1, 1))
        notes = [f"{len(names)} of {len(fits.names)} terms"] * (len(names) < len(fits.names))
        notes += [f"{len(groups)} of {len(keys):,} groups"] * (len(groups) < len(keys))
        notes += [f"{LEVEL:.0%} confidence"] * bool(len(groups) <= 3 and np.isfinite(reach).any())
        axes[across - 1].set_title(", ".join(notes), loc="right", fontsize="small")
    return figure


def _times(fits: WindowTable) -> tuple[Any, str]:
    if table := fits._times:
        column = table[table.names[0]]
        values = column.values if column.kind.is_date else rounded(column.numbers())
        return values, table.names[0] + " (days)" * (column.kind is Kind.DURATION)
    if fits._index is not None and fits._index.dtype.kind == "M":
        return fits._index.values, str(fits._index.name or "date")
    return np.arange(len(fits.coef)), "row"


def _fit_limits(panel: Any, values: Any, reach: Any) -> None:
    """The first few windows may be wild, and must not flatten the rest."""
    low, high = np.quantile(values, [0.01, 0.99])
    margin = (high - low) / 2 + np.median(np.nan_to_num(reach))
    bottom, top = panel.get_ylim()
    if margin:
        panel.set_ylim(max(bottom, low - margin), min(top, high + margin))
