"""Double-double arithmetic: a number is a pair (hi, lo) of float64, whose exact sum has about 32 digits.

It rests on two transformations that lose nothing (Dekker, 1971; Ogita, Rump and Oishi, 2005):

    a + b = s + e,   where s = fl(a + b) and e = (a − (s − (s − a))) + (b − (s − a))
    a · b = p + e,   where p = fl(a · b) and e = fma(a, b, −p)

The helpers do this on scalars or SIMD lanes, inside kernels. `DD` does it on arrays, with NumPy's operators,
so code that is written with those runs unchanged in either precision.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from .float64 import Array
from .jit import INTEGER, OUT, helper, kernel
from .simd import fma

Pair = tuple[Any, Any]


@helper
def two_sum(a: Any, b: Any) -> Pair:
    """a + b, exactly."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


@helper
def normalised(a: Pair) -> Pair:
    """The same number, with `hi` its nearest float64."""
    return two_sum(a[0], a[1])


@helper
def times(a: Pair, b: Pair) -> Pair:
    """a · b, not normalised."""
    hi = a[0] * b[0]
    return hi, fma(a[1], b[0], fma(a[0], b[1], fma(a[0], b[0], -hi)))


@helper
def plus(a: Pair, b: Pair) -> Pair:
    """a + b, not normalised. The error is about 1e-32 of the larger one, not of the sum."""
    hi, lo = two_sum(a[0], b[0])
    return hi, a[1] + (lo + b[1])


@helper
def over(a: Pair, b: Pair) -> Pair:
    """a / b for scalars, not normalised."""
    quotient = a[0] / b[0]
    left_hi, left_lo = plus(a, times(b, (-quotient, 0.0)))
    return quotient, (left_hi + left_lo) / b[0]


FLOOR = 2.0**-100  # The error of a long double-double sum, relative to the norms of what is summed.

ADD, MULTIPLY, DIVIDE = range(3)


class DD:
    """The exact sums `hi + lo`, where `hi` is the nearest float64."""

    __slots__ = ("hi", "lo")
    __array_ufunc__ = None  # So that `array * dd` comes to our operators.

    def __init__(self, hi: Array, lo: Array) -> None:
        self.hi, self.lo = hi, lo

    @staticmethod
    def of(values: Operand) -> DD:
        if isinstance(values, DD):
            return values
        given: Any = values
        if hasattr(given, "home"):
            return DD(given.home.array(given), given.home.array(np.broadcast_to(0.0, given.shape)))
        hi = np.asarray(given, dtype=np.float64)
        return DD(hi, np.zeros(hi.shape))

    @staticmethod
    def zeros(*shape: int) -> DD:
        return DD(np.zeros(shape), np.zeros(shape))

    @staticmethod
    def of_fractions(values: Iterable[Fraction]) -> DD:
        def parts(value: Fraction) -> tuple[float, float]:
            top, bottom = value.as_integer_ratio()
            hi_top, hi_bottom = (top / bottom).as_integer_ratio()
            return top / bottom, (top * hi_bottom - hi_top * bottom) / (bottom * hi_bottom)

        return DD(*np.array([parts(value) for value in values]).reshape(-1, 2).T.copy())

    def fractions(self) -> list[Fraction]:
        return [Fraction(hi) + Fraction(lo) for hi, lo in zip(self.hi.flat, self.lo.flat, strict=True)]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.hi.shape

    @property
    def T(self) -> DD:
        return DD(self.hi.T, self.lo.T)

    def __len__(self) -> int:
        return len(self.hi)

    def __getitem__(self, index: Any) -> DD:
        return DD(self.hi[index], self.lo[index])

    def __setitem__(self, index: Any, values: Operand) -> None:
        self.hi[index], self.lo[index] = _parts(values)

    def __neg__(self) -> DD:
        return DD(-self.hi, -self.lo)

    def __add__(self, other: Operand) -> DD:
        return _elementwise(ADD, self, other)

    def __sub__(self, other: Operand) -> DD:
        return _elementwise(ADD, self, -other)

    def __rsub__(self, other: Operand) -> DD:
        return _elementwise(ADD, -self, other)

    def __mul__(self, other: Operand) -> DD:
        return _elementwise(MULTIPLY, self, other)

    def __truediv__(self, other: Operand) -> DD:
        return _elementwise(DIVIDE, self, other)

    def __rtruediv__(self, other: Operand) -> DD:
        return _elementwise(DIVIDE, other, self)

    __radd__ = __add__
    __rmul__ = __mul__


