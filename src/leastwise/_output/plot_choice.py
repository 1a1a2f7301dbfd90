"""Pictures of how losses and coefficients change with the thing varied."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .._errors import InputError
from .._inference.model import FittedModel
from .._kernels.float64 import Array
from .._selection.candidates import Comparison, Setting, main_setting
from .blocks import printable
from .figures import Destination, label, loss_scale, panels, plain_numbers
from .plot import draw_fits, points_of

_MOST_LINES = 8
_MOST_NAMED = 7  # The next colour is grey, like the others.
_DASHES = ("-", "--", "-.")
_MOST_PATHS = 500
_MOST_ERROR_BARS = 30


def plot_overview(
    choice: Comparison, best: FittedModel, data: object, path: Destination, until: Any, original: bool
) -> None:
    """The losses, and beside them the winner with its data."""
    points = points_of(best, data, None)
    with panels(1 + len(best.targets), None, path) as (_, (first, *others)):
        draw_losses(first, choice)
        draw_fits(others, [best], ["fit"], points, until, original)
        chosen = "; ".join(map(choice.described, choice.winners))
        others[0].set_title(printable(f"Chosen: {chosen:.50}"), loc="left", fontsize="medium")


def draw_losses(ax: Axes, choice: Comparison) -> None:
    """Onto axes that may already show the same candidates under another scheme."""
    along = main_setting(choice.settings)
    if ax.containers and ax.get_xlabel() != printable(along.name):
        raise InputError(f"These choices vary {ax.get_xlabel()} and {along.name}, so they cannot share axes.")
    x, lines = _positions(ax, along), _lines(choice, along)
    used = {line.get_label() for line in ax.lines}
    best = choice.winners[0]
    best_line = next(indices for indices in lines.values() if best in indices)
    if "training" not in used:
        style = (
            ".--" if along.numeric and len(best_line) <= _MOST_ERROR_BARS else "--" if along.numeric else "x"
        )
        ax.plot(
            x[best_line], choice.train_loss[best_line], style, color="0.45", linewidth=1.2, label="training"
        )
    for name, indices in lines.items():
        loss, error = choice.loss[indices], np.nan_to_num(choice.loss_se[indices])
        options: dict[str, Any] = {"markersize": 3.5, "elinewidth": 0.8, "capsize": 2}
        options["errorevery"] = len(indices) // _MOST_ERROR_BARS + 1
        # A bar that reached 0 would have no end on a logarithmic axis.
        bars = (np.minimum(error, 0.9 * loss), error) if len(lines) <= 3 or indices is best_line else None
        ax.errorbar(x[indices], loss, bars, fmt="o-" if along.numeric else "o", label=name, **options)
    ring: dict[str, Any] = {
        "marker": "o",
        "markersize": 11,
        "fillstyle": "none",
        "color": "black",
        "linestyle": "",
    }
    ax.plot(
        x[choice.winners], choice.loss[choice.winners], label=None if "chosen" in used else "chosen", **ring
    )
    if sum(map(len, lines.values())) < len(choice.candidates):
        ax.set_title(f"the best {len(lines)} lines", loc="right", fontsize="small")
    loss_scale(ax)
    _leave_out_vanishing_training(ax)
    label(ax, along.name, choice.measure)
    beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if len(lines) > 2 else {}
    ax.legend(frameon=False, fontsize="small", **beside)


def _leave_out_vanishing_training(ax: Axes) -> None:
    """A training loss that falls to 0 would flatten the others, which may be of several schemes."""
    drawn = [(line, np.asarray(line.get_ydata(), float)) for line in ax.lines]
    held_out = [y for line, y in drawn if line.get_label() != "training" and line.get_marker() != "_"]
    ax.autoscale(axis="y")
    if ax.get_yscale() == "log" and (floor := np.nanmin(np.concatenate(held_out)) / 30) > ax.get_ylim()[0]:
        ax.set_ylim(floor, 3 * np.nanmax(np.concatenate([y for _, y in drawn])))


def _lines(choice: Comparison, along: Setting) -> dict[str, list[int]]:
    """The candidates that share the other settings, by name. If these are many, the best few."""
    others = [setting for setting in choice.settings if setting is not along]
    lines = defaultdict(list)
    for index in sorted(
        range(len(choice.candidates)), key=along.values.__getitem__ if along.numeric else None
    ):
        lines[printable(", ".join(setting.described(index) for setting in others)) or repr(choice.cv)].append(
            index
        )
    losses = np.nan_to_num(choice.loss, nan=np.inf)
    losses[choice.winners] = -1
    best = sorted(lines, key=lambda name: losses[lines[name]].min())[:_MOST_LINES]
    return {
        name: indices
        for name, indices in sorted(lines.items(), key=lambda line: min(line[1]))
        if name in best
    }


def _positions(ax: Axes, along: Setting) -> Array:
    """Where each candidate goes, on an axis set up to suit."""
    if not along.numeric:
        names = list(dict.fromkeys(along.values))
        width = max(80 // len(names), 12)
        labels = [textwrap.fill(printable(name), width, max_lines=4, placeholder="…") for name in names]
        ax.set_xticks(range(len(names)), labels, fontsize="small", rotation=90 * (len(names) > 6))
        ax.set_xlim(-0.5, len(names) - 0.5)
        return np.array([names.index(value) for value in along.values])
    x = np.array(along.values)
    positive = x[x > 0]
    if x.dtype.kind == "i":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    elif positive.max() > 30 * positive.min():
        if x.min() > 0:
            ax.set_xscale("log")
        else:
            low, high = np.floor(np.log10(positive.min())), np.ceil(np.log10(positive.max()))
            stride = np.ceil((high - low + 1) / 7)
            ax.set_xscale("symlog", linthresh=10**low, linscale=stride)
            ax.set_xticks([0, *10 ** np.arange(low, high + 1, stride)])
            ax.set_xlim(-0.2 * 10**low, 2 * positive.max())
        plain_numbers(ax.xaxis)
    return x


def draw_path(
    ax: Axes,
    fits: Sequence[FittedModel],
    settings: list[Setting],
    target: int,
    marked: Any,
    deviations: Array | None,
) -> None:
    """The coefficients, times any `deviations` of their terms. A line is drawn at the `marked` setting."""
    if len(settings) > 1 or any(fit.design.names != fits[0].design.names for fit in fits):
        raise InputError(
            "A path needs fits with the same terms that differ in one thing, such as a strength."
        )
    (along,), first = settings, int(fits[0].design.intercept)
    x = _positions(ax, along)
    order, names = x.argsort(), fits[0].names[first:]
    coef = np.array([fit.coef[first:, target] for fit in fits])[order] * (
        1 if deviations is None else deviations
    )
    if selects := any(fit.selects for fit in fits):
        ranked = _by_entry(coef[::-1] if along.name == "strength" else coef)
        named = ranked[: _MOST_NAMED * len(_DASHES)]
    else:
        ranked = np.argsort(-np.median(abs(coef), axis=0), kind="stable")  # Not those of the overfitted end.
        named = np.sort(ranked[:_MOST_NAMED])
    ax.plot(x[order], coef[:, ranked[len(named) : _MOST_PATHS]], color="0.8", linewidth=0.7)
    lines = [
        ax.plot(
            x[order], coef[:, term], _DASHES[k // _MOST_NAMED], color=f"C{k % _MOST_NAMED}", linewidth=1.6
        )[0]
        for k, term in enumerate(named)
    ]
    ax.axhline(0, color="0.3", linewidth=0.6)
    at = marked if along.numeric or marked is None else x[along.values.index(marked)]
    chosen = [] if marked is None else [ax.axvline(at, color="0.2", linestyle=":")]
    ax.legend(
        lines + chosen,
        [printable(names[k]) for k in named] + ["chosen"] * len(chosen),
        title="as they enter" if selects else None,
        title_fontsize="small",
        frameon=False,
        fontsize="x-small" if len(named) > 12 else "small",
        labelspacing=0.2 if len(named) > 12 else 0.5,
        loc="upper left",
        bbox_to_anchor=(1, 1),
    )
    label(
        ax,
        along.name,
        f"{'standardised ' * (deviations is not None)}coefficients for {fits[0].targets[target]}",
    )


def _by_entry(coef: Array) -> Array:
    """The terms that are ever selected, first to last, from the sparsest model's row of `coef` on."""
    (ever,) = coef.any(axis=0).nonzero()
    entry = (coef[:, ever] != 0).argmax(axis=0)
    return ever[np.lexsort([-abs(coef[entry, ever]), entry])]
