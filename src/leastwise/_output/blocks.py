"""Lines and tables that can be shown on a terminal or in a page. In both, the user's text stays text."""

from __future__ import annotations

import math
from collections.abc import Container
from functools import cache
from typing import Any, NamedTuple


class Code(str):
    """A line that is meant to be copied."""


class Grid(NamedTuple):
    rows: list[list[str]]  # The first is the header.
    flush_left: Container[int]


Blocks = list[str | Grid]


class Shown:
    """It prints as its blocks, in a notebook too."""

    def _blocks(self) -> Blocks:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self._blocks())

    def _repr_html_(self) -> str:
        return as_html("notebook.html", blocks=self._blocks())


def as_text(blocks: Blocks) -> str:
    return "\n".join(_aligned(block) if isinstance(block, Grid) else printable(block) for block in blocks)


def _aligned(grid: Grid) -> str:
    rows = [list(map(printable, row)) for row in grid.rows]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    justify = [str.ljust if column in grid.flush_left else str.rjust for column in range(len(widths))]
    return "\n".join(
        "  ".join(j(cell, w) for j, cell, w in zip(justify, row, widths, strict=True)).rstrip()
        for row in rows
    )


def as_html(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


@cache
def _templates() -> Any:
    import jinja2

    loader = jinja2.PackageLoader(__package__)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["printable"] = printable
    environment.tests |= {
        "grid": lambda block: isinstance(block, Grid),
        "code": lambda block: isinstance(block, Code),
    }
    return environment


def printable(text: str) -> str:
    """Escape what a terminal would act on. Names come from the user's files."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def number(value: float, style: str) -> str:
    return "-" if math.isnan(value) else format(value, style)


def p_value(p: float) -> str:
    return "<1e-99" if p < 1e-99 else number(p, ".2g")
