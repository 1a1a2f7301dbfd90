"""What the compiled kernels do, in whole-array operations for a device. Data are (count, rows) here too."""

import math
from collections.abc import Iterator
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from . import device_functions  # noqa: F401  Importing it registers them.
from .device import OnDevice, looked_up
from .double_double import DD, Numbers, concatenate, rounded
from .jit import Array

_ROWS_PER_SUM = 1024  # Summing in two levels keeps rounding small, and gives a narrow product work to share.
_PRECISE_BITS = 106


def cross_products(
    columns: Any, targets: Any, roots: Any, shift: Array, scale: Array, intercept: bool, guess: Array | None
) -> tuple[Array, Array, Array, Array]:
    terms, xp = intercept + len(columns), targets.xp
    values: Any = np.concatenate(
        [np.zeros((int(intercept), targets.shape[1]), like=targets) + 1, columns, targets]
    )
    ends = [values.like(end(values.native, axis=1)[None, :]) for end in (xp.min, xp.max)]
    # It is a copy of our own, so it can be changed in place.
    frame = values.floats(np.array([shift, scale])[..., None])
    values.native -= frame[0, ...]
    values.native *= frame[1, ...]
    if roots is not None:
        values.native *= values.floats(roots)
    if guess is not None:
        values[terms:] = values[terms:] - guess.T @ values[:terms]
    (width, rows), size = values.shape, max(_ROWS_PER_SUM, 4 * len(values))
    whole, rest = values[:, : rows - rows % size], values[:, rows - rows % size :]
    stack = xp.permute_dims(whole.reshape(width, rows // size, size).native, (1, 0, 2))
    sums = values.like(xp.sum(stack @ xp.matrix_transpose(stack), axis=0)) + rest @ rest.T
    found: Any = np.concatenate([sums, *ends])
    found = found.fetched()  # Together, since each wait leaves the device idle.
    sums, limits = np.tril(found[:-2]) + np.tril(found[:-2], -1).T, found[-2:, int(intercept) : terms]
    return sums[:terms, :terms], sums[:terms, terms:], sums.diagonal()[terms:].copy(), limits


def limits_of(columns: Any) -> Array:
    return np.array([columns.min(axis=1), columns.max(axis=1)])


def extent(values: Any, weights: Any) -> tuple[float, Array]:
    weight = float(weights.sum()) + 1e-300
    return weight, np.vstack([(values * (weights / weight)).sum(axis=1), limits_of(values)])


def chebyshev(x: Numbers, centre: float, radius: float, degree: int) -> Numbers:
    t = (x - centre) / radius
    values: list[Any] = [1.0, t]
    while len(values) <= degree:
        values.append((t + t) * values[-1] - values[-2])
    return concatenate([value[None] for value in values[1:]])


def b_splines(x: Numbers, padded: Array) -> tuple[Array, Numbers]:
    lift: Any = DD.of if isinstance(x, DD) else lambda values: values
    zeros, (first, last) = np.zeros(len(x), like=rounded(x)), padded[[0, -1]]
    below, above = (DD.of(side).hi > 0 for side in (first - x, x - last))
    inside = x * ~(below | above) + (first * below + last * above)
    span = np.searchsorted(padded[4:-4], DD.of(inside).hi, side="right")
    active: list[Numbers] = [zeros + 1]
    for degree in (1, 2, 3):
        carried: Numbers = zeros
        for k in range(degree):
            left, right = looked_up(padded[k + 4 - degree :], span), looked_up(padded[k + 4 :], span)
            share = active[k] / (lift(right) - left)
            active[k], carried = carried + share * (right - inside), share * (inside - left)
        active.append(carried)
    before = (x - first) * below * 3 / (lift(padded[4]) - first)
    after = (x - last) * above * 3 / (lift(last) - padded[-5])
    rises = zip(active, [-before, before, -after, after], strict=True)
    return span, concatenate([(values + rise)[None] for values, rise in rises])


def combine(matrix: Numbers, columns: Numbers, shift: Array, scale: Array, intercept: bool) -> DD:
    return exact_product(matrix, _working(columns, shift, scale, intercept))


def residual_products(
    coef: DD,
    columns: Numbers,
    targets: Numbers,
    weights: Numbers,
    shift: Array,
    scale: Array,
    intercept: bool,
) -> DD:
    terms = _working(columns, shift, scale, intercept)
    left = _working(targets, shift[len(coef) :], scale[len(coef) :], False) - exact_product(coef.T, terms)
    pulls = left * weights
    gradient: Any = exact_product(terms, pulls.T)
    squares = (pulls.hi * left.hi).sum(axis=1)
    return DD(np.vstack([gradient.hi.fetched(), squares]), np.vstack([gradient.lo.fetched(), 0 * squares]))


def _working(columns: Numbers, shift: Array, scale: Array, intercept: bool) -> DD:
    ones = np.zeros((int(intercept), columns.shape[1]), like=rounded(columns)) + 1
    own = slice(intercept + len(columns))
    shifted = DD.of(concatenate([ones, columns])) - shift[own, None]
    return DD(shifted.hi * scale[own, None], shifted.lo * scale[own, None])


def exact_product(left: Numbers, right: Numbers) -> DD:
    """In double-double. Both are cut into slices so short that their products sum exactly (Ozaki, 2012)."""
    own: Any = rounded(right)
    bits = (49 - math.ceil(math.log2(left.shape[1]))) // 2
    count = -(-_PRECISE_BITS // bits)
    lefts, rights = (
        list(_slices(DD.of(left), 1, bits, count, own)),
        list(_slices(DD.of(right), 0, bits, count, own)),
    )
    levels = (sum(lefts[k] @ rights[level - k] for k in range(level + 1)) for level in reversed(range(count)))
    return reduce(add, levels, DD.of(0.0))


def _slices(values: DD, axis: int, bits: int, count: int, device: OnDevice) -> Iterator[Any]:
    """Along the `axis`, each holds multiples of one power of two, with this many bits."""
    hi, lo = (device.like(device.floats(part)) for part in (values.hi, values.lo))
    largest = device.like(device.xp.max(abs(hi).native, axis=axis, keepdims=True))
    # Adding a number to its 2⁵³-fold rounds it up to a power of two, unless it is one (Rump, 2008).
    grid = np.maximum((largest * 2.0**53 + largest) - largest * 2.0**53, largest) * (1.5 * 2.0**52)
    for _ in range(count):
        grid = grid * 2.0**-bits
        piece = (hi + grid) - grid
        yield piece
        rest = DD.of(hi - piece) + lo
        hi, lo = rest.hi, rest.lo
