"""What goes to standard error: one line for an error, a warning or a wait, and never a traceback."""

import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from numba.core import event

from .._errors import InputError
from .._output.blocks import printable


@contextmanager
def plain_messages() -> Iterator[None]:
    if sys.stdout is None:
        sys.exit("error: Standard output is closed.")
    # A console that lacks a character shows its escape instead.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with (
        _exiting_on_signals(),
        warnings.catch_warnings(),
        event.install_listener("numba:compile", _CompileNotice()),
    ):
        warnings.showwarning = lambda message, *_: say(f"warning: {message}")
        try:
            try:
                yield
            finally:
                sys.stdout.flush()
        except InputError as error:
            say(f"error: {error}")
            sys.exit(2)
        except MemoryError:
            say("error: Out of memory. Use fewer terms, or fewer threads by setting OMP_NUM_THREADS.")
            sys.exit(1)
        except OSError as error:  # Such as a full disk behind standard output.
            if not isinstance(error, BrokenPipeError):
                say(f"error: {error}")
            sys.stdout = None
            sys.exit(1)


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """Unwind as Ctrl-C does, so that drafts and temporary copies are deleted."""
    with ExitStack() as handlers:
        for number in filter(None, (signal.SIGTERM, getattr(signal, "SIGHUP", None))):
            if signal.getsignal(number) is signal.SIG_DFL:  # Under nohup, it stays ignored.
                signal.signal(number, lambda number, _: sys.exit(128 + number))
                handlers.callback(signal.signal, number, signal.SIG_DFL)
        yield


def say(message: str) -> None:
    if sys.stderr:  # Where it is closed, `print` would write among the results.
        print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


class _CompileNotice(event.Listener):  # type: ignore[misc]
    _said = False

    def on_start(self, _: Any) -> None:
        if not self._said:
            self._said = True
            say("Compiling for this machine. This takes a few seconds, and later runs reuse it.")

    def on_end(self, _: Any) -> None:
        pass
