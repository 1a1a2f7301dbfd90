"""The flags that say which rows to read and how, and the Dask cluster that may read them."""

import glob
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from .._data.column import Kind
from .._data.engine import Dask, Engine
from .._data.files.dates import with_dates
from .._data.files.options import DataFile
from .._data.files.spellings import is_number
from .._data.store import Store, TypeHints
from .._data.table import Table
from .._design.expression import Name
from .._design.filters import files_store
from .._design.formula import read_expression
from .._errors import InputError, check_count, listing
from .._problem.checks import texts_in
from .flags import argument, flag, switch
from .model import number, number_or_date


@dataclass
class ReadFlags:
    """Which rows of the file to read, and how if the guess is wrong."""

    where: Annotated[
        list[str] | None, flag("CONDITION", """Only these rows, as 'country == "US"'. It can be repeated.""")
    ] = None
    separator: Annotated[str | None, flag("SIGN", "tab, semicolon, bar, comma, space, or the sign.")] = None
    decimal: Annotated[str | None, flag("point|comma", "The decimal mark.")] = None
    dates: Annotated[str | None, flag("ORDER", "dmy, mdy, ymd, a format such as %d%m%Y, excel, or none.")] = (
        None
    )
    na: Annotated[list[str] | None, flag("TEXT", "Another mark of a missing value. It can be repeated.")] = (
        None
    )
    labels: Annotated[list[str] | None, flag("TEXT", "A label, such as NA, that is no missing value.")] = None
    totals: Annotated[str | None, flag("drop|keep", "For rows that hold the sums of others.")] = None
    header: Annotated[str | None, flag("LINE|none", "Where the columns' names are.")] = None
    first_line: Annotated[int | None, flag("LINE", "Where the rows begin.")] = None
    last_line: Annotated[int | None, flag("LINE", "Where they end.")] = None
    encoding: Annotated[str | None, flag("NAME", "Such as cp1251, if not Unicode or Windows-1252.")] = None
    sheet: Annotated[str | None, flag("NAME", "Of a workbook, or its position from 1.")] = None

    def opened(self, patterns: list[str], engine: Engine | None = None) -> Store:
        # -999,-99 is two marks, but -999,0 is one number.
        marks = [one for text in self.na or () for one in ([text] if is_number(text) else text.split(","))]
        options: dict[str, Any] = vars(self) | {"na": marks}
        if self.header is not None:
            none = self.header.strip().lower() == "none"
            options["header"] = not none and number("--header", self.header, int, "a line's number, or none")
        if self.where:
            options["where"] = " and ".join(f"({one})" if self.where[1:] else one for one in self.where)
        return files_store(DataFile(patterns, **options), engine)


