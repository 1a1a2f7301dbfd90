"""Where the parts of a table are worked on, on this machine's threads or by Dask, and its progress bar."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .. import _thresholds
from .._kernels.threads import merge_pairwise, ordered_map, serially

Job = Callable[..., Any]
Merge = Callable[[Any, Any], Any]


class Engine:
    """It runs `job(*arguments)` for each of some `calls`. A job's answer of None merges as nothing."""

    remote = False

    def reduce(self, job: Job, calls: Sequence[Iterable[Any]], merge: Merge) -> Any:
        with progress("Reading", "parts", len(calls)) as advance:

            def counted(answer: Any) -> Any:
                advance("")
                return answer

            return merge_pairwise(map(counted, ordered_map(lambda call: job(*call), calls)), merge)

    def keep(self, job: Job, calls: Sequence[Iterable[Any]], merge: Merge) -> Any:
        """The same, but left where it is, to be an argument of later calls."""
        return self.reduce(job, calls, merge)

    def stack(self, job: Job, calls: Sequence[Iterable[Any]], shapes: Sequence[tuple[int, ...]]) -> Any:
        """The answers, which are arrays, end to end."""
        return np.concatenate(self.reduce(lambda *call: [job(*call)], calls, list.__add__))


class Dask(Engine):
    """On whichever scheduler Dask is set to use. Arguments may be delayed."""

    remote = True

    def reduce(self, job: Job, calls: Sequence[Iterable[Any]], merge: Merge) -> Any:
        return self._tree(job, calls, merge).compute() if calls else None

    def keep(self, job: Job, calls: Sequence[Iterable[Any]], merge: Merge) -> Any:
        return self._tree(job, calls, merge).persist() if calls else None

    def stack(self, job: Job, calls: Sequence[Iterable[Any]], shapes: Sequence[tuple[int, ...]]) -> Any:
        import dask.array as da

        pieces = zip(self.delayed(job, calls), shapes, strict=True)
        return da.concatenate([da.from_delayed(piece, shape, dtype=float) for piece, shape in pieces])

    @staticmethod
    def delayed(job: Job, calls: Sequence[Iterable[Any]]) -> list[Any]:
        import dask

        # As a node of its own, the job and all that it holds is sent once.
        shared = dask.delayed(_Opaque(job), traverse=False)
        return [dask.delayed(_least_squares_part)(shared, *call) for call in calls]

    def _tree(self, job: Job, calls: Sequence[Iterable[Any]], merge: Merge) -> Any:
        import dask

        level, shared = self.delayed(job, calls), dask.delayed(_Opaque(merge), traverse=False)
        while len(level) > 1:
            level = [dask.delayed(_merge_answers)(shared, *level[k : k + 4]) for k in range(0, len(level), 4)]
        return level[0]


class _Opaque:
    """Dask does not look inside it."""

    def __init__(self, function: Job) -> None:
        self.function = function


def _least_squares_part(job: _Opaque, *arguments: Any) -> Any:
    with serially():  # Dask has threads of its own.
        return job.function(*arguments)


def _merge_answers(merge: _Opaque, *answers: Any) -> Any:
    with np.errstate(all="ignore"):
        return merge_pairwise(answers, merge.function)


@contextmanager
def progress(what: str, unit: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Gives a function to call with a remark, and the units done if not 1. Only a terminal shows anything."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda *_: None
        return
    from tqdm import tqdm

    with tqdm(
        desc=what,
        unit=f" {unit}",
        unit_scale=unit == "B",
        total=total,
        delay=_thresholds.PROGRESS_DELAY,
        leave=False,
    ) as bar:

        def advance(remark: str, count: int = 1) -> None:
            bar.set_postfix_str(remark, refresh=False)
            bar.update(count)

        yield advance
