"""What `Fit.diagnose` does and returns."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.dataset import Dataset, InMemory
from .._inference.diagnostics import Influence, ResidualStats, RowDiagnostics
from .._inference.joint import in_target_order
from .._inference.model import FittedModel
from .._kernels.float64 import Array, PerTarget
from .._output.blocks import Blocks, Shown
from .._output.findings import findings_table, notes
from .._output.records import frame
from .._public import public
from .hypotheses import FTest, f_test_of

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_PER_ROW = ("fitted", "residuals", "studentised", "leverage", "cooks_distance")


@public
@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics(Shown):
    """It prints the most influential rows and its `notes`. With a 2-D y, its numbers gain a last axis.

    Attributes
    ----------
    fitted, residuals
        f(x) and y − f(x) for each row, like the next three. A row that was not fitted has NaN.
    studentised
        The residual over its standard deviation, with the noise estimated from the other rows.
    leverage
        The share of a row's own y in its fitted value.
    cooks_distance
        How far leaving the row out would move the fit. Above 1 is much.
    autocorrelation, durbin_watson
        Of each residual with the next. Independent ones give about 0 and 2.
    lack_of_fit
        Where rows repeat their inputs, the `FTest` of the model against a mean for each set of them.
        Otherwise it is None, as it is under another loss or other errors.
    notes
        Sentences on anything that should worry you.
    """

    fitted: Array
    residuals: Array
    studentised: Array
    leverage: Array
    cooks_distance: Array
    autocorrelation: PerTarget
    durbin_watson: PerTarget
    lack_of_fit: FTest | None
    notes: list[str]
    _fit: FittedModel
    _numbers: RowDiagnostics
    _findings: ResidualStats
    _index: Any  # pandas', if the rows had one.

    def plot(self, target: str | None = None, *, path: str | os.PathLike[str] | None = None) -> Figure:
        """Draw the four usual panels, for the first `target` by default. `path` is as for `Fit.plot`."""
        from .._output.figures import panels
        from .._output.plot_diagnostics import draw_diagnostics

        place = self._fit.place_of(target)
        with panels(4, None, path) as (figure, axes):
            draw_diagnostics(axes, self._numbers, place, self._fit.targets[place], self._findings.influential)
        return figure

    def to_frame(self) -> pd.DataFrame:
        """A pandas frame with each row under its own label, for each target if there are several."""
        columns = [(name, getattr(self, name)) for name in _PER_ROW]
        return frame(
            range(len(self.fitted)) if self._index is None else self._index, "row", self._fit.targets, columns
        )

    def _blocks(self) -> Blocks:
        return [*findings_table(self._fit, self._findings), *self.notes]


def diagnose(fit: FittedModel, rows_of: Callable[[FittedModel], Dataset], index: Any = None) -> Diagnostics:
    """`rows_of` gives the fitted rows of each of its parts."""
    fit.refuse_empty_targets("diagnose")
    each, by_row = [], []
    for part in fit.parts:
        found, blocks = Influence.of(part, dataset := rows_of(part)).findings(keep=True)
        each.append((part.response, found))
        by_row.append(_by_row(blocks, dataset, found.rows))
    findings, responses = ResidualStats.side_by_side(each), [part.response for part in fit.parts]
    numbers = RowDiagnostics(
        *(in_target_order(list(zip(responses, values, strict=True))) for values in zip(*by_row, strict=True))
    )
    arrays = [
        *(getattr(numbers, name) for name in _PER_ROW),
        findings.autocorrelation,
        findings.durbin_watson,
    ]
    test = f_test_of(fit, findings.lack_of_fit) if np.isfinite(findings.lack_of_fit).any() else None
    return Diagnostics(*map(fit.shaped, arrays), test, notes(fit, findings), fit, numbers, findings, index)  # type: ignore[call-arg]


def _by_row(blocks: list[RowDiagnostics], dataset: Dataset, used: int) -> RowDiagnostics:
    """It empties `blocks`, and lets go of each field once that is joined."""
    fields, sigma = [list(pieces) for pieces in zip(*blocks, strict=True)], dataset.sigma
    blocks.clear()
    joined = (np.concatenate(fields.pop(0)) for _ in RowDiagnostics._fields)
    if used == dataset.count:
        return RowDiagnostics(*joined)
    usable = np.asarray(dataset.stacked(lambda rows: InMemory(rows, True, sigma).usable(), ()), bool)
    places = np.maximum(usable.cumsum() - 1, 0)
    return RowDiagnostics(*(np.where(usable[:, None], values[places], np.nan) for values in joined))
