"""The factor G = L·D·Lᵀ of a Gram matrix in double-double, without the pivots that its rounding hides.

With U = D·Lᵀ, each row follows from those above it, and stays in cache while they pass:

    Lₚₖ = Uₖₚ / Uₖₖ,     Uₚ = Gₚ − Σₖ Lₚₖ·Uₖ,     Bₚ = √Gₚₚ·eₚ − Σₖ Lₚₖ·Bₖ,     for k < p.

Bₚ says how much of each column has gone into what remains of column p. So if Gᵢⱼ is off by ε·√(Gᵢᵢ·Gⱼⱼ), the
pivot Uₚₚ is off by about ε·‖Bₚ‖².
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .double_double import DD, normalised, over, plus, times
from .float64 import Array
from .jit import FLOAT, INTEGER, OUT, kernel
from .simd import LANES, load, splat, store, times_plus


class LDL(NamedTuple):
    lower: DD  # The columns of L whose pivots are kept.
    pivots: DD  # D, as a row.
    kept: Array  # Their places.

    @staticmethod
    def of(gram: DD, floor: float, raised_until: int = 0) -> LDL:
        """A pivot that is not above floor·‖Bₚ‖² is left out.

        Before the place `raised_until` it is raised to that instead, so that the rank stays full.
        """
        size = len(gram)
        hi, lo, loads, lower_hi, lower_lo = np.zeros((5, size, size + -size % LANES))
        hi[:, :size], lo[:, :size] = gram.hi, gram.lo
        _factorise(floor, raised_until, hi, lo, loads, lower_hi, lower_lo)
        (kept,) = lower_hi.diagonal().nonzero()
        return LDL(DD(lower_hi, lower_lo)[:, kept], DD(hi, lo)[kept, kept][None], kept)


@kernel(FLOAT, INTEGER, *[OUT] * 5)
def _factorise(
    floor: float, raised_until: int, hi: Array, lo: Array, loads: Array, lower_hi: Array, lower_lo: Array
) -> None:
    """G becomes U from the diagonal on. L keeps a 0 on its diagonal where a pivot is left out."""
    for p in range(len(hi)):
        loads[p, p] = math.sqrt(hi[p, p])
        for k in range(p):
            if lower_hi[k, k] == 0 or hi[k, p] == 0:
                continue
            share = normalised(over((hi[k, p], lo[k, p]), (hi[k, k], lo[k, k])))
            lower_hi[p, k], lower_lo[p, k] = share
            factor = splat(-share[0]), splat(-share[1])
            for at in range(p - p % LANES, hi.shape[1], LANES):
                term = times(factor, (load(hi, k, at), load(lo, k, at)))
                rest = normalised(plus((load(hi, p, at), load(lo, p, at)), term))
                store(hi, p, at, rest[0])
                store(lo, p, at, rest[1])
            for at in range(0, k + 1, LANES):
                store(loads, p, at, times_plus(factor[0], load(loads, k, at), load(loads, p, at)))
        faint = 0.0
        for k in range(p + 1):
            faint += floor * loads[p, k] ** 2
        if hi[p, p] > faint:
            lower_hi[p, p] = 1.0
        elif faint != 0 and p < raised_until:
            lower_hi[p, p], hi[p, p], lo[p, p] = 1.0, faint, 0.0
