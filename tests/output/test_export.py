"""Exports are compiled or run, and give what `predict` gives."""

import ctypes
import math
import os
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest
from models import DATA, MODELS, fitted
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise._api.result import model_of

NUMERIC = DATA.assign(day=(DATA.day - pd.Timestamp(0)).dt.days)


def in_python(fit, data, _):
    scope = {}
    exec(compile(fit.export("python").encode(), "export", "exec"), scope)
    try:
        return [scope["predict"](*row[1:]) for row in data[model_of(fit).pruned.inputs].itertuples()]
    except ValueError:
        return np.nan


def in_c(fit, data, folder):
    if not shutil.which("gcc"):
        pytest.skip("gcc is absent")
    source, flags = fit.export("c"), ["-std=c99", "-pedantic", "-Wall", "-Werror", "-shared", "-fPIC"]
    subprocess.run(
        ["gcc", *flags, "-xc", "-", "-o", folder / "fit.so", "-lm"], input=source.encode(), check=True
    )
    library, columns = ctypes.CDLL(folder / "fit.so"), []
    for name in re.findall(r"^double (\w+)", source, re.MULTILINE):
        function = getattr(library, name)
        function.restype = ctypes.c_double
        rows = [row[1:] for row in data[model_of(fit).pruned.inputs].itertuples()]
        columns.append(
            [
                function(*(x.encode() if isinstance(x, str) else ctypes.c_double(x) for x in row))
                for row in rows
            ]
        )
    return np.transpose(columns)


def selected(connect, fit, data):
    """From a table with the database's own type for each column. Each row is inserted as it stands."""
    types = {"b": "BOOLEAN", "i": "BIGINT", "f": "DOUBLE PRECISION", "M": "TIMESTAMP", "O": "TEXT"}
    data = data[[*fit.inputs, "y"]]
    declared = {name: data.attrs.get(name, types[kind.kind]) for name, kind in data.dtypes.items()}
    columns = ", ".join('"{}" {}'.format(name.replace('"', '""'), kind) for name, kind in declared.items())
    rows = (
        ", ".join("'{}'".format(str(x).replace("'", "''")) for x in row)
        for row in data.itertuples(index=False)
    )
    with closing(connect()) as database:
        database.execute(f"CREATE TEMPORARY TABLE t ({columns})")
        database.execute(f"INSERT INTO t VALUES ({'), ('.join(rows)})".replace("'None'", "NULL"))
        return np.array(database.execute(f"SELECT {fit.export('sql')} FROM t").fetchall(), dtype=float)


def in_sqlite(fit, data, _):
    return selected(lambda: sqlite3.connect(":memory:"), fit, data)


def in_duckdb(fit, data, _):
    return selected(duckdb.connect, fit, data)


def in_postgresql(fit, data, _):
    if not (address := os.environ.get("LEASTWISE_POSTGRESQL")):
        pytest.skip("LEASTWISE_POSTGRESQL names no server")
    import psycopg

    return selected(lambda: psycopg.connect(address), fit, data)


def counted(*cells):
    cells = cells[0] if isinstance(cells[0], tuple) else cells
    return sum(not isinstance(cell, str) and cell == cell for cell in cells)


def in_excel(fit, data, _):
    """With Excel's functions under their names, its formulas differ from Python in three signs."""
    functions = {name.upper(): getattr(math, name) for name in dir(math)} | {
        "LN": lambda x: math.log(x) if x > 0 else np.nan,  # This IF evaluates both its branches.
        "POWER": math.pow,
    }
    functions |= {"IF": lambda c, a, b: a if c else b, "NA": lambda: np.nan, "EXACT": str.__eq__, "CHAR": chr}
    functions |= {"INT": math.floor, "ABS": abs, "MIN": min, "MAX": max, "COUNT": counted}

    def translated(match):
        return repr(match[1].replace('""', '"')) if match[0][0] == '"' else {"=": "==", "&": "+"}[match[0]]

    formulas = [
        re.sub(r'"((?:[^"]|"")*)"|(?<![<>])=|&', translated, re.sub(r"A2:[A-Z]2", "ROW", one[1:]))
        for one in fit.export("excel").splitlines()
    ]
    rows = data.assign(day=data.day + 25569)[fit.inputs].itertuples()
    # An empty cell is 0 in arithmetic.
    cells = [
        {f"{chr(65 + k)}2": value if value == value else 0 for k, value in enumerate(row[1:])}
        | {"ROW": row[1:]}
        for row in rows
    ]
    return [[eval(formula, functions | own) for formula in formulas] for own in cells]


