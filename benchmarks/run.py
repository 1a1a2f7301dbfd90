"""Rerun the benchmarks and print their tables: `python benchmarks/run.py [--update] [SCRIPT ...]`.

It needs a quiet machine for about half an hour. `--update` also puts the tables into docs/benchmarks.md.
"""

import re
import subprocess
import sys
from pathlib import Path

SCRIPTS = [
    "fit",
    "surface",
    "control",
    "iterative",
    "scale",
    "sources",
    "many",
    "after",
    "smooth",
    "lasso",
    "absorbed",
    "unknowns",
    "conclusions",
    "internals",
]
FOLDER = Path(__file__).parent
PAGE = FOLDER.parent / "docs" / "benchmarks.md"
TABLE = re.compile(
    r"^(\|.*\n\|.*\n\|[^|]*\|).*\n(?:\|.*\n)*", re.MULTILINE
)  # Known by its head and first cell.


def printed_by(script):
    with subprocess.Popen(
        [sys.executable, "-u", FOLDER / f"{script}.py"], stdout=subprocess.PIPE, text=True
    ) as run:
        lines = [print(line, end="", flush=True) or line for line in run.stdout]
    if run.returncode:
        sys.exit(f"{script}.py failed.")
    return "".join(lines)


def update(printed):
    page = PAGE.read_text("utf-8")
    shown = {table[1]: table[0] for table in TABLE.finditer(page)}
    for table in TABLE.finditer(printed):
        page = page.replace(shown[table[1]], table[0]) if table[1] in shown else f"{page}\n{table[0]}"
    PAGE.write_text(page, "utf-8")


if __name__ == "__main__":
    for script in [word for word in sys.argv[1:] if word != "--update"] or SCRIPTS:
        printed = printed_by(script)
        if "--update" in sys.argv:
            update(printed)
        print()
