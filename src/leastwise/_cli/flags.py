"""Declaring flags once, in groups that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from typing import Any

import typer


def flag(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def switch(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads flags from a signature. In this one, a dataclass stands for all its fields."""
    own = inspect.signature(command).parameters
    groups = {
        name: inspect.signature(parameter.annotation).parameters
        for name, parameter in own.items()
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation)
    }

    @wraps(command)
    def grouped(**values: Any) -> None:
        for name, fields in groups.items():
            values[name] = own[name].annotation(**{field: values.pop(field) for field in fields})
        command(**values)

    flat = [one for name in own for one in groups.get(name, {name: own[name]}).values()]
    vars(grouped)["__signature__"] = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    grouped.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return grouped
