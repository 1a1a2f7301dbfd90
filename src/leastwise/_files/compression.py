"""Opening a compressed file, which is told by its first bytes."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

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
