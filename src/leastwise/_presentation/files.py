"""Writing a file so that a failure leaves the old one whole."""

import secrets
import shutil
from pathlib import Path

from .._errors import InputError


def write_whole(path: Path, content: bytes) -> None:
    target = path.resolve()
    draft = target.with_name(f".leastwise-{secrets.token_hex(6)}")
    try:
        try:
            draft.write_bytes(content)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
