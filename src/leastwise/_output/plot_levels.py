"""A picture of the levels of one category or two: the rows, and each cell's height with its interval."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes

from .._data.table import Table
from .._design.levels import shown_level
from .._design.variables import Variable
from .._kernels.float64 import Array
from .blocks import printable
from .figures import MOST_CURVES, legend, scatter

MOST_LEVELS = 3 * MOST_CURVES


def common_levels(category: Variable | None, table: Table) -> list[tuple[str, Array]]:
    """In the model's order, each with the places of its rows."""
    if category is None:
        return [("", np.arange(table.rows))]
    counts = np.bincount(codes := category.codes(table))
    common = np.sort(np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MOST_LEVELS)])
    return [(shown_level(category.levels[code]), np.flatnonzero(codes == code)) for code in common]


def draw_levels(
    ax: Axes, categories: Sequence[Variable], table: Table, points: Array, heights: Callable[[Table], Array]
) -> None:
    """`heights` takes a row of each cell, and gives the values and their intervals' reach as (2, cells).

    If they reach unevenly, it gives (3, cells), with how far they go down and then up.
    """
    (along, by, *_), entries, random = (*categories, None), [], np.random.default_rng(0)
    levels, groups = common_levels(along, table), common_levels(by, table)[:MOST_CURVES]
    for place, (name, members) in enumerate(groups):
        cells = [(k, own) for k, (_, rows) in enumerate(levels) if len(own := np.intersect1d(rows, members))]
        if not cells:
            continue
        width, colour = 0.8 / len(groups), f"C{place}"
        centres = np.array([k for k, _ in cells]) + width * (place + 0.5) - 0.4
        for centre, (_, own) in zip(centres, cells, strict=True):
            spread = centre + width * random.uniform(-0.3, 0.3, len(own))
            scatter(ax, spread, points[own], colour if by else "0.6", 4 * table.rows).set_alpha(0.4)
        values, *reach = heights(table.take(np.array([own[0] for _, own in cells], dtype=int)))
        entries.append(
            (
                ax.errorbar(
                    centres, values, reach * (2 // len(reach)), fmt="D", color=colour, capsize=4, zorder=3
                ),
                name,
            )
        )
    if by:
        legend(ax, entries, title=printable(by.label), fontsize="small")
    room = max(60 // len(levels), 10)
    names = [textwrap.fill(printable(name), room, max_lines=3, placeholder="…") for name, _ in levels]
    ax.set_xticks(range(len(levels)), names, fontsize="small", rotation=90 * (len(levels) > 6))
