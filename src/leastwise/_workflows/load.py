"""The public `load`."""

import os
from typing import Any

from .._presentation import saving
from .accumulator import Accumulator


def load(path: str | os.PathLike[str]) -> Any:
    """What `save` wrote there. The file is read as data, and runs no code."""
    return saving.read(path, {"accumulator": Accumulator.from_record})
