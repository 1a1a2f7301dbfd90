"""The flags that say what to write."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from .._errors import InputError
from .._presentation.outliers import discounts, downweighted, outliers
from .._presentation.record import choice_record, record
from .._workflows.choice import Choice
from .._workflows.result import Fit
from .controls import number_or_date
from .flags import flag, switch

Plot = Annotated[Path | None, flag("FILE", "Save a picture (.png, .svg or .pdf).")]


@dataclass
class Output:
    """Output."""

    plot: Plot = None
    until: Annotated[str | None, flag("X", "Extend the curve of --plot to a number or a date.")] = None
    plot_history: Annotated[
        Path | None, flag("FILE", "Save a picture of SGD's loss against its updates.")
    ] = None
    plot_diagnostics: Annotated[Path | None, flag("FILE", "Save the four pictures of the residuals.")] = None
    diagnose: Annotated[bool, switch("--diagnose", "Also say what the residuals show.")] = False
    report: Annotated[Path | None, flag("FILE", "Write a self-contained HTML page.")] = None
    save: Annotated[Path | None, flag("FILE", "Save the model, for predict, invert and export.")] = None
    as_json: Annotated[bool, switch("--json", "Print one JSON object, not the summary.")] = False

    @property
    def files(self) -> list[Path | None]:
        return [self.plot, self.plot_history, self.plot_diagnostics, self.report, self.save]

    def show(self, fit: Fit, data: object, choice: Choice | None = None) -> None:
        if self.until and not self.plot:
            raise InputError("--until extends the curve of a picture, so it needs --plot.")
        until = self.until and number_or_date("--until", self.until)
        if self.report:
            (choice or fit).report(data, path=self.report)
        diagnostics = fit.diagnose(data) if self.diagnose or self.plot_diagnostics else None
        if diagnostics and self.plot_diagnostics:
            diagnostics.plot(path=self.plot_diagnostics)
        if self.plot_history:
            fit.plot_history(path=self.plot_history)
        if self.plot and choice:
            from .._presentation.plot_choice import plot_overview

            plot_overview(choice, fit, data, self.plot, until)
        elif self.plot:
            fit.plot(data, until=until, path=self.plot)
        if self.save:
            fit.save(self.save)
        if self.as_json:
            facts = record(fit) | ({"downweighted": downweighted(fit, data)} if discounts(fit) else {})
            facts |= {"notes": diagnostics.notes} if diagnostics else {}
            print(json.dumps(choice_record(choice) | {"best": facts} if choice else facts, allow_nan=False))
        else:
            print(
                *filter(None, [choice, fit, discounts(fit) and outliers(fit, data), diagnostics]), sep="\n\n"
            )


def check_apart(read: list[Path | None], written: list[Path | None]) -> None:
    """No output may replace an input, or another output."""
    taken = [path for path in read if path]
    for path in filter(None, written):
        for other in taken:
            both_exist = path.exists() and other.exists()
            if path.samefile(other) if both_exist else path.resolve() == other.resolve():
                raise InputError(f"Writing {path} would overwrite {other}. Choose another name.")
        taken.append(path)
