"""A sequence whose items are made when they are first asked for."""

from collections.abc import Callable, Sequence
from typing import Any


class Lazy[Item](Sequence[Item]):
    def __init__(self, count: int, make: Callable[[int], Item]) -> None:
        self._places, self._make = range(count), make
        self._made: dict[int, Item] = {}

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: Any) -> Any:
        chosen = self._places[index]
        if isinstance(chosen, range):
            return [self[place] for place in chosen]
        if chosen not in self._made:
            self._made[chosen] = self._make(chosen)
        return self._made[chosen]
