"""A fit for each of many groups: their numbers as a table, and the model of any one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from .._data.dataset import blocks
from .._data.keys import KeyColumns, key_text, scalars
from .._data.table import Table
from .._design.design import Design
from .._design.variables import numbers_of
from .._errors import InputError, listing
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .._problem.frame import Response
from .batches import SummedFits
from .joint import in_target_order, joined
from .model import FittedModel, ranges_of

NUMBERS = ("coef", "stderr", "residual_sd", "r_squared")


@dataclass(frozen=True, eq=False)
class GroupModels:
    """Of targets that share their rows, by each group's label."""

    response: Response
    summed: SummedFits | None = None
    places: dict[Any, int] = field(default_factory=dict)  # Among the `summed`, if that is how it was fitted.
    alone: dict[Any, FittedModel] = field(default_factory=dict)
    # Groups whose numbers were found without a model, and what makes the models of some of them.
    pending: set[Any] = field(default_factory=set)
    make: Callable[[list[Any]], Iterable[FittedModel]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """For other processes, to which `make` cannot go."""
        self.settle(self.pending)
        return vars(self) | {"make": None}

    def settle(self, labels: Iterable[Any]) -> None:
        """Make the models of any of these that are pending."""
        if self.make and (wanted := [one for one in labels if one in self.pending and one not in self.alone]):
            self.alone.update(zip(wanted, self.make(wanted), strict=True))

    def rows(self, label: Any) -> int:
        if self.summed and label in self.places:
            return int(self.summed.rows[self.places[label]])
        return self.alone[label].rows if label in self.alone else 0

    def model(self, label: Any, dropped: int, origin: str) -> FittedModel | None:
        self.settle([label])
        if self.summed and label in self.places:
            return self.summed.model(self.places[label], self.response, dropped, origin)
        return self.alone.get(label)

    def predict(self, x: Table, codes: Array, labels: Sequence[Any]) -> tuple[Array, Array]:
        """(rows, targets), with NaN for a group that has no fit; and the rows that the data leave open."""
        values, is_open = np.full((x.rows, len(self.response.expressions)), np.nan), np.zeros(x.rows, bool)
        picks = np.array([self.places.get(label, -1) for label in labels])[codes]
        (together,) = (picks >= 0).nonzero()
        if summed := self.summed:
            design = summed.design
            for cut in blocks(len(together), design.width, 2 * design.width):
                some = x.take(rows := together[cut])
                values[rows], doubted = summed.solutions.predicted(picks[rows], design.columns(some, True))
                values[rows] += rounded(numbers_of(design.offset, some))[:, None] if design.offset else 0
                is_open[rows[doubted]] = True
        self.settle(labels)
        if len(others := np.flatnonzero(picks < 0)):
            others = others[codes[others].argsort(kind="stable")]
            for rows in np.split(others, np.flatnonzero(np.diff(codes[others])) + 1):
                if model := self.alone.get(labels[codes[rows[0]]]):
                    values[rows], is_open[rows] = model.predictor.evaluate(x.take(rows))
        return values, is_open


@dataclass(frozen=True, eq=False, repr=False)
class GroupTable:
    """See `GroupFits` for what each number means. Here they have a last axis for the targets."""

    design: Design
    response: Response
    by: KeyColumns
    labels: list[Any]
    rows: Array
    dropped: Array  # How many rows of each group lack a value.
    names: list[str]
    coef: Array
    stderr: Array
    residual_sd: Array
    r_squared: Array
    problems: dict[Any, str]  # By label.
    models: tuple[GroupModels, ...]
    rows_dropped: int
    origin: str
    independent: bool  # Whether the user has said so of the noise.

    @cached_property
    def keys(self) -> Array:
        return self.by.typed(self.labels)

    @cached_property
    def places(self) -> dict[Any, int]:
        return dict(zip(self.labels, range(len(self.labels)), strict=True))

    @cached_property
    def problems_by_key(self) -> dict[Any, str]:
        places = sorted(map(self.places.__getitem__, self.problems))
        return dict(
            zip(scalars(self.keys[places]), (self.problems[self.labels[k]] for k in places), strict=True)
        )

    @property
    def targets(self) -> list[str]:
        return self.response.names

    @cached_property
    def target_rows(self) -> Array:
        """(groups, targets). Where the targets differ in their rows, one that has no fit has used none."""
        if len(self.models) == 1:
            return np.broadcast_to(self.rows[:, None], self.r_squared.shape)
        each = [
            (part.response, np.array([part.rows(label) for label in self.labels])) for part in self.models
        ]
        return in_target_order([(one, rows[:, None].repeat(len(one.places), axis=1)) for one, rows in each])

    def unknown_key(self, key: Any) -> str:
        known = listing([key_text(one) for one in scalars(self.keys[:1000])])
        parts = f" A key is a tuple of {listing(self.by.names)}." * bool(self.by.names[1:])
        return f"There is no group {key!r:.80}.{parts} The groups are {known}."

    def model(self, label: Any) -> FittedModel:
        place = self.places[label]
        facts = int(self.rows[place]), int(self.dropped[place])
        models = [model for part in self.models if (model := part.model(label, facts[1], self.origin))]
        if len(models) < len(self.models):
            raise InputError(f"The group {key_text(label)!r} has no fit. {self.problems[label]}")
        given = [model.with_covariance(independence="given") for model in models if self.independent]
        return joined(given or models, *facts)

    def ranges(self, label: Any) -> dict[str, tuple[float, float]]:
        """Those of its model for the first targets, without making that."""
        part = self.models[0]
        if part.summed and label in part.places:
            return ranges_of(self.design, part.summed.limits[..., part.places[label]])
        return part.alone[label].ranges if label in part.alone else {}

    def predict(self, x: Table, codes: Array, labels: Sequence[Any]) -> tuple[Array, Array]:
        each = [(part.response, *part.predict(x, codes, labels)) for part in self.models]
        return in_target_order([one[:2] for one in each]), np.any([one[2] for one in each], axis=0)
