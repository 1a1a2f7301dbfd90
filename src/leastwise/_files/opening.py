"""The store for some paths."""

from .._errors import InputError, listing
from .._sources.engine import Engine
from .._sources.store import Store
from .columnar import ColumnarStore
from .formats import format_of
from .options import DataFile
from .paths import files_of, refuse_managed_tables
from .text import TextStore


def open_files(options: DataFile, engine: Engine | None = None) -> Store:
    """The rows of all the files that match, in order. Their columns are matched by name."""
    files, engine = files_of(options.path), engine or Engine()
    formats = {format_of(file): file for file in reversed(files)}
    if (form := next(filter(None, formats), None)) and len(formats) > 1:
        label = formats.pop(form).label
        raise InputError(f"{label} is {form.name}, but {formats.popitem()[1].label} is not.")
    if form:
        refuse_managed_tables(files)
    store = ColumnarStore(files, form, engine, options) if form else TextStore(files, engine, options)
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