DATABASES = [in_sqlite, in_duckdb, in_postgresql]
RUNNERS = [in_python, in_c, in_excel, *DATABASES]


@pytest.mark.parametrize("run", RUNNERS)
@pytest.mark.parametrize("name", MODELS)
def test_exports_match_predict(name, run, tmp_path):
    if name == "awkward names" and run in DATABASES:  # To most, u and U are one column.
        fit, data = lw.fit("cbind(y, w) ~ . - site - U", DATA), NUMERIC.drop(columns="U")
    else:
        fit, data = fitted(name), NUMERIC
    if (name, run) == ("many knots", in_excel):
        with pytest.raises(lw.InputError, match="Excel takes 8,192"):
            run(fit, data, tmp_path)
        return
    assert_allclose(np.ravel(run(fit, data, tmp_path)), fit.predict(DATA).ravel(), rtol=1e-12)


@pytest.mark.parametrize("run", RUNNERS)
def test_degree_8_in_raw_years_also_beyond_them(run, tmp_path):
    fit, years = lw.fit("time ~ poly(year, 8)", lw.olympics()), np.arange(1880, 2030)
    found = run(fit, pd.DataFrame({"year": years, "y": 0, "day": 0}), tmp_path)
    assert_allclose(np.ravel(found), fit.predict(years), rtol=1e-12)


@pytest.mark.parametrize("run", RUNNERS)
def test_an_unknown_category_does_not_pass_for_the_base(run, tmp_path):
    assert np.isnan(run(fitted("categories"), NUMERIC[:1].assign(site="[RED]"), tmp_path)).all()


