"""Files of earlier format versions, as the current one would hold the same model."""

from typing import Any

Record = dict[str, Any]


def migrated(record: Record) -> Record:
    return _from_version_1(record) if record["version"] == 1 else record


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
