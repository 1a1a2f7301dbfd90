"""The store for some paths."""

from .._errors import InputError, listing
from .._sources.engine import Engine
from .._sources.store import Store
from .options import DataFile
from .parquet import ParquetStore
from .paths import files_of
from .text import TextStore


def open_files(options: DataFile, engine: Engine | None = None) -> Store:
    """The rows of all the files that match, in order. Their columns are matched by name."""
    files = files_of(options.path)
    parquet = [file.signature.startswith(b"PAR1") or file.path.suffix.lower() == ".parquet" for file in files]
    if any(parquet) and not all(parquet):
        raise InputError(
            f"{files[parquet.index(True)].label} is Parquet, but {files[parquet.index(False)].label} is not."
        )
    engine = engine or Engine()
    store = ParquetStore(files, engine, options) if parquet[0] else TextStore(files, engine, options)
    for file, names in zip(files, store.columns, strict=True):
        for one, other, extra in (
            (file, files[0], set(names) - set(store.names)),
            (files[0], file, set(store.names) - set(names)),
        ):
            if extra:
                raise InputError(
                    f"The files' columns differ: {one.label} has {listing(sorted(extra))}, "
                    f"and {other.label} does not."
                )
    return store
