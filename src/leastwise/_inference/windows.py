"""The numbers of a fit for each of many moving windows."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

from .._data.cubes import Axis
from .._data.table import Table
from .._kernels.float64 import Array


@dataclass(frozen=True, eq=False, repr=False)
class WindowTable:
    """See `RollingFits` for what each number means."""

    coef: Array
    stderr: Array
    residual_sd: Array
    r_squared: Array
    forecast: Array
    _: KW_ONLY
    rows: Array
    undetermined: Array
    names: list[str]
    targets: list[str]
    _index: Any  # pandas', if the rows had one.
    _times: Table | None
    _keys: Table | None
    _axes: tuple[Axis, ...]
    _known_noise: bool
