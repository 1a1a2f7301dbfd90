"""The flags that ask for many fits, of groups or of moving windows, and what is written of those."""

import json
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

import leastwise as lw

from .._api.fit_groups import table_of
from .._data.column import Column, Kind
from .._data.dataset import blocks
from .._data.table import Table
from .._design.products import distinct_names
from .._errors import InputError
from .._output import records
from .._output.blocks import as_text
from .._output.tables import group_table
from .flags import flag, switch
from .model import number
from .output import OutputFlags
from .saved import write_table


@dataclass
class ManyFlags:
    """Many fits at once."""

    by: Annotated[
        list[str] | None, flag("COLUMN", "Fit each group of rows on its own. It can be repeated.")
    ] = None
    window: Annotated[
        str | None, flag("N|TIME", "Fit the last N rows, or the last 90D, at each row. As CSV.")
    ] = None
    halflife: Annotated[str | None, flag("N|TIME", "Likewise, with weights that decay.")] = None
    expanding: Annotated[bool, switch("--expanding", "Likewise, with all the rows so far.")] = False
    time: Annotated[str | None, flag("COLUMN", "The order of the rows, for those three.")] = None

    @property
    def moves(self) -> bool:
        return bool(self.window or self.halflife or self.expanding)

    @property
    def columns(self) -> list[str]:
        if self.time and not self.moves:
            raise InputError(
                "--time orders the rows for --window, --halflife or --expanding, so pass one too."
            )
        if len(set(self.by or ())) < len(self.by or ()):
            raise InputError("--by names the same column twice.")
        return [*(self.by or ()), *filter(None, [self.time])]

    def check(self, model: dict[str, Any], output: OutputFlags, asks: bool) -> None:
        """It takes out of the `model` what these fits have no argument for."""
        rest = replace(output, plot=None, as_json=False, save=output.save if self.moves else None)
        unused = [
            model.pop(name) for name in (("solver", "constraint", "loss") if self.moves else ["solver"])
        ]
        if any(unused) or asks or rest != OutputFlags():
            raise InputError(
                "Moving windows take --ridge, --plot and --json, but no other penalty, constraint, loss "
                "or output."
                if self.moves
                else "--by gives a table of direct fits. It takes --plot, --save and --json, "
                "but no SGD, test or other output."
            )

    def show(self, arguments: dict[str, Any], output: OutputFlags) -> None:
        if self.moves:
            self._show_windows(arguments, output)
            return
        fits = lw.fit_groups(groups=self.by, **arguments)
        if output.plot:
            fits.plot(arguments["data"], path=output.plot)
        if output.save:
            fits.save(output.save)
        table = table_of(fits)
        print(
            json.dumps(records.groups_record(table), allow_nan=False)
            if output.as_json
            else as_text(group_table(table))
        )

    def _show_windows(self, arguments: dict[str, Any], output: OutputFlags) -> None:
        if arguments.pop("unknown"):
            raise InputError("Moving windows find no unknowns. Give them values, or use --by alone.")
        spans = {
            name: _span(f"--{name}", getattr(self, name), kind)
            for name, kind in (("window", int), ("halflife", float))
        }
        fits = lw.fit_rolling(**arguments, **spans, by=self.time, groups=self.by, expanding=self.expanding)
        if output.plot:
            fits.plot(path=output.plot)
        count, tables = len(fits.coef), filter(None, (fits._keys, fits._times))
        columns = [(name, table[name]) for table in tables for name in table.names]
        for name, values in records.columns_of(fits, "forecast"):
            each = values.reshape(count, -1).T
            names = [f"{name}[{target}]" for target in fits.targets] if len(each) > 1 else [name]
            columns += [
                (label, Column(Kind.NUMBER, np.array(own))) for label, own in zip(names, each, strict=True)
            ]
        labels = distinct_names([name for name, _ in columns])
        write_table(
            (
                Table.of(
                    {label: column.take(cut) for label, (_, column) in zip(labels, columns, strict=True)},
                    cut.stop - cut.start,
                )
                for cut in blocks(count, len(columns), len(columns))
            ),
            None,
            output.as_json,
        )


def _span(name: str, text: str | None, kind: type) -> Any:
    return (
        number(name, text, kind, "a number of rows, or a time such as 90D")
        if text and not text[-1].isalpha()
        else text
    )
