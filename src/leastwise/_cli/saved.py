"""The commands that use a saved model."""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import numpy as np

import leastwise as lw

from .._api.invert import Inversion
from .._api.questions import ESTIMATE_FIELDS, Estimate
from .._api.result import Fit, model_of
from .._data.column import column_of
from .._data.convert import check_numeric
from .._data.table import Table
from .._design.products import distinct_names
from .._errors import InputError, counted
from .._inference.original import original_names
from .._kernels.double_double import rounded
from .._kernels.threads import ordered_map
from .._output import records as sheet
from .._output.blocks import printable
from .._output.languages import EXPORT, LANGUAGES, cell
from .._output.writing import FileType, write_whole
from .data import ReadFlags, files_named
from .flags import argument, flag, switch
from .messages import say
from .model import number, number_or_date
from .output import Original, check_outputs
from .predictions import OBSERVED, OUTSIDE, group_predictions, predictions, values_at
from .readings import REASON, column_of_readings, inverted, readings_in

_STILL_HOLDS = " Intervals there assume that the model still holds, and are often far too narrow."
_PREDICTIONS = FileType(
    "a table of predictions", rb'\A[^\n]*,%b\S*\r?\n|\A\{".*[ \[](false|true)\]\}\n\Z' % OUTSIDE.encode()
)

_INVERSIONS = FileType(
    "a table of inverted readings", rb'\A[^\n]*_upper(,%b\S*)?\r?\n|\A\{".*_upper": \[' % REASON.encode()
)
Model = Annotated[Path, argument("MODEL", "A file that --save wrote.")]
Level = Annotated[float, flag("P", "The chance that an interval holds the truth.")]
Destination = Annotated[Path | None, flag("FILE", "Write there, and only if all goes well.")]
Kept = Annotated[list[str] | None, flag("COLUMN", "Copy a column, such as an id. It can be repeated.")]
AsJson = Annotated[bool, switch("--json", "One JSON object with a list for each column, not CSV.")]


def predict(
    model: Model,
    reading: ReadFlags,
    files: Annotated[list[str] | None, argument("[FILE]...", "New rows.")] = None,
    at: Annotated[
        list[str] | None,
        flag("NAME=X[,X...]", "An input's values, or FIRST..LAST..STEP. Repeat it for others."),
    ] = None,
    keep: Kept = None,
    interval: Annotated[str | None, flag("KIND", "Add a prediction or a confidence interval.")] = None,
    original: Original = False,
    level: Level = 0.95,
    output: Destination = None,
    as_json: AsJson = False,
) -> None:
    """Predict from a saved model, as CSV.

    The last column marks the rows that lie outside the range of the fitted data. To score the model on
    new rows, --keep the column that it predicts.
    """
    if bool(files) == bool(at):
        raise InputError("Pass a file of new rows, or their values as in --at x=3, and not both.")
    if at and reading.where:
        raise InputError("--where chooses among the rows of a file, so it cannot go with --at.")
    _check_destination([model, *files_named(files or [])], output, _PREDICTIONS)
    if output and output.suffix.lower() in (".parquet", ".xlsx"):
        raise InputError(f"The output is CSV or JSON, so it cannot be called {output}.")
    if isinstance(loaded := lw.load(model), lw.GroupFits):
        if at or interval:
            raise InputError("The fits of groups predict the rows of a file, with no --at or --interval.")
        table = group_predictions(loaded, reading.opened(files or []), keep or [], original)
        write_table([table], output, as_json)
        if count := int(table[table.names[-2]].missing().sum()):
            say(
                f"warning: no prediction for {counted(count, 'row')} with a missing value, or of a group "
                f"with no fit."
            )
        return
    fit, outside, blank = _as_fit(loaded, model), [], []
    targets = original_names(model_of(fit).response) if original else fit.targets
    squares = {name: np.zeros(2) for name in keep or () if name in targets}

    def counting(piece: Table) -> Table:
        outside.append(int(piece[piece.names[-1]].values.sum()))
        blank.append(int(piece[piece.names[-2]].missing().sum()))
        for name, sums in squares.items():
            check_numeric(observed := piece.only([name + OBSERVED]), "A scored column")
            errors = rounded(observed.numbers())[0] - piece[name].values
            sums += np.nansum(errors**2), np.isfinite(errors).sum()
        return piece

    rows = reading.opened(files) if files else values_at(model_of(fit), at or [])
    if isinstance(rows, Table):  # A level that was typed wrongly is an error.
        fit.predict(rows, "nan" if rows.missing().any() else "raise")
    write_table(
        map(
            counting,
            predictions(
                model_of(fit).pruned, rows, keep or [], interval and interval.lower(), level, original
            ),
        ),
        output,
        as_json,
    )
    if count := getattr(rows, "totals", 0):
        say(f"Left out {counted(count, 'row')} of totals. To predict them too, pass --totals keep.")
    if count := sum(blank):
        say(f"warning: no prediction for {counted(count, 'row')} with a missing value or an unseen level.")
    if count := sum(outside):
        rows_lie = counted(count, "row lies", "rows lie")
        say(f"warning: {rows_lie} outside the fitted range: see {OUTSIDE}.{_STILL_HOLDS * bool(interval)}")
    for name, (total, scored) in squares.items():
        if scored:
            size, rows_scored = (total / scored) ** 0.5, counted(int(scored), "row")
            say(f"Root mean squared error of {name}: {size:.4g}, on {rows_scored}.")