type Numbers = Array | DD
type Operand = Array | DD | float


def rounded(values: Numbers) -> Array:
    """The nearest float64 values."""
    return values.hi if isinstance(values, DD) else values


def concatenate(pieces: Sequence[Numbers]) -> Numbers:
    """Join arrays, in double-double if any of them is. A single one is not copied."""
    if len(pieces) == 1:
        return pieces[0]
    hi = np.concatenate([rounded(piece) for piece in pieces])
    if not any(isinstance(piece, DD) for piece in pieces):
        return hi
    return DD(hi, np.concatenate([DD.of(piece).lo for piece in pieces]))


def taken(matrix: Any, index: slice | Array) -> Any:
    """`matrix[:, index]`. `take` is three times as fast, but first copies an array that is not contiguous."""
    if hasattr(matrix, "home"):
        return matrix.T[index].T  # Such arrays are nearly always stored row by row.
    if isinstance(matrix, np.ndarray) and not isinstance(index, slice) and matrix.flags.forc:
        return matrix.take(index, axis=1) if matrix.flags.c_contiguous else matrix.T.take(index, axis=0).T
    return matrix[:, index]


def _parts(values: Operand) -> tuple[Array | float, Array | float]:
    return (values.hi, values.lo) if isinstance(values, DD) else (values, 0.0)


def _elementwise(operation: int, a: Operand, b: Operand) -> DD:
    a_parts, b_parts = _parts(a), _parts(b)
    if device := getattr(a_parts[0], "home", None) or getattr(b_parts[0], "home", None):
        return DD(*device.kernels.elementwise(operation, a_parts, b_parts))
    shape = (2, *np.broadcast(a_parts[0], b_parts[0]).shape)
    result, other = np.empty(shape), np.empty(shape)
    result[0], result[1] = a_parts
    other[0], other[1] = b_parts
    _apply(operation, result.reshape(2, -1), other.reshape(2, -1))
    return DD(result[0], result[1])


@kernel(INTEGER, OUT, OUT)
def _apply(operation: int, result: Array, other: Array) -> None:
    for i in range(result.shape[1]):
        a, b = (result[0, i], result[1, i]), (other[0, i], other[1, i])
        if operation == ADD:
            value = plus(a, b)
        elif operation == MULTIPLY:
            value = times(a, b)
        else:
            value = over(a, b)
        result[0, i], result[1, i] = normalised(value)


_ONE = np.ones(1)
_ONE.flags.writeable = False


def ones(rows: int) -> Array:
    """A row of ones that takes no memory."""
    return np.ndarray((1, rows), buffer=_ONE, strides=(0, 0))


LARGEST_EXACT_INTEGER = 2**53


def exact_numbers(values: Array) -> Numbers:
    """Real numbers as float64, or as double-double where float64 would round them."""
    if values.dtype == np.float64:
        return values
    hi = values.astype(np.float64)
    if values.dtype == object:
        finite = np.isfinite(hi)
        return DD.of_fractions(map(Fraction, np.where(finite, values, 0))) + np.where(finite, 0, hi)
    if values.dtype.kind == "f" and values.dtype.itemsize > 8:
        return DD(hi, (values - hi).astype(np.float64))
    if values.dtype.kind in "iu" and hi.size and max(hi.max(), -hi.min()) >= LARGEST_EXACT_INTEGER:
        low_bits = values & 0xFFFF
        return DD.of((values - low_bits).astype(np.float64)) + low_bits.astype(np.float64)
    return hi


def looked_up(table: Array, places: Array) -> Array:
    """`table[places]`, on the device of the places."""
    return (device.array(table) if (device := device_of(places)) else table)[places]


def device_of(*values: Any) -> Any:
    """The `Device` of the first of these arrays or double-doubles that lies on one, or else None."""
    for value in values:
        if device := getattr(getattr(value, "hi", value), "home", None):
            return device
    return None
