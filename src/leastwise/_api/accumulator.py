"""The public `Accumulator`, and `load`, which opens a saved one or a saved fit."""

from __future__ import annotations

import os
import threading
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from .._data.column import is_single_value
from .._data.convert import check_same_index, index_of
from .._data.files.dates import with_dates
from .._data.gpu import on_cpu
from .._design.bases import Basis, Gaussian, Spline, parts_of_basis
from .._design.design import spelled_out
from .._design.formula import variables_of
from .._design.variables import VariableStats
from .._errors import InputError, counted, listing
from .._inference.joint import joined, with_parts
from .._inference.matching import conformed_rows, matched_rows
from .._inference.model import FittedModel, has_limits
from .._kernels.threads import kept_threads
from .._output import saving
from .._output.saved_sums import state_from, state_record
from .._output.saved_values import basis_from, basis_record, typed
from .._problem.buffered_rows import MOST_BUFFERED_ROWS, BufferedRows
from .._problem.checks import switch
from .._problem.constraints import Constraint
from .._problem.frame import MOST_RANK
from .._problem.matrix import NotFinite
from .._problem.penalties import Penalty
from .._problem.streaming import StreamingMoments, StreamSchema, StreamState
from .._public import public
from .._solvers.dispatch import Estimator
from .._solvers.from_moments import PreciseMoments, solve_moments
from .arguments import Inputs, RowOptions, check_kinds, check_missing, read_inputs
from .fit import published
from .result import Fit


