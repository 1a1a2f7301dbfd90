"""Declaring flags once, in groups that several commands share."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, NamedTuple, get_args, get_origin

import click


class _Described(NamedTuple):
    text: str
    metavar: str | None = None
    name: str | None = None
    positional: bool = False


def flag(metavar: str, text: str) -> _Described:
    return _Described(text, metavar)


def switch(name: str, text: str) -> _Described:
    return _Described(text, name=name)


def argument(metavar: str, text: str) -> _Described:
    return _Described(text, metavar, positional=True)


class Command(click.Command):
    """Its flags are a function's annotated parameters. A dataclass among them stands for all its fields."""

    def __init__(self, function: Callable[..., None]) -> None:
        parameters = inspect.signature(function).parameters
        groups: dict[str, Any] = {
            name: p.annotation for name, p in parameters.items() if is_dataclass(p.annotation)
        }
        flags: list[click.Parameter] = []
        self._sections: dict[str, list[tuple[click.Parameter, _Described]]] = {"Arguments": [], "Options": []}
        for name in parameters:
            title = groups[name].__doc__.rstrip(".") if name in groups else "Options"
            for field in (
                inspect.signature(groups[name]).parameters.values() if name in groups else [parameters[name]]
            ):
                kind, described = get_args(field.annotation)
                flags.append(_parameter(field, kind, described))
                section = self._sections.setdefault("Arguments" if described.positional else title, [])
                section.append((flags[-1], described))

        def run(**values: Any) -> None:
            values = {
                name: list(value) or None if isinstance(value, tuple) else value
                for name, value in values.items()
            }
            for name, group in groups.items():
                values[name] = group(**{field: values.pop(field) for field in group.__annotations__})
            try:
                function(**values)
            except KeyboardInterrupt:
                sys.exit(130)  # As shells expect. Click would exit with 1.

        super().__init__(function.__name__, callback=run, params=flags, help=function.__doc__)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, members in self._sections.items():
            if rows := [
                (str(help_of.metavar), help_of.text)
                if help_of.positional
                else one.get_help_record(ctx) or ("", "")
                for one, help_of in members
            ]:
                with formatter.section(title):
                    formatter.write_dl(rows, col_max=24)


def _parameter(field: inspect.Parameter, kind: Any, described: _Described) -> click.Parameter:
    kind = get_args(kind)[0] if isinstance(kind, UnionType) else kind
    many, required = get_origin(kind) is list, field.default is field.empty
    kind = get_args(kind)[0] if many else kind
    shared: dict[str, Any] = {
        "type": click.Path(readable=False, path_type=Path) if kind is Path else kind,
        "required": required,
    }
    if described.positional:
        return click.Argument([field.name], metavar=described.metavar, nargs=-1 if many else 1, **shared)
    return click.Option(
        [described.name or "--" + field.name.replace("_", "-"), field.name],
        metavar=described.metavar,
        help=described.text,
        is_flag=kind is bool,
        multiple=many,
        **shared | ({} if required else {"default": field.default, "show_default": True}),
    )
