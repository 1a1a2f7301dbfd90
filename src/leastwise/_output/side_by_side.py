"""The table of several fits that papers print: coefficients over their errors, then measures of fit."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from .._inference.model import FittedModel
from .._kernels.float64 import Array
from .blocks import Blocks, Grid, number
from .languages import tex_text

_STATISTICS = {
    "rows": ("rows", ",.0f"),
    "r_squared": ("R²", ".4f"),
    "adjusted_r_squared": ("adjusted R²", ".4f"),
    "residual_sd": ("residual sd", ".4g"),
    "aic": ("AIC", ".2f"),
    "bic": ("BIC", ".2f"),
}


def statistics(fits: Sequence[FittedModel]) -> dict[str, Array]:
    """Each fit has one target."""
    return {name: np.hstack([getattr(fit, name) for fit in fits]).astype(float) for name in _STATISTICS}


def table(
    fits: Sequence[FittedModel], labels: list[str], names: list[str], coef: Array, stderr: Array
) -> Blocks:
    rows = [["", *labels], ["target", *(fit.targets[0] for fit in fits)]]
    for name, values, errors in zip(names, coef, stderr, strict=True):
        rows.append([name, *("" if np.isnan(value) else f"{value:.5g}" for value in values)])
        rows.append(["", *("" if np.isnan(error) else f"({error:.3g})" for error in errors)])
    for label in dict.fromkeys(label for fit in fits for label in fit.term_tests):
        rows.append(
            [label, *(f"{fit.term_df[label][0]:.2f} df" if label in fit.term_df else "" for fit in fits)]
        )
    absorbed = [fit.design.absorbed_labels for fit in fits]
    for name in dict.fromkeys(name for own in absorbed for name in own):
        rows.append([name, *("absorbed" * (name in own) for own in absorbed)])
    for choice in ("penalty", "constraint", "loss", "errors"):
        if any(own := [getattr(fit, choice) for fit in fits]):
            rows.append([choice, *(repr(one) if one else "" for one in own)])
    numbers = statistics(fits)
    rows += [
        [label, *(number(v, style) for v in numbers[name])] for name, (label, style) in _STATISTICS.items()
    ]
    alike = len({(fit.targets[0], fit.rows) for fit in fits}) == 1
    uncentred = [label for label, fit in zip(labels, fits, strict=True) if not fit.design.has_constant]
    about_0 = f"With no intercept, R² of {', '.join(uncentred)} is about 0, and not about the mean of y."
    caution = "The fits differ in their targets or their rows, so their measures of fit do not compare."
    return [
        Grid(rows, [0]),
        "",
        "Standard errors are in brackets.",
        *[about_0] * bool(uncentred),
        *[caution] * (not alike),
    ]


def as_latex(blocks: Blocks, term_rows: int) -> str:
    grid, _, *notes = blocks
    assert isinstance(grid, Grid)

    def cell(text: str, is_number: bool) -> str:
        if is_number and re.fullmatch(r"\(?-?[\d.,]+(e[-+]\d+)?\)?", text):
            power = re.sub(r"e(.\d+)", lambda match: rf" \times 10^{{{int(match[1])}}}", text)
            return f"${power.replace(',', '{,}')}$"
        # A bracket or a star that starts a row would be read as an option of the line break before it.
        return re.sub(r"^(?=[\[*])", "{}", tex_text(text)).replace("²", "$^2$")

    lines = [
        " & ".join(cell(text, bool(k and place > 1)) for k, text in enumerate(row)) + r" \\"
        for place, row in enumerate(grid.rows)
    ]
    for place in (len(lines), 2 + term_rows, 2, 0):
        lines.insert(place, r"\hline")
    width = len(grid.rows[0])
    lines += [rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {cell(str(note), False)}}} \\" for note in notes]
    return "\n".join([rf"\begin{{tabular}}{{l{'r' * (width - 1)}}}", *lines, r"\end{tabular}", ""])
