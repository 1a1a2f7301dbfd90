"""The public `load`."""

import os
from functools import partial
from typing import Any

from .._saving import file as saving
from .._saving.fit import fit_from
from .accumulator import Accumulator
from .result import Fit


def load(path: str | os.PathLike[str]) -> Any:
    """The `Fit` or `Accumulator` that `save` wrote there. The file is read as data, and runs no code."""
    return saving.read(path, {"accumulator": Accumulator.from_record, "fit": partial(fit_from, Fit)})
