"""Files of our own: versioned JSON, which is only ever read as data. Older versions are migrated."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import InputError
from .writing import saved_type, write_whole

VERSION = 10
MOST_BYTES = 2**30


def write(path: str | os.PathLike[str], kind: str, content: dict[str, Any]) -> None:
    content = {"format": "leastwise", "version": VERSION, "kind": kind, **content}
    entries = (content | {"sha256": _checksum(content)}).items()
    lines = ",\n".join(f'  "{key}": {json.dumps(value, allow_nan=False)}' for key, value in entries)
    if len(lines) > MOST_BYTES - 10:
        raise InputError(f"The model would take over {MOST_BYTES:,} bytes, which is more than load reads.")
    write_whole(Path(path), [f"{{\n{lines}\n}}\n".encode()], saved_type(kind))


def read(path: str | os.PathLike[str], readers: dict[str, Callable[[dict[str, Any]], Any]]) -> Any:
    """By the reader of its kind. Whatever goes wrong in that is put down to the file."""
    try:
        with open(path, "rb") as stream:
            if os.fstat(stream.fileno()).st_size > MOST_BYTES:
                raise InputError(f"{path} is over {MOST_BYTES:,} bytes, so it is no saved model.")
            text = stream.read(MOST_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is no file that leastwise saved, or it is damaged: {error}.") from None
    if not isinstance(content, dict) or content.get("format") != "leastwise":
        raise InputError(f"{path} is no file that leastwise saved.")
    if isinstance(version := content.get("version"), int) and version > VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to {VERSION}. Upgrade leastwise."
        )
    try:
        if version not in range(1, VERSION + 1):
            raise ValueError(f"its version is {version!r}")
        if content.pop("sha256") != _checksum(content):
            raise ValueError("it has changed since it was saved")
        with np.errstate(all="ignore"):
            return readers[content["kind"]](migrated(content))
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{path} is damaged: {cause:.200}.") from None


def _checksum(content: dict[str, Any]) -> str:
    """Of the content and not its spelling, so that a file can be laid out anew."""
    alike = json.loads(json.dumps(content), parse_int=float)
    return hashlib.sha256(json.dumps(alike, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


Record = dict[str, Any]


def migrated(record: Record) -> Record:
    steps = (
        _from_version_1,
        _from_version_2,
        _from_version_3,
        _from_version_4,
        _from_version_5,
        _from_version_6,
        _from_version_7,
        _from_version_8,
        _from_version_9,
    )
    for step in steps[int(record["version"]) - 1 :]:
        record = step(record)
    return record


def _from_version_1(record: Record) -> Record:
    """Weights had at most the name of a column, and multiplied a robust loss. Levels were sorted."""
    if record["kind"] != "fit":
        summary = record["summary"]
        return record | {
            "summary": summary and summary | {"orders": {name: [] for name in summary["levels"]}}
        }
    runs = [run | {"standardised": False} for run in record["runs"]]
    sandwich = record["sandwich"]
    sandwich = sandwich and sandwich | {"scatter": None, "df": [sandwich["df"]] * len(record["targets"])}
    return record | {
        "weight_rule": record["weight_column"],
        "runs": runs,
        "sandwich": sandwich,
        "independence": "assumed",
    }


def _from_version_2(record: Record) -> Record:
    """All the targets had the same rows, and no row had a count."""
    if record["kind"] == "fit":
        return record | {"parts": [record | {"places": list(range(len(record["targets"]))), "counts": False}]}
    if (summary := record["summary"]) is None:
        return record | {"state": None}
    state = {"targets": summary["targets"], "rows": summary["rows"], "parts": [summary]}
    return record | {"state": state, "dropped": record["dropped"] + summary["rows_dropped"]}


def _from_version_3(record: Record) -> Record:
    """There were no smooth terms. Whether a constraint or a penalty had biased a fit was not told apart."""
    if record["kind"] != "fit":
        return record

    def of_part(part: Record) -> Record:
        control = part["control"]
        restricted = control and [biased and bool(part["constraint"]) for biased in control["biased"]]
        return part | {
            "banded_axes": None,
            "curves": [],
            "control": control and control | {"restricted": restricted},
        }

    return record | {
        "design": record["design"] | {"smooths": []},
        "parts": list(map(of_part, record["parts"])),
    }


def _from_version_4(record: Record) -> Record:
    """No fit selected its terms, so none were tied."""
    if record["kind"] != "fit":
        return record

    def of_part(part: Record) -> Record:
        control = part["control"]
        return part | {"control": control and control | {"tied": np.zeros_like(control["at_bound"]).tolist()}}

    return record | {"parts": list(map(of_part, record["parts"]))}


def _from_version_5(record: Record) -> Record:
    """A design had no offset, and kept neither its inputs' means nor how its terms were written."""
    if record["kind"] != "fit":
        return record
    return record | {"design": record["design"] | {"written_terms": None, "means": {}, "offset": None}}


def _from_version_6(record: Record) -> Record:
    """No category was absorbed."""
    return record | {"design": record["design"] | {"absorbed": []}} if record["kind"] == "fit" else record


def _from_version_7(record: Record) -> Record:
    """Absorbed effects had no compensations. With zeros, predictions err towards a warning."""
    if record["kind"] != "fit":
        return record

    def of_part(part: Record) -> Record:
        if not (effects := part.get("effects")):
            return part
        probes = len(part["null_space"]["probes"][0]) if part["null_space"] else 0
        return part | {"effects": effects | {"compensations": [[0.0] * probes] * len(effects["values"])}}

    return record | {"parts": list(map(of_part, record["parts"]))}


def _from_version_8(record: Record) -> Record:
    """No model had unknowns."""
    if record["kind"] != "fit":
        return record
    return record | {"unknown": [], "parts": [part | {"doubts": []} for part in record["parts"]]}


def _from_version_9(record: Record) -> Record:
    """The targets had one axis, without coordinates."""
    return record | {"axes": []}
