"""Files of earlier format versions, as the current one would hold the same model."""

from typing import Any

Record = dict[str, Any]


def migrated(record: Record) -> Record:
    return _from_version_1(record) if record["version"] == 1 else record


def _from_version_1(record: Record) -> Record:
    """Weights had at most the name of a column, and multiplied a robust loss."""
    if record["kind"] != "fit":
        return record
    runs = [run | {"standardised": False} for run in record["runs"]]
    return record | {"weight_rule": record["weight_column"], "runs": runs}
