"""The arguments that say along which inputs to look at a fit, with the others held at `given` values."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._data.column import Kind
from .._data.convert import as_table
from .._data.dataset import check_finite
from .._data.table import Table
from .._errors import InputError, listing
from .._inference.inversion import Section
from .._inference.matching import as_kind
from .._inference.model import FittedModel
from .._kernels.double_double import rounded
from .._kernels.float64 import Array


def free_inputs(fit: FittedModel, given: Any, asker: str, several: bool = False) -> tuple[list[str], Table]:
    """The numeric inputs that have no given value, and one row of the others."""
    fit.refuse_if_absorbed(asker)
    design, table = fit.design, as_table({} if given is None else given, "given")
    if unknown := [name for name in table.names if name not in (*design.inputs, *fit.weight_columns)]:
        raise InputError(f"given names {listing(unknown)}, but the inputs are {listing(design.inputs)}.")
    free = [name for name in design.inputs if name not in table.names]
    numeric = all(name in fit.ranges and name not in design.categories for name in free)
    if not (free and numeric and (several or len(free) == 1)) or (table.names and table.rows != 1):
        lacking = [name for name in free if name in design.categories or not several] or free
        raise InputError(
            f"{asker} goes along {'numeric inputs' if several else 'one numeric input'}, and needs one value "
            f"given (by given= or --at) for each of the others. "
            f"The inputs without a value are {listing(lacking) or 'none'}."
        )
    kinds = dict(zip(design.inputs, design.kinds, strict=True))
    others = Table(table.names, 1, lambda name: as_kind(table[name], name, kinds.get(name, Kind.NUMBER)))
    check_finite(others, "")
    return free, others


def section_of(fit: FittedModel, given: Any, asker: str) -> Section:
    (along,), others = free_inputs(fit, given, asker)
    return Section(fit.predictor, along, others)


def values_of(fit: FittedModel, name: str, values: Any, what: str) -> Array:
    """Of one input, as numbers. Dates count days."""
    table = as_table(values if np.ndim(values) else [values], name)
    if len(table.names) == 1 and table.rows:
        found = rounded(
            as_kind(table[table.names[0]], name, fit.design.kinds[fit.inputs.index(name)]).numbers()
        )
        if np.isfinite(found).all():
            return found
    raise InputError(f"{what} must be a finite value of {name!r}, or a list of them, not {values!r:.80}.")


def range_of(fit: FittedModel, name: str, within: Any) -> tuple[float, float]:
    table = as_table(within, "within")
    if (table.rows, len(table.names)) == (2, 1):
        kind = fit.design.kinds[fit.inputs.index(name)]
        low, high = rounded(as_kind(table[table.names[0]], name, kind).numbers()).tolist()
        if -np.inf < low < high < np.inf:
            return low, high
    raise InputError(f"within must be a finite low end and a higher one, not {within!r:.80}.")
