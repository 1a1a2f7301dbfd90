"""The public `load`."""

import os

from .._output import saving
from .._output.saved_batches import groups_from, model_from
from .._public import public
from .accumulator import Accumulator
from .fit_groups import GroupFits
from .result import Fit


@public
def load(path: str | os.PathLike[str]) -> Fit | GroupFits | Accumulator:
    """The `Fit`, `GroupFits` or `Accumulator` that `save` wrote there. The file runs no code."""
    readers = {
        "accumulator": Accumulator._from_record,
        "fit": lambda record: Fit(model_from(record)),
        "groups": lambda record: GroupFits(groups_from(record)),
    }
    return saving.read(path, readers)
