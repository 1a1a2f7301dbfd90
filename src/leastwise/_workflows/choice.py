"""What `select` returns."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._errors import InputError
from .._model.comparison import Comparison
from .._model.new_rows import fitted_rows
from .._presentation import frames
from .._presentation.blocks import Blocks, Shown
from .._presentation.table import table
from .result import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Choice(Comparison, Shown):
    """The candidates, their losses and the winner. It holds no rows, and prints as a table.

    Attributes
    ----------
    candidates
        Each has a `basis` or `formula`, a `penalty` and a `constraint`.
    loss, loss_se, train_loss
        For each candidate: as `cross_validate` gives them, the mean over the targets.
    target_loss
        The validation loss as (candidates, targets).
    effective_df
        Of each candidate, fitted to all the rows.
    unsupported
        The reason, by index, for each candidate that some fold cannot support. Its loss is NaN.
    best, best_index, lowest_index
        The winner fitted to all the rows, its index, and the index of the lowest loss. With `per_target`,
        the indices are arrays.
    edge
        A sentence if the winner is at an end of a grid that you gave, and otherwise empty.
    caution
        A sentence if x holds dates and the scheme says nothing of forecasts, and otherwise empty.
    cv, rule, measure, rows
        How the choice was made, what the losses are, and on how many rows.
    """

    best: Fit

    def plot(
        self, *others: Choice, ax: Axes | None = None, path: str | os.PathLike[str] | None = None
    ) -> Figure:
        """Draw the training and validation loss, with standard errors, against the thing varied.

        `others` are drawn on the same axes, to compare schemes. `ax` and `path` are as for `Fit.plot`.
        """
        from .._presentation.figures import panels
        from .._presentation.plot_choice import draw_losses

        if not all(isinstance(other, Choice) for other in others):
            raise InputError(
                "plot takes other choices, and path= or ax=. For the curve, use .best.plot(x, y)."
            )
        with panels(1, ax, path) as (figure, (panel,)):
            for choice in (self, *others):
                draw_losses(panel, choice)
        return figure

    def report(
        self, x: Any, y: Any = None, *, path: str | os.PathLike[str], weights: Any = None, sigma: Any = None
    ) -> None:
        """As `Fit.report` for the winner, with this table and the validation curve."""
        from .._presentation.page import write_page

        write_page(Path(path), self.best, fitted_rows(self.best, x, y, weights, sigma), self)

    def to_frame(self) -> Any:
        """A pandas frame with a row for each candidate."""
        return frames.of_choice(self)

    def _blocks(self) -> Blocks:
        return table(self)