@pytest.mark.parametrize("run", [in_python, *DATABASES])
def test_a_sum_of_very_many_terms(run, tmp_path):
    data = pd.DataFrame({"g": np.arange(2400) // 2, "y": 2 + np.sin(np.arange(2400))})
    fit = lw.fit("y ~ C(g)", data)
    assert_allclose(np.ravel(run(fit, data[-3:], tmp_path)), fit.predict(data[-3:]), rtol=1e-12)
    with pytest.raises(lw.InputError, match="Excel takes 8,192"):
        fit.export("excel")


@pytest.mark.parametrize("formula", ["y ~ n + u", "y ~ site + u"])
def test_excel_does_not_take_an_empty_cell_for_0(formula):
    assert np.isnan(in_excel(lw.fit(formula, DATA), NUMERIC[:1].assign(u=np.nan), None)).all()


def test_a_function_can_be_named(tmp_path):
    fit = fitted("plain")
    assert "double to_load(" in fit.export("c", name="to_load")
    assert "def to_load(" in fit.export("python", name="to_load")
    for to, name in [
        ("c", "double"),
        ("c", "round"),
        ("c", "y1"),
        ("c", "NAN"),
        ("python", "f(x): pass #"),
        ("python", ""),
    ]:
        with pytest.raises(lw.InputError, match="A function cannot be called"):
            fit.export(to, name=name)


@pytest.mark.parametrize("run", RUNNERS)
def test_a_missing_number_does_not_hide_in_a_comparison(run, tmp_path):
    fit = lw.fit("y ~ spline(year, 2) + max(n, u)", DATA)
    assert np.isnan(run(fit, NUMERIC[:1].assign(u=np.nan), tmp_path)).all()


@pytest.mark.parametrize("run", DATABASES)
@pytest.mark.parametrize("formula", ["y ~ u", "y ~ I(u > 2) + spline(u, 2)"])
def test_sql_gives_null_for_what_is_no_number(formula, run):
    fit = lw.fit(formula, DATA)
    words = pd.DataFrame({"u": ["", "NA", "-", ".", "1,5", "2 kg", None, "2.5"], "y": 0})
    floats = pd.DataFrame({"u": [np.nan, np.inf, 2.5], "y": 0})
    for data in (words, floats):
        *others, last = run(fit, data, None).ravel()
        assert np.isnan(others).all()
        assert last == pytest.approx(fit.predict(2.5), rel=1e-13)


@pytest.mark.parametrize("run", DATABASES)
@pytest.mark.parametrize(
    "formula", ["y ~ gaussian(x, 40, width=2.5)", "y ~ gaussian(x, 4, 4):gaussian(z, 4, 4)", "y ~ exp(-9*x)"]
)
@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
def test_sql_does_not_underflow(formula, run):
    x, z = np.random.default_rng(0).uniform(0, 100, (2, 400))
    fit = lw.fit(formula, data := pd.DataFrame({"x": x, "z": z, "y": 3 + np.sin(x / 9)}))
    assert_allclose(run(fit, data, None).ravel(), fit.predict(data), rtol=1e-10)


@pytest.mark.parametrize("run", DATABASES)
@pytest.mark.parametrize("formula", ["y ~ u*wet", "y ~ C(wet)", "y ~ I(u*wet)"])
@pytest.mark.parametrize("stored", [bool, int, float])
def test_sql_takes_booleans(stored, formula, run):
    fit = lw.fit(formula, data := DATA.assign(wet=DATA.n == 1))
    assert_allclose(run(fit, data.astype({"wet": stored}), None).ravel(), fit.predict(data), rtol=1e-13)


@pytest.mark.parametrize("run", DATABASES)
@pytest.mark.parametrize("kind", ["DATE", "TIMESTAMP", "TIMESTAMPTZ", "TEXT"])
def test_sql_takes_dates(kind, run):
    fit = lw.fit("y ~ day", DATA.assign(day=DATA.day.dt.tz_localize("UTC")) if "TZ" in kind else DATA)
    # Every day of the year, and the centuries with a leap day and without.
    days = np.datetime64("1599-12-25") + np.r_[:440, 440:200_000:997, 109_630:109_650]
    times = pd.Series(days + np.arange(len(days)) * np.timedelta64(97_125, "ms") * (kind != "DATE"))
    written = times.dt.strftime(
        {"DATE": "%Y-%m-%d", "TEXT": "%Y-%m-%dT%H:%M:%S.%f"}.get(kind, "%Y-%m-%d %H:%M:%S.%f")
    )
    if "TZ" in kind:
        written, times = written + "-05:30", (times + np.timedelta64(330, "m")).dt.tz_localize("UTC")
    data = pd.DataFrame({"day": [*written, None], "y": 0}, dtype=object)
    data.attrs["day"] = kind
    assert_allclose(run(fit, data, None).ravel(), [*fit.predict(times), np.nan], rtol=1e-11)


@pytest.mark.parametrize("run", DATABASES)
def test_sql_does_not_take_a_date_for_its_year(run):
    data = pd.DataFrame({"day": ["31/01/2024", "31-01-2024", "2024-01", "2024-01-31 00:00+05"], "y": 0})
    assert np.isnan(run(lw.fit("y ~ day", DATA), data, None)).all()


def test_latex_brackets_what_it_raises():
    cubic = lw.fit("time ~ poly(year, 3)", lw.olympics()).export("latex")
    assert r"\left(\frac{\text{year} - 1952}{56}\right)^{2}" in cubic
    powers = lw.fit("y ~ log(u)^2 + abs(u)^3", DATA).export("latex")
    assert (r"\left(\ln\left(u\right)\right)^{2}" in powers, r"\cdot \left|u\right|^{3}" in powers) == (
        True,
        True,
    )


def test_latex():
    data = {"$x$_\\": [1, 2, 4], "y": np.array([1, 2.5, 3.25]) / 2**17}
    fit = lw.fit("y ~ I(1/`$x$_\\`)", data)
    assert fit.export("latex") == (
        r"y = 3.0517578125 \times 10^{-5} - 2.288818359375 \times 10^{-5} \cdot "
        r"\frac{1}{\text{\$x\$\_\textbackslash{}}}" + "\n"
    )
    for name in MODELS:
        bare = re.sub(r"\\[{}$%\\]", "", re.sub(r"(?m)^%.*", "", fitted(name).export("latex")))
        assert (bare.count("{"), bare.count("\\left"), "$" in bare) == (
            bare.count("}"),
            bare.count("\\right"),
            False,
        )


def test_what_cannot_be_exported():
    with pytest.raises(lw.InputError, match="not 'fortran'"):
        fitted("plain").export("fortran")
    with pytest.raises(lw.InputError, match="Python function"):
        lw.fit(DATA.u, DATA.y, basis=lw.Functions(np.sin)).export("c")
