"""The numbers that `select` reports."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._numerics.jit import Array
from .candidates import Candidate, Setting, settings_of


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """See `Choice` for what each number means."""

    candidates: list[Candidate]
    loss: Array
    loss_se: Array
    train_loss: Array
    target_loss: Array
    effective_df: Array
    unsupported: dict[int, str]
    best_index: Any
    lowest_index: Any
    rule: str
    edge: str
    caution: str
    cv: object
    measure: str
    rows: int
    targets: list[str]

    @cached_property
    def settings(self) -> list[Setting]:
        return settings_of(self.candidates)

    @property
    def winners(self) -> list[int]:
        """One, or one for each target."""
        return np.atleast_1d(self.best_index).tolist()

    def described(self, index: int) -> str:
        return ", ".join(setting.described(index) for setting in self.settings)
