"""The rows and columns that are fitted are those that were meant, whatever wrote them and however many."""

import gzip
import json
import shutil
import subprocess
import zipfile
from functools import partial

import dask
import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise import _thresholds
from leastwise._data.convert import open_files
from leastwise._data.engine import Dask


@pytest.fixture(params=["in memory", "streamed", "on workers"])
def saved(tmp_path, request):
    """It writes a file, and gives what to pass for it."""
    if request.param != "in memory":
        request.getfixturevalue("streamed")(chunk_bytes=40)

    def save(text, **options):
        (tmp_path / "data.txt").write_text(text)
        data = lw.DataFile(tmp_path / "data.txt", **options)
        return open_files(data, Dask()) if request.param == "on workers" else data

    with dask.config.set(scheduler="synchronous"):
        yield save


@pytest.fixture
def read(saved):
    return lambda text, formula="y ~ x", **options: lw.fit(formula, saved(text, **options), missing="drop")


def lines(*rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def test_the_untidy_files(shared):
    for name, right in json.loads((shared / "untidy" / "expected.json").read_text()).items():
        fit = lw.fit(right["formula"], shared / "untidy" / name)
        assert fit.rows == right["rows"], name
        assert_allclose(fit.coef, right["coef"], rtol=1e-13, err_msg=name)


def test_prestige(shared):
    fit = lw.fit("prestige ~ education + income + type", shared / "real" / "prestige.csv", missing="drop")
    assert (fit.rows, fit.names[-1], round(fit.coef[-1], 10)) == (98, "type[wc]", -2.7372307182)


def labelled(*labels):
    return lines(("g", "y"), *((label, k % 5) for k, label in enumerate(labels * 4)))


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ C(g)"])
@pytest.mark.parametrize("mark", ["NA", "n/a", "N/A", "NaN", "nan", "null", "NULL", "#N/A", "<NA>", r"\N"])
def test_a_bare_mark_is_missing_among_labels(read, mark, formula):
    fit = read(labelled("red", mark, "blue"), formula)
    assert (fit.names, fit.rows, fit.rows_dropped) == (["intercept", "g[red]"], 8, 4)


@pytest.mark.parametrize(
    ("labels", "rows"),
    [
        (("EU", "NA", "US"), 12),
        (("EMEA", "NA", "APAC"), 12),
        (("red", "None", "blue"), 12),
        (("K", "Na", "Mg"), 12),
        (("red", '"NA"', "blue"), 12),
        (('"red"', '"NA"', "NA"), 8),
        (('"EU"', "NA", '"US"'), 8),
        (("YES", "NA", "NO"), 8),
        (("A", "NA", "AB"), 8),
        (("EU", "n/a", "US"), 8),
    ],
)
def test_when_a_mark_is_a_label(read, labels, rows):
    assert read(labelled(*labels), "y ~ g").rows == rows


def test_quotes_say_nothing_where_missing_values_have_them(read):
    assert read('"g","y"\n"a","1"\n"NA","2"\n"b","3"\n"b","5"\n', "y ~ g").rows == 3
    assert read('"g","y"\n"a",1\n"NA",2\n"b",3\n"b",5\n"a","NA"\n', "y ~ g").rows == 3


def test_all_the_labels_decide_whether_they_are_codes(tmp_path):
    (path := tmp_path / "data.csv").write_text(labelled(*["EU", "NA"] * 9000) + "other,1\nrest,2\n")
    assert lw.fit("y ~ g", path, missing="drop").rows_dropped == 36_000
    path.write_text(labelled(*["NA"] * 9000) + "EU,1\nUS,2\n")
    assert lw.fit("y ~ g", path).names == ["intercept", "g[NA]", "g[US]"]


def test_a_mark_can_be_declared_a_label_and_a_model_remembers_it(read, tmp_path):
    fit = read("g,y\nred,1\nNA,5\nred,1\n", "y ~ g", labels="NA")
    (tmp_path / "new.csv").write_text("g,id\nNA,1\nred,2\n")
    assert fit.predict(tmp_path / "new.csv").tolist() == [5, 1]


def survey():
    """With missing text and numbers, and rows that were filtered and reordered."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=60).round(4), "g": random.choice(["EU", "US", "a b"], 60)})
    frame["y"] = (frame.x + (frame.g == "US") + random.normal(size=60)).round(4)
    frame.loc[[3, 9], "g"], frame.loc[[5, 11], "x"] = None, np.nan
    return frame[frame.index % 7 > 0].sort_values("y")


@pytest.mark.parametrize("options", [{}, {"na_rep": "NA"}, {"sep": "\t"}, {"quoting": 2}])
@pytest.mark.parametrize(
    "index",
    [
        lambda frame: frame.index,
        lambda frame: frame.index.map("case{}".format),
        lambda frame: pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.index, "D"),
    ],
)
def test_what_pandas_writes_gives_the_fit_of_the_frame(read, index, options):
    frame = survey().set_axis(index(survey()))
    fit, right = read(frame.to_csv(**options), "y ~ ."), lw.fit("y ~ .", frame, missing="drop")
    assert (fit.names, fit.rows) == (right.names, right.rows)
    assert_allclose(fit.coef, right.coef, rtol=1e-13)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is absent")
@pytest.mark.parametrize("writer", ["write.csv(", "write.csv2(", "write.table(", "write.table(sep='\\t', "])
def test_what_r_writes_gives_the_fit_of_the_frame(writer, tmp_path):
    script = f"""set.seed(1)
    d <- data.frame(x = rnorm(60), g = sample(c("EU", "US", "NA"), 60, TRUE), y = rnorm(60))
    d$g[c(3, 9)] <- NA; d$x[c(5, 11)] <- NA; d <- d[d$y > -1, ]; d <- d[order(d$y), ]
    {writer}d, "d.txt"); m <- lm(y ~ ., d); cat(nobs(m), format(coef(m), digits = 15))"""
    rows, *coef = map(float, subprocess.check_output(["Rscript", "-e", script], cwd=tmp_path).split())
    fit = lw.fit("y ~ .", tmp_path / "d.txt", missing="drop")
    assert fit.rows == rows
    assert_allclose(fit.coef, coef, rtol=1e-11)


@pytest.mark.parametrize(
    "text",
    [
        ",x,y\n7,1,3\n2,2,5\n4,4,9\n",
        ",,x,y\na,7,1,3\na,2,2,5\nb,4,4,9\n",
        "Unnamed: 0,x,y\n7,1,3\n2,2,5\n4,4,9\n",
        '"x" "y"\n"7" 1 3\n"2" 2 5\n"4" 4 9\n',
        ",Unnamed: 0.1,Unnamed: 0,x,y\n0,5,7,1,3\n1,9,2,2,5\n2,3,4,4,9\n",
        "x y\n7 1 3\n2 2 5\n4 4 9\n",
        "x y\na 1 3\nb 2 5\nc 4 9\n",
    ],
)
def test_row_labels_are_no_input(read, text):
    fit = read(text, "y ~ .")
    assert (fit.inputs, fit.coef.tolist()) == (["x"], [1, 2])


def test_row_labels_can_be_asked_for(read):
    text = ",x,y\n2024-01-03,1,6\n2024-01-01,0,2\n2024-01-02,0,4\n"
    assert read(text, "y ~ c1").coef[1] == 2
    assert read(text, "y ~ . - c1").inputs == ["x"]
    assert read("My results\n1 0 3\n2 0 5\n4 1 9\n", "c3 ~ c1").coef.tolist() == [1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,2,5\n2,3,7\n4,5,1\n",
        "x,y\n1,1,234.5\n2,2,345.5\n4,5,000.5\n",
        "x y\n2024-01-01 06:00:00 1\n2024-01-02 07:00:00 2\n",
        "x,y\n1,2.0,0.1\n2,4.1,0.3\n3,6.2,0.1\n",
        "x,z,y\n1,2\n2,3\n4,5\n",
    ],
)
def test_a_header_of_another_length_is_not_guessed_at(read, text):
    with pytest.raises(lw.InputError, match="--header 1"):
        read(text)


SHOPS = [
    ("north", 4, 31),
    ("south", 9, 22),
    ("east", 6, 35),
    ("west", 8, 20),
    ("quay", 5, 27),
    ("hill", 7, 30),
]
RIGHT = lw.fit(*np.array(SHOPS)[:, 1:].astype(int).T).coef


@pytest.mark.parametrize("label", ["Total", "All", "Subtotal", "Annual", "Summe", "Grand total:", "合計", ""])
@pytest.mark.parametrize("copies", [1, 30])
def test_a_total_is_left_out_and_reported(read, label, copies):
    fit = read(lines(("shop", "x", "y"), *SHOPS * copies, (label, 39 * copies, 165 * copies)))
    assert_allclose(fit.coef, RIGHT, rtol=1e-13)
    assert f"1 row of totals left out (line {6 * copies + 2})" in str(fit)


@pytest.mark.parametrize("ending", ["", "\nSource: our survey\n"])
@pytest.mark.parametrize("last", ["{x},{y}", "Total,{y}", "{mean},{y}"])
@pytest.mark.parametrize("name", ["data.csv", "data.csv.gz"])
def test_a_total_and_notes_below_many_rows(name, last, ending, tmp_path, monkeypatch):
    monkeypatch.setattr(_thresholds, "CHUNK_BYTES", 50_000)
    x, y = np.random.default_rng(0).normal(size=(2, 40_000)).round(3)
    total = last.format(x=x.sum().round(3), y=y.sum().round(3), mean=x.mean().round(3))
    text = (lines("xy", *zip(x, y, strict=True), [total]) + ending).encode()
    (tmp_path / name).write_bytes(gzip.compress(text, 1) if "gz" in name else text)
    assert_array_equal(lw.fit("y ~ x", tmp_path / name).coef, lw.fit(x, y).coef)


def test_totals_between_long_runs_of_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(_thresholds, "CHUNK_BYTES", 20_000)
    runs = np.random.default_rng(0).integers(-50, 99, (3, 15_000, 2))
    (tmp_path / "data.csv").write_text(lines("xy", *np.vstack([[*run, run.sum(axis=0)] for run in runs])))
    assert_array_equal(lw.fit("y ~ x", tmp_path / "data.csv").coef, lw.fit(*np.vstack(runs).T).coef)


@pytest.mark.parametrize("label", ["Subtotal", "{year} total", "Annual", ""])
def test_subtotals_and_their_total(read, label):
    random, rows, data = np.random.default_rng(0), [("month", "x", "y")], []
    for year in range(2020, 2024):
        data.append(own := random.uniform(10, 90, (12, 2)))
        # The rows are shown rounded, and their total was taken before that.
        rows += [(f"m{k}", *row.round(1)) for k, row in enumerate(own)]
        rows.append((label.format(year=year), *own.sum(axis=0).round(1)))
    fit = read(lines(*rows, ("", *np.vstack(data).sum(axis=0).round(1))))
    assert_allclose(fit.coef, lw.fit(*np.vstack(data).round(1).T).coef, rtol=1e-13)
    assert "5 rows of totals left out (lines 14, 27, 40 and 2 more)" in fit.origin


def test_a_total_above_its_rows_or_among_dates(read):
    assert_allclose(read(lines(("shop", "x", "y"), ("Total", 39, 165), *SHOPS)).coef, RIGHT, rtol=1e-13)
    assert read("x,y\n20240131,10\n20240201,12\n20240202,14\nTotal,36\n").coef[1] == 2


def test_a_total_in_doubt_is_asked_about(read):
    text = "x,y\n1,12\n2,17\n4,31\n6,44\n13,104\n"
    with pytest.raises(lw.InputError, match=r"Line 6 .* --last-line 5 .* --totals drop .* --totals keep"):
        read(text)
    assert (read(text, totals="drop").rows, read(text, totals="keep").rows) == (4, 5)


@pytest.mark.parametrize("copies", [1, 5000])
def test_a_row_of_means_is_named_at_any_size(copies, tmp_path):
    (tmp_path / "data.csv").write_text(lines(("shop", "x", "y"), *SHOPS * copies, ("Mean", 6.5, 27.5)))
    with pytest.raises(lw.InputError, match=f"'Mean'.* --last-line {6 * copies + 1}"):
        lw.fit("y ~ x", tmp_path / "data.csv")


@pytest.mark.parametrize(
    "x",
    [[1, 2, 3, 6], [0, 10, 20, 30, 40, 100], [1, 1, 2, 4, 8, 16], 2 ** np.arange(24), [5, 10, 15, 30, 60]],
)
def test_usual_designs_are_no_totals(read, x):
    assert read(lines("xy", *((one, 2 * one) for one in x))).rows == len(x)


def test_chance_seldom_makes_a_total(tmp_path):
    random, path, asked = np.random.default_rng(0), tmp_path / "data.csv", 0
    draws = [random.normal, random.lognormal, partial(random.poisson, 3), partial(random.uniform, 0, 99)]
    for trial in range(400):
        x, y = draws[trial % 4](size=(2, rows := random.integers(4, 40))).round(trial % 3 + 1)
        path.write_text(lines("xy", *zip(x, y + x * (trial % 5 == 0), strict=True)))
        try:
            assert open_files(lw.DataFile(path)).open(["y", "x"][: trial % 7 or 1]).rows == rows
        except lw.InputError:
            asked += 1
    assert asked <= 1


def test_a_level_called_total_is_fitted(read, tmp_path):
    assert read("op,x,y\nPartial,1,2\nPartial,2,3\nTotal,3,6\nPartial,4,5\nTotal,5,9\nTotal,6,11\n").rows == 6
    random = np.random.default_rng(0)
    for _ in range(12):
        rows = zip(random.choice(["Partial", "Total"], 30), *random.integers(0, 6, (2, 30)), strict=True)
        assert read(lines(("op", "x", "y"), *rows)).rows == 30


def by_year(first):
    for year in range(3):
        own = [(shop, x + year, y) for shop, x, y in SHOPS]
        yield from [(first.format(year), 39 + 6 * year, 165), *own]


@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        ([*SHOPS, ("Total", 78, 330), *SHOPS], 12),
        ([*SHOPS, ("World", 78, 330), *SHOPS], 12),
        ([*SHOPS * 3, *[("Total", 39, 165)] * 3, *SHOPS * 2], 30),
        (list(by_year("Total")), 18),
        (list(by_year("Year {} total")), 18),
        ([*SHOPS, ("All", 45, 190)], 6),
        ([*SHOPS, ("All", 6.5, 27.5)], 6),
    ],
)
def test_a_row_that_is_called_a_total_but_matches_no_sum_is_asked_about(read, rows, kept):
    text = lines(("shop", "x", "y"), *rows)
    with pytest.raises(lw.InputError, match=r"is called .* --totals drop"):
        read(text)
    assert (read(text, totals="drop").rows, read(text, totals="keep").rows) == (kept, len(rows))


@pytest.mark.parametrize("x", [[0, 1, 2, 3], [0, 0.5, 1, 1.5, 2, 5], [1, 2, 2, 5, 10]])
def test_a_calibration_has_no_total(x, tmp_path):
    for noise in np.random.default_rng(0).normal(0, 0.001, (20, len(x))):
        (tmp_path / "data.csv").write_text(
            lines("xy", *zip(x, (np.divide(x, 10) + noise).round(3), strict=True))
        )
        assert lw.fit("y ~ x", tmp_path / "data.csv").rows == len(x)


def test_every_row_of_a_file_is_predicted(tmp_path):
    fit = lw.fit("y ~ x + z", {"x": [1, 2, 4, 7], "z": [3, 1, 4, 1], "y": [2, 7, 1, 8]})
    (path := tmp_path / "new.csv").write_text("x,z\n101,33\n252,41\n375,17\n728,91\n")
    assert len(fit.predict(path)) == len(fit.interval(path)[0]) == 4


@pytest.mark.parametrize(
    "text",
    [
        "x,y,city\n800,16,a\n900,18,b\n1,200,24,c\n500,10,a\n",
        "t x y status\n1 1 2 0\n2 2 4.1 0\n3 6 1\n4 4 8 0\n5 5 10 0\n",
        "x,y\n1.0+/-0.1,2\n2.0+/-0.1,4.1\n3.0+/-0.1,6.3\n",
        "x,y\n1.000-5,2\n2.000-5,4.1\n3.000+1,6.3\n",
    ],
)
def test_shifted_cells_and_unread_measurements_are_refused(read, text):
    with pytest.raises(lw.InputError, match=r"line [24]"):
        read(text)


@pytest.mark.parametrize(
    "labels", [("3.10.12", "3.11.10", "3.12.11"), ("10-10-10", "12-12-12"), ("2009-10", "2010-11", "2011-12")]
)
def test_labels_that_look_like_dates_are_asked_about_in_a_frame(labels):
    frame = pd.DataFrame({"g": labels * 3, "y": np.arange(3 * len(labels))})
    with pytest.raises(lw.InputError, match="dates, or labels"):
        lw.fit("y ~ g", frame)
    assert len(lw.fit("y ~ C(g)", frame).coef) == len(labels)


def test_quotes_that_first_appear_late_count(tmp_path):
    (tmp_path / "data.csv").write_text('"g","y"\n' + "NA,1\n" * 90_000 + '"EU",1\n"US",2\n')
    assert lw.fit("y ~ g", tmp_path / "data.csv", missing="drop").rows == 2


@pytest.mark.parametrize(
    "start", ['{"gain": 2}\nsp,x,y\nA,1,3\n', "FEA1,x,y\nA,1,3\n", "sp,x,y\r\nDUCK,1,3\r\n"]
)
def test_text_is_not_taken_for_another_format(read, start):
    assert read(start + "B,2,5\nC,4,9\n").coef.tolist() == [1, 2]


def test_an_index_stays_a_label_through_typed_files(tmp_path):
    frame = pd.DataFrame({"Unnamed: 0": [7, 2, 4], "x": [1, 2, 4], "y": [3, 5, 9]})
    frame.to_parquet(tmp_path / "data.parquet")
    assert lw.fit("y ~ .", tmp_path / "data.parquet").inputs == ["x"]
    pd.DataFrame({"index": frame.x / 2, "y": frame.y}).to_stata(tmp_path / "data.dta", write_index=False)
    assert lw.fit("y ~ .", tmp_path / "data.dta").inputs == ["index"]


PRICES = [3.5, -310, 1200]


@pytest.mark.parametrize(
    "cells",
    [
        ("$3.50", "-$310.00", "$1,200.00"),
        ("US$3.50", "(US$310.00)", "US$1,200.00"),
        ("$ 3.50", "$ (310.00)", "1,200.00"),
        ("R$ 3,50", "-R$ 310,00", "R$ 1.200,00"),
        ("CHF 3.50", "CHF -310.–", "CHF 1'200.00"),
        ("3,50 €", "−310,00 €", "1 200,00 €"),
        ("EUR 3.50", "EUR -310", "EUR 1200"),
        ("kr 3,50", "kr -310", "kr 1200"),
        ("Rs.3.50", "-Rs.310", "Rs.1200"),
        ("KES 3.50", "-KES310", "KES1200"),
        ("3.50", "(310.00)", "1200*"),
    ],
)
def test_prices_are_numbers(read, cells):
    text = "x\ty\n" + "".join(f"{cell}\t{2 * price}\n" for cell, price in zip(cells, PRICES, strict=True))
    assert read(text).coef.tolist() == [0, 2]


def test_a_currency_may_first_appear_late(tmp_path):
    (tmp_path / "data.csv").write_text("x,y\n" + "0,0\n" * 90_000 + "£2,4\n£ -,0\n")
    assert lw.fit("y ~ x", tmp_path / "data.csv").coef[1] == 2


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (("$1", "$2", "€3"), "'€3' in line 4 .* one currency"),
        (("XOF 1.50", "XOF 2.50", "XOF 3.50"), "'XOF 1.50' in line 2"),
        (("10:30", "11:15", "12:00"), "hours or with minutes.*--dates"),
        (("23:58:00", "23:59:00", "00:00:30"), "falls in line 4 .* midnight"),
    ],
)
def test_ambiguous_amounts_are_named(cells, message, tmp_path):
    (tmp_path / "data.csv").write_text(lines("xy", *zip(cells, [1, 2, 7], strict=True)))
    with pytest.raises(lw.InputError, match=message):
        lw.fit("y ~ x", tmp_path / "data.csv")


def test_files_in_different_currencies_are_not_joined(tmp_path):
    for name, sign in [("a.csv", "$"), ("b.csv", "£")]:
        (tmp_path / name).write_text(f"x,y\n{sign}1,1\n{sign}2,3\n")
    with pytest.raises(lw.InputError, match=r"in \$ in .*a.csv and in £ in .*b.csv"):
        lw.fit("y ~ x", str(tmp_path / "*.csv"))


@pytest.mark.parametrize(
    "cells", [("0:00:00", "12:00:00", "36:00:00"), ("0 days 00:00:00", "0 days 12:00:00", "1 days 12:00:00")]
)
def test_elapsed_times_count_days(read, cells):
    fit = read(lines("xy", *zip(cells, [0, 1, 3], strict=True)))
    assert (fit.coef.tolist(), fit.units) == ([0, 2], {"x": "days"})


@pytest.mark.parametrize(
    "labels",
    [
        ("25-34", "35-44", "75+"),
        ("1st", "2nd", "Crew"),
        ("1. White", "2. Black", "3. Asian"),
        ("0-39g/day", "40-79", "120+"),
        ("<18", "18 to 64", ">=65"),
        ("CAD1", "R1", "RM 101"),
    ],
)
def test_numbered_labels_are_categories_as_in_a_frame(read, labels):
    frame = pd.DataFrame({"g": labels * 4, "y": np.arange(12) % 5})
    assert read(labelled(*labels), "y ~ .").names == lw.fit("y ~ .", frame).names


def test_a_column_can_be_taken_out_of_the_dot_and_declared(read):
    assert read(labelled("1 kg", "2 kg"), "y ~ . - g + C(g)").names == ["intercept", "g[2 kg]"]


ROWS = "1,3\n2,5\n4,9\n5,11\n"


@pytest.mark.parametrize(
    "text",
    [
        "x,y,Comment\n" + ROWS,
        "x,y,Comment\n" + ROWS.replace("\n", ",ok\n", 3),
        "x,y,why\n" + ROWS.replace("5\n", "5,wet\n"),
        "x,y\n" + ROWS.replace("9\n", "9,checked twice\n"),
        "x y\n" + ROWS.replace(",", " ").replace("9\n", "9* not 2 sure\n"),
        "n x y\n  kg m\n" + "".join(f"0 {row}\n" for row in ROWS.replace(",", " ").splitlines()),
        "Probe\0\0\0\nx,y\n" + ROWS,
        "x,y\n" + ROWS + "\nweighed twice,\nsee bench,log book\n",
        "Version\t2\nCount\t4\nt\tx\ty\tComment\n"
        + "".join(f"\t{row}\n" for row in (ROWS * 2).replace(",", "\t").splitlines()),
    ],
)
def test_headers_and_rows_of_other_lengths(read, text):
    assert read(text).coef.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("text", "flag", "options"),
    [
        ("2024,3\nx,y\n" + ROWS, "--header 2", {"header": 2}),
        ("1,0.05\n2,0.07\n\nx,y\n" + ROWS, "--header 4", {"header": 4}),
        ("x,y\n" + ROWS + "END,END\n", "--last-line 5", {"last_line": 5}),
        ("x,y\n" + ROWS + "*EOF*,0\n", "--last-line 5", {"last_line": 5}),
    ],
)
def test_the_flag_that_helps_is_named(read, text, flag, options):
    for formula in ("y ~ x", *["c2 ~ c1"] * ("header" in options)):
        with pytest.raises(lw.InputError, match=flag):
            read(text, formula)
    assert read(text, **options).coef.tolist() == [1, 2]


@pytest.mark.parametrize(
    "cell",
    [
        "0x10",
        "0X1f",
        "-0x1",
        "1_000",
        "+7",
        " 7",
        "1e2",
        "1.",
        "-nan",
        "NAN",
        "nan(7)",
        "1d2",
        "07",
        "+inf",
        "1f",
        "٣",
    ],
)
@pytest.mark.parametrize("usual", ["1", "1.5"])
def test_a_cell_means_the_same_early_and_late(cell, usual, tmp_path):
    def outcome(*rows):
        (tmp_path / "data.csv").write_text("x,y\n" + "".join(rows))
        try:
            return round(lw.fit("x ~ 1", tmp_path / "data.csv", missing="drop").coef[0], 12)
        except lw.InputError:
            return "refused"

    odd, others = f"{cell},1\n", f"{usual},1\n" * 9000
    assert outcome(odd, others) == outcome(others, odd)
    assert outcome(others, odd) == "refused" or "x" not in cell.lower()


def by_openpyxl(path, rows):
    book = openpyxl.Workbook()
    book.create_sheet("Data")
    for row in rows:
        book["Data"].append(row)
    book.save(path)


def by_xlsxwriter(path, rows):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet("Data")
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
        sheet.write_formula(0, 5, "=1+1", None, 2)


@pytest.mark.parametrize("write", [by_openpyxl, by_xlsxwriter])
def test_a_formula_with_no_stored_value_is_named(write, tmp_path):
    rows = [["x", "y", "z"], [1, 3, "=A2*2"], [2, 5, "=A3*2"], [4, 9, "=A4*2"]]
    write(path := tmp_path / "book.xlsx", rows)
    assert lw.fit("y ~ x", path).coef.tolist() == [1, 2]
    for formula in ("y ~ z", "y ~ C(z)"):
        with pytest.raises(lw.InputError, match=r"cell C2 of .*Data.* Open the workbook"):
            lw.fit(formula, path, missing="drop")
    write(path, [*rows, [5, "=A5*2+1", 0]])
    with pytest.raises(lw.InputError, match="cell B5"):
        lw.fit("y ~ x", path, missing="drop")


def test_stored_values_of_formulas_are_read(tmp_path):
    with xlsxwriter.Workbook(draft := tmp_path / "draft.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["x", 0, 1, 2, 3])
        sheet.write(0, 1, "y")
        for row, value in enumerate([0, 2, "gap", 6], start=1):
            sheet.write_formula(row, 1, f"=A{row + 1}*2", None, value)
    with zipfile.ZipFile(draft) as source, zipfile.ZipFile(tmp_path / "book.xlsx", "w") as copy:
        for name in source.namelist():  # As Excel stores a formula that gives "".
            copy.writestr(name, source.read(name).replace(b">gap<", b"><"))
    fit = lw.fit("y ~ x", tmp_path / "book.xlsx", missing="drop")
    assert (fit.coef.tolist(), fit.rows) == ([0, 2], 3)
