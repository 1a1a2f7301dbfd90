"""A random permutation that is computed where it is needed, and never stored."""

import numpy as np

from .jit import INDICES, INTEGER, OUT, Array, kernel


def shuffled(rows: int, seed: int, first: int, count: int) -> Array:
    """Where a shuffle of so many `rows` sends `count` of them, from `first` on."""
    places, keys = np.empty((1, count)), np.random.default_rng(seed).integers(2**63, size=6)
    _shuffle(rows, max((rows - 1).bit_length(), 6), keys, first, places)
    return places[0]


@kernel(INTEGER, INTEGER, INDICES, INTEGER, OUT)
def _shuffle(rows: int, bits: int, keys: Array, first: int, places: Array) -> None:
    """Each round permutes the numbers of so many bits. A result past the rows goes round again."""
    mask, half = (np.uint64(1) << np.uint64(bits)) - np.uint64(1), np.uint64(bits // 2)
    for i in range(places.shape[1]):
        place = np.uint64(first + i)
        while True:
            for k in range(3):
                place = (place * np.uint64(keys[k] | 1) + np.uint64(keys[3 + k])) & mask
                place ^= place >> half
            if place < np.uint64(rows):
                break
        places[0, i] = place
