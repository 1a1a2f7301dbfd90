"""The flags that say what to write."""

import json
import os
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from .._api.result import Fit, model_of
from .._api.select import Choice
from .._errors import InputError
from .._output.findings import discounts, downweighted, outliers
from .._output.records import comparison_record, record
from .._output.writing import REPORT, FileType, check_replaceable, picture_type, saved_type
from .flags import flag, switch
from .model import number_or_date
from .questions import QuestionFlags, as_records, test_record

Targets = list[tuple[Path, FileType]]
Plot = Annotated[Path | None, flag("FILE", "Save a picture (.png, .svg or .pdf).")]
Original = Annotated[bool, switch("--original", "With a left side such as log(y): in the units of y itself.")]


@dataclass
class OutputFlags:
    """Output."""

    plot: Plot = None
    until: Annotated[str | None, flag("X", "Extend the curve of --plot to a number or a date.")] = None
    original: Original = False
    plot_terms: Annotated[Path | None, flag("FILE", "Save a picture of each term, with its band.")] = None
    plot_history: Annotated[
        Path | None, flag("FILE", "Save a picture of SGD's loss against its updates.")
    ] = None
    plot_diagnostics: Annotated[Path | None, flag("FILE", "Save the four pictures of the residuals.")] = None
    diagnose: Annotated[bool, switch("--diagnose", "Also say what the residuals show.")] = False
    report: Annotated[Path | None, flag("FILE", "Write a self-contained HTML page.")] = None
    save: Annotated[Path | None, flag("FILE", "Save the model, for predict, invert and export.")] = None
    as_json: Annotated[bool, switch("--json", "Print one JSON object, not the summary.")] = False

    @property
    def files(self) -> Targets:
        return self.files_of("fit")

    def files_of(self, kind: str) -> Targets:
        others = (self.report, REPORT), (self.save, saved_type(kind))
        drawn = pictures(self.plot, self.plot_terms, self.plot_history, self.plot_diagnostics)
        return drawn + [(path, file_type) for path, file_type in others if path]

    def show(
        self, fit: Fit, data: object, choice: Choice | None = None, questions: QuestionFlags | None = None
    ) -> None:
        if self.until and not self.plot:
            raise InputError("--until extends the curve of a picture, so it needs --plot.")
        if self.original and not self.plot:
            raise InputError(
                "--original changes the picture of --plot. The commands predict and export take it too."
            )
        model = model_of(fit)
        answers = questions.answers(fit) if questions else []
        until = self.until and number_or_date("--until", self.until)
        if self.report:
            (choice or fit).report(data, path=self.report)
        diagnostics = fit.diagnose(data) if self.diagnose or self.plot_diagnostics else None
        if diagnostics and self.plot_diagnostics:
            diagnostics.plot(path=self.plot_diagnostics)
        if self.plot_terms:
            fit.plot_terms(data, path=self.plot_terms)
        if self.plot_history:
            fit.plot_history(path=self.plot_history)
        if self.plot and choice:
            from .._output.plot_choice import plot_overview

            plot_overview(choice, model, data, self.plot, until, self.original)
        elif self.plot:
            fit.plot(data, until=until, original=self.original, path=self.plot)
        if self.save:
            fit.save(self.save)
        if self.as_json:
            facts = record(model) | ({"downweighted": downweighted(model, data)} if discounts(model) else {})
            facts |= as_records(fit, answers)
            if diagnostics:
                facts |= {"notes": diagnostics.notes, "lack_of_fit": test_record(diagnostics.lack_of_fit)}
            print(
                json.dumps(comparison_record(choice) | {"best": facts} if choice else facts, allow_nan=False)
            )
        else:
            print(
                *filter(None, [choice, fit, discounts(model) and outliers(model, data), diagnostics]),
                *(answer.text for answer in answers),
                sep="\n\n",
            )


def check_outputs(read: list[Path | None], written: Targets) -> None:
    """Before any work: no output may replace an input, another output, or a file of another kind."""
    taken = {_identity(path): "standard input" if str(path) == "-" else path for path in read if path}
    for path, file_type in written:
        if (identity := _identity(path.absolute())) in taken:
            raise InputError(f"Writing {path} would overwrite {taken[identity]}. Choose another name.")
        check_replaceable(path, file_type)
        taken[identity] = path


def _identity(path: Path) -> object:
    """The same for all the names of one file. A terminal or a pipe is like no other."""
    try:
        status = os.fstat(0) if str(path) == "-" else path.stat()
    except OSError:
        return path.resolve()
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else object()


def pictures(*paths: Path | None) -> Targets:
    return [(path, picture_type(path)) for path in paths if path]
