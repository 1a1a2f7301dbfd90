"""The flags that say what to read and what to write."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import typer

from .._errors import InputError, listing
from .._presentation.outliers import discounts, downweighted, outliers
from .._presentation.record import choice_record, record
from .._sources.column import Kind
from .._sources.delimited import read_delimited
from .._sources.table import Table
from .._workflows.choice import Choice
from .._workflows.result import Fit
from .flags import flag, switch


@dataclass
class Data:
    file: Annotated[Path, typer.Argument(help="A table of text, with or without a header.")]
    formula: Annotated[
        str | None, typer.Argument(help="Default: the last column on the other numeric ones.")
    ] = None
    weights: Annotated[str | None, flag("COLUMN", "Precision weights of the rows.")] = None
    sigma: Annotated[str | None, flag("COLUMN", "Known standard deviations of y.")] = None
    no_intercept: Annotated[bool, switch("--no-intercept", "Leave out the constant term.")] = False

    @cached_property
    def table(self) -> Table:
        return read_delimited(self.file)

    def arguments(self, groups: str | None = None) -> dict[str, Any]:
        """For a library call. `groups` names a column that is no input."""
        reserved = [name for name in (self.weights, self.sigma, groups) if name is not None]
        formula, table = (self.formula, self.table) if self.formula is not None else self._default(reserved)
        options = {"weights": self.weights, "sigma": self.sigma, "intercept": not self.no_intercept}
        return {"x": formula, "data": table, "missing": "drop", **options}

    def _default(self, reserved: list[str]) -> tuple[str, Table]:
        """The formula, and the columns that its '.' stands for."""
        table = self.table
        # A trailing separator makes a column with nothing in it.
        names = [name for name in table.names if name not in reserved and not table[name].missing().all()]
        inputs = [name for name in names[:-1] if table[name].kind is not Kind.CATEGORY or table[name].doubt]
        if not inputs or (table[names[-1]].kind is not Kind.NUMBER and not table[names[-1]].doubt):
            raise InputError(
                f"Without a formula, the last column must hold numbers, and so must another, weights aside. "
                f"Give one, as in 'y ~ a + b', using the columns {listing(table.names, 12)}."
            )
        return f"`{names[-1]}` ~ .", table.only([*inputs, names[-1], *dict.fromkeys(reserved)])


Plot = Annotated[Path | None, flag("FILE", "Save a picture (.png, .svg or .pdf).")]


@dataclass
class Output:
    plot: Plot = None
    plot_history: Annotated[
        Path | None, flag("FILE", "Save a picture of SGD's loss against its updates.")
    ] = None
    as_json: Annotated[bool, switch("--json", "Print one JSON object, not the summary.")] = False

    @property
    def files(self) -> list[Path | None]:
        return [self.plot, self.plot_history]

    def show(self, fit: Fit, data: Table, choice: Choice | None = None) -> None:
        if self.plot_history:
            fit.plot_history(path=self.plot_history)
        if self.plot and choice:
            from .._presentation.plot_choice import plot_overview

            plot_overview(choice, fit, data, self.plot)
        elif self.plot:
            fit.plot(data, path=self.plot)
        if self.as_json:
            facts = record(fit) | ({"downweighted": downweighted(fit, data)} if discounts(fit) else {})
            print(json.dumps(choice_record(choice) | {"best": facts} if choice else facts, allow_nan=False))
        else:
            print(*filter(None, [choice, fit, discounts(fit) and outliers(fit, data)]), sep="\n\n")


def check_apart(read: list[Path | None], written: list[Path | None]) -> None:
    """No output may replace an input, or another output."""
    taken = [path for path in read if path]
    for path in filter(None, written):
        for other in taken:
            both_exist = path.exists() and other.exists()
            if path.samefile(other) if both_exist else path.resolve() == other.resolve():
                raise InputError(f"Writing {path} would overwrite {other}. Choose another name.")
        taken.append(path)
