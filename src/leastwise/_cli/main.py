"""The `leastwise` command."""

from pathlib import Path
from typing import Annotated, Any

import click

import leastwise as lw

from .._api.select import Choice
from .._data.convert import as_table
from .._problem.checks import labelling
from . import saved
from .data import DataFlags, ReadFlags
from .flags import Command, flag
from .many import ManyFlags
from .messages import plain_messages
from .model import ERRORS, MethodFlags, PenaltyFlags, SelectionFlags, errors_named
from .output import OutputFlags, Plot, check_outputs, pictures
from .questions import QuestionFlags


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """In the order of use, not of the alphabet."""
        return list(self.commands)


def main() -> None:
    functions: list[Any] = [
        fit,
        select,
        saved.predict,
        saved.invert,
        saved.estimate,
        saved.compare,
        saved.export,
        demo,
    ]
    group = _Commands(
        commands=list(map(Command, functions)),
        help=lw.__doc__,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    with plain_messages():
        command = click.version_option(package_name="leastwise", message="%(prog)s %(version)s")(group)
        # On Windows click would expand a glob itself, in the alphabet's order, and even that of `--na *`.
        command(prog_name="leastwise", windows_expand_args=False)


def fit(
    data: DataFlags,
    reading: ReadFlags,
    controls: PenaltyFlags,
    method: MethodFlags,
    questions: QuestionFlags,
    output: OutputFlags,
    many: ManyFlags,
    errors: Annotated[str | None, flag("KIND", f"Other standard errors: {ERRORS}.")] = None,
) -> None:
    """Fit a model to a file.

    Columns without a header are c1, c2, ... Rows with an empty cell in a column that is used are dropped
    and counted.

    \b
    Formulas follow R:
      'time ~ poly(year, 3)'             a polynomial
      'y ~ a + b + a:b - 1'              an interaction, no intercept
      'log(y) ~ . - id'                  all the other columns but one
      'y ~ t + fourier(t, 2, period=12)' a trend and seasons (on dates, period=365.25 days)
      'y ~ smooth(x) + smooth(z) + g'    curves that choose their own flexibility
      'y ~ spline(x, 8)'                 a cubic spline with 8 knots
      'y ~ exp(-k*t)' --unknown k=0.01..10   a rate to find
      'y ~ `flow rate` + I(1/x)'         an odd name, and arithmetic
    """
    check_outputs([*data.files, *controls.files], output.files_of("groups" if many.by else "fit"))
    kind, labels = errors_named(errors), many.columns
    model: dict[str, Any] = controls.single() | method.arguments() | {"errors": kind}
    if is_many := bool(many.by or many.moves):
        many.check(model, output, questions != QuestionFlags())
    with data.opened(reading) as store:
        model |= data.arguments(store, labelling(kind), *labels)
        if is_many:
            many.show(model, output)
        else:
            output.show(lw.fit(**model), store, None, questions)


def select(
    data: DataFlags,
    reading: ReadFlags,
    choosing: SelectionFlags,
    controls: PenaltyFlags,
    method: MethodFlags,
    questions: QuestionFlags,
    output: OutputFlags,
    plot_path: Annotated[Path | None, flag("FILE", "Save a picture of the coefficients' paths.")] = None,
    errors: Annotated[str | None, flag("KIND", f"The winner's standard errors: {ERRORS}.")] = None,
) -> None:
    """Choose among models by cross-validation, and fit the winner.

    The candidates are all combinations of the formula's ranges and the flags' lists.

    \b
      'time ~ poly(year, 0..8)'             which degree?
      'y ~ spline(x, 20)' --smooth auto     how much smoothing?
      'y ~ .' --ridge 0.01,0.1,1 --cv 5     which of three strengths?
      'y ~ .' --lasso auto --rule 1se       which terms matter?
      'y ~ .' --principal auto              how many components?
    """
    check_outputs([*data.files, *controls.files], output.files + pictures(plot_path))
    how, kind = choosing.arguments(method.seed), errors_named(errors)
    models = controls.candidates() | method.arguments(choosing.draws)
    with data.opened(reading) as store:
        models |= data.arguments(store, labelling(how["cv"]), labelling(kind))
        choice = lw.select(**models, **how, errors=kind)
        if plot_path:
            _plot_path(choice, models, plot_path)
        output.show(choice.best, store, choice, questions)


def _plot_path(choice: Choice, models: dict[str, Any], path: Path) -> None:
    for name in ("penalty", "constraint"):  # A search has found its own.
        models[name] = list(dict.fromkeys(getattr(one, name) for one in choice.candidates))
    lw.fit_each(**models).plot_path(chosen=choice, path=path)


def demo(plot: Plot = None) -> None:
    """Choose a curve for the Olympic 100 m, and predict 2012."""
    data, formula = as_table(lw.olympics(), "x"), "time ~ poly(year, 0..8)"
    choice = lw.select(formula, data)
    print(f"The men's Olympic 100 m, 1896 to 2008: leastwise select FILE '{formula}'\n")
    OutputFlags(plot).show(choice.best, data, choice)
    print(f"\nPredicted for 2012: {choice.best.predict(2012):.3f} s. The race was won in 9.63 s.")
