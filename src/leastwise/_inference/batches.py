"""Fits that were solved together. Their sums are kept, and any one becomes a whole model on demand."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._data.column import Kind
from .._data.dataset import Rows
from .._data.groups import GroupSums, present_labels
from .._data.table import Table
from .._design.design import Design
from .._kernels.batched import Shape, group_limits, group_sums
from .._kernels.dense import row_norms
from .._kernels.double_double import DD, concatenate, rounded
from .._kernels.float64 import Array
from .._problem.frame import ModelFrame, Response
from .._solvers.batched import BatchSolver, Estimates, Solutions, data_of, has_even_weights
from .._solvers.dispatch import Estimator
from .._solvers.from_moments import PreciseMoments, solve_moments
from .joint import with_parts
from .model import FittedModel


@dataclass(frozen=True, eq=False)
class SummedFits:
    """Each array has a last axis for the problems."""

    design: Design
    response: Response  # With the scale of all the weights.
    estimator: Estimator
    shape: Shape
    sums: DD
    rows: Array
    logs: Array  # Σ log w
    limits: Array  # (2, inputs, problems). Those of a category are 0.
    of_targets: Array | None = None  # Their scales and shifts, if each problem has its own.

    @cached_property
    def solver(self) -> BatchSolver | None:
        return batch_solver(self.design, self.shape, self.estimator, self.response, int(self.rows.sum()))

    @cached_property
    def solutions(self) -> Solutions:
        if not self.solver:
            raise ValueError("its choices are not solved from sums")
        return self.solver.solve(self.sums, self.of_targets)

    def model(self, place: int, response: Response, dropped: int, origin: str) -> FittedModel:
        shape, design, rows = self.shape, self.design, int(self.rows[place])
        gram, lower = DD.zeros(shape.size, shape.size), np.tril_indices(shape.size)
        gram[lower] = gram[lower[::-1]] = self.sums[:, place]
        scale, shift = np.hstack([[[1.0], [0.0]], shape.transform])
        if self.of_targets is not None:
            scale[-1], shift[-1] = self.of_targets[:, place]
        weights, limits = (
            self.response.weight_scale._replace(logs=float(self.logs[place])),
            self.limits[..., place],
        )
        response = response._replace(weight_scale=weights)
        moments = PreciseMoments(design, gram, shift / scale, scale, rows, limits, weights)
        with np.errstate(all="ignore"):
            solution = solve_moments(moments, self.estimator.problem(design, response))
            facts = limits if limits.size else None, rows, dropped, origin
            return with_parts(
                FittedModel.from_solution(design, response, self.estimator, solution, *facts), solution
            )


def batch_solver(
    design: Design, shape: Shape, estimator: Estimator, response: Response, rows: int
) -> BatchSolver | None:
    is_even = has_even_weights(response.weight_scale, max(rows, 1))
    return BatchSolver.of(design, shape, estimator.problem(design, response), is_even)


def summed_by_group(
    frame: ModelFrame, estimator: Estimator, shape: Shape
) -> tuple[tuple[Any, ...], SummedFits]:
    """The labels of the groups that have rows, and their fits. It takes one pass."""

    def of_rows(rows: Rows) -> GroupSums:
        codes, labels, counts = present_labels(rows)
        block = frame.block(rows, True)
        columns, targets, weights = block.arrays()
        sums = group_sums(shape, columns, targets, weights, codes, len(labels))
        if not np.isfinite(sums.hi).all():
            data_of(block)  # It raises, unless the sums merely overflow.
        if rows.weights:
            logs = np.log(rounded(rows.weights.numbers())[0]) * (-2 if frame.dataset.sigma else 1)
            sums = DD.of(concatenate([sums, np.bincount(codes, logs * rows.copies())[None]]))
        counts = np.bincount(codes, rows.copies()).round().astype(int) if rows.counts else counts
        inputs = (
            rounded(columns) if frame.design.plain else numbers_or_zeros(rows.x.only(frame.design.inputs))
        )
        return GroupSums(labels, counts, sums, group_limits(inputs, codes, len(labels)))

    labels, counts, sums, limits = GroupSums.over(
        frame.dataset, of_rows, min(shape.size // 2, 8) if frame.design.plain else 2 * frame.width
    )
    logs = sums.hi[shape.entries :].sum(axis=0)
    return labels, SummedFits(
        frame.design, frame.response, estimator, shape, sums[: shape.entries], counts, logs, limits
    )


def numbers_or_zeros(table: Table) -> Array:
    """(columns, rows), with zeros for categories."""
    columns = [table[name] for name in table.names]
    rows = [np.zeros(table.rows) if one.kind is Kind.CATEGORY else rounded(one.numbers()) for one in columns]
    return np.array(rows).reshape(len(rows), table.rows)


def estimates_of(model: FittedModel) -> Estimates:
    """Of a model with the textbook errors, as the one problem of a batch."""
    roots = np.where(model.undetermined | model.biased.any(), np.nan, row_norms(model.covariance.root))
    numbers = model.coef, roots, model.residual_norm, model.total_norm
    return Estimates(*(values[..., None] for values in numbers), model.effective_df[:1])  # type: ignore[call-arg]
