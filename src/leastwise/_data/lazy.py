"""A sequence whose items are made when they are first asked for."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any


class Lazy[Item](Sequence[Item]):
    def __init__(self, count: int, make: Callable[[int], Item]) -> None:
        self._places, self._make = range(count), cache(make)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._places[index]
        return list(map(self._make, chosen)) if isinstance(chosen, range) else self._make(chosen)
