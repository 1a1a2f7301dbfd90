"""Moving windows, as ranges of the rows once those are sorted by group and by time."""

from __future__ import annotations

import datetime
import math
import re
from typing import Any, NamedTuple

import numpy as np

from .._errors import InputError, check_count, counted
from .._kernels.float64 import Array
from .._kernels.windows import decayed_counts, starts_within
from .column import UNITS, Column

# Rows that are older than this weigh too little for any digit to show it.
_MOST_HALFLIVES = 128


class Span(NamedTuple):
    """A window or a half-life: so many rows, or so many nanoseconds."""

    size: float
    is_time: bool
    shown: str

    @staticmethod
    def of(given: Any, name: str) -> Span:
        if isinstance(given, str | datetime.timedelta | np.timedelta64):
            return Span(
                _nanoseconds(given, name), True, repr(given) if isinstance(given, str) else str(given)
            )
        if name == "window":
            check_count("The window", given, 1, 2**62)
            return Span(int(given), False, counted(int(given), "row"))
        if isinstance(given, bool) or not (
            isinstance(given, int | float | np.number) and 0 < given < math.inf
        ):
            raise InputError(
                f'The {name} must be a positive number of rows or a time such as "30D", not {given!r:.80}.'
            )
        return Span(float(given), False, f"{given:g} rows")

    def in_ticks(self, times: Column | None) -> float:
        if not self.is_time:
            return self.size
        if times is None or times.kind not in UNITS:
            cause = (
                "by= (or --time) must name a column of dates"
                if times is None
                else "by holds numbers, not dates"
            )
            raise InputError(f"{self.shown} is a length of time, but {cause}. A number counts rows.")
        tick = int(np.ones((), times.values.dtype.str.replace("M8", "m8")) / np.timedelta64(1, "ns"))
        return self.size // tick if self.size % tick == 0 else self.size / tick


def _nanoseconds(given: Any, name: str) -> int:
    import pandas as pd

    text = str(given).strip()
    if re.search(r"[\d\s](M|[Yy]|[Qq]|mo|months?|years?)$", text):
        raise InputError(
            f'The {name} {text!r} counts months or years, which vary in length. Pass days, as in "90D".'
        )
    try:
        if re.fullmatch(r"[\d.]+( generic time units)?", text):  # pandas would take nanoseconds.
            raise ValueError
        spelled = re.sub(r"(?<=[\d\s])([dw]|H|weeks?)$", lambda unit: unit[0][0].swapcase(), text)
        length = pd.Timedelta(spelled if isinstance(given, str) else given)
        nanoseconds = int(length.as_unit("ns").value)
    except ValueError:
        nanoseconds = 0
    if nanoseconds <= 0:
        raise InputError(
            f'The {name} must be a number of rows or a length of time such as "90D", not {given!r:.80}.'
        )
    return nanoseconds


def sorted_order(codes: Array | None, times: Array | None) -> Array | None:
    """By group and then by time, with ties as they come. None if the rows are so already."""

    def rises(order: Array | slice) -> bool:
        if times is None:
            return True
        steps = (own := times[order])[1:] >= own[:-1]
        return bool((steps if codes is None else steps | (np.diff(codes[order]) != 0)).all())

    if codes is None:
        return None if times is None or rises(slice(None)) else times.argsort(kind="stable")
    if np.count_nonzero(np.diff(codes)) == codes.max() and rises(slice(None)):
        return None
    codes = codes.astype(np.min_scalar_type(codes.max()))  # NumPy sorts short integers by radix.
    if rises(order := codes.argsort(kind="stable")) or times is None:
        return order
    order = times.argsort(kind="stable")
    return order[codes[order].argsort(kind="stable")]


class Windows(NamedTuple):
    """A window in time has all the rows of its last time, so it stands for each of them."""

    starts: Array
    ends: Array
    follows: Array  # Whether the window before it is of the same group.
    is_full: Array
    rows: Array  # With decay, the effective number (Σ d)² / Σ d².
    clock: Array  # For each row, with decay: its time, in the units of the half-life.
    halflife: float = 0
    inflation: Array | None = None  # With decay, Σ d / Σ d², which makes the decays add up to `rows`.

    @staticmethod
    def of(
        count: int,
        codes: Array | None,
        times: Column | None,
        window: Span | None,
        grows: bool,
        halflife: Span | None,
    ) -> Windows:
        """For sorted rows. The `codes` number their groups."""
        span, breaks = (
            halflife or window,
            np.empty(0, int) if codes is None else np.flatnonzero(np.diff(codes)) + 1,
        )
        row_firsts = np.append(0, breaks).repeat(np.diff(breaks, prepend=0, append=count))
        firsts, ends, size = row_firsts, np.arange(1, count + 1), span.in_ticks(times) if span else 1
        ticks = ends
        if span and span.is_time and times:
            ticks = np.ascontiguousarray(times.values).view(np.int64)
            is_last = np.append(ticks[1:] != ticks[:-1], True)
            is_last[breaks - 1] = True
            firsts, ends = (firsts, ends) if is_last.all() else (firsts[is_last], ends[is_last])
        latest = ticks if len(ends) == count else ticks[ends - 1]
        reach = min(math.ceil(size * (_MOST_HALFLIVES if halflife else 1)), 2**63 - 1)
        far = np.maximum(latest, np.int64(reach - 2**63)) - np.int64(reach)
        starts = firsts if grows and not halflife else starts_within(ticks, firsts, ends, far)
        rows, follows = ends - starts, np.append(False, firsts[1:] == firsts[:-1])
        if halflife:
            clock = (ticks - ticks.min()).astype(float)
            plain, squared = decayed_counts(clock, row_firsts, size)[:, ends - 1]
            return Windows(starts, ends, follows, rows > 0, plain**2 / squared, clock, size, plain / squared)
        is_full = (ticks[firsts] <= far if grows else rows > 0) if span and span.is_time else rows >= size
        return Windows(starts, ends, follows, is_full, rows, np.empty(0))

    def decays(self, window: int) -> Array:
        """Of the rows in one window."""
        clock = self.clock[self.starts[window] : self.ends[window]]
        return np.exp2((clock - clock[-1]) / self.halflife)