@dataclass
class DataFlags:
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
        list[str] | None,
        flag("RULE", "Known standard deviations of y. n=s gives that of n, for each target."),
    ] = None
    counts: Annotated[str | None, flag("COLUMN", "How many rows each row stands for.")] = None
    unknown: Annotated[
        list[str] | None,
        flag("NAME=LOW..HIGH", "A number to find in the formula, or NAME=START. It can be repeated."),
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
    def opened(self, reading: ReadFlags) -> Iterator[Store]:
        if self.scheduler and "-" in self.patterns:
            raise InputError(
                "A cluster cannot read standard input. Save it to a file that the workers can read."
            )
        with cluster(self.scheduler, self.workers) as engine:
            yield reading.opened(self.patterns, engine)

    def arguments(self, store: Store, *labels: Any) -> dict[str, Any]:
        """For a library call. `labels` name columns that are no inputs."""
        blank, sigma = store.blank(), self._sigma(store.blank())
        texts = [*texts_in(self.weights), *texts_in(sigma), *texts_in(self.counts)]
        # The columns of an expression stay inputs.
        reserved = [
            text for text in texts if self.formula is None and isinstance(read_expression(text, blank), Name)
        ]
        reserved += (groups := [name for label in labels for name in texts_in(label)])
        formula, table = (
            (self.formula, store) if self.formula is not None else self._default(store, reserved, groups)
        )
        options = {
            "weights": self.weights,
            "sigma": sigma,
            "counts": self.counts,
            "unknown": self._unknown(),
            "intercept": not self.no_intercept,
        }
        return {"x": formula, "data": table, "missing": "drop", **options}

    def _unknown(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for text in (one for listed in self.unknown or () for one in re.split(r",(?=[^,]*=)", listed)):
            name, _, value = (part.strip() for part in text.partition("="))
            if not (name and value):
                raise InputError(
                    f"--unknown takes the likes of k=0.01..10, or k=2 for a start, not {text!r}."
                )
            if name in found:
                raise InputError(f"--unknown is given twice for {name!r}.")
            ends = [number_or_date(f"--unknown {name}=", end) for end in re.split(r"\.\.(?!\.)", value)]
            found[name] = ends if ends[1:] else ends[0]
        return found

    def _sigma(self, table: Table) -> str | dict[str, str] | None:
        texts = self.sigma or []
        pairs = [not table.has(text) and re.fullmatch(r"([^<>!=]+)=([^=].*)", text) for text in texts]
        if len(texts) > 1 and not all(pairs):
            raise InputError("To repeat --sigma, say whose each is, as in --sigma y=s --sigma z=t.")
        return {pair[1].strip(): pair[2].strip() for pair in pairs if pair} or next(iter(texts), None)

    def _default(self, store: Store, reserved: list[str], groups: list[str]) -> tuple[str, Table]:
        """The formula, and the columns that its '.' stands for."""
        table = store.open([*store.names, *reserved], TypeHints(labels=groups))
        # A trailing separator makes a column with nothing in it.
        reserved = list(map(table.require, reserved))
        names = [name for name in table.names if name not in reserved and not table.is_empty(name)]
        table = with_dates(table, names[:-1], store.dates)
        inputs = [
            name for name in names[:-1] if table[name].kind is not Kind.CATEGORY or table[name].ambiguity
        ]
        if not inputs or (table[names[-1]].kind is not Kind.NUMBER and not table[names[-1]].ambiguity):
            raise InputError(
                f"Without a formula, the last column must hold numbers, and so must another, weights aside. "
                f"Give one, as in 'y ~ a + b', using the columns {listing(table.names, 12)}."
            )
        return f"`{names[-1]}` ~ .", table.only([*inputs, names[-1], *dict.fromkeys(reserved)])


def files_named(patterns: list[str]) -> list[Path | None]:
    expanded = map(os.path.expanduser, patterns)
    return [Path(name) for pattern in expanded for name in (pattern, *glob.glob(pattern, recursive=True))]


_PATIENCE = 5  # Seconds for a scheduler to answer, and again for it to have a worker.


@contextmanager
def cluster(address: str | None, workers: int | None) -> Iterator[Engine]:
    if address is None and workers is None:
        yield Engine()
        return
    if address is not None and workers is not None:
        raise InputError("Pass --scheduler to use a cluster, or --workers to start one, not both.")
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A cluster needs Dask. Install the extra: leastwise[dask].") from None
    logging.getLogger("distributed").setLevel(
        logging.CRITICAL
    )  # It would repeat our errors, with tracebacks.
    if address is None:
        check_count("--workers", workers, 1, 1024)
        quiet = {
            "dashboard_address": "127.0.0.1:0",
            "scheduler_kwargs": {"dashboard": False},
            "silence_logs": logging.CRITICAL,
        }
        client = Client(n_workers=workers, threads_per_worker=1, host="127.0.0.1", **quiet)
    else:
        try:
            client = Client(address, timeout=_PATIENCE)
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot reach a Dask scheduler at {address}: {error}".rstrip(".") + "."
            ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_PATIENCE)
        except TimeoutError:
            raise InputError(f"The Dask scheduler at {address} has no workers.") from None
        yield Dask()
