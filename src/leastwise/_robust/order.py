"""An exact weighted quantile of a value per row, in passes whose memory does not grow with the rows."""

from collections.abc import Callable

import numpy as np

from .._numerics.block import Block, weights_of
from .._numerics.jit import Array
from .._solvers.passes import Reduce

_MOST_GATHERED = {False: 2**20, True: 2**15}  # With weights they must be sorted, which is slower.
_BITS = 14  # Settled by each histogram.


def quantile(
    reduce: Reduce, sizes: Callable[[Block], Array], share: float, rows: int, weighted: bool, precise: bool
) -> float:
    """Of sizes, which are not negative and so sort as their bits do. Between two, it is their midpoint."""
    low, width = 0, 63  # The answer's bits lie from `low` up to low + 2^width.

    def placed(block: Block) -> tuple[Array, Array, Array]:
        values = sizes(block)
        return values, weights_of(block) if weighted else np.ones(block.rows), values.view(np.int64) - low

    def histogram(block: Block) -> Array:
        _, weights, bits = placed(block)
        bins = np.clip(bits >> width, -1, 2**_BITS) + 1
        return np.array([np.bincount(bins, w, 2**_BITS + 2) for w in (weights, None)])

    while rows > _MOST_GATHERED[weighted] and width:
        width = max(width - _BITS, 0)
        weights, counts = reduce(histogram, precise, 6)
        chosen = int(np.clip(np.searchsorted(weights.cumsum(), share * weights.sum()), 1, 2**_BITS))
        low, rows = low + ((chosen - 1) << width), counts[chosen]
    if width == 63 and not weighted:
        return _unweighted(np.concatenate(reduce(lambda block: [sizes(block)], precise, 2)), share)

    def gathered(block: Block) -> list[Array]:
        """The rows in range. One entry stands for all those below, and one for all those above."""
        values, weights, bits = placed(block)
        below, above = bits < 0, bits >> width > 0
        inside = np.array([values, weights])[:, ~(below | above)]
        inside = inside if width or not inside.size else np.array([inside[0, :1], inside[1:].sum(axis=1)])
        ends = [[0, values[above].min(initial=np.inf)], [weights[below].sum(), weights[above].sum()]]
        return [inside, np.array(ends)]

    values, weights = np.hstack(reduce(gathered, precise, 6))
    order = np.flatnonzero(weights)[values[weights > 0].argsort()]
    reached = weights[order].cumsum()
    first, last = np.searchsorted(reached, share * reached[-1] * np.array([1 - 1e-14, 1 + 1e-14]))
    return float(values[order[first]] / 2 + values[order[min(last, len(order) - 1)]] / 2)


def _unweighted(values: Array, share: float) -> float:
    place = min(int(share * len(values)), len(values) - 1)
    values.partition(place)
    return float(
        values[place] / 2 + values[:place].max() / 2 if place == share * len(values) > 0 else values[place]
    )