def invert(
    model: Model,
    readings: Annotated[
        list[str],
        argument("Y... | FILE...", "Measured values, or files of them. Put -- before negative ones."),
    ],
    reading: ReadFlags,
    column: Annotated[
        str | None, flag("NAME", "Of the file's readings, if it is not called as y was.")
    ] = None,
    keep: Kept = None,
    at: Annotated[
        list[str] | None, flag("NAME=X", "The value of another input, if the file has none.")
    ] = None,
    within: Annotated[str | None, flag("LOW,HIGH", "Where to search, if not over the fitted range.")] = None,
    repeats: Annotated[float, flag("N", "How many readings each value is the mean of.")] = 1,
    original: Annotated[
        bool, switch("--original", "The readings are of y itself, and not of log(y), say.")
    ] = False,
    level: Level = 0.95,
    output: Destination = None,
    as_json: AsJson = False,
) -> None:
    """Find x from a measured y, with an interval, as CSV.

    Of several readings, one that has no x, or more than one, gets a reason in its row.
    """
    typed = all(
        re.fullmatch(r"[-+\d\s.e]+|nan|[-+]?inf", word, re.IGNORECASE) for word in readings if word != "-"
    )
    files = [] if typed and "-" not in readings else readings
    _check_destination([model, *files_named(files)], output, _INVERSIONS)
    fit, choosing = _fit_in(model), list[str]()
    given = values_at(own := model_of(fit), at or [])
    ends: Any = within and [number_or_date("--within", end) for end in within.split(",")]
    if files:
        name, is_original = column_of_readings(own, store := reading.opened(files), column)
        (table, choosing), original = (
            readings_in(own, store, name, keep or [], given),
            original or is_original,
        )
    elif keep or column or reading.where:
        raise InputError("--column, --keep and --where name columns, so they need a file of readings.")
    else:
        name = (original_names(own.response) if original else fit.targets)[0]
        values = np.array([number("invert", word, float, "numbers, or files") for word in readings])
        table = Table.of({name: column_of(values, name)}, len(values))

    def answer(y: Any, others: Table) -> Inversion:
        return fit.invert(y, level, repeats=repeats, within=ends, given=others, original=original)

    if not files and table.rows == 1:  # One that has no answer is an error.
        answer(values[0], given)
    found = inverted(own, table, choosing, given, answer)
    failed, x = int((~found[found.names[-1]].missing()).sum()), rounded(found[found.names[-4]].numbers())
    write_table([found if files or failed else found.only(found.names[:-1])], output, as_json, _INVERSIONS)
    if failed:
        say(f"warning: no answer for {counted(failed, 'reading')}: see {found.names[-1]}.")
    low, high = fit.ranges[along := found.names[-3].partition("_lower")[0]]
    if count := int(((x < low) | (x > high)).sum()):
        say(f"warning: {counted(count, 'answer lies', 'answers lie')} outside the fitted range of {along}.")


