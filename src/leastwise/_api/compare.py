"""The public `compare`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from .._design.products import distinct_names
from .._errors import InputError
from .._inference.model import FittedModel
from .._kernels.float64 import Array
from .._output import side_by_side
from .._output.blocks import Blocks, Shown
from .._public import public
from .result import Fit, model_of

if TYPE_CHECKING:
    import pandas as pd

_MOST_FITS = 100


@public
@dataclass(frozen=True, eq=False, repr=False)
class SideBySide(Shown):
    """A table with a column for each fit, or for each target of a fit that has several.

    Attributes
    ----------
    labels, names
        Of the columns, and of the terms that any of them has. A smooth term's coefficients are left out.
    coef, stderr, p_values
        As (terms, columns). They are NaN where a fit lacks a term.
    """

    labels: list[str]
    names: list[str]
    coef: Array
    stderr: Array
    p_values: Array
    _fits: list[FittedModel]

    def to_frame(self) -> pd.DataFrame:
        """A pandas frame with the same columns. A row such as "stderr(x)" follows each term's."""
        import pandas as pd

        index = [label for name in self.names for label in (name, f"stderr({name})")]
        numbers = np.stack([self.coef, self.stderr], axis=1).reshape(-1, len(self.labels))
        statistics = side_by_side.statistics(self._fits)
        rows = pd.Index(index + list(statistics), name="term")
        return pd.DataFrame(np.vstack([numbers, *statistics.values()]), rows, self.labels)

    def export(self, to: Literal["latex"]) -> str:
        """The table as a `tabular`, which needs no package."""
        if str(to).strip().lower() != "latex":
            raise InputError(f"A table can be exported to 'latex', not {to!r}. For others, use to_frame.")
        return side_by_side.as_latex(self._blocks(), 2 * len(self.names))

    def _blocks(self) -> Blocks:
        return side_by_side.table(self._fits, self.labels, self.names, self.coef, self.stderr)


@public
def compare(fits: Iterable[Fit] | Mapping[str, Fit]) -> SideBySide:
    """Put fits side by side, with their coefficients, errors and measures of fit. A dict gives their labels.

    Examples
    --------
    >>> import leastwise as lw
    >>> compare([lw.fit(f"time ~ poly(year, {degree})", lw.olympics()) for degree in (1, 2)]).names
    ['intercept', 'year', 'year^2']
    """
    listed = (
        fits.items()
        if isinstance(fits, Mapping)
        else enumerate(fits, 1)
        if isinstance(fits, Iterable)
        else ()
    )
    labels, models = list[str](), list[FittedModel]()
    for key, fit in listed:
        if not isinstance(fit, Fit):
            raise InputError(f"compare takes fits, not {type(fit).__name__}.")
        label, model = str(key) if isinstance(fits, Mapping) else f"({key})", model_of(fit)
        labels += [f"{label} {target}" for target in model.targets] if model.targets[1:] else [label]
        if len(labels) > _MOST_FITS:
            raise InputError(f"compare takes at most {_MOST_FITS} fits or targets.")
        models += map(model.alone, range(len(model.targets)))
    if not models:
        raise InputError("compare takes a list of fits, or a dict of them by label.")
    places = {
        name: k
        for k, name in enumerate(
            dict.fromkeys(one.design.names[k] for one in models for k in one.shown_terms)
        )
    }
    numbers = np.full((3, len(places), len(models)), np.nan)
    for column, model in enumerate(models):
        names, own = model.names, model.shown_terms
        rows = [places[names[k]] for k in own]
        numbers[:, rows, column] = [values[own, 0] for values in (model.coef, model.stderr, model.p_values)]
    return SideBySide(list(distinct_names(labels)), list(places), numbers[0], numbers[1], numbers[2], models)
