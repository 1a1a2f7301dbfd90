"""The flags that say what to read."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from .._design.expression import Name
from .._design.formula import read_expression
from .._errors import InputError, listing
from .._files.implicit_dates import with_dates
from .._files.opening import open_files
from .._model.weighting import texts_in
from .._sources.column import Kind
from .._sources.store import Store, Uses
from .._sources.table import Table
from .cluster import cluster
from .flags import argument, flag, switch
from .reading import Reading


@dataclass
class Data:
    """The rows."""

    words: Annotated[
        list[str],
        argument(
            "FILE... [FORMULA]",
            "Text, Excel or Parquet files, globs, or - for standard input. With no formula, the last "
            "column is fitted on the other numeric ones.",
        ),
    ]
    weights: Annotated[str | None, flag("RULE", "Precision weights: a column, or the likes of 1/conc^2.")] = (
        None
    )
    sigma: Annotated[
        str | None, flag("RULE", "Known standard deviations of y. n=s says that s is that of n.")
    ] = None
    no_intercept: Annotated[bool, switch("--no-intercept", "Leave out the constant term.")] = False
    workers: Annotated[int | None, flag("N", "Work on a local Dask cluster of N processes.")] = None
    scheduler: Annotated[
        str | None, flag("ADDRESS", "Work on a Dask cluster that can read the same files.")
    ] = None

    @property
    def formula(self) -> str | None:
        last = self.words[-1]
        is_file = os.path.exists(last) or (
            "~" not in last[1:] and (glob.glob(last) or re.search(r"\.\w+$", last))
        )
        return last if len(self.words) > 1 and not is_file else None

    @property
    def patterns(self) -> list[str]:
        return self.words if self.formula is None else self.words[:-1]

    @property
    def files(self) -> list[Path | None]:
        return files_named(self.patterns)

    @contextmanager
    def opened(self, reading: Reading) -> Iterator[Store]:
        if self.scheduler and "-" in self.patterns:
            raise InputError(
                "A cluster cannot read standard input. Save it to a file that the workers can read."
            )
        with cluster(self.scheduler, self.workers) as engine:
            yield open_files(reading.of(self.patterns), engine)

    def arguments(self, store: Store, *labels: str | None) -> dict[str, Any]:
        """For a library call. `labels` name columns that are no inputs."""
        blank, sigma = store.blank(), self._sigma(store.blank())
        texts = [*texts_in(self.weights), *texts_in(sigma)]
        # The columns of an expression stay inputs.
        reserved = [
            text for text in texts if self.formula is None and isinstance(read_expression(text, blank), Name)
        ]
        reserved += (groups := list(filter(None, labels)))
        formula, table = (
            (self.formula, store) if self.formula is not None else self._default(store, reserved, groups)
        )
        options = {"weights": self.weights, "sigma": sigma, "intercept": not self.no_intercept}
        return {"x": formula, "data": table, "missing": "drop", **options}

    def _sigma(self, table: Table) -> str | dict[str, str] | None:
        pair = self.sigma and not table.has(self.sigma) and re.fullmatch(r"([^<>!=]+)=([^=].*)", self.sigma)
        return {pair[1].strip(): pair[2].strip()} if pair else self.sigma

    def _default(self, store: Store, reserved: list[str], groups: list[str]) -> tuple[str, Table]:
        """The formula, and the columns that its '.' stands for."""
        table = store.open([*store.names, *reserved], Uses(labels=groups))
        # A trailing separator makes a column with nothing in it.
        reserved = list(map(table.require, reserved))
        names = [name for name in table.names if name not in reserved and not table.is_empty(name)]
        table = with_dates(table, names[:-1], store.dates)
        inputs = [name for name in names[:-1] if table[name].kind is not Kind.CATEGORY or table[name].doubt]
        if not inputs or (table[names[-1]].kind is not Kind.NUMBER and not table[names[-1]].doubt):
            raise InputError(
                f"Without a formula, the last column must hold numbers, and so must another, weights aside. "
                f"Give one, as in 'y ~ a + b', using the columns {listing(table.names, 12)}."
            )
        return f"`{names[-1]}` ~ .", table.only([*inputs, names[-1], *dict.fromkeys(reserved)])


def files_named(patterns: list[str]) -> list[Path | None]:
    expanded = map(os.path.expanduser, patterns)
    return [Path(name) for pattern in expanded for name in (pattern, *glob.glob(pattern, recursive=True))]
