"""Exports are compiled or run, and give what `predict` gives."""

import ctypes
import math
import re
import shutil
import sqlite3
import subprocess

import numpy as np
import pandas as pd
import pytest
from models import DATA, MODELS, fitted
from numpy.testing import assert_allclose

import leastwise as lw

NUMERIC = DATA.assign(day=(DATA.day - pd.Timestamp(0)).dt.days)


def in_python(fit, data, _):
    scope = {}
    exec(compile(fit.export("python").encode(), "export", "exec"), scope)
    try:
        return [scope["predict"](*row[1:]) for row in data[fit.inputs].itertuples()]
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
        rows = [row[1:] for row in data[fit.inputs].itertuples()]
        columns.append(
            [
                function(*(x.encode() if isinstance(x, str) else ctypes.c_double(x) for x in row))
                for row in rows
            ]
        )
    return np.transpose(columns)


def in_sql(fit, data, _):
    database = sqlite3.connect(":memory:")
    data[[*fit.inputs, "y"]].to_sql("t", database)
    found = database.execute(f"SELECT {fit.export('sql')} FROM t").fetchall()
    database.close()
    return np.array(found, dtype=float)


def counted(cells):
    return sum(not isinstance(cell, str) and cell == cell for cell in cells)


def in_excel(fit, data, _):
    """With Excel's functions under their names, its formulas differ from Python in three signs."""
    functions = {name.upper(): getattr(math, name) for name in dir(math)} | {
        "LN": math.log,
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


RUNNERS = [in_python, in_c, in_sql, in_excel]


@pytest.mark.parametrize("run", RUNNERS)
@pytest.mark.parametrize("name", MODELS)
def test_exports_match_predict(name, run, tmp_path):
    if (name, run) == ("awkward names", in_sql):  # To SQLite, u and U are one column.
        fit, data = lw.fit("cbind(y, w) ~ . - site - U", DATA), NUMERIC.drop(columns="U")
    else:
        fit, data = fitted(name), NUMERIC
    assert_allclose(np.ravel(run(fit, data, tmp_path)), fit.predict(DATA).ravel(), rtol=1e-12)


@pytest.mark.parametrize("run", RUNNERS)
def test_degree_8_in_raw_years_also_beyond_them(run, tmp_path):
    fit, years = lw.fit("time ~ poly(year, 8)", lw.olympics()), np.arange(1880, 2030)
    found = run(fit, pd.DataFrame({"year": years, "y": 0, "day": 0}), tmp_path)
    assert_allclose(np.ravel(found), fit.predict(years), rtol=1e-12)


@pytest.mark.parametrize("run", RUNNERS)
def test_an_unknown_category_does_not_pass_for_the_base(run, tmp_path):
    assert np.isnan(run(fitted("categories"), NUMERIC[:1].assign(site="[RED]"), tmp_path)).all()


@pytest.mark.parametrize("run", [in_python, in_sql])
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


def test_sql_does_not_take_a_date_for_its_year():
    assert np.isnan(in_sql(lw.fit("y ~ day", DATA), DATA.assign(day="2024-01-31"), None)).all()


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
