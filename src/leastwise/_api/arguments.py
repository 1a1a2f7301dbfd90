"""From the arguments of a call to rows and terms."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .. import _thresholds
from .._data.convert import (
    as_table,
    check_numeric,
    check_same_index,
    check_same_rows,
    dataset_of,
    one_column,
    open_table,
    weights_in,
)
from .._data.cubes import Axis, flattened, flattened_like, named
from .._data.dataset import Dataset, Rows
from .._data.files.dates import with_dates
from .._data.files.options import DataFile
from .._data.gaps import alike_in_gaps, with_any_target
from .._data.lazy import Lazy
from .._data.table import Table
from .._design.bases import Basis
from .._design.design import Design
from .._design.expression import Expression, Name, names_in
from .._design.formula import (
    Formula,
    TermList,
    terms_of_basis,
)
from .._design.unknowns import read_unknowns
from .._errors import InputError
from .._inference.covariance import MOST_WAYS, Autoregressive, Clustered, Errors, Independent, NeweyWest
from .._kernels.double_double import rounded
from .._problem.checks import name_of, switch, texts_in, weights_or_sigma
from .._problem.constraints import Constraint
from .._problem.frame import ModelFrame, Response
from .._problem.losses import BaseLoss
from .._problem.penalties import Penalty
from .._problem.sgd_options import SGD
from .._problem.weights import Fractions, check_whole, rule_for, sigma_of_each, weights_by
from .formula_reading import Reading, read_formulas
from .groupings import MOST_KEYS, as_times, grouping_in

_KINDS = {
    "basis": (Basis, "a basis such as Polynomial(3)"),
    "penalty": (Penalty, "a penalty such as Ridge(0.1)"),
    "constraint": (Constraint, "a constraint such as Bounds(0)"),
    "loss": (BaseLoss, "a loss such as Huber()"),
    "errors": (Errors, "HC3(), NeweyWest(), Clustered(groups) or Independent()"),
    "solver": (SGD, "SGD(), or left out to solve directly"),
}


_MOST_REPEATED = 2**27
_FOR_LISTS = {
    "basis": " Join bases with +, or compare them with select.",
    "penalty": " To compare several, use select.",
    "constraint": " Join constraints with &, or compare them with select.",
}


class RowOptions(NamedTuple):
    """The arguments that say how to take the rows."""

    data: object
    intercept: bool
    weights: object
    sigma: object
    missing: str
    counts: object = None
    unknown: object = None
    aside: tuple[str, ...] = ()  # More columns that are no inputs.
    keys: object = None  # Of the groups that each have their own fit.


class TargetColumns(NamedTuple):
    """Targets that are the columns of a table just as they are, gaps and all."""

    y: Table
    sigmas: Any  # As (rows, targets), if each has its own.
    inputs_of: Callable[[int], Inputs]  # For one alone.


@dataclass(frozen=True)
class Inputs:
    """The rows of a call, its left side, and how to make terms of its right side."""

    dataset: Dataset  # The rows that any target uses.
    response: Response  # Without the scale of its weights.
    intercept: bool
    formulas: dict[str, Formula]
    whole_counts: bool = False
    apart: Sequence[Inputs] = ()  # Of the targets that share their rows and weights, if not all do.
    columns: TargetColumns | None = None

    @property
    def parts(self) -> Sequence[Inputs]:
        return self.apart or (self,)

    @property
    def has_many_targets(self) -> bool:
        """Then one that has no rows is a blank on a map, and no mistake."""
        return bool(self.response.axes) or len(self.response.expressions) >= _thresholds.BATCHED_TARGETS

    def is_blank(self, part: Inputs) -> bool:
        return bool(self.apart) and self.has_many_targets and not part.dataset.only_usable().count

    def term_list(self, model: Basis | str | None) -> TermList:
        if isinstance(model, str):
            return self.formulas[model].term_list
        x = self.dataset.rows.x
        return TermList(tuple(terms_of_basis(model, x)) if model and x.rows else None, self.intercept)

    def frame(self, design: Design, keep_sparse: bool = False) -> ModelFrame:
        return ModelFrame(self.dataset, design, self.response.scaled_for(self.dataset), keep_sparse)

    def repeated(self, purpose: str) -> Inputs:
        """With each row as often as its count says, for a `purpose` that tells the copies apart."""
        if not (self.whole_counts and self.dataset.counted):
            return self
        if (total := self.dataset.total_count()) > _MOST_REPEATED:
            raise InputError(
                f"The counts add up to {total:,.0f} rows, and {_MOST_REPEATED:,} is the most for {purpose}."
            )
        apart = tuple(part.repeated(purpose) for part in self.apart)
        return replace(self, dataset=self.dataset.repeated(), apart=apart)

    def suited_to(self, loss: BaseLoss | None, errors: Errors | None = None) -> Inputs:
        """Repeated, if the counts cannot serve as weights for these choices."""
        if isinstance(errors, NeweyWest):
            return self.repeated("Newey-West errors")
        return self.repeated("a loss with weights") if loss and self.response.weighting != "none" else self


def check_kinds(**values: object) -> None:
    for name, value in values.items():
        kind, example = _KINDS[name]
        if value is not None and not isinstance(value, kind):
            advice = _FOR_LISTS.get(name, "") if isinstance(value, list | tuple) else ""
            raise InputError(f"{name} must be {example}, not {value!r:.80}.{advice}")


def check_errors(errors: Errors | None, *others: object) -> None:
    """`others` are the choices that only the textbook errors go with."""
    check_kinds(errors=errors)
    if not isinstance(errors, Independent | Autoregressive | None) and (
        other := next(filter(None, others), None)
    ):
        raise InputError(f"{errors!r} errors are for plain least squares, not with {other!r}.")
    if isinstance(errors, Clustered) and errors.groups is None:
        raise InputError("Clustered needs groups: a label for each row, or the name of a column.")


def check_missing(missing: object, other: str = "drop") -> None:
    if missing not in ("raise", other):
        raise InputError(f'missing must be "raise" or "{other}", not {missing!r}.')


def model_in(x: object, basis: Basis | None) -> tuple[list[str], Basis | str | None]:
    """For a call that takes one model: its formula, if any, as a list; and that or the basis."""
    if len(formulas := formulas_in(x, basis)) > 1:
        raise InputError("A list of formulas is several models. To compare them, use select.")
    return formulas, formulas[0] if formulas else basis


def formulas_in(x: object, basis: object) -> list[str]:
    """Those that x is, or lists. A list of text without a '~' is a column of categories."""
    listed = isinstance(x, list | tuple) and len(x) > 0 and isinstance(x[0], str) and "~" in x[0]
    formulas: Any = [x] if isinstance(x, str) else list(x) if listed else []  # type: ignore[call-overload]
    if formulas and basis is not None:
        raise InputError(
            "A formula cannot be combined with basis. Write the basis in it, as in 'y ~ poly(x, 3)'."
        )
    return list(map(str, formulas))


def read_inputs(
    x: object, y: Any, texts: list[str], options: RowOptions, groups: object = None, kind: object = None
) -> Inputs:
    """With the `texts` of formulas, the rows have the columns of them all, and x is not read.

    The `kind` of errors or scheme that the groups are for says whether they are times, or may be crossed.
    """
    timed, crossed = hasattr(kind, "by"), isinstance(kind, Clustered)
    data, intercept, weights, sigma, missing, counts, unknown, aside, keys = options
    if (y is None) == (data is None):
        raise InputError("Call fit(x, y) or fit(formula, data). cross_validate and select take the same.")
    check_missing(missing)
    y, intercept = y if data is None else data, switch("intercept", intercept)
    role, given = weights_or_sigma(weights, sigma)
    counts, whole = (counts.values, False) if isinstance(counts, Fractions) else (counts, counts is not None)
    values = next(iter(given.values()), None) if isinstance(given, dict) else given
    check_same_index(x=x, y=y, groups=groups, counts=counts, keys=keys, **{role: values})
    labels = [*texts_in(groups), *texts_in(keys), *aside]
    numbers = {role: given, "counts": counts}
    reserved = [*texts_in(numbers), *labels]

    formulas: dict[str, Formula] = {}
    if (sought := () if unknown is None else read_unknowns(unknown)) and not texts:
        raise InputError(
            "Unknowns stand in a formula, as in fit('y ~ exp(-k*t)', data, unknown={'k': (0.01, 10)})."
        )
    axes: tuple[Axis, ...] = ()
    if texts:
        reading = Reading(texts, intercept, sought)
        table, formulas = read_formulas(reading, y, numbers, labels, texts_in(groups) * timed)
        responses, single = formulas[texts[0]].targets, len(formulas[texts[0]].targets) == 1
        names: Sequence[str] = list(
            dict.fromkeys(name for one in formulas.values() for name in one.term_list.columns)
        )
    else:
        if isinstance(x, os.PathLike | DataFile) or isinstance(y, str):
            raise InputError("To name columns or read a file, pass a formula first: fit('y ~ x', data).")
        flat, axes = (y, ()) if getattr(y, "ndim", None) == 1 else flattened(y, x)
        if axes and getattr(sigma, "ndim", 0) == len(axes) + 1:
            sigma = given = flattened_like(sigma, y, x)
        table, targets = open_table(named(x) if axes else x, "x"), open_table(flat, "y")
        check_same_rows("x", table, "y", targets)
        if table.matrix is None and not isinstance(x, Table):
            table = with_dates(table, table.names)
        responses, single = list(map(Name, targets.names)), targets.flat
        names = (
            [name for name in table.names if name not in map(table.find, reserved)]
            if reserved
            else table.names
        )
    targets = table.only(names_in(responses)) if texts else targets
    check_numeric(targets, "y")

    def inputs_of(response: Response, given: object) -> Inputs:
        """Of the targets of this response, with these weights."""
        sides, source, row_weights, rule = list(response.expressions), table, None, None
        if given is not None:
            source, row_weights, rule = _weights(role, given, sides, table)
        y = targets if not (texts or response.among) else (source if texts else targets).only(names_in(sides))
        grouping = (
            grouping_in(groups, source, MOST_WAYS)
            if crossed
            else one_column(groups, "by" if timed else "groups", source)
        )
        grouping = as_times(grouping) if grouping and timed else grouping
        copies = weights_in(counts, "counts", source)
        split = None if keys is None else grouping_in(keys, source, MOST_KEYS)
        rows = Rows(source.only(names), y, row_weights, grouping, copies, split)
        dataset = dataset_of(rows, missing == "drop", sigma is not None, table.origin)
        weighting: Any = "none" if row_weights is None else role
        return Inputs(
            dataset, response._replace(weighting=weighting, weight_rule=rule), intercept, formulas, whole
        )

    response = Response(tuple(responses), single, counts=name_of(counts) or counts is not None, axes=axes)
    sigmas = None if sigma is None else sigma_of_each(sigma, responses, table if texts else targets)
    plain = targets if not texts or tuple(responses) == tuple(map(Name, targets.names)) else None
    inputs = _by_target(
        inputs_of, response, given, sigmas, table if texts else targets, missing == "drop", not texts
    )
    if plain and len(responses) > 1 and not isinstance(sigma, Mapping):

        def alone(target: int) -> Inputs:
            return inputs_of(response.of_targets([target]), sigmas[target] if sigmas else given)

        inputs = replace(inputs, columns=TargetColumns(plain, sigma if sigmas else None, alone))
    if whole:
        check_whole(inputs.dataset)
    return inputs


def _by_target(
    inputs_of: Callable[[Response, object], Inputs],
    response: Response,
    given: object,
    sigmas: Sequence[Any] | None,
    table: Table,
    drop_missing: bool,
    as_stored: bool,
) -> Inputs:
    """Targets go apart if each has its own sigma, or if they lack values in different rows of the table."""
    count = len(response.expressions)
    if count == 1 or not (sigmas or drop_missing):
        return inputs_of(response, given)
    needs = None if as_stored else [names_in([side]) for side in response.expressions]
    if sigmas:
        apart = Lazy(count, lambda k: inputs_of(response.of_targets([k]), sigmas[k]))
        if isinstance(given, Mapping):
            needs = needs or [[name] for name in table.names]
            for names, part in zip(needs, apart, strict=True):
                names += filter(table.has, names_in([rule] if (rule := part.response.weight_rule) else []))
        whole = inputs_of(response, None)
        whole = replace(whole, response=whole.response._replace(weighting="sigma"))
    else:
        whole = inputs_of(response, given)
        table = whole.dataset.rows.y
        if len(alike := alike_in_gaps(table, needs)) == 1:
            return whole
        apart = Lazy(len(alike), lambda k: inputs_of(response.of_targets(alike[k]), given))
    old = whole.dataset
    rows = with_any_target(old.rows, table, needs) if drop_missing else old.rows
    return replace(whole, dataset=dataset_of(rows, drop_missing, old.sigma, old.origin), apart=apart)


def _weights(
    role: str, given: object, responses: list[Expression], table: Table
) -> tuple[Table, Table | None, Expression | None]:
    """The table to take the other columns from, the weights or sigmas, and the rule that they follow."""
    given, rule = rule_for(role, given, responses, table)
    weights = weights_in(given, role, table)
    if rule is None:
        return table, weights, None
    table, ruled = weights_by(rule, table)
    check_numeric(ruled, role)
    if weights is None:
        return table, ruled, rule
    if table.parts or weights.parts:
        raise InputError("To carry sigma through the left side of a large table, name its column.")
    return (
        table,
        replace(as_table(rounded(weights.numbers() * ruled.numbers())[0], role), labelled=False),
        None,
    )
