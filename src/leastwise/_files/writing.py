"""Writing a file so that a failure leaves the old one whole."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from .._errors import InputError


def write_whole(path: Path, pieces: Iterable[bytes]) -> None:
    target = path.resolve()
    draft = target.with_name(f".leastwise-{os.urandom(6).hex()}")
    try:
        if (
            path.is_fifo()
            or path.is_char_device()
            or path.absolute().parent in (Path("/dev"), Path("/dev/fd"))
        ):
            with path.open("ab") as device:  # Such as /dev/stdout, which must not be replaced.
                return device.writelines(pieces)
        try:
            with draft.open("wb") as stream:
                if target.is_file():
                    shutil.copymode(target, draft)
                stream.writelines(pieces)
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
