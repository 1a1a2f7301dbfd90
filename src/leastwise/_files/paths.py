"""From what the user names to files that can be read more than once."""

from __future__ import annotations

import bz2
import glob
import gzip
import lzma
import os
import re
import shutil
import sys
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from .._errors import InputError

Pattern = str | os.PathLike[str]
SHEET = "a workbook"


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
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": _zstd,
    b"PK\x03\x04": _only_member,
}


@dataclass(frozen=True)
class File:
    path: Path
    label: str  # As the user would name it.
    form: str = "UTF-8"  # What it was before it became UTF-8 text.

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            cause = (
                getattr(error, "strerror", None) or f"it is damaged or cut short ({str(error).rstrip('.')})"
            )
            raise InputError(f"Cannot read {self.label}: {cause}.") from None

    @property
    def signature(self) -> bytes:
        with self.reading(), self.path.open("rb") as stream:
            return stream.read(6)

    @property
    def decompressor(self) -> Any:
        signature = self.signature
        return next((opener for start, opener in _DECOMPRESSORS.items() if signature.startswith(start)), None)

    @contextmanager
    def content(self) -> Iterator[Any]:
        decompressor = self.decompressor
        with self.reading(), decompressor(self.path) if decompressor else self.path.open("rb") as stream:
            yield stream


def origin_of(files: Sequence[File], how: str) -> str:
    """Without folders, since it goes into reports and saved models."""
    name = re.sub(r"(?s).*[/\\]", "", files[0].label)
    return f"{name}{f' and {len(files) - 1:,} more' * (len(files) > 1)} as {how}"


def files_of(patterns: Sequence[Pattern]) -> list[File]:
    return [file for pattern in patterns for file in _matches(os.fspath(pattern))]


def _matches(pattern: str) -> list[File]:
    path = Path(pattern).expanduser()
    if pattern == "-":
        return [_spooled(sys.stdin.buffer, "standard input")]
    if os.path.exists(path) and not (path.is_file() or path.is_dir()):
        with File(path, pattern).reading(), path.open("rb") as pipe:
            return [_spooled(pipe, pattern)]
    if os.path.isdir(path):
        if not (found := [str(one) for one in path.glob("*.parquet")]):
            raise InputError(f"Cannot read {pattern}: it is a folder with no .parquet file. Name the files.")
    elif os.path.exists(path) or not glob.has_magic(pattern):
        found = []
    elif not (found := list(filter(os.path.isfile, glob.glob(os.path.expanduser(pattern), recursive=True)))):
        raise InputError(f"No file matches {pattern}.")
    return [File(Path(name).absolute(), name) for name in sorted(found, key=_naturally)] or [
        File(path.absolute(), pattern)
    ]


def _naturally(name: str) -> list[Any]:
    """part-2 comes before part-10."""
    return [int(piece) if place % 2 else piece for place, piece in enumerate(re.split(r"([0-9]+)", name))]


@contextmanager
def temporary(label: str, form: str = "UTF-8") -> Iterator[tuple[File, IO[bytes]]]:
    """A file to write, which lasts on disk as long as it does here."""
    handle, name = tempfile.mkstemp(prefix="leastwise-")
    file = File(Path(name), label, form)
    weakref.finalize(file, os.unlink, name)
    with file.reading(), open(handle, "wb") as stream:
        yield file, stream


def _spooled(stream: IO[bytes], label: str) -> File:
    with temporary(label) as (file, copy):
        shutil.copyfileobj(stream, copy, 2**20)
    return file
