"""What `Fit.means` does and returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.column import Column, Kind
from .._data.table import Table, folded
from .._design.design import Design, ProductDesign
from .._design.expression import names_in
from .._design.levels import parts_of_cells, shown_level
from .._design.variables import Variable
from .._errors import InputError, listing
from .._inference.means import at_its_share, mean_columns_of, range_quantile, range_tail
from .._inference.model import FittedModel, check_level
from .._inference.predictor import categories_of
from .._inference.questions import by_columns
from .._kernels.float64 import Array
from .._output.blocks import Blocks, Shown
from .._output.records import frame
from .._output.summary import cluster_notes
from .._output.tables import estimates_table
from .._public import public
from .questions import ESTIMATE_FIELDS, Estimate, estimate_from
from .sections import values_of

if TYPE_CHECKING:
    import pandas as pd

_MOST_COMPARED = 200


@public
@dataclass(frozen=True, eq=False, repr=False)
class Pairs(Shown, Estimate):
    """The first mean less the second, for each of the pairs in `levels`.

    By Tukey's method, the intervals all hold at once, and the `p_values` allow for the number of pairs.
    """

    levels: list[tuple[Any, Any]]
    p_values: Array
    _means: Means
    _level: float

    def to_frame(self) -> pd.DataFrame:
        """A pandas frame with a row for each pair, and for each target if there are several."""
        columns = [*((name, getattr(self, name)) for name in ESTIMATE_FIELDS), ("p", self.p_values)]
        return frame(self._labels, "pair", self._means._fit.targets, columns)

    @property
    def _labels(self) -> list[str]:
        return [" - ".join(map(_shown, pair)) for pair in self.levels]

    def _blocks(self) -> Blocks:
        means, numbers = self._means, [*(getattr(self, name) for name in ESTIMATE_FIELDS), self.p_values]
        table = estimates_table(
            [means._of, "difference"], self._labels, means._fit.targets, numbers, self._level
        )
        note = f"Intervals and p values allow for comparing {len(means.levels)} means (Tukey)."
        why = means._fit.why_no_errors
        return [table, "", f"No standard errors: {why}." if why else note, *cluster_notes(means._fit)]


@public
@dataclass(frozen=True, eq=False, repr=False)
class Means(Shown, Estimate):
    """A marginal mean for each of the `levels`, which are tuples if there are several categories."""

    levels: list[Any]
    _fit: FittedModel
    _columns: dict[Design, Array] = field(repr=False)
    _of: str
    _notes: list[str]
    _level: float

    def pairs(self, level: float | None = None) -> Pairs:
        """Tukey's comparisons of each two. By default the `level` is that of the means."""
        fit, count, level = self._fit, len(self.levels), self._level if level is None else level
        check_level(level)
        if not 2 <= count <= _MOST_COMPARED:
            raise InputError(f"pairs compares from 2 to {_MOST_COMPARED} means, and there are {count:,}.")
        first, second = np.triu_indices(count, 1)
        value, stderr = by_columns(
            fit, {key: own[:, first] - own[:, second] for key, own in self._columns.items()}
        )
        stderr = np.where(fit.biased, np.nan, stderr)  # A penalty draws the means together.
        df = np.broadcast_to(fit.test_df, len(fit.targets)).tolist()
        with np.errstate(all="ignore"):
            ranges = abs(value / stderr).T * 2**0.5
        p_values = np.transpose([range_tail(q, count, own) for q, own in zip(ranges, df, strict=True)])
        reach = stderr * [range_quantile(level, count, own) / 2**0.5 for own in df]
        levels = [(self.levels[i], self.levels[j]) for i, j in zip(first, second, strict=True)]
        numbers = map(fit.shaped, (value, stderr, value - reach, value + reach))
        return Pairs(*numbers, levels, fit.shaped(p_values), self, level)  # type: ignore[call-arg]

    def to_frame(self) -> pd.DataFrame:
        """A pandas frame with a row for each level, and for each target if there are several."""
        columns = [(name, getattr(self, name)) for name in ESTIMATE_FIELDS]
        keys = list(map(_shown, self.levels)) if isinstance(self.levels[0], tuple) else self.levels
        return frame(keys, self._of, self._fit.targets, columns)

    def _blocks(self) -> Blocks:
        labels, numbers = list(map(_shown, self.levels)), [getattr(self, name) for name in ESTIMATE_FIELDS]
        table = estimates_table([self._of, "mean"], labels, self._fit.targets, numbers, self._level)
        return [table, *[""] * bool(self._notes), *self._notes]


def _shown(level: Any) -> str:
    return ":".join(map(shown_level, level)) if isinstance(level, tuple) else shown_level(level)


