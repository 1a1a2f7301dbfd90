"""A file that can be read more than once, and is the same each time."""

from __future__ import annotations

import os
import platform
import re
import tempfile
import weakref
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from .._errors import InputError
from .compression import DAMAGE, decompressor_for

SHEET = "a workbook"
_CHECKED_BYTES = 4096


class Version(NamedTuple):
    """What tells a file from one that has replaced it. Lines appended to a log leave it the same."""

    size: int
    checksum: int  # Of its last bytes.
    host: str
    stamp: tuple[int, int]  # Its inode and its time, which another machine's copy need not share.

    @staticmethod
    def of(path: Path, end: int | None = None) -> Version:
        with path.open("rb") as stream:
            status = os.fstat(stream.fileno())
            end = status.st_size if end is None else end
            checksum = zlib.crc32(stream.read(end - stream.seek(max(end - _CHECKED_BYTES, 0))))
        return Version(status.st_size, checksum, platform.node(), (status.st_ino, status.st_mtime_ns))

    def is_that_of(self, path: Path) -> bool:
        status = path.stat()
        if (status.st_size, platform.node()) == (self.size, self.host):
            return (status.st_ino, status.st_mtime_ns) == self.stamp
        return Version.of(path, self.size).checksum == self.checksum


@dataclass(frozen=True)
class File:
    path: Path
    label: str  # As the user would name it.
    form: str = "UTF-8"  # What it was before it became UTF-8 text.
    version: Version | None = None  # When it was found, unless it is a copy of our own.
    root: Path | None = None  # The folder of the data set that it is part of, unless it was named alone.

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, *DAMAGE) as error:
            cause = (
                getattr(error, "strerror", None) or f"it is damaged or cut short ({str(error).rstrip('.')})"
            )
            raise InputError(f"Cannot read {self.label}: {cause}.") from None

    def check_unchanged(self) -> None:
        """For after reading, and before using what was read."""
        with self.reading():
            if self.version and not self.version.is_that_of(self.path):
                raise InputError(f"{self.label} changed while it was being read. Try again, or use a copy.")

    @property
    def signature(self) -> bytes:
        with self.reading(), self.path.open("rb") as stream:
            return stream.read(8)

    @property
    def decompressor(self) -> Any:
        return decompressor_for(self.signature)

    @contextmanager
    def content(self) -> Iterator[Any]:
        decompressor = self.decompressor
        with self.reading(), decompressor(self.path) if decompressor else self.path.open("rb") as stream:
            yield stream
        self.check_unchanged()


def origin_of(files: Sequence[File], how: str) -> str:
    """Without folders, since it goes into reports and saved models."""
    name = re.sub(r"(?s).*[/\\]", "", files[0].label)
    return f"{name}{f' and {len(files) - 1:,} more' * (len(files) > 1)} as {how}"


@contextmanager
def temporary(label: str, form: str = "UTF-8") -> Iterator[tuple[File, IO[bytes]]]:
    """A file to write, which lasts on disk as long as it does here."""
    handle, name = tempfile.mkstemp(prefix="leastwise-")
    file = File(Path(name), label, form)
    weakref.finalize(file, os.unlink, name)
    with file.reading(), open(handle, "wb") as stream:
        yield file, stream
