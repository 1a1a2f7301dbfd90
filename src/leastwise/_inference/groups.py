"""The numbers of a fit for each of many groups."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.column import in_order
from .._errors import listing
from .._kernels.float64 import Array

NUMBERS = ("coef", "stderr", "residual_sd", "r_squared")


@dataclass(frozen=True, eq=False, repr=False)
class GroupTable:
    """See `GroupFits` for what each number means."""

    keys: Any
    rows: Array
    names: list[str]
    targets: list[str]
    coef: Array
    stderr: Array
    residual_sd: Array
    r_squared: Array
    problems: dict[Any, str]
    rows_dropped: int = 0
    origin: str = ""
    of_curves: tuple[int, ...] = ()  # The terms that are the B-splines of smooth terms.

    @staticmethod
    def blank(keys: list[Any], rows: Array, names: list[str], targets: list[str]) -> GroupTable:
        coef, stderr = np.full((2, len(keys), len(names), len(targets)), np.nan)
        residual_sd, r_squared = np.full((2, len(keys), len(targets)), np.nan)
        return GroupTable(keys, rows, names, targets, coef, stderr, residual_sd, r_squared, {})

    def take_targets(self, other: GroupTable, targets: Sequence[int]) -> None:
        """Enter the numbers of some targets, which may have no rows in some groups."""
        places = {key: place for place, key in enumerate(self.keys)}
        own = [places[key] for key in other.keys]
        for name in NUMBERS:
            # With the targets second, both axes can be indexed at once.
            ours, theirs = (np.moveaxis(getattr(table, name), -1, 1) for table in (self, other))
            ours[np.ix_(own, targets)] = theirs
        lacking = dict.fromkeys(places.keys() - set(other.keys), "No rows.")
        for key, why in (lacking | other.problems).items():
            self.problems.setdefault(key, f"For {listing(other.targets)}: {why}")

    def finished[Subclass: GroupTable](
        self, kind: type[Subclass], single: bool, dropped: int, origin: str, declared: tuple[Any, ...]
    ) -> Subclass:
        """With the keys sorted or in their `declared` order, and without the targets' axis if y had none."""
        keys, places = in_order(self.keys, declared), {key: place for place, key in enumerate(self.keys)}
        order = [places[key] for key in keys]
        numbers = {name: getattr(self, name)[order][..., 0 if single else slice(None)] for name in NUMBERS}
        problems = {key: self.problems[key] for key in keys if key in self.problems}
        listed = np.array(keys, dtype=object if isinstance(keys[-1], str) else None)
        return kind(
            listed,
            self.rows[order],
            self.names,
            self.targets,
            **numbers,
            problems=problems,
            rows_dropped=dropped,
            origin=origin,
            of_curves=self.of_curves,
        )
