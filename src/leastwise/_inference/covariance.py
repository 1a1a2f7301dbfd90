"""The covariance of the coefficients, and the kinds of standard error that users choose from.

The solver gives S with S·Sᵀ = (XᵀWX)⁻¹. Every kind of covariance is S·N·Nᵀ·Sᵀ for some small matrix N, which
is found in the orthonormal directions X·S and so never meets the condition number of X.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from .._errors import check_count
from .._kernels.bordered import BandedRoot
from .._kernels.dense import row_norms
from .._kernels.double_double import DD
from .._kernels.float64 import Array
from .._problem.checks import ColumnNames, name_of, written
from .._public import public

MOST_WAYS = 3


@public
class Errors:
    """What `errors=` takes: `Independent`, `HC3`, `NeweyWest` or `Clustered`.

    They change `cov` and all that follows from it, and never `coef`.
    """


@public
@dataclass(frozen=True)
class Independent(Errors):
    """The textbook ones, for independent noise, even where a model in a date shows serial correlation."""


@public
@dataclass(frozen=True)
class Autoregressive(Errors):
    """What a model in one date has by default, if its residuals are serially correlated."""

    order: int


@public
@dataclass(frozen=True)
class HC3(Errors):
    """For noise whose size varies from row to row. Each row counts by its leave-one-out residual."""


@public
@dataclass(frozen=True, repr=False)
class NeweyWest(Errors):
    """For noise that is also correlated with that of up to `lags` times before.

    `by` gives each row's time, or names a column. By default it is the model's one date input, or else the
    order of the rows. Rows of one time are summed first, as Driscoll and Kraay do. The weights are
    Bartlett's, and by default `lags` is ⌊4 · (times / 100)^(2/9)⌋.
    """

    lags: int | None = None
    by: Any = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.lags is not None:
            check_count("The number of lags", self.lags, 0, 1_000_000)

    def __repr__(self) -> str:
        return written(self, None if self.lags is None else int(self.lags), by=name_of(self.by))


@public
@dataclass(frozen=True, eq=False, repr=False)
class Clustered(Errors):
    """For noise that is correlated within groups of rows. `groups` labels each row, or names a column.

    A list of two or three such, as in `["firm", "year"]`, allows for correlation within each of them. Tests
    and intervals have one degree of freedom fewer than there are groups, in the way that has fewest.
    """

    groups: Any

    def __post_init__(self) -> None:
        if not (isinstance(ways := self.groups, list | tuple) and 0 < len(ways) <= MOST_WAYS):
            return
        if all(isinstance(way, str) for way in ways) and len(set(ways)) == len(ways):
            vars(self)["groups"] = ColumnNames(ways) if ways[1:] else ways[0]
        elif all(hasattr(way, "__len__") and not isinstance(way, str) for way in ways):
            vars(self)["groups"] = {f"groups{k}": way for k, way in enumerate(ways, 1)}

    def __repr__(self) -> str:
        names = list(self.groups) if isinstance(self.groups, ColumnNames) else name_of(self.groups)
        return f"Clustered({names!r})" if names else "Clustered(...)"


class Sandwich(NamedTuple):
    """The middle of the covariance, where it is not the textbook σ²·I."""

    errors: Errors | None  # None for those of a loss that rejects rows.
    roots: Array  # N, as (targets, directions, directions).
    freedom: Array  # Of tests and intervals, for each target.
    scatter: Array | None = None  # (2, targets): a new row's noise within the fitted dates, and beyond them.


class Covariance(NamedTuple):
    """S·N·Nᵀ·Sᵀ for each target, where N is σ·I unless there is a sandwich."""

    root: Array  # S, as (terms, directions).
    working_root: DD | None  # The same for the working terms, if the solver has one.
    sandwich: Sandwich | None = None
    independence: Literal["assumed", "given", "tested"] = "assumed"  # Of the noise, if there is no sandwich.
    banded_root: BandedRoot | None = (
        None  # It stands for both roots, and `root` has only the lengths of rows.
    )

    @property
    def has_directions(self) -> bool:
        return self.working_root is not None or self.banded_root is not None

    @property
    def errors(self) -> Errors | None:
        if self.sandwich:
            return self.sandwich.errors
        return Independent() if self.independence == "given" else None

    def of_targets(self, targets: slice) -> Covariance:
        if not self.sandwich:
            return self
        errors, roots, freedom, scatter = self.sandwich
        scatter = None if scatter is None else scatter[:, targets]
        return self._replace(sandwich=Sandwich(errors, roots[targets], freedom[targets], scatter))

    def standard_errors(self, noise: Array, residual_sd: Array) -> Array:
        """(terms, targets), given each target's σ, and the scatter of its residuals in the same units."""
        if not self.sandwich:
            return np.outer(row_norms(self.root), noise)
        errors = np.array([row_norms(self.root @ middle) for middle in self.sandwich.roots]).T
        # Such as a cluster's own mean, whose residuals add up to 0 whatever the noise.
        errors[errors < 1e-9 * np.outer(row_norms(self.root), residual_sd)] = np.nan
        return errors

    @np.errstate(over="ignore", under="ignore")
    def matrices(self, noise: Array, undetermined: Array) -> Array:
        """(terms, terms, targets), with NaN for the terms that are `undetermined`."""
        root = np.where(undetermined[:, None], np.nan, self.root if self.root.size else 0.0)
        roots = root @ self.sandwich.roots if self.sandwich else (root * sigma for sigma in noise)
        return np.stack([each @ each.T for each in roots], axis=-1)
