"""The array type and the rounding unit, which nearly every module needs."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
ROUNDOFF = 2.0**-53  # u: one float64 operation errs by at most this share of its result.
PerTarget = float | Array  # One number if y was 1-D, and otherwise one for each target.
