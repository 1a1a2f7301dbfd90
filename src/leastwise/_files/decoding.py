"""A text file in any encoding, or a workbook's sheet, as a file of UTF-8 text."""

import codecs
import shutil

from .._errors import InputError
from .file import File, temporary
from .options import DataFile, override
from .workbook import is_workbook, sheet_as_text

# A table has too few words to tell one code page from another, so only the commonest is on the list.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "ascii"]
_SAMPLE_BYTES = 2**20


def as_utf8(file: File, options: DataFile) -> File:
    if is_workbook(file):
        return sheet_as_text(file, options)
    if options.sheet is not None:
        raise InputError(f"{file.label} is no workbook, so it has no sheets.")
    import chardet

    with file.content() as stream:
        sample = stream.read(_SAMPLE_BYTES)
    name = (
        options.encoding
        or chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)["encoding"]
    )
    if not name or codecs.lookup(name).name in ("utf-8", "utf-8-sig", "ascii"):
        return file
    with file.content() as stream, temporary(file.label, name) as (copy, text):
        try:
            shutil.copyfileobj(codecs.EncodedFile(stream, "utf-8", name), text, 2**20)
        except UnicodeError as error:
            raise InputError(
                f"{file.label} is not in {name}: {error}. Pass {override('encoding', 'NAME')}."
            ) from None
    return copy
