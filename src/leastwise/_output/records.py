"""Results as plain data: for JSON, as pandas frames, and as CSV that a spreadsheet does not run.

In a frame, several targets add a level to the index, so the columns stay the same.
"""

from __future__ import annotations

import csv
import io
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from .._data.column import Column, Kind
from .._data.cubes import Axis
from .._data.keys import key_text
from .._inference.groups import NUMBERS, GroupTable
from .._inference.model import FittedModel
from .._inference.windows import WindowTable
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .._selection.candidates import Comparison
from .equation import MOST_EFFECTS, equation

_DESCRIPTIONS = (
    "targets",
    "inputs",
    "units",
    "names",
    "unknown",
    "selected",
    "redundant",
    "r_squared_kind",
    "weighting",
    "method",
    "origin",
)
_CHOICES = ("penalty", "constraint", "loss", "solver", "errors")
_COUNTS = ("rank", "rows", "rows_dropped", "digits", "converged", "passes")
_NUMBERS = (
    "target_rows",
    "coef",
    "stderr",
    "t_values",
    "p_values",
    "residual_sd",
    "residual_df",
    "r_squared",
    "adjusted_r_squared",
    "within_r_squared",
    "train_loss",
)
_LIKELIHOODS = ("log_likelihood", "aic", "bic", "chi_squared", "chi_squared_p")
_EFFECTS = ("effective_df", "equivalent_strength", "at_bound", "scale", "history", "updates")
_BY_TERM = ("strengths", "term_df", "term_p_values")
_LOSSES = ("loss", "loss_se", "train_loss", "target_loss", "effective_df", "best_index", "lowest_index")
_MOST_TERMS_WITH_COV = 1000


def record(fit: FittedModel) -> dict[str, Any]:
    """The attributes by name. Arrays are lists, and a number that is not finite is None."""
    numbers = _NUMBERS + _LIKELIHOODS + _EFFECTS + ("cov",) * (len(fit.names) <= _MOST_TERMS_WITH_COV)
    written = sum(len(one.levels) for one in fit.design.absorbed) <= MOST_EFFECTS
    return {
        "equation": "\n".join(equation(fit, target) for target in range(len(fit.targets)))
        if written
        else None,
        "effects": {
            name: {"levels": list(own), "values": finite(list(own.values()))}
            for name, own in fit.effects.items()
        },
        **{name: getattr(fit, name) for name in _DESCRIPTIONS + _COUNTS},
        "ranges": {name: list(ends) for name, ends in fit.ranges.items()},
        **{name: finite(np.asarray(fit.shown(name))) for name in numbers},
        **{name: {term: finite(own) for term, own in fit.shown(name).items()} for name in _BY_TERM},
        **{name: getattr(fit, name) and str(getattr(fit, name)) for name in _CHOICES},
    }


def comparison_record(choice: Comparison) -> dict[str, Any]:
    return {
        "candidates": list(map(str, choice.candidates)),
        "settings": {name: np.array(values).tolist() for name, values in choice.settings},
        **{name: finite(np.asarray(getattr(choice, name))) for name in _LOSSES},
        **{
            name: getattr(choice, name)
            for name in ("unsupported", "rule", "measure", "edge", "caution", "rows", "targets")
        },
        "cv": repr(choice.cv),
    }


def groups_record(fits: GroupTable) -> dict[str, Any]:
    """A date is ISO text, and a duration is days."""
    return {
        "by": list(fits.by.names),
        "keys": fits.labels,
        "rows": fits.rows.tolist(),
        **{name: getattr(fits, name) for name in ("names", "targets", "rows_dropped")},
        **{name: finite(fits.response.shaped(getattr(fits, name))) for name in NUMBERS},
        "problems": {
            key_text(label): fits.problems[label] for label in fits.labels if label in fits.problems
        },
    }


def finite(values: Any) -> Any:
    return np.where(np.isfinite(values), values, np.array(None)).tolist()


