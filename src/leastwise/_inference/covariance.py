"""Kinds of standard error, for noise that is not independent or not of one size."""

from dataclasses import dataclass, field
from typing import Any

from .._errors import check_count
from .._problem.checks import name_of, written


class Errors:
    """They change `cov` and all that follows from it, and never `coef`."""


@dataclass(frozen=True)
class Independent(Errors):
    """The textbook ones, for independent noise, even where a model in a date shows serial correlation."""


@dataclass(frozen=True)
class Autoregressive(Errors):
    """What a model in one date has by default, if its residuals are serially correlated."""

    order: int


@dataclass(frozen=True)
class HC3(Errors):
    """For noise whose size varies from row to row. Each row counts by its leave-one-out residual."""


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


@dataclass(frozen=True, eq=False, repr=False)
class Clustered(Errors):
    """For noise that is correlated within groups of rows. `groups` labels each row, or names a column.

    Tests and intervals have one degree of freedom fewer than there are groups.
    """

    groups: Any

    def __repr__(self) -> str:
        return f"Clustered({self.groups!r})" if isinstance(self.groups, str) else "Clustered(...)"
