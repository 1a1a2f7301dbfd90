"""Showing how long work is going."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PATIENCE = 2.0  # Seconds before anything is shown.


@contextmanager
def progress(what: str, unit: str, total: int | None = None) -> Iterator[Callable[[str], None]]:
    """Gives a function to call, with a remark, after each unit. Only a terminal shows anything."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda _: None
        return
    from tqdm import tqdm

    with tqdm(desc=what, unit=f" {unit}", total=total, delay=_PATIENCE, leave=False) as bar:

        def advance(remark: str) -> None:
            bar.set_postfix_str(remark, refresh=False)
            bar.update()

        yield advance