def estimate(
    model: Model,
    expressions: Annotated[
        list[str] | None, argument("[EXPRESSION]...", "Of the coefficients, as 'a/b'.")
    ] = None,
    slope: Annotated[str | None, flag("INPUT", "The derivative in this input, at the rows of --at.")] = None,
    integral: Annotated[str | None, flag("LOW,HIGH", "The area under the curve.")] = None,
    maximum: Annotated[bool, switch("--maximum", "Where the curve is highest, and how high.")] = False,
    minimum: Annotated[bool, switch("--minimum", "Where it is lowest.")] = False,
    at: Annotated[list[str] | None, flag("NAME=X[,X...]", "The values of inputs, as for predict.")] = None,
    level: Level = 0.95,
    as_json: AsJson = False,
) -> None:
    """Find slopes, areas, peaks and functions of the coefficients, with intervals, as CSV."""
    fit = _fit_in(model)
    given, found = (
        values_at(model_of(fit), at or []),
        {text: fit.estimate(text, level) for text in expressions or []},
    )
    for row in range(given.rows if slope else 0):
        place = ", ".join(f"{name}={sheet.cells(given[name], False)[row]}" for name in given.names)
        found[f"slope in {slope} at {place}"] = fit.derivative(
            given.take(slice(row, row + 1)), of=slope, level=level
        )
    if integral:
        if len(ends := [number_or_date("--integral", end) for end in integral.split(",")]) != 2:
            raise InputError(f"--integral takes two ends, as in 0,5, not {integral!r}.")
        found["integral"] = fit.integral(ends[0], ends[1], level, given=given)
    for name in ["maximum"] * maximum + ["minimum"] * minimum:
        peak = getattr(fit, name)(level, given=given)
        for k, along in enumerate(peak.inputs):
            found[f"{along} at the {name}"] = Estimate(
                *(np.reshape(own, (len(peak.inputs), -1))[k] for own in _numbers(peak))
            )
        found[name] = peak.height
    if not found:
        raise InputError("Say what to estimate: an expression, --slope, --integral, --maximum or --minimum.")
    several = len(fit.targets) > 1
    columns = {
        "what": [f"{what} of {target}" if several else what for what in found for target in fit.targets]
    }
    for name, values in zip(ESTIMATE_FIELDS, zip(*map(_numbers, found.values()), strict=True), strict=True):
        cells = [cell for own in values for cell in np.ravel(own)]
        columns[name] = (
            list(map(str, cells)) if any(isinstance(cell, np.datetime64) for cell in cells) else cells
        )
    table = {name: column_of(np.array(cells), name) for name, cells in columns.items()}
    write_table([Table.of(table, len(columns["what"]))], None, as_json)


def _numbers(found: Estimate) -> list[Any]:
    return [getattr(found, name) for name in ESTIMATE_FIELDS]


def compare(
    models: Annotated[list[Path], argument("MODEL...", "Files that --save wrote.")],
    latex: Annotated[bool, switch("--latex", "Print the table for LaTeX.")] = False,
) -> None:
    """Put saved models side by side."""
    labels = distinct_names([path.stem for path in models])
    table = lw.compare(dict(zip(labels, map(_fit_in, models), strict=True)))
    print(table.export("latex").rstrip() if latex else table)


def export(
    model: Model,
    to: Annotated[str, flag("LANGUAGE", f"{', '.join(LANGUAGES)}.")],
    name: Annotated[str, flag("NAME", "Of the function, in C or Python.")] = "predict",
    original: Original = False,
    as_float: Annotated[bool, switch("--float", "For C: compute in float, and state the error.")] = False,
    output: Destination = None,
) -> None:
    """Write a saved model in another language."""
    _check_destination([model], output, EXPORT)
    fit = _fit_in(model)
    source = fit.export(to, name=name, original=original, precision="float" if as_float else "double")  # type: ignore[arg-type]
    _emit([source.encode()], output, EXPORT)
    if to.lower() == "excel":
        say("It reads " + ", ".join(f"{column} from {cell(k)}" for k, column in enumerate(fit.inputs)) + ".")


def _fit_in(path: Path) -> Fit:
    return _as_fit(lw.load(path), path)


def _as_fit(loaded: Fit | lw.GroupFits | lw.Accumulator, path: Path) -> Fit:
    if isinstance(loaded, lw.GroupFits):
        raise InputError(
            f"{path} holds a fit for each of {counted(len(loaded), 'group')}, which only predict takes."
        )
    return loaded if isinstance(loaded, Fit) else loaded.fit()


def write_table(
    pieces: Iterable[Table], path: Path | None, as_json: bool, file_type: FileType = _PREDICTIONS
) -> None:
    pieces = iter(pieces)
    first = next(pieces)  # Most errors show here, before anything is written.
    if as_json:
        lists: dict[str, list[Any]] = {name: [] for name in first.names}
        for piece in chain([first], pieces):
            for name, cells in lists.items():
                cells += [
                    None if x in (np.inf, -np.inf) else x for x in sheet.cells(piece[name], False).to_pylist()
                ]
        return _emit([f"{json.dumps(lists)}\n".encode()], path, file_type)
    body: Iterator[bytes] = ordered_map(
        lambda piece: sheet.lines(map(piece.__getitem__, piece.names)), chain([first], pieces)
    )
    return _emit(chain([sheet.header(first.names)], body), path, file_type)


def _check_destination(read: list[Path | None], path: Path | None, file_type: FileType) -> None:
    check_outputs(read, [(path, file_type)] if path and str(path) != "-" else [])


def _emit(pieces: Iterable[bytes], path: Path | None, file_type: FileType) -> None:
    if path and str(path) != "-":
        write_whole(path, pieces, file_type)
    elif sys.stdout.isatty():  # A level may hold an escape sequence.
        for piece in pieces:
            print(*map(printable, piece.decode().split("\n")), sep="\n", end="")
    else:
        sys.stdout.buffer.writelines(pieces)
