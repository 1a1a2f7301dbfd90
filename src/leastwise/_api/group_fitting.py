"""Fitting every group: together where their sums will do, and else one at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .. import _thresholds
from .._data.dataset import Dataset, InMemory, Rows
from .._data.engine import progress
from .._data.groups import (
    Time,
    batches_of_groups,
    group_numbers,
    group_sizes,
    incomplete_by_group,
    split_by_groups,
)
from .._data.keys import KeyColumns
from .._design.design import Design, learn_design
from .._design.formula import TermList
from .._design.variables import VariableStats
from .._errors import InputError, counted, listing
from .._inference.batches import batch_solver, summed_by_group
from .._inference.covariance import Errors, Independent
from .._inference.groups import NUMBERS, GroupModels, GroupTable
from .._inference.model import FittedModel, redundancy_message
from .._inference.serial import LEAST_DATES
from .._kernels.float64 import Array
from .._nonlinear.fitting import check_pairing, fit_unknowns
from .._nonlinear.groups import estimates_by_group
from .._nonlinear.separable import Separable
from .._problem.frame import ModelFrame
from .._solvers.batched import MOST_BATCHED_TERMS, Estimates, on_own_rows, shape_of, suits
from .._solvers.dispatch import Estimator
from .arguments import Inputs
from .fit import estimate, of_all_targets, with_enough_knots, with_errors


def fit_by_group(
    inputs: Inputs, term_list: TermList, estimator: Estimator, errors: Errors | None
) -> GroupTable:
    stats = VariableStats(inputs.dataset)
    term_list = with_enough_knots(inputs, term_list, stats, estimator.loss)
    if not term_list.unknown:
        design = learn_design(stats, term_list)
        parts = [
            _Part.blank(ModelFrame(part.dataset, design, part.response), [], np.empty(0, int))
            if inputs.is_blank(part)
            else _linear(part.frame(design), term_list, stats, estimator, errors)
            for part in inputs.parts
        ]
        return _table(inputs, design, parts, errors)
    if inputs.apart:
        raise InputError("Targets share unknowns in groups only if they share their rows and sigma.")
    separable = Separable(term_list, stats)
    part = _with_unknowns(separable, inputs.frame(separable.design), estimator, errors)
    return _table(inputs, separable.design, [part], errors)


@dataclass
class _Part:
    """The groups of targets that share their rows, while they are being fitted."""

    frame: ModelFrame
    labels: Sequence[Any]
    rows: Array
    names: list[str]
    numbers: list[Array]  # The `NUMBERS`, each with a last axis for the groups.
    left: Array  # Which are still to be fitted.
    models: GroupModels
    problems: dict[Any, str] = field(default_factory=dict)

    @staticmethod
    def blank(frame: ModelFrame, labels: Sequence[Any], rows: Array, unknown: Sequence[str] = ()) -> _Part:
        names, shape = [*frame.design.names, *unknown], (frame.targets, len(labels))
        numbers = [*np.full((2, len(names), *shape), np.nan), *np.full((2, *shape), np.nan)]
        return _Part(
            frame, labels, rows, names, numbers, np.ones(len(labels), bool), GroupModels(frame.response)
        )

    @staticmethod
    def counting(frame: ModelFrame, unknown: Sequence[str] = ()) -> _Part:
        sizes = group_sizes(frame.dataset, frame.dataset.counted)
        return _Part.blank(frame, list(sizes), np.array(list(sizes.values())), unknown)

    def by_label(self, chosen: Array) -> dict[Any, int]:
        return {self.labels[place]: place for place in np.flatnonzero(chosen).tolist()}

    def enter(self, places: Array, estimates: Estimates) -> None:
        statistics = estimates.statistics(self.rows[places], self.frame.response)
        for column, values in zip(self.numbers, statistics, strict=True):
            column[..., places] = values
        self.left[places] = False

    def mark_too_few(self, estimator: Estimator) -> None:
        if estimator.penalty or estimator.constraint or self.frame.design.smooth_curves:
            return
        for label, place in self.by_label(self.rows < len(self.names)).items():
            self.problems[label] = (
                f"Too few rows: {self.rows[place]:,} for {counted(len(self.names), 'term')}."
            )
            self.left[place] = False

    def needing_rows(self, errors: Errors | None) -> Array:
        """The groups whose errors need their residuals, if only to test them for serial correlation."""
        if errors:
            return np.full(len(self.rows), not isinstance(errors, Independent))
        return (self.rows >= LEAST_DATES) & bool(Time.of(self.frame.dataset.rows.x, False))

    def stored_sizes(self, places: dict[Any, int]) -> dict[Any, int]:
        dataset = self.frame.dataset
        stored = group_sizes(dataset) if dataset.counted and places else {}
        return {label: stored.get(label, int(self.rows[place])) for label, place in places.items()}

    def fit_the_rest(self, fit_alone: Callable[[Dataset], FittedModel]) -> None:
        left = self.by_label(self.left)
        each = split_by_groups(self.frame.dataset, self.stored_sizes(left)) if left else ()
        with progress("Fitting", "groups", len(left)) as advance:
            for (label, place), rows in zip(left.items(), each, strict=True):
                try:
                    model = self.models.alone[label] = fit_alone(rows)
                except InputError as error:
                    self.problems[label] = str(error)
                else:
                    for name, column in zip(NUMBERS, self.numbers, strict=True):
                        column[..., place] = getattr(model, name)
                    if messages := model.warnings():
                        self.problems[label] = " ".join(map(str, messages))
                advance("")


def _linear(
    frame: ModelFrame, term_list: TermList, stats: VariableStats, estimator: Estimator, errors: Errors | None
) -> _Part:
    def fit_alone(rows: Dataset) -> FittedModel:
        alone = on_own_rows(frame, term_list, stats, rows)
        return with_errors(estimate(alone, estimator), alone, errors)

    design = frame.design
    with frame.naming_bad_values():
        together = suits(estimator, design) and len(design.names) <= MOST_BATCHED_TERMS
        shape = shape_of(frame) if together and isinstance(errors, Independent | None) else None
        if shape and batch_solver(design, shape, estimator, frame.response, 1):
            labels, summed = summed_by_group(frame, estimator, shape)
            (part := _Part.blank(frame, labels, summed.rows)).mark_too_few(estimator)
            solutions = summed.solutions
            is_solved = solutions.is_sure & part.left & ~part.needing_rows(errors)
            (places,) = is_solved.nonzero()
            part.enter(places, Estimates(*(values[..., places] for values in solutions.estimates())))
            part.models = GroupModels(frame.response, summed, part.by_label(is_solved))
            for place, is_open in zip(solutions.redundant.tolist(), solutions.undetermined.T, strict=True):
                if is_solved[place]:
                    names = [design.names[k] for k in is_open.nonzero()[0]]
                    part.problems[labels[place]] = redundancy_message(design, names, summed.rows[place])
        else:
            (part := _Part.counting(frame)).mark_too_few(estimator)
        part.fit_the_rest(fit_alone)
    return part


def _with_unknowns(
    separable: Separable, frame: ModelFrame, estimator: Estimator, errors: Errors | None
) -> _Part:
    def fit_alone(rows: Dataset) -> FittedModel:
        fits = fit_unknowns(separable.on(rows), [replace(frame, dataset=rows)], estimator)
        return of_all_targets([with_errors(*pair, errors) for pair in fits], rows)

    check_pairing(separable, estimator, frame.targets)
    dataset, is_plain = frame.dataset, not (any(estimator) or frame.design.smooth_curves)
    (part := _Part.counting(frame, separable.names)).mark_too_few(estimator)
    small = part.by_label(part.left & (part.rows <= _thresholds.SEARCHED_ROWS) & ~part.needing_rows(errors))
    if is_plain and frame.targets == 1 and small:
        sizes = part.stored_sizes(small)
        # A whole model for each would take ten times as long, so those wait until they are asked for.
        kept = InMemory(Rows.joined([dataset.block()]), sigma=dataset.sigma) if dataset.in_memory else dataset

        def make(labels: list[Any]) -> Iterator[FittedModel]:
            with np.errstate(all="ignore"):
                yield from map(fit_alone, split_by_groups(kept, {label: sizes[label] for label in labels}))

        part.models = GroupModels(frame.response, make=make)
        for some, batch in batches_of_groups(dataset, sizes):
            codes = group_numbers(some, {label: small[label] for label in batch})
            with frame.naming_bad_values():
                each = list(estimates_by_group(separable, frame, some.block(), codes))
            for places, coef, roots, left, total, problems in each:
                df = np.full(len(places), len(part.names))
                part.enter(places, Estimates(coef.T[:, None], roots.T, left[None], total[None], df))
                part.models.pending.update(part.labels[place] for place in places.tolist())
                part.problems.update({part.labels[place]: why for place, why in problems.items()})
                part.left[list(problems)] = False
    part.fit_the_rest(fit_alone)
    return part


def _table(inputs: Inputs, design: Design, parts: list[_Part], errors: Errors | None) -> GroupTable:
    """With every group, in order."""
    dataset, first = inputs.dataset, parts[0]
    assert dataset.rows.keys
    labels, rows, names = list(first.labels), first.rows, first.names
    if inputs.apart:
        sizes = group_sizes(dataset, True)
        labels, rows = list(sizes), np.array(list(sizes.values()))
    used = int(rows.sum())
    is_whole = used == dataset.rows.x.rows and not dataset.counted
    dropped = (
        {}
        if is_whole or not (dataset.drop_missing or dataset.rows.weighted)
        else incomplete_by_group(dataset)
    )
    if empty := list(dropped.keys() - set(labels)) if dropped else []:
        labels, rows = labels + empty, np.append(rows, np.zeros(len(empty), int))
    by = KeyColumns.of(dataset.rows.keys)
    order = by.order(labels, dataset.on_sample(lambda some: [some.keys[name].order for name in by.names]))  # type: ignore[index]
    shape = len(inputs.response.expressions), len(labels)
    numbers = [*np.full((2, len(names), *shape), np.nan), *np.full((2, *shape), np.nan)]
    problems = dict.fromkeys(empty, "No usable rows.")
    places = {label: place for place, label in enumerate(labels)} if inputs.apart else {}
    for part in parts:
        response = part.frame.response
        own = [places[label] for label in part.labels] if inputs.apart else range(len(part.labels))
        index: Any = np.ix_(response.places, own) if inputs.apart else [slice(len(own))]
        for column, values in zip(numbers, part.numbers, strict=True):
            column[(..., *index)] = values
        lacking = dict.fromkeys(places.keys() - set(part.labels), "No rows.") if inputs.apart else {}
        for label, why in (lacking | part.problems).items():
            problems.setdefault(label, f"For {listing(response.names)}: {why}" if inputs.apart else why)
    labels = [labels[place] for place in order.tolist()]
    ordered: Any = {
        name: np.moveaxis(column.take(order, axis=-1), -1, 0)
        for name, column in zip(NUMBERS, numbers, strict=True)
    }
    return GroupTable(
        design,
        inputs.response,
        by,
        labels,
        rows[order],
        np.array([dropped.get(label, 0) for label in labels]) if dropped else np.zeros(len(labels), int),
        names,
        **ordered,
        problems=problems,
        models=tuple(part.models for part in parts),
        rows_dropped=dataset.dropped(used),
        origin=dataset.origin,
        independent=isinstance(errors, Independent),
    )