def frame(
    keys: Collection[Any],
    key_name: str,
    targets: list[str],
    columns: Iterable[tuple[str, Array]],
    axes: Sequence[Axis] = (),
) -> Any:
    """A column has an entry for each key, or for each key and target."""
    import pandas as pd

    index = keys if isinstance(keys, pd.Index) else pd.Index(keys, name=key_name)
    if len(targets) > 1 or axes:
        axes, levels = axes or [Axis("target", np.array(targets, object))], range(index.nlevels)
        inner = pd.MultiIndex.from_product([range(len(index)), *(axis.labels for axis in axes)])
        outer = [index.get_level_values(k).repeat(len(targets)) for k in levels]
        names = [*index.names, *(axis.name for axis in axes)]
        index = pd.MultiIndex.from_arrays(
            [*outer, *map(inner.get_level_values, range(1, inner.nlevels))], names=names
        )
    labels, values = zip(*columns, strict=True)
    flat = [
        np.broadcast_to(np.reshape(column, (len(keys), -1)), (len(keys), len(targets))).ravel()
        for column in values
    ]
    return pd.DataFrame(dict(enumerate(flat)), index).set_axis(labels, axis=1)


def of_fit(fit: FittedModel) -> Any:
    reach = fit.stderr * (np.nan if fit.why_no_errors else fit.critical_value(0.95))
    columns = {"coef": fit.coef, "stderr": fit.stderr, "t": fit.t_values, "p": fit.p_values}
    columns |= {"lower": fit.coef - reach, "upper": fit.coef + reach}
    return frame(fit.names, "term", fit.targets, columns.items(), fit.response.axes)


def columns_of(fits: GroupTable | WindowTable, *more: str) -> list[tuple[str, Array]]:
    """Each coefficient, each standard error, and `more` attributes."""
    errors = [f"stderr({name})" for name in fits.names]
    by_term = zip(
        [*fits.names, *errors], [*fits.coef.swapaxes(0, 1), *fits.stderr.swapaxes(0, 1)], strict=True
    )
    rows = fits.target_rows if isinstance(fits, GroupTable) else fits.rows
    return [
        *by_term,
        ("rows", rows),
        *((name, getattr(fits, name)) for name in ("r_squared", "residual_sd", *more)),
    ]


def of_groups(fits: GroupTable) -> Any:
    import pandas as pd

    problems = np.array([fits.problems.get(label, "") for label in fits.labels], dtype=object)
    keys = pd.MultiIndex.from_tuples(fits.keys, names=fits.by.names) if fits.by.names[1:] else fits.keys
    return frame(keys, "group", fits.targets, [*columns_of(fits), ("problem", problems)], fits.response.axes)


def of_windows(fits: WindowTable) -> Any:
    keys = range(len(fits.coef)) if fits._index is None else fits._index
    return frame(keys, "row", fits.targets, columns_of(fits, "forecast"), fits._axes)


def of_choice(choice: Comparison) -> Any:
    places = range(len(choice.candidates))
    columns = [(name, np.array(values)) for name, values in choice.settings]
    columns += [(name, getattr(choice, name)) for name in ("effective_df", "train_loss", "loss", "loss_se")]
    return frame(places, "candidate", [""], [*columns, ("best", np.isin(places, choice.winners))])


_FORMULA_STARTS = tuple("=+-@\t\r\n")


def _guarded(text: str) -> str:
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def header(names: Iterable[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(map(_guarded, names))
    return line.getvalue().encode()


def lines(columns: Iterable[Column]) -> bytes:
    """Numbers have the fewest digits that read back the same, and a missing value is an empty cell."""
    import pyarrow as pa
    from pyarrow import csv as arrow

    arrays, sink = [cells(column, True) for column in columns], io.BytesIO()
    table = pa.table(arrays, names=list(map(str, range(len(arrays)))))
    arrow.write_csv(table, sink, arrow.WriteOptions(include_header=False))
    return sink.getvalue()


def cells(column: Column, guarded: bool) -> Any:
    """As an Arrow array."""
    import pyarrow as pa

    missing = column.missing()
    if column.kind is Kind.NUMBER and column.values.dtype != object:
        return pa.array(column.values, mask=missing)
    if column.kind is Kind.DURATION:
        return pa.array(rounded(column.numbers()), mask=missing)
    codes, levels = column.categories()
    texts = [f"{level}{'Z' * (column.kind is Kind.ZONED_DATE)}" for level in levels]
    texts = list(map(_guarded, texts)) if guarded and column.kind is Kind.CATEGORY else texts
    return pa.array(texts, pa.string()).take(pa.array(np.where(missing, 0, codes), mask=missing))