def means_of(fit: FittedModel, of: Any, level: float, given: Mapping[str, Any] | None) -> Means:
    fit.refuse_if_absorbed("means")
    design = fit.design
    if not (isinstance(design, ProductDesign) and categories_of(design)):
        raise InputError("means needs a category among the terms. To take numbers as one, write C(x).")
    asked = list(dict.fromkeys(_asked(design, of)))
    if not isinstance(given := {} if given is None else given, Mapping):
        raise InputError(f"given must be a dict of values for other inputs, not {given!r:.80}.")
    levels, numbers = {}, {}
    for name, value in given.items():
        is_number = (
            name in fit.ranges
            and name not in design.categories
            and not (isinstance(value, str) and name not in design.dates)
        )
        if not is_number and (category := _category(design, name)) and category not in asked:
            places = {shown_level(one): place for one, place in category.places.items()}
            if shown_level(value) not in places:
                raise InputError(
                    f"{name!r} has no level {value!r}. Its levels are {listing(category.levels)}."
                )
            levels[category] = places[shown_level(value)]
        elif is_number and not np.ndim(value):
            numbers[name] = float(values_of(fit, name, value, "What is given")[0])
        else:
            raise InputError(
                f"given takes one value for another of the inputs {listing(fit.inputs)}, not {name!r}."
            )
    row = Table.of({name: Column(Kind.NUMBER, np.array([value])) for name, value in numbers.items()}, 1)
    for category in categories_of(design):  # Such as the intervals of an x that is given.
        if category not in asked and numbers.keys() >= set(names_in([category.expression])):
            levels[category] = int(category.codes(row)[0])
    with np.errstate(all="ignore"):
        codes, columns = mean_columns_of(fit, asked, levels, numbers)
        found = estimate_from(fit, by_columns(fit, columns), level)
    cells = [tuple(one.levels[k] for one, k in zip(asked, cell, strict=True)) for cell in codes.T.tolist()]
    labels = cells if asked[1:] else [cell[0] for cell in cells]
    notes = _notes(design, asked, given, bool(np.isnan(found.value).any())) + cluster_notes(fit)
    return Means(
        *vars(found).values(), labels, fit, columns, ":".join(one.label for one in asked), notes, level
    )  # type: ignore[call-arg]


def _category(design: ProductDesign, name: object) -> Variable | None:
    """By its label, or by the one input that it is computed from."""
    wanted, categories = folded(str(name)).replace(" ", ""), categories_of(design)
    for labels in (lambda one: [one.label, f"C({one.label})", f"factor({one.label})"], _only_input):
        found = [one for one in categories if wanted in (folded(own).replace(" ", "") for own in labels(one))]
        if len(found := [one for one in found if one.label == name] or found) == 1:
            return found[0]
    return None


def _only_input(category: Variable) -> list[str]:
    return names if len(names := names_in([category.expression])) == 1 else []


def _asked(design: ProductDesign, of: Any) -> list[Variable]:
    if isinstance(of, list | tuple) and of:
        return [one for name in of for one in _asked(design, name)]
    categories = categories_of(design)
    found = categories[0] if of is None and len(categories) == 1 else _category(design, of)
    if found:
        by_expression = {one.expression: one for one in categories}
        return [by_expression[part] for part in parts_of_cells(found.expression)] or [found]
    if isinstance(of, str) and len(names := of.replace("*", ":").split(":")) > 1:
        return _asked(design, names)
    simple = [one.label for one in categories if not parts_of_cells(one.expression)]
    raise InputError(
        f"means takes one or more of the categories {listing(simple)}, not {of!r:.80}. To take numbers "
        f"or booleans as one, write C(x)."
    )


def _notes(design: ProductDesign, asked: list[Variable], given: Mapping[str, Any], gaps: bool) -> list[str]:
    labels = {one.label for one in asked}
    held = {one.label for name in given if (one := _category(design, name))} | given.keys()
    others = [one.label for one in categories_of(design) if not parts_of_cells(one.expression)]
    others = [name for name in others if name not in labels | held]
    variables = [one for owner in design.owners for one in owner.variables if not one.levels]
    shares = [one.label for one in variables if at_its_share(one, design, given)]
    read = shares + names_in([one.expression for one in variables if one.label not in shares])
    numbers = [name for name in design.means if name in read and name not in held | design.categories.keys()]
    values = [f"{name} = {value}" for name, value in given.items()]
    values += [
        f"{name} at its mean" + f", {design.means[name]:.6g}" * (name not in design.dates) for name in numbers
    ]
    crossed = (
        {name for term in design.terms if labels & set(term.factors) for name in term.factors} - labels - held
    )
    return [
        *[f"Averaged over the levels of {', '.join(others)}."] * bool(others),
        *[f"With {'; '.join(values[:8])}{'; ...' * bool(values[8:])}."] * bool(values),
        *[f"The differences depend on {listing(sorted(crossed))}, which the model combines with them."]
        * bool(crossed),
        *["A mean that needs an empty cell is not determined."] * gaps,
    ]
