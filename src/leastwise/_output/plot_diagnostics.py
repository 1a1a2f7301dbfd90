"""The usual four pictures of one target's residuals."""

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from .._inference.diagnostics import InfluentialRow, RowDiagnostics
from .._kernels.float64 import Array
from .blocks import printable
from .figures import label, scatter
from .plot import MOST_POINTS

_LEAST_IN_A_BIN = 8
_MOST_NAMED = 3


def draw_diagnostics(
    axes: list[Axes],
    numbers: RowDiagnostics,
    target: int,
    name: str,
    influential: list[InfluentialRow],
    total: int = 0,
) -> None:
    """`numbers` may be for a sample of the `total` rows."""
    (usable,) = np.isfinite(numbers.residuals[:, target]).nonzero()
    if len(usable) > MOST_POINTS:
        usable = np.sort(np.random.default_rng(0).choice(usable, MOST_POINTS, replace=False))
    drawn = RowDiagnostics(*(values[usable, target] for values in numbers))
    has_leverage = np.isfinite(drawn.studentised).any()
    sizes, kind = (drawn.studentised, "studentised") if has_leverage else (drawn.standardised, "standardised")
    _against(axes[0], drawn.fitted, drawn.residuals, f"fitted {name}", "residual")
    axes[0].axhline(0, color="0.3", linewidth=0.6)
    _draw_quantiles(axes[1], np.sort(sizes[np.isfinite(sizes)]), kind)
    _against(axes[2], drawn.fitted, np.sqrt(abs(sizes)), f"fitted {name}", f"√|{kind} residual|")
    if has_leverage:
        _draw_influence(axes[3], drawn, [one for one in influential if one.target == target][:_MOST_NAMED])
    else:
        _against(axes[3], usable, drawn.residuals, "position", "residual")
    last = "Does any row weigh too much?" if has_leverage else "Does it drift?"
    questions = "Is a pattern left?", "Is the noise normal?", "Is its size constant?", last
    for ax, question in zip(axes, questions, strict=True):
        ax.set_title(question, loc="left", fontsize="medium")
    if total > len(usable):
        axes[0].set_title(f"{len(usable):,} of {total:,} rows, at random", loc="right", fontsize="small")


def _against(ax: Axes, x: Array, y: Array, x_name: str, y_name: str) -> None:
    """With a line through the means of equal shares of the points."""
    x, y = x[np.isfinite(y)], y[np.isfinite(y)]
    scatter(ax, x, y, "C0", len(x))
    if (count := min(len(x) // _LEAST_IN_A_BIN, 20)) > 2:
        shares = np.array_split(x.argsort(), count)
        ax.plot(*([values[share].mean() for share in shares] for values in (x, y)), color="C1", linewidth=1.6)
    label(ax, x_name, y_name)


def _draw_quantiles(ax: Axes, ordered: Array, kind: str) -> None:
    normal = ndtri((np.arange(len(ordered)) + 0.5) / max(len(ordered), 1))
    scatter(ax, normal, ordered, "C0", len(ordered))
    ax.axline((0, 0), slope=1, color="C1", linewidth=1.2)
    label(ax, "normal quantile", f"{kind} residual")


def _draw_influence(ax: Axes, drawn: RowDiagnostics, influential: list[InfluentialRow]) -> None:
    scatter(ax, drawn.leverage, drawn.studentised, "C0", len(drawn.leverage))
    ax.axhline(0, color="0.3", linewidth=0.6)
    shown = [one for one in influential if np.isfinite(one.studentised)]
    for rank, one in enumerate(shown):
        note = printable(f"{one.place.split(' of ')[0]}: {one.cooks_distance:.2g}")
        ring = {"marker": "os^"[rank], "markersize": 9, "fillstyle": "none", "linestyle": ""}
        ax.plot(one.leverage, one.studentised, color="C3", label=note, **ring)  # type: ignore[arg-type]
    if shown:
        ax.legend(title="Cook's distance", fontsize="small", title_fontsize="small")
    ax.set_xlim(left=0)
    ax.locator_params(axis="x", nbins=5)
    label(ax, "leverage", "studentised residual")
