"""A pass over the rows: a function's answers for all their blocks, added up."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

from .._numerics.block import Block
from .._sources.selection import Selection, within
from .._sources.source import blocks

OfBlock = Callable[[Block], Any]
Among = Selection | list[Selection] | None


@dataclass(frozen=True)
class Reduce:
    run: Callable[[OfBlock, bool, int, Among], Any]  # It takes the arguments of a call, and the `rows`.
    rows: Among = None

    def __call__(self, function: OfBlock, precise: bool, holds: int = 0) -> Any:
        """Blocks are in double-double if `precise`. The function `holds` about so many values a row."""
        return self.run(function, precise, holds, self.rows)

    @staticmethod
    def held(block: Block) -> Reduce:
        def run(function: OfBlock, precise: bool, holds: int, rows: Among) -> Any:
            if isinstance(rows, list):
                return [run(function, precise, holds, some) for some in rows]
            whole = block if rows is None else block.take(within(rows, 0, block.rows))
            parts = blocks(whole.rows, 1, holds) if holds else []
            return reduce(add, map(function, map(whole.take, parts))) if len(parts) > 1 else function(whole)

        return Reduce(run)

    def among(self, rows: Among) -> Reduce:
        """Over some rows only, or over each of a list of them for a list of answers."""
        return replace(self, rows=rows)

    def through(
        self, change: Callable[[Block], Block], copied: int = 0, always_precise: bool = False
    ) -> Reduce:
        """Over changed blocks, which take so many `copied` values for each row."""

        def run(function: OfBlock, precise: bool, holds: int, rows: Among) -> Any:
            return self.run(
                lambda block: function(change(block)), precise or always_precise, holds + copied, rows
            )

        return replace(self, run=run)
