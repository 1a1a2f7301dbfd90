"""Data to try things on."""

import numpy as np

from .._kernels.float64 import Array
from .._public import public

_WINNING_TIMES = {
    1896: 12.0, 1900: 11.0, 1904: 11.0, 1906: 11.2, 1908: 10.8, 1912: 10.8, 1920: 10.8,
    1924: 10.6, 1928: 10.8, 1932: 10.3, 1936: 10.3, 1948: 10.3, 1952: 10.4, 1956: 10.5,
    1960: 10.2, 1964: 10.0, 1968: 9.95, 1972: 10.14, 1976: 10.06, 1980: 10.25, 1984: 9.99,
    1988: 9.92, 1992: 9.96, 1996: 9.84, 2000: 9.87, 2004: 9.85, 2008: 9.69,
}  # fmt: skip


@public
def olympics() -> dict[str, Array]:
    """The men's Olympic 100 m from 1896 to 2008: `year`, and the winning `time` in seconds.

    As tabulated by Rogers and Girolami for *A First Course in Machine Learning*.
    """
    return {"year": np.array(list(_WINNING_TIMES)), "time": np.array(list(_WINNING_TIMES.values()))}
