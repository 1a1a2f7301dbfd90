"""The twins of the compiled kernels, in whole-array operations of the array API. Data are (count, rows).

A device has fast float64 matrix products but no fused multiply-add of its own to call. So double-double
products are made of exact float64 ones, by slicing both factors (Ozaki and others, 2012).
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from .device import Device, DeviceArray, standing_for
from .double_double import (
    ADD,
    DD,
    DIVIDE,
    MULTIPLY,
    Numbers,
    Pair,
    concatenate,
    device_of,
    looked_up,
    rounded,
    two_sum,
)
from .float64 import Array
from .functions import ChebyshevColumns

_ROWS_PER_SUM = 1024  # Summing in two levels keeps rounding small, and gives a narrow product work to share.
_SAFE_SCALES = 1e-60, 1e60  # Within these, products neither overflow nor underflow before they are scaled.
_EXACT_BITS = 64  # Of a product's terms, from the largest. The rest lose only 2⁻¹¹⁷ to rounding.


def cross_products(
    columns: Any, targets: Any, roots: Any, shift: Array, scale: Array, intercept: bool, guess: Array | None
) -> tuple[Array, Array, Array, Array]:
    """The answers stay on the device, so that it need not wait while the host adds up the blocks."""
    columns = chebyshev(*columns) if isinstance(columns, ChebyshevColumns) else columns
    xp, terms, (count, rows) = targets.xp, intercept + len(columns), targets.shape
    width, there, flip = terms + count, targets.home.floats, xp.matrix_transpose
    # Row by row, as nearly all data come. It is a copy of our own, so it can be changed in place.
    pieces = np.broadcast_to(1.0, (int(intercept), rows)), columns, targets
    values = xp.concat([flip(there(piece)) for piece in pieces], axis=1)
    size = max(_ROWS_PER_SUM, 4 * width)
    whole = rows - rows % size
    limits = xp.stack([_extreme(end, values, whole, size, xp) for end in (xp.min, xp.max)])
    if shift.any():
        values -= there(shift)
    late = scale if _SAFE_SCALES[0] < scale.min() and scale.max() < _SAFE_SCALES[1] else np.ones(width)
    if late is not scale:
        values *= there(scale)
    if roots is not None:
        values *= flip(there(roots))
    if guess is not None:
        values[:, terms:] = values @ there(
            np.vstack([-guess * late[:terms, None] / late[terms:], np.eye(count)])
        )
    stack, rest = xp.reshape(values[:whole, :], (whole // size, size, width)), values[whole:, :]
    sums = xp.sum(flip(stack) @ stack, axis=0) + flip(rest) @ rest
    sums = (sums + flip(sums)) * there(late[:, None] / 2) * there(late)
    found = sums[:terms, :terms], sums[:terms, terms:], xp.linalg.diagonal(sums)[terms:]
    return (*map(targets.like, found), targets.like(limits[:, int(intercept) : terms]))


def _extreme(end: Any, values: Any, whole: int, size: int, xp: Any) -> Any:
    """Of each column. The `whole` rows are first folded wide, since CuPy is slow on a few long columns."""
    if whole:
        folded = end(xp.reshape(values[:whole, :], (whole // size, -1)), axis=0)
        values = xp.concat([xp.reshape(folded, (size, -1)), values[whole:, :]], axis=0)
    return end(values, axis=0)


def limits_of(columns: Any) -> Array:
    xp, values, rows = columns.xp, columns.T.native, columns.shape[1]
    whole = (rows - rows % _ROWS_PER_SUM) * bool(len(columns))
    ends = [_extreme(end, values, whole, _ROWS_PER_SUM, xp) for end in (xp.min, xp.max)]
    return columns.like(xp.stack(ends)).fetched()


def means_and_limits(values: Any, weights: Any) -> tuple[float, Array]:
    weight = float(weights.sum()) + 1e-300
    return weight, np.vstack([(values * (weights / weight)).sum(axis=1), limits_of(values)])


def chebyshev(x: Numbers, centre: float, radius: float, degree: int) -> Numbers:
    t = (x - centre) / radius
    values: list[Any] = [1.0, t]
    twice = t + t
    while len(values) <= degree:
        values.append(twice * values[-1] - values[-2])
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
    gradient = exact_product(terms, pulls.T)
    squares: Any = pulls.hi * left.hi
    squares = squares.like(squares.xp.sum(squares.native, axis=1)[None, :])  # `sum` would wait for it.
    both: Any = np.concatenate([gradient.hi, squares, gradient.lo, squares * 0.0])
    return DD(*np.split(both.fetched(), 2))


def _working(columns: Any, shift: Array, scale: Array, intercept: bool) -> DD:
    terms, high = slice(intercept + len(columns)), rounded(columns)
    if intercept:
        columns = concatenate([np.zeros((1, columns.shape[1]), like=high) + 1, columns])
    if isinstance(columns, DD):
        shifted = columns - shift[terms, None]
    else:
        shifted = DD(*_two_sum(columns, -shift[terms, None]))
    return DD(shifted.hi * scale[terms, None], shifted.lo * scale[terms, None])


def exact_product(left: Numbers, right: Numbers) -> DD:
    """In double-double. Both are cut into slices so short that their products sum exactly.

    The larger matrix gets few, long slices, since each costs passes over it. The other's are stacked, so
    that one product serves them all.
    """
    if math.prod(left.shape) > math.prod(right.shape):
        return exact_product(right.T, left.T).T
    device = device_of(left, right)
    assert device
    xp, height = device.xp, len(left)
    bits = 51 - math.ceil(math.log2(left.shape[1]))  # That a product of two slices may have.
    long = min(_EXACT_BITS // 2, bits * 2 // 3)
    short = bits - long
    stacked = xp.concat(list(_slices(left, 1, short, device)), axis=0)
    hi = lo = 0.0
    for level, piece in enumerate(_slices(right, 0, long, device)):
        products = stacked @ piece
        exact = max(-((level * long - _EXACT_BITS) // short), 0)
        for k in range(exact):
            hi, error = _two_sum(products[k * height : (k + 1) * height, :], hi)
            lo = error + lo
        small = xp.reshape(products[exact * height :, :], (-1, height, products.shape[1]))
        hi, lo = _two_sum(hi, xp.sum(small, axis=0) + lo)
    return DD(device.wrap(hi), device.wrap(lo))


def _two_sum(a: Any, b: Any) -> Pair:
    return two_sum.py_func(a, b)  # type: ignore[attr-defined]


def _slices(values: Numbers, axis: int, bits: int, device: Device) -> Iterator[Any]:
    """Along the `axis`, each holds multiples of one power of two, with so many bits. Last is the rest."""
    xp, rest = device.xp, device.floats(rounded(values))
    low = device.floats(values.lo) if isinstance(values, DD) else None
    largest = xp.max(xp.abs(rest), axis=axis, keepdims=True)
    # Adding a number to its 2⁵³-fold rounds it up to a power of two, unless it is one (Rump, 2008).
    grid = xp.maximum((largest * 2.0**53 + largest) - largest * 2.0**53, largest) * (1.5 * 2.0**52)
    for done in range(0, _EXACT_BITS, bits):
        if low is not None and done + bits > 50:  # The slices now reach the low part.
            rest, low = _two_sum(rest, low)
        grid = grid * 2.0**-bits
        piece = (rest + grid) - grid
        yield piece
        rest = rest - piece
    yield rest if low is None else rest + low


@standing_for(np.fmod)
def _fmod(on: DeviceArray, x: Any, period: float) -> Any:
    """The libraries' own remainders need not be exact."""
    return (x - DD.of(np.trunc(x / period)) * period).hi


def elementwise(operation: int, a: Pair, b: Pair) -> Pair:
    """For a device. With no fused multiply-add, factors are split in halves (Dekker, 1971)."""
    if operation == ADD:
        hi, lo = _two_sum(a[0], b[0])
        return _two_sum(hi, a[1] + (lo + b[1]))
    if operation == DIVIDE:
        quotient = a[0] / b[0]
        left = elementwise(ADD, a, elementwise(MULTIPLY, b, (-quotient, 0.0)))
        return _two_sum(quotient, left[0] / b[0])
    (a_top, a_rest), (b_top, b_rest), hi = _halves(a[0]), _halves(b[0]), a[0] * b[0]
    error = ((a_top * b_top - hi) + a_top * b_rest + a_rest * b_top) + a_rest * b_rest
    return _two_sum(hi, error + (a[0] * b[1] + a[1] * b[0]))


def _halves(value: Any) -> Pair:
    spread = value * (2.0**27 + 1)
    top = spread - (spread - value)
    return top, value - top
