"""From the paths, globs and folders that the user names to the files of one table."""

from __future__ import annotations

import glob
import os
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import IO, Any

from ..._errors import InputError
from .file import File, Version, temporary

Pattern = str | os.PathLike[str]

# What Spark and Hadoop leave beside their output.
_LEFTOVER = re.compile(r"_(temporary|SUCCESS|(common_)?metadata|(started|committed)_\d+)")
# In these a log says which files count, and the others hold deleted rows.
_TABLE_FORMATS = {
    "_delta_log": "a Delta",
    "metadata/*.metadata.json": "an Iceberg",
    ".hoodie": "a Hudi",
    "snapshot/snapshot-[0-9]*": "a Paimon",
}


def files_of(patterns: Sequence[Pattern]) -> list[File]:
    """In order, with the folder that they share as their `root`."""
    found = [file for pattern in patterns for file in _matches(os.fspath(pattern))]
    if len(found) == 1 or not all(file.version for file in found):
        return found
    try:
        root = Path(os.path.commonpath([file.root or file.path.parent for file in found]))
    except ValueError:  # They are on different drives.
        return found
    kept = [file for file in found if not any(map(_LEFTOVER.fullmatch, file.path.relative_to(root).parts))]
    return [replace(file, root=root) for file in kept or found]


def is_parquet(file: File) -> bool:
    return file.path.suffix.lower() == ".parquet" or file.signature.startswith(b"PAR1")


def _matches(pattern: str) -> list[File]:
    path = Path(pattern).expanduser()
    if pattern == "-":
        if sys.stdin is None:
            raise InputError("Standard input is closed.")
        return [_spooled(sys.stdin.buffer, "standard input")]
    if os.path.isdir(path):
        return _in_folder(path, pattern)
    if os.path.exists(path) and not path.is_file():
        with File(path, pattern).reading(), path.open("rb") as pipe:
            return [_spooled(pipe, pattern)]
    if os.path.exists(path) or not glob.has_magic(pattern):
        return [_found(path, pattern)]
    root = Path(*takewhile(lambda part: not glob.has_magic(part), path.parts))
    names = filter(os.path.isfile, glob.glob(os.path.expanduser(pattern), recursive=True))
    files = [_found(Path(name), name, root) for name in sorted(names, key=_naturally)]

    def is_hidden(file: File) -> bool:
        """In a Parquet data set, a wildcard passes over folders such as _staging."""
        folders = set(Path(file.label).parts[:-1]) - set(path.parts)
        return any(name.startswith("_") for name in folders) and is_parquet(file)

    if not (files := [file for file in files if not is_hidden(file)]):
        raise InputError(f"No file matches {pattern}.")
    return files


def _in_folder(path: Path, label: str) -> list[File]:
    """The Parquet files that `pyarrow.dataset` finds, at any depth."""
    import pyarrow as pa
    from pyarrow import dataset

    with File(path, label).reading():
        names = dataset.dataset(path, schema=pa.schema([]), format="parquet").files
    files = [File(Path(name), name) for name in sorted(names, key=_naturally)]
    if not (files := [_found(file.path, file.label, path) for file in files if is_parquet(file)]):
        raise InputError(f"Cannot read {label}: it is a folder with no .parquet file. Name the files.")
    return files


def _found(path: Path, label: str, root: Path | None = None) -> File:
    file = File(path.absolute(), label, root=root and root.absolute())
    with file.reading():
        return replace(file, version=Version.of(path))


def _naturally(name: str) -> list[Any]:
    """part-2 comes before part-10."""
    return [int(piece) if place % 2 else piece for place, piece in enumerate(re.split(r"([0-9]+)", name))]


def _spooled(stream: IO[bytes], label: str) -> File:
    with temporary(label) as (file, copy):
        shutil.copyfileobj(stream, copy, 2**20)
    return file


def refuse_managed_tables(files: Sequence[File]) -> None:
    """One such file that is named alone means just its own rows."""
    for folder in {parent for file in files if file.root for parent in file.path.resolve().parents}:
        for sign, name in _TABLE_FORMATS.items():
            with suppress(OSError):
                if any(folder.glob(sign)):
                    raise InputError(
                        f"{folder} is {name} table, whose files also hold rows that were deleted or "
                        f"replaced. Read it with a library for that format, and pass the frame, or write it "
                        f"as plain Parquet."
                    )
