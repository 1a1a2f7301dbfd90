"""Writing a file so that nothing is lost: not by a failure, and not by a wrong name."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .._errors import InputError

_SAMPLE_BYTES = 2**20


class FileType(NamedTuple):
    """A kind of output, and how to tell an existing file of that kind."""

    name: str
    pattern: bytes  # A regular expression that is found in the file's start and end, put together.


REPORT = FileType("an HTML page", rb"(?i)\A\s*<(!doctype )?html")
_PICTURES = (
    rb"(?s)\A(\x89PNG|%PDF|%!PS|%% Creator|\xff\xd8|II\*\0|GIF8|.{8}(WEBP|avif)|(<\?xml.{0,999})?<svg)"
)


def picture_type(path: Path) -> FileType:
    """Only their names tell bare pixels and a compressed drawing."""
    unsigned = path.resolve().suffix.lower() in (".raw", ".rgba", ".svgz")
    return FileType("a picture", b"" if unsigned else _PICTURES)


def saved_type(kind: str) -> FileType:
    """Of a "fit", an "accumulator" or "groups"."""
    return FileType(
        f"a saved {'fit of groups' if kind == 'groups' else kind}",
        rb'(?s)\A\s*\{(?=.*"leastwise").*"kind":\s*"%s"' % kind.encode(),
    )


def check_replaceable(path: Path, file_type: FileType) -> None:
    """Refuse a file that holds anything else, as the first of `--save *.csv` would."""
    try:
        if _is_stream(path) or not path.is_file():
            return
        with path.open("rb") as stream:
            sample = stream.read(_SAMPLE_BYTES)
            stream.seek(max(len(sample), path.stat().st_size - _SAMPLE_BYTES))
            sample += stream.read(_SAMPLE_BYTES)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    if sample and not re.search(file_type.pattern, sample):
        raise InputError(
            f"Writing {path} would overwrite a file that is not {file_type.name}. "
            f"Choose another name, or delete it first."
        )


def _is_stream(path: Path) -> bool:
    """Such as /dev/stdout, which is written to and never replaced."""
    return (
        path.is_fifo() or path.is_char_device() or path.absolute().parent in (Path("/dev"), Path("/dev/fd"))
    )


def write_whole(path: Path, pieces: Iterable[bytes], file_type: FileType) -> None:
    """Through a draft beside it, so that a failure leaves the old file whole."""
    check_replaceable(path, file_type)
    target = path.resolve()
    draft = target.with_name(f".leastwise-{os.urandom(6).hex()}")
    try:
        if _is_stream(path):
            with path.open("ab") as device:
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
