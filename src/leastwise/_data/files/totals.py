"""Finding the rows of a file that hold the sums of other rows: totals, subtotals and margins.

Running sums of a few numeric columns point to the candidates. Each is judged by the odds against a
coincidence. A value v that is written in steps of g, and lies within d of the sum, gives odds of
|v| / (2d + g). The odds of the columns multiply, a label such as Total raises them, and a column that
matches nothing lowers them. The factors and the thresholds are empirical, and the tests simulate
how often chance passes them.

A label is judged by all its rows, which a second reading counts. It marks totals if most of them hold
sums. If few do, it is a level like any other, unless such a row towers over those before it.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

import numpy as np

from ..._errors import InputError
from ..._kernels.double_double import rounded
from ..._kernels.float64 import Array
from ..._kernels.jit import INTEGER, OUT, STRIDED, kernel
from ..column import Kind
from ..table import Table
from .chunks import Lines
from .layout import Evidence, Label, Layout, Totals
from .options import override
from .preview import TOTAL_WORDS
from .records import Record

MOST_COLUMNS = 4
_CERTAIN, _DOUBTFUL = 1e4, 100  # Odds from which a row is left out, and from which it is asked about.
_NAMED = re.compile(rf"(?i)\b({TOTAL_WORDS})\b")
_HINTED = re.compile(r"(?i)\W*(all|alle|overall|annual|year(ly)?|ytd|jahr|combined|ensemble|world)\b")
_PLAINLY = re.compile(
    rf"(?i)(.*\b({TOTAL_WORDS})|all|overall|world)\W*"
)  # Unlike 'Total care' and 'All Saints'.
_NEAR = 0.05  # Of a value, for its row to be a candidate.
_TALL, _LOWER_ROWS = 1.5, 4  # A value towers at so many times the largest of at least so many.
_EARLY_ROWS = 1000  # Later on, only a value that is the largest so far is a candidate.
_RECENT_ROWS = 20
_SUM, _COUNT, _LARGEST = range(3)  # The rows of the running figures.


class _Candidate(NamedTuple):
    line: int
    cells: list[str]
    values: Array
    running: Array  # Of the rows that it may sum.
    recent: Array  # Some rows with it, which show in what steps the values are written.


@dataclass
class TotalFinder:
    """Takes the chunks of one file in order. Totals of totals show only once the first kind is left out."""

    layout: Layout
    lines: set[int] = field(default_factory=set)
    labels: dict[Label, Evidence] = field(default_factory=dict)
    left_out: dict[int, Label | None] = field(default_factory=dict)  # As the layout already had it.
    _rows: int = 0
    _running: Array | None = None  # Since the last total.
    _recent: Array | None = None
    _first: _Candidate | None = None
    _opening: Array = field(default_factory=lambda: np.empty(0))  # The first three rows.
    _last: _Candidate | None = None  # If the last row so far came near the sums.

    @property
    def influential(self) -> bool:
        """Whether a row may yet be left out, and take a stray word among the numbers with it."""
        return bool(self.lines or self.labels or self._last)

    def add(self, columns: list[Array], lines: Lines, record: Callable[[int], Record]) -> None:
        """`columns` are from `summable`. `record` reads a line again, for the labels of a candidate."""
        self.left_out |= lines.left_out
        if not (columns and len(columns[0])) or self.layout.options.totals == "keep":
            return
        is_first, self._rows = self._running is None, self._rows + len(columns[0])
        running = self._running = np.zeros((3, len(columns))) if self._running is None else self._running
        skipped = _add_ordinary_rows(columns, running)
        values = np.array([column[skipped:] for column in columns])
        earlier = values[:, :0] if self._recent is None else self._recent
        self._recent = np.hstack([earlier, values[:, -_RECENT_ROWS:]])[:, -_RECENT_ROWS:]

        def candidate(row: int) -> _Candidate:
            recent = np.hstack([earlier, values[:, max(row - _RECENT_ROWS, 0) : row + 1]])[:, -_RECENT_ROWS:]
            return _Candidate(*record(lines.of(skipped + row)), values[:, row].copy(), running.copy(), recent)

        if is_first:
            self._first, self._opening = candidate(0), values[:, :0]
        self._opening = np.hstack([self._opening, values[:, :3]])[:, :3]
        start, checked, self._last = 0, 0, None
        while (row := _next_candidate(values, start, checked, running)) < values.shape[1]:
            start, checked = row, row + 1
            if self._take(found := candidate(row), at_end=False):
                start, running[:] = row + 1, 0
            elif checked == values.shape[1]:
                self._last = found

    def finish(self) -> Totals:
        """All the totals now known. A late row that is only called Total or Mean is an error."""
        layout, known = self.layout, self.layout.totals
        if ordinary := self._ordinary_labels():
            labels = {label: entry for label, entry in known.labels.items() if label not in ordinary}
            return Totals(known.lines, labels, known.ordinary | ordinary)
        if self._last:
            self._take(self._last, at_end=True)
        if (first := self._first) and self._running is not None and self._recent is not None:
            # A total can head its rows.
            below = self._running * (not (self.lines or self.labels))
            below[_SUM] -= np.nan_to_num(first.values, posinf=0, neginf=0)
            below[_COUNT] = np.maximum(below[_COUNT] - np.isfinite(first.values), 0)
            towers = (abs(first.values) > _TALL * abs(self._opening[:, 1:]).max(axis=1, initial=0)).any()
            self._take(
                first._replace(running=below, recent=self._recent), True, bool(towers) and self._rows > 2
            )
        for line, name in (
            layout.ending.summaries if layout.ending and not (self.lines or self.labels) else ()
        ):
            if line not in self.left_out and layout.options.totals != "keep":
                if layout.options.totals != "drop":
                    self._ask(line, f"is called {name!r}, so it may sum up the others")
                self.lines.add(line)
        return Totals(known.lines | self.lines, {**known.labels, **self.labels}, known.ordinary)

    def _ordinary_labels(self) -> set[Label]:
        """Among those whose rows were left out of this reading."""
        ordinary, counts = set(), Counter(self.left_out.values())
        for label, (certain, doubtful, towering, line) in self.layout.totals.labels.items():
            count = counts[label]
            if 2 * certain > count or self.layout.options.totals == "drop":
                continue
            # Each total sums two rows or more.
            if 2 * (certain + doubtful) > count or (towering and 2 * count <= self._rows):
                self._ask(line, f"is called {label[1]!r}, so it may sum up others")
            ordinary.add(label)
        return ordinary

    def _take(self, candidate: _Candidate, at_end: bool, towers: bool = False) -> bool:
        """Record it if it is a total, or may be one by its label."""
        layout, (line, cells, values, running, _) = self.layout, candidate
        fields = [one for one in enumerate(cells) if one not in layout.totals.ordinary]
        named = next((one for one in fields if _NAMED.search(one[1])), None)
        label = named or next((one for one in fields if _HINTED.match(one[1])), None)
        blank = layout.names[0] in layout.wordy and not cells[0]
        odds = _odds(candidate, 1e4 if named else 100 if label or blank else 1, at_end)
        if label:
            towers |= ((abs(values) > _TALL * running[_LARGEST]) & (running[_COUNT] >= _LOWER_ROWS)).any()
            towers &= _PLAINLY.fullmatch(label[1]) is not None
        if odds < _DOUBTFUL and not (label and towers):
            return False
        if label:
            old = self.labels.get(label, Evidence(line=line))
            self.labels[label] = Evidence(
                old.certain + (odds >= _CERTAIN),
                old.doubtful + (_DOUBTFUL <= odds < _CERTAIN),
                bool(old.towering or towers),
                min(old.line, line),
            )
            return True
        if odds < _CERTAIN and layout.options.totals != "drop":
            self._ask(line, "holds the sum of other rows, so it may be a total")
        self.lines.add(line)
        return True

    def _ask(self, line: int, ambiguity: str) -> NoReturn:
        stop = f"--last-line {line - 1} to stop above it, " * (line > self.layout.body[1])
        raise InputError(
            f"Line {line} of {self.layout.file.label} {ambiguity}. "
            f"Pass {stop}--totals drop to leave such rows out, or {override('totals', 'keep')}."
        )


def summable(table: Table, names: Sequence[str]) -> list[Array]:
    """These columns, with NaN for whatever is no number."""
    nothing = np.broadcast_to(np.nan, table.rows)
    return [rounded(table[name].numbers()) if table[name].kind is Kind.NUMBER else nothing for name in names]


def _add_ordinary_rows(columns: list[Array], running: Array) -> int:
    """Add all but the last rows at once, if their extremes show that none is a candidate. Says how many."""
    count = len(columns[0]) - _RECENT_ROWS
    if count < _EARLY_ROWS or running[_COUNT].min() < _EARLY_ROWS:
        return 0
    with np.errstate(all="ignore"):
        sums, lows, highs = np.array(
            [(one.sum(), one.min(), one.max()) for one in (column[:count] for column in columns)]
        ).T
        sizes, so_far = np.maximum(-lows, highs), running[_SUM]
        outgrown = (np.minimum(lows * so_far, highs * so_far) >= 0) & (abs(so_far) > 2 * sizes)
    if not (np.isfinite(sums) & (sizes <= running[_LARGEST] * np.where(outgrown, _TALL, 1))).all():
        return 0
    running[:] = so_far + sums, running[_COUNT] + count, np.maximum(running[_LARGEST], sizes)
    return count


def _odds(candidate: _Candidate, of_label: float, at_end: bool) -> float:
    """Against its values equalling the sums by chance, given the odds that its label stands for."""
    matches: list[tuple[float, Array]] = []
    unmatched, towers, rows = False, False, candidate.running[_COUNT].max()
    columns = zip(candidate.values.tolist(), *candidate.running.tolist(), candidate.recent, strict=True)
    for value, total, count, largest, recent in columns:
        if not (count and math.isfinite(value)):
            continue
        step, tall, miss = _step(recent), abs(value) > 2.2 * largest, abs(value - total)
        # The rows may be shown rounded, where the total was taken before. Powers of two come that near too.
        rounding = step * math.sqrt(count) if tall or of_label > 1 else 0
        if miss <= max(rounding, 1e-9 * abs(value)):
            matches.append((max(abs(value) / (2 * miss + step), 1), recent[:-1]))
            towers |= tall
        else:
            unmatched |= abs(value - total / count) > step  # A row of totals may hold some means.
    # A column that is proportional to another matches when that does, so it adds nothing.
    matches.sort(key=lambda match: match[0])
    odds = math.prod(
        matched
        for k, (matched, values) in enumerate(matches)
        if not any(_are_proportional(other, values) for _, other in matches[:k])
    )
    if odds == 1 or rows < (3 if of_label == 1 else 2):
        return 0
    # Any of many rows in the middle could match by chance.
    anywhere = not (towers or at_end or of_label > 100)
    return odds * of_label / min(rows, 10) / (100 if unmatched else 1) / (1000 if anywhere else 1)


def _are_proportional(x: Array, y: Array) -> bool:
    with np.errstate(all="ignore"):
        return len(x) > 1 and bool(np.mean((y - x * (x @ y) / (x @ x)) ** 2) <= 0.02 * y.var())


def _step(values: Array) -> float:
    """The largest number of which they are all whole multiples, down to 12 digits."""
    values = abs(values[np.isfinite(values)])
    if not values.any():
        return 1.0
    unit = 10.0 ** max(math.floor(math.log10(values.max())) - 12, -300)
    return unit * math.gcd(*map(round, (values / unit).tolist()))


@kernel(STRIDED, INTEGER, INTEGER, OUT)
def _next_candidate(values: Array, start: int, checked: int, running: Array) -> int:
    """Add rows from `start` to the running figures, up to the first from `checked` on near a sum or tall."""
    rows = values.shape[1]
    for i in range(start, rows):
        for j in range(len(values)):
            size = abs(values[j, i])
            near = abs(values[j, i] - running[_SUM, j]) < _NEAR * size and i >= checked
            if near and (running[_COUNT, j] < _EARLY_ROWS or size > running[_LARGEST, j] or i == rows - 1):
                return i
            if (
                i >= checked
                and _TALL * running[_LARGEST, j] < size < np.inf
                and running[_COUNT, j] >= _LOWER_ROWS
            ):
                return i
        for j in range(len(values)):
            if abs(values[j, i]) < np.inf:
                running[_SUM, j] += values[j, i]
                running[_COUNT, j] += 1
                running[_LARGEST, j] = max(running[_LARGEST, j], abs(values[j, i]))
    return rows