@public
class Accumulator:
    """Takes rows in any chunks, keeps only their sums, and can be fitted at any time.

    `basis`, `intercept` and `missing` are as for `fit`. A spline needs its knots listed, and Gaussians their
    centres. Polynomials need no range, and categories no list of levels.

    Examples
    --------
    >>> sums = Accumulator()
    >>> for x, y in [(1, 3), (2, 5), (4, 9)]:
    ...     sums.add(x, y)
    >>> sums.fit().coef
    array([1., 2.])
    """

    def __init__(
        self, basis: Basis | None = None, intercept: bool = True, missing: Literal["raise", "drop"] = "raise"
    ) -> None:
        check_kinds(basis=basis)
        check_missing(missing)
        for part in parts_of_basis(basis):
            spread = (
                part.knots if isinstance(part, Spline) else part.centers if isinstance(part, Gaussian) else 0
            )
            if spread and not isinstance(spread, tuple):
                raise InputError(
                    f"An Accumulator cannot spread {part!r} over a range that it has yet to see. "
                    f"List the positions."
                )
        self.basis, self.intercept, self.missing = basis, switch("intercept", intercept), missing
        self._state: StreamState | None = None
        self._waiting: tuple[BufferedRows, ...] = ()
        self._waiting_rows = 0
        self._dropped = 0
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    @property
    def rows(self) -> int:
        with self._lock:
            return self._state.rows + self._waiting_rows if self._state else 0

    def add(self, x: Any, y: Any, weights: Any = None, *, counts: Any = None) -> None:
        """Some rows, or one, whose columns are matched to the first chunk's. An error changes nothing.

        A first chunk of two 1-D arrays is many rows. For one row with several targets, pass `[x], [y]`.
        Several threads may add at once.
        """
        with self._lock:
            if (
                self._state
                and counts is None
                and (chunk := BufferedRows.of(self._state.schema, x, y, weights))
            ):
                self._waiting += (chunk,)
                self._waiting_rows += len(chunk.x)
                if self._waiting_rows >= MOST_BUFFERED_ROWS:
                    self._catch_up()
            else:
                self._sum(x, y, weights, counts)

    def _catch_up(self) -> tuple[StreamState | None, int]:
        """The sums with no row waiting, and the rows dropped beside them, as of one moment."""
        with self._lock:
            if self._waiting:
                self._sum(*BufferedRows.joined(self._waiting))
                self._waiting, self._waiting_rows = (), 0
            return self._state, self._dropped

    def _sum(self, x: Any, y: Any, weights: Any, counts: Any = None) -> None:
        with np.errstate(all="ignore"), kept_threads():
            inputs, earlier = self._read(x, y, weights, counts), self._state
            dataset = inputs.dataset
            on_cpu(dataset.rows.x)
            if not (usable := dataset.only_usable().count):
                self._dropped += dataset.dropped(usable)
                return
            schema = self._schema(inputs)
            schema = earlier.schema | schema if earlier else schema
            if len(schema.design.names) > MOST_RANK:
                raise InputError(f"An Accumulator takes at most {MOST_RANK:,} terms.")
            parts = []
            for part in inputs.parts:
                if not inputs.apart or part.dataset.only_usable().count:
                    frame = part.frame(schema.design)
                    with frame.naming_bad_values():
                        parts.append(
                            StreamingMoments.of(schema.of_targets(tuple(part.response.names)), frame)
                        )
            state = StreamState(
                schema, tuple(parts), round(dataset.total_count()) if dataset.counted else usable
            )
            self._state = earlier + state if earlier else state
            self._dropped += dataset.dropped(usable)

    def _read(self, x: Any, y: Any, weights: Any, counts: Any) -> Inputs:
        y = np.nan if y is None else y
        x = [x] if isinstance(x, str | None) and is_single_value(y) else x
        if self._state and (labels := index_of(x)) is not None and np.ndim(x) == 1:
            x = x.to_dict() if set(self._state.schema.design.inputs) <= set(labels) else x
        check_same_index(x=x, y=y, weights=weights, counts=counts)
        if isinstance(x, str):
            raise InputError("An Accumulator takes x and y, and no formula or path. Give it a basis instead.")
        if self._state:
            design, responses = self._state.schema.design, self._state.response.expressions
            y = [y] if len(responses) > 1 and np.ndim(y) == 1 and not hasattr(y, "keys") else y
            rows = matched_rows(design, responses, x, y)
            dated = [name for name, kind in zip(rows.x.names, design.kinds, strict=True) if kind.is_date]
            rows = rows._replace(x=with_dates(rows.x, dated)) if rows.x.parts else rows
            x, y, *_ = rows if rows.x.parts else conformed_rows(design, responses, rows)
        elif is_single_value(y) and np.ndim(x) == 1 and len(x) > 1:
            x = x.to_dict() if hasattr(x, "to_dict") else [x]
        return read_inputs(x, y, [], RowOptions(None, self.intercept, weights, None, self.missing, counts))

    def _schema(self, inputs: Inputs) -> StreamSchema:
        x, stats = inputs.dataset.rows.x, VariableStats(inputs.dataset, partial=True)
        targets = tuple(inputs.response.names)
        schema = StreamSchema(
            self.basis,
            self.intercept,
            x.names,
            x.kinds(),
            x.labelled,
            targets,
            inputs.response.single,
            tuple(x.exact().tolist()),
        )
        if self._state:
            _check_alike(self._state.schema, schema)
        terms = spelled_out(inputs.term_list(self.basis).terms, x) or ()
        stats.of(*variables_of(factor for term in terms for factor in term))
        return replace(schema, numbers=stats.numbers, categories=stats.categories)

    def merge(self, other: Accumulator) -> Accumulator:
        """A new one that has the rows of both, which stay as they are."""
        if not isinstance(other, Accumulator):
            raise InputError(f"merge takes another Accumulator, not {type(other).__name__}.")
        if (parts_of_basis(self.basis), self.intercept) != (parts_of_basis(other.basis), other.intercept):
            raise InputError(f"Only accumulators of the same model merge, unlike {self!r} and {other!r}.")
        union = Accumulator(self.basis, self.intercept, self.missing)
        (ours, dropped), (theirs, also_dropped) = self._catch_up(), other._catch_up()
        if ours and theirs:
            _check_alike(ours.schema, theirs.schema)
        with np.errstate(all="ignore"):
            union._state = ours + theirs if ours and theirs else ours or theirs
        union._dropped = dropped + also_dropped
        return union

    def fit(self, penalty: Penalty | None = None, constraint: Constraint | None = None) -> Fit:
        """As `fit` on all the rows so far."""
        check_kinds(penalty=penalty, constraint=constraint)
        state, dropped = self._catch_up()
        if not state:
            raise InputError("There are no rows to fit. Add some first.")
        if lacking := set(state.schema.targets).difference(*(part.schema.targets for part in state.parts)):
            raise InputError(f"There are no rows to fit: every row lacks a value for {min(lacking)!r}.")
        with np.errstate(all="ignore"):
            models = [_fitted(state, part, Estimator(penalty, constraint), dropped) for part in state.parts]
            return published(joined(models, state.rows, dropped))

    def save(self, path: str | os.PathLike[str]) -> None:
        """As JSON, from which `load` resumes. A failed write leaves the old file whole."""
        model = {
            "basis": basis_record(self.basis),
            "intercept": self.intercept,
            "missing": self.missing,
        }
        state, dropped = self._catch_up()
        saving.write(
            path, "accumulator", model | {"dropped": dropped, "state": state and state_record(state)}
        )

    @staticmethod
    def _from_record(record: dict[str, Any]) -> Accumulator:
        loaded = Accumulator(basis_from(record["basis"]), record["intercept"], record["missing"])
        loaded._dropped = typed(record["dropped"], int)
        if record["state"] is not None:
            loaded._state = state_from(record["state"], loaded.basis, loaded.intercept)
        return loaded

    def __repr__(self) -> str:
        return (
            f"<Accumulator(basis={self.basis!r}, intercept={self.intercept}) of {counted(self.rows, 'row')}>"
        )


def _fitted(state: StreamState, moments: StreamingMoments, estimator: Estimator, dropped: int) -> FittedModel:
    moments = moments.for_fitting()
    design, response = moments.design, state.response_of(moments)
    try:
        precise = PreciseMoments(*(getattr(moments, name) for name in PreciseMoments._fields))
        solution = solve_moments(precise, estimator.problem(design, response))
    except NotFinite:
        raise InputError("The sums are beyond the range of float64. Change the units of x or y.") from None
    limits = moments.limits if has_limits(design) else None
    model = FittedModel.from_solution(design, response, estimator, solution, limits, moments.rows, dropped)
    return with_parts(model, solution)


def _check_alike(ours: StreamSchema, theirs: StreamSchema) -> None:
    for what in ("inputs", "targets"):
        if (mine := getattr(ours, what)) != (other := getattr(theirs, what)):
            raise InputError(f"The {what} differ: {listing(mine)} against {listing(other)}.")
    for name, mine, other in zip(ours.inputs, ours.kinds, theirs.kinds, strict=True):
        if mine is not other:
            raise InputError(f"{name!r} differs in kind: {mine} against {other}.")
