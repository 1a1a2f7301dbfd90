"""Time a fit from a query or a scan beside collecting its rows first, with the peak memory of each.

Run it on a quiet machine: `python benchmarks/sources.py [WORD ...]`. Words choose cases by name. It writes
4 GB to the temporary folder.
"""

import sys
import tempfile
from pathlib import Path

from timing import command, describe_machine, exact, run

ROWS = 50_000_000

WRITE = """
import duckdb
duckdb.sql('''
    select *, 3 + a + 2 * b - c + random() as y from (
        select random() as a, random() as b, random() as c, ['US', 'FR', 'JP', 'BR'][i % 4 + 1] as country
        from range({rows}) t(i))
''').write_parquet({path!r})
"""
FIT = """
import json, leastwise as lw
path = {path!r}
{source}
print(json.dumps(dict(coef=lw.fit("y ~ a + b + c", {data}).coef.tolist())))
"""

# What makes `rows`, what is fitted in flat memory, and the ways to collect it first.
CASES = {
    "DuckDB query": (
        "import duckdb; duckdb.sql('set enable_progress_bar = false')\n"
        "rows = duckdb.read_parquet(path).select('a, b * b as b, sqrt(c) as c, y')",
        "rows",
        ["rows.to_arrow_table()", "rows.df()", "rows.pl()"],
    ),
    "Polars scan": (
        "import polars as pl; rows = pl.scan_parquet(path).select('a', pl.col('b') ** 2, 'c', 'y')",
        "rows",
        ["rows.collect()"],
    ),
    "Arrow dataset": (
        "from pyarrow import dataset; rows = dataset.dataset(path)",
        "rows",
        ["rows.to_table(list('abcy'))"],
    ),
    "where, Parquet": (
        "import polars as pl",
        """lw.DataFile(path, where='country == "US"')""",
        ["pl.scan_parquet(path).filter(country='US').collect()"],
    ),
}

if __name__ == "__main__":
    words = sys.argv[1:]
    describe_machine("numpy", "numba", "pyarrow", "duckdb", "polars")
    print("| Whole program | Seconds | Peak MB | Digits in common with ours | Ratio |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "rows.parquet")
        command("-c", WRITE.format(rows=ROWS, path=path))
        for name in (name for name in CASES if not words or any(word in name for word in words)):
            source, ours, collected = CASES[name]
            seconds, peak, right = run("-c", FIT.format(path=path, source=source, data=ours))
            print(f"| {name}, {ROWS:,} rows | {seconds:.2f} | {peak:,.0f} | | |", flush=True)
            for data in collected:
                theirs, peak, coef = run("-c", FIT.format(path=path, source=source, data=data))
                figures = f"{theirs:.2f} | {peak:,.0f} | {exact.digits(coef, right):.1f}"
                print(f"| `{data}` first | {figures} | {theirs / seconds:.1f}× |", flush=True)
