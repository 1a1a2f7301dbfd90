"""The `leastwise` command."""

import json
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Annotated

import typer

from .._errors import InputError, listing
from .._presentation.record import record
from .._sources.column import Kind
from .._sources.delimited import read_delimited
from .._sources.table import Table
from .._workflows.examples import olympics
from .._workflows.fit import fit
from .messages import plain_messages

app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)

Plot = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Save a picture of the fit (.png, .svg or .pdf).")
]


def main() -> None:
    with plain_messages():
        app(prog_name="leastwise")


def _show_version(asked: bool) -> None:
    if asked:
        print("leastwise", installed_version("leastwise"))
        raise typer.Exit


@app.callback()
def _leastwise(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Linear least squares with every digit float64 allows, fast."""


@app.command("fit")
def fit_file(
    file: Annotated[Path, typer.Argument(help="A table of text, with or without a header.")],
    formula: Annotated[
        str | None,
        typer.Argument(help="Default: the last column on the other numeric ones."),
    ] = None,
    weights: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Precision weights of the rows.")
    ] = None,
    sigma: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Known standard deviations of y.")
    ] = None,
    no_intercept: Annotated[
        bool, typer.Option("--no-intercept", help="Leave out the constant term.")
    ] = False,
    plot: Plot = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, not the summary.")] = False,
) -> None:
    """Fit a model to a file.

    Columns without a header are c1, c2, ... Rows with an empty cell in a column that is used are dropped
    and counted.

    \b
    Formulas follow R:
      'time ~ poly(year, 3)'             a polynomial
      'y ~ a + b + a:b - 1'              an interaction, no intercept
      'log(y) ~ . - id'                  all the other columns but one
      'y ~ t + fourier(t, 2, period=12)' a trend and seasons
      'y ~ spline(x, 8)'                 a cubic spline with 8 knots
      'y ~ `flow rate` + I(1/x)'         an odd name, and arithmetic
    """
    table = read_delimited(file)
    options = {"weights": weights, "sigma": sigma, "intercept": not no_intercept, "missing": "drop"}
    if formula is None:
        result = fit(*_last_on_others(table, [weights, sigma]), **options)  # type: ignore[arg-type]
    else:
        result = fit(formula, table, **options)  # type: ignore[arg-type]
    if plot:
        if plot.exists() and plot.samefile(file):
            raise InputError(f"The plot would overwrite the data in {file}.")
        result.plot(table, path=plot)
    print(json.dumps(record(result), allow_nan=False) if as_json else result)


def _last_on_others(table: Table, reserved: list[str | None]) -> tuple[str, Table]:
    """The default formula, and the columns that its '.' stands for."""
    # A trailing separator makes a column with nothing in it.
    names = [name for name in table.names if name not in reserved and not table[name].missing().all()]
    inputs = [name for name in names[:-1] if table[name].kind is not Kind.CATEGORY or table[name].doubt]
    if not inputs or (table[names[-1]].kind is not Kind.NUMBER and not table[names[-1]].doubt):
        raise InputError(
            f"Without a formula, the last column must hold numbers, and so must another, weights aside. "
            f"Give one, as in 'y ~ a + b', using the columns {listing(table.names, 12)}."
        )
    return f"`{names[-1]}` ~ .", table.only([*inputs, names[-1], *filter(None, reserved)])


@app.command()
def demo(plot: Plot = None) -> None:
    """Fit the winning times of the Olympic 100 m, and predict 2012."""
    data = olympics()
    result = fit("time ~ year", data)
    if plot:
        result.plot(data, path=plot)
    print(f"The men's Olympic 100 m, 1896 to 2008: leastwise fit FILE 'time ~ year'\n\n{result}\n")
    print(f"Predicted for 2012: {result.predict(2012):.3f} s. The race was won in 9.63 s.")
