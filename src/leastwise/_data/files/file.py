"""A file, compressed or not, that can be read more than once and is the same each time."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import platform
import re
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from ..._errors import InputError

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


DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)  # Beside OSError.
_BLOCK_BYTES = 2**16


class _Streams(io.RawIOBase):
    """Compressed streams end to end. `bz2.open` and `lzma.open` stop in silence at a damaged later one."""

    def __init__(self, new: Callable[[], Any], path: Path) -> None:
        self._new, self._stream, self._file = new, new(), path.open("rb")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            data = b""
            if self._stream.eof:
                data = self._stream.unused_data
                while not (data := data.lstrip(b"\0")):  # xz allows padding between streams.
                    if not (data := self._file.read(_BLOCK_BYTES)):
                        return 0
                self._stream = self._new()
            elif self._stream.needs_input and not (data := self._file.read(_BLOCK_BYTES)):
                raise EOFError("its last stream has no end")
            if text := self._stream.decompress(data, len(buffer)):
                buffer[: len(text)] = text
                return len(text)

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()


def _streams(new: Callable[[], Any], path: Path) -> IO[bytes]:
    return io.BufferedReader(_Streams(new, path))


def _zstd(path: Path) -> Any:
    import pyarrow as pa

    return pa.input_stream(path, compression="zstd")


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/", name)]
        if len(members) != 1:
            raise OSError(f"it holds {len(members)} files, not one")
        return archive.open(members[0])


_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": partial(_streams, bz2.BZ2Decompressor),
    b"\xfd7zXZ": partial(_streams, lzma.LZMADecompressor),
    b"\x28\xb5\x2f\xfd": _zstd,
    b"PK\x03\x04": _only_member,
}


def decompressor_for(signature: bytes) -> Any:
    """What opens a path whose file begins so, or None if it is not compressed."""
    return next((opener for start, opener in _DECOMPRESSORS.items() if signature.startswith(start)), None)
