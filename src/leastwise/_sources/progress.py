"""Showing how long work is going."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PATIENCE = 2.0  # Seconds before anything is shown.


@contextmanager
def progress(what: str, unit: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Gives a function to call with a remark, and the units done if not 1. Only a terminal shows anything."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda *_: None
        return
    from tqdm import tqdm

    with tqdm(
        desc=what, unit=f" {unit}", unit_scale=unit == "B", total=total, delay=_PATIENCE, leave=False
    ) as bar:

        def advance(remark: str, count: int = 1) -> None:
            bar.set_postfix_str(remark, refresh=False)
            bar.update(count)

        yield advance
