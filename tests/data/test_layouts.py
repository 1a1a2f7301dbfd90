"""A table gives the same fit however it was saved, or a message that names the cause."""

import csv
import datetime
import io
import json
import re
import subprocess
import sys

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import leastwise as lw
from leastwise import _thresholds
from leastwise._data.column import MOST_LEVELS

X, Y = [1, 2.5, 4000, -7], [0.12, 2, 3594800, 0.001]
RIGHT = lw.fit(X, Y).coef
ROWS = "1,0.12\n2.5,2\n4000,3594800\n-7,0.001\n"
SPACED, GERMAN = ROWS.replace(",", " "), ROWS.replace(",", ";").replace(".", ",")


@pytest.fixture(params=["in memory", "streamed"])
def read(tmp_path, request):
    if request.param == "streamed":
        request.getfixturevalue("streamed")(chunk_bytes=16)

    def fit(text, formula="y ~ x", **options):
        (tmp_path / "data.txt").write_bytes(text.encode() if isinstance(text, str) else text)
        return lw.fit(formula, lw.DataFile(tmp_path / "data.txt", **options), missing="drop")

    return fit


FORMS = {
    "bars": "x|y\n" + ROWS.replace(",", "|"),
    "markdown": "| x | y |\n|---|--:|\n" + "".join(f"| {r.replace(',', ' | ')} |\n" for r in ROWS.split()),
    "decimal commas": "x;y\n" + GERMAN,
    "decimal commas and spaces": "x y\n" + GERMAN.replace(";", " "),
    "decimal commas in quotes": 'x,y\n1,"0,12"\n"2,5",2\n4000,3594800\n-7,"0,001"\n',
    "thousands": 'x,y\n1,0.12\n2.5,2\n"4,000","3,594,800"\n-7,0.001\n',
    "German thousands": "x;y\n1;0,12\n2,5;2\n4.000;3.594.800,0\n-7;0,001\n",
    "French thousands": "x;y\n1;0,12\n2,5;2\n4 000;3\u202f594\u202f800\n-7;0,001\n",
    "Swiss and Indian thousands": "x\ty\n1\t0.12\n2.5\t2\n4'000\t35,94,800\n-7\t0.001\n",
    "odd numbers": "x,y\n+1.,12%\n.25E1,2\n4.0D+03,3.5948*10**6\n−7,1e−3\n",
    "a title": "My results\nx,y\n" + ROWS,
    "a title with a comma": "Results, final\n\nx,y\n" + ROWS,
    "a padded title": "Run 3 of 2024,\n,\nx,y\n" + ROWS,
    "a title with a quote": '"Best run\nx,y\n' + ROWS,
    "a title of two words": "My results\nx y\n" + SPACED,
    "settings": "Instrument: 7\nGain,2,fixed\nOperator,none set\n\nx,y\n" + ROWS,
    "prose": "".join(f"Taken in 2024, at 3 sites;{' all' * k} count.\n" for k in range(30))
    + "\nData: x y\n"
    + SPACED,
    "other comments": "% made by a script\n// twice\nx,y\n" + ROWS.replace("4000", "#checked\n4000"),
    "Excel's hint": "sep=;\nx;y\n" + GERMAN,
    "names in a comment": "# Run 4\n# x y\n" + SPACED,
    "units": "x,y\nm/s,°C\n" + ROWS,
    "a title and units": "Run\nx,y\n(furlongs),[fortnights]\n" + ROWS,
    "a rule": "x    y\n---- ----\n" + SPACED,
    "other case": " X , Y \n" + ROWS,
    "empty columns": ",x,,y,,\n" + "".join(f",{row.replace(',', ',,')},,\n" for row in ROWS.split()),
    "trailing separators in the header": "x,y,,\n" + ROWS,
    "trailing separators in some rows": "x,y\n" + ROWS.replace("2\n", "2,\n"),
    "R's row names": '"x" "y"\n' + "".join(f'"{k}" {row}\n' for k, row in enumerate(SPACED.splitlines(), 1)),
    "notes below": "x,y\n" + ROWS + "\nSource: our lab\nChecked twice,\n",
    "psql": " x | y\n---+---\n" + ROWS.replace(",", " | ") + "(4 rows)\n",
    "a column headed #": "#\tx\ty\n" + "".join(f"1\t{row}\n" for row in ROWS.replace(",", "\t").splitlines()),
    "a form feed": "x y\n" + SPACED.replace("4000", "\f\n4000"),
    "mixed line ends": "x,y\r\n" + ROWS.replace("2\n", "2\r") + "\x1a",
    "asterisks": "x,y\n" + ROWS + "*****,3\n5,—\n",
    **{code: f"Größe °C\nx,y\n{ROWS}".encode(code) for code in ("utf-16", "utf-16-be", "utf-32", "cp1252")},
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table(read, form):
    assert_array_equal(read(FORMS[form]).coef, RIGHT)
    assert read(FORMS[form], "y ~ . - `#`" if "#" in form else "y ~ .").rows == 4


@pytest.mark.parametrize("title", ["", "My results\n", "A title of many words\n\n", "# x\n", "Results,\n"])
@pytest.mark.parametrize("rows", [ROWS, SPACED, GERMAN])
def test_without_a_header(read, title, rows):
    # Two words above two columns are their names, for all that anyone can tell.
    formula = "results ~ My" if title == "My results\n" and rows is SPACED else "c2 ~ c1"
    assert_array_equal(read(title + rows, formula).coef, RIGHT)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("flow rate   y\n" + SPACED, "flow rate"),
        ("Time (s) y\n" + SPACED, "Time (s)"),
        ('"Mass\n[kg]",y\n' + ROWS, "Mass [kg]"),
        (("Température (°C);y\n" + GERMAN).encode("cp1252"), "Température (°C)"),
        ("e\u0301,y\n" + ROWS, "é"),
    ],
)
def test_odd_names(read, text, name):
    assert_array_equal(read(text, f"y ~ `{name}`").coef, RIGHT)


def test_a_name_matches_in_another_case_only_if_that_is_unambiguous():
    data = {"Ab": [1, 2, 4], "aB": [2, 1, 1], "Y ": [1, 2, 5], "W": [1, 2, 3]}
    fit = lw.fit("y ~ poly(Ab, 1)", data, weights="w")
    assert (fit.targets, fit.predict({"AB": 3}) == fit.predict(3)) == (["Y "], True)
    with pytest.raises(lw.InputError, match="Did you mean 'Ab' or 'aB'"):
        lw.fit("y ~ ab", data)


DAYS = np.array(["2024-01-31T00:00", "2024-02-01T13:05", "2024-09-03T00:00"], "datetime64[m]")


@pytest.mark.parametrize(
    "spelling",
    [
        *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M:%S", "%Y/%m/%d %H:%M", "%d-%b-%y %H:%M"),
        *("%b %d, %Y %H:%M", "%A, %d %B %Y %H:%M", "%m-%d-%y %H:%M", "%Y%m%dT%H%M", "%Y.%m.%d %H:%M:%S.000"),
    ],
)
def test_spellings_of_dates(read, spelling):
    text = "x;y\n" + "".join(f"{day:{spelling}};{k}\n" for k, day in enumerate(DAYS.tolist()))
    assert_array_equal(read(text).coef, lw.fit(DAYS, range(3)).coef)


@pytest.mark.parametrize(
    "months", [("2024-01", "2024-03"), ("Jan 2024", "March 2024"), ("01/2024", "03/2024")]
)
def test_months_alone(read, months):
    assert read("x,y\n{},0\n{},60\n".format(*months)).coef[1] == 1


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %H:%M", "{0.month}/{0.day}/%Y {0.hour}:%M:%S.5", "%d.%m.%Y"])
def test_many_dates_of_which_only_late_ones_show_the_order(tmp_path, spelling):
    times = np.datetime64("2024-01-01T00:00") + np.arange(2000) * (9 if "%M" in spelling else 1440)
    text = "x,y\n" + "".join(
        f"{one:{spelling.format(one)}},{k % 7}\n" for k, one in enumerate(times.tolist())
    )
    (tmp_path / "data.csv").write_text(text)
    right = lw.fit(times + np.timedelta64(500 * spelling.endswith(".5"), "ms"), np.arange(2000) % 7)
    assert_array_equal(lw.fit("y ~ x", tmp_path / "data.csv").coef, right.coef)
    (tmp_path / "data.csv").write_text(text + "30/02/2024,1\n")
    with pytest.raises(lw.InputError, match="line 2002"):
        lw.fit("y ~ x", tmp_path / "data.csv")


def test_a_late_row_settles_the_convention(read, monkeypatch):
    monkeypatch.setattr(_thresholds, "CHUNK_BYTES", max(_thresholds.CHUNK_BYTES, 500))
    monkeypatch.setattr(_thresholds, "STRETCH_BYTES", max(_thresholds.STRETCH_BYTES, 1500))
    dates = read("x;y\n" + "01/02/2024;1\n" * 3000 + "13/02/2024;13\n")
    numbers = read("x;y\n" + "1;1\n" * 3000 + "1,5;2\n")
    assert (dates.coef[1], numbers.coef[1], "dates as dmy" in dates.origin) == (1, 2, True)


@pytest.mark.parametrize(
    ("text", "message", "options", "slope"),
    [
        (
            "x,y\n01/02/2024,0\n02/02/2024,1\n",
            "1 February 2024 or 2 January 2024.*--dates",
            {"dates": "dmy"},
            1,
        ),
        ("x;y\n1.000;1\n2.000;1001\n", "'1.000' in line 2.*--decimal", {"decimal": "comma"}, 1),
        ("x\ty\n1,000\t1\n2,000\t1001\n", "'1,000' in line 2.*--decimal", {"decimal": "point"}, 1),
        ("x,y\n1,1\n2,2\n3,lost\n", "'lost' in line 4.*--na", {"na": "LOST"}, 1),
        ("x,y\n1,1\n2,2\nEnd\n", "line 4.*--last-line 3", {"last_line": 3}, 1),
        ("n,x,y\na,1,1\nb,2,2\nc,3,3\nTotal,6,9\n", "Line 5.*--last-line 4", {"last_line": 4}, 1),
        ("x:y\n1:1\n2:2\n", "no column 'y'.*--separator", {"separator": ":"}, 1),
        ("x,y\n1\n2,2\n3,3\n4,4\n", "1 field in line 2", {"first_line": 3, "header": 1}, 1),
        ("x\ty\n" + "1.234\t1\n" * 9 + "2,234\t2\n2,5\t\n", "'2,234' in line 11", {"last_line": 10}, 0),
    ],
)
@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
def test_what_is_ambiguous_is_named_and_has_an_override(read, text, message, options, slope):
    with pytest.raises(lw.InputError, match=message):
        read(text)
    assert read(text, **options).coef[1] == slope


@pytest.mark.parametrize(
    "top",
    [
        "x,y\nCelsius,mmHg\n",
        "TOA5,station\nx,y\nfoo,bar\n,Avg\n",
        "#x,y\n#foo,bar\n",
        "Operator,Bob\nx,y\n",
        "x,y,e,e\n",
    ],
)
def test_the_formula_tells_the_header_from_its_neighbours(read, top):
    assert_array_equal(read(top + ROWS.replace("\n", ",1,1\n" if "e,e" in top else "\n")).coef, RIGHT)


def test_other_overrides(read):
    assert read("x,y\n20240131,101325\n20240202,101327\n", dates="ymd").coef[1] == 1
    with pytest.raises(lw.InputError, match=r"'20240200' in line 4 .* no date of the form"):
        read("x,y\n20240101,1\n20240102,2\n20240200,31\n", dates="%Y%m%d")
    assert read("1 200,5\n2 400,5\n#N/A 1\n", "c2 ~ c1").coef[1] == 200
    assert read("y\n1,5\n2,5\n9\n", "y ~ 1", decimal="comma", na=np.array([9, 8])).coef == 2
    assert read("x,y\n20240131,0\n20240202,2\n", dates="%Y%m%d").coef[1] == 1
    assert read("длина,y\n1,1\n2,2\n".encode("cp1251"), "y ~ длина", encoding="cp1251").rows == 2
    assert read("a,2020,2021\nb,1,2\nc,3,5\n", "c3 ~ c2", header=False).rows == 3
    assert read("1,2\n1,2\n3,5\n", "`2` ~ `1`", header=1).rows == 2
    fit = read("x;y\n" + GERMAN + "-999;1\n5;-999,0\n-9,99e2;1\n7;99,9\n", na=[-999, "99.9"])
    assert (fit.coef.tolist(), fit.rows_dropped) == (RIGHT.tolist(), 4)
    assert (
        "Read data.txt as UTF-8, semicolons, decimal commas, header in line 1: 4 rows used, 4 rows dropped"
        in str(fit)
    )


@pytest.mark.parametrize(
    "options",
    [
        {"separator": "ab"},
        {"decimal": ";"},
        {"dates": "x"},
        {"header": 3, "first_line": 2},
        {"encoding": "rot13"},
    ],
)
def test_bad_overrides(options):
    with pytest.raises(lw.InputError):
        lw.DataFile("data.csv", **options)


def test_an_identifier_is_named_with_the_fix(read):
    with pytest.raises(lw.InputError, match=r"'id' differs in every row.*'\. - id'"):
        read("id,x,y\na,1,1\nb,2,3\nc,3,\nd,4,4\ne,5,7\n", "y ~ .")


def test_workbooks(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = "A cover page"
    data, other = book.create_sheet("Data"), book.create_sheet("Other")
    for row in [[], [None, "A title"], [], [None, "x", "y", "day"], [None, "m", "kg", "date"]]:
        data.append(row)
    for k, (x, y) in enumerate(zip(X, Y, strict=True)):
        data.append([None, x, y, datetime.datetime(2024, 1, 1 + k**2, 6 * k)])
    for row in [["x", "y"], [0.1 + 0.2, 1], [2, "#N/A"], [1 / 3, "2.5"], ["oops", 9]]:
        other.append(row)
    mixed = book.create_sheet("Mixed")
    for row in [["g", "x", "y"], ["a", "2,5", 1.125], [None, "3,5", 2.125], [None, "4,5", 3.125]]:
        mixed.append(row)
    mixed.merge_cells("A2:A4")
    book.save(path := tmp_path / "book.xlsx")
    assert_array_equal(lw.fit("y ~ x", path).coef, RIGHT)
    assert_array_equal(lw.fit("y ~ day", path).coef[1], lw.fit([0, 1.25, 4.5, 9.75], Y).coef[1])
    assert (
        lw.fit("y ~ x", path).origin
        == "book.xlsx, sheet 'Data' as a workbook, header in line 4, rows from line 6"
    )
    with pytest.raises(lw.InputError, match=r"'oops' in line 5 of .*sheet 'Other'"):
        lw.fit("y ~ x", lw.DataFile(path, sheet="other"))
    assert lw.fit("y ~ x", lw.DataFile(path, sheet=3, na="oops"), missing="drop").rows == 2
    assert lw.fit_groups("y ~ x", lw.DataFile(path, sheet=4), "g").coef.tolist() == [[-1.375, 1]]
    with pytest.raises(lw.InputError, match="no sheet 'Nope'"):
        lw.fit("y ~ x", lw.DataFile(path, sheet="Nope"))
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(lw.InputError, match="Cannot read"):
        lw.fit("y ~ x", path)


def test_published_files_as_they_come(shared):
    certified = json.loads((shared / "nist" / "certified.json").read_text())
    for name in ("Norris", "Longley", "Filip", "Wampler2"):
        formula = f"y ~ poly(x, {certified[name]['degree']})" if name != "Longley" else "y ~ ."
        assert_array_equal(
            *(lw.fit(formula, shared / "nist" / f"{name}.{end}").coef for end in ("dat", "csv"))
        )
    assert lw.fit("x2 ~ xn", shared / "olympics" / "article_table.txt").rows == 27


@settings(max_examples=200)
@given(st.randoms(use_true_random=False))
def test_a_random_table_in_a_random_layout(tmp_path_factory, random):
    pick, rows = random.choice, random.randint(4, 12)
    numbers = np.random.default_rng(random.randint(0, 999)).normal(size=(rows, 2)) * 10 ** pick([0, 2, 6])
    data = {
        "a": numbers[:, 0].round(pick([2, 5])) + 0.125,
        "y": numbers[:, 1].round(1),
        "g": [*"pq" * 6][:rows],
    }
    separator, mark = pick(",;\t| "), pick(".,")

    def written(cell):
        if isinstance(cell, str) or np.isnan(cell):
            return (
                cell if isinstance(cell, str) else pick(["NA", "?", "-", "***", *[""] * (separator != " ")])
            )
        return format(cell, spec).translate(str.maketrans(".,", ".," if mark == "." else ",."))

    data["y"][random.randrange(rows)], spec = pick([np.nan, 1.5]), pick(["", ",", ".16e"])
    names, text, pad = (
        random.sample(list(data), 3),
        io.StringIO(),
        [""] * pick([0, 0, 2]) * (separator != " "),
    )
    writer = csv.writer(text, delimiter=separator, lineterminator="\n", quoting=pick([csv.QUOTE_ALL, 0, 0]))
    text.write(pick(["", "Résultats\n", "# a comment, or two; 3\n", "Run 7, 2024-01-31\n\n", "\n\n"]))
    writer.writerow([pick([str.upper, str])(name) for name in names] + pad)
    writer.writerows([["(m)"] * 3 + pad] * pick([0, 1]))
    for row in zip(*map(data.get, names), strict=True):
        writer.writerow([*map(written, row), *pad])
        text.write(pick(["", "", "", "\n", "# note\n"]))
    path = tmp_path_factory.getbasetemp() / "random.txt"
    content = text.getvalue().replace("\n", pick(["\n", "\r\n", "\r"]))
    path.write_bytes(content.encode(pick(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))

    def coef(own):
        return lw.fit("y ~ a + g", own, missing="drop").coef

    try:
        found = coef(path)
    except lw.InputError as error:
        # Between commas, the likes of "12,695" are ambiguous unless several other cells settle them.
        doubtful = separator == mark == "," and re.search(r'"-?[1-9]\d{0,2},\d{3}"', content)
        if not (doubtful and "--decimal comma" in str(error)):
            raise
        found = coef(lw.DataFile(path, decimal="comma"))
    assert_array_equal(found, coef(data), err_msg=content)


_UNDER_CAPS = """
import resource, sys, numpy as np, leastwise as lw
lw.fit("y ~ x", "small.csv")
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (size + 2**29,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
for formula, path in [
    ("y ~ poly(x, 10**9)", "small.csv"), ("y ~ poly(x, 9**9**9**9)", "small.csv"),
    ("y ~ " + "(" * 99_000 + "x" + ")" * 99_000, "small.csv"),
    ("y ~ fourier(x, 10**5, 1):spline(x, 999)", "small.csv"),
    ("y ~ x", "line.csv"), ("y ~ .", "levels.csv"), ("y ~ C(n)", "levels.csv"), ("y ~ x", "wide.csv"),
]:
    try:
        lw.fit(formula, path)
    except lw.InputError as error:
        print(str(error).splitlines()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it sets Linux's limits")
def test_input_past_a_limit_is_refused_under_caps(tmp_path):
    (tmp_path / "small.csv").write_text("x,y\n" + ROWS)
    (tmp_path / "wide.csv").write_text("1," * 10**6)
    (tmp_path / "levels.csv").write_text(
        "g,n,y\n" + "".join(f"id{k},{k},1\n" for k in range(MOST_LEVELS + 1))
    )
    with (tmp_path / "line.csv").open("wb") as file:
        file.write(b"x,y\n1," + b"7" * 2**25)
        file.truncate(10**9)
    said = subprocess.check_output([sys.executable, "-c", _UNDER_CAPS], cwd=tmp_path, text=True).splitlines()
    causes = ["degree", "degree", "nests", "terms", "a line of over", "categories", "categories", "columns"]
    assert [cause in line for cause, line in zip(causes, said, strict=True)] == [True] * 8


@pytest.mark.parametrize("name", ["date", "Sample_Date", "startDate", "Datum"])
@pytest.mark.parametrize("cells", ["45292;45293.25;;45300.5", "45292;45293,25;n/a;45300,5"])
def test_day_numbers_of_a_spreadsheet_are_asked_about(name, cells, tmp_path):
    path, formula = tmp_path / "log.csv", f"y ~ {name}"
    path.write_text(
        f"{name};y\n" + "".join(f"{c};{y}\n" for c, y in zip(cells.split(";"), "1235", strict=True))
    )
    with pytest.raises(lw.InputError, match=r"45292 in line 2 .* a number or Excel's 2024-01-01"):
        lw.fit(formula, path, missing="drop")
    days = np.array(["2024-01-01", "2024-01-02T06", "2024-01-09T12"], "datetime64[h]")
    dated, plain = (
        lw.fit(formula, lw.DataFile(path, dates=own), missing="drop") for own in ("excel", "none")
    )
    assert (dated.coef == lw.fit(days, [1, 2, 5]).coef).all()
    assert (plain.coef == lw.fit([45292, 45293.25, 45300.5], [1, 2, 5]).coef).all()


@pytest.mark.parametrize(("name", "first"), [("salary", 45292), ("updates", 45292), ("date", 2024)])
def test_other_numbers_are_not(name, first, tmp_path):
    (tmp_path / "log.csv").write_text(f"{name},y\n{first},1\n{first + 1},3\n")
    assert lw.fit(f"y ~ {name}", tmp_path / "log.csv").coef.tolist() == [1 - 2 * first, 2]


@pytest.mark.parametrize("order", ["{0},{1},{2}", "{1},{0},{2}", "{1};{2};{0}", "{1} {0} {2}"])
def test_ditto_marks_do_not_merge_rows(order, tmp_path):
    rows = [("site", "x", "y"), *zip('aa""bbbb', range(8), range(8), strict=True)]
    (tmp_path / "log.csv").write_text("".join(order.format(*row) + "\n" for row in rows))
    with pytest.raises(lw.InputError, match=r"Lines 4 and 5 .* lone quote"):
        lw.fit("y ~ x", tmp_path / "log.csv")


@pytest.mark.parametrize(
    ("upper", "lower", "fault"),
    [('" (wet)', '"', "lone quote"), ('"', 'pipe 12"', "lone quote"), ('""""', '""""', "same as above")],
)
def test_other_marks_that_may_be_dittos(upper, lower, fault, tmp_path):
    (tmp_path / "log.csv").write_text(f"x,y,site\n1,2,a\n2,4,{upper}\n3,7,{lower}\n4,8,a\n5,9,a\n")
    with pytest.raises(lw.InputError, match=fault):
        lw.fit("y ~ .", tmp_path / "log.csv")


def test_a_remark_of_several_lines_is_one_cell(tmp_path):
    (tmp_path / "log.csv").write_text('x,y,note\n1,2,ok\n2,4,"\nSee above, below,"\n3,6,ok\n')
    assert lw.fit("y ~ x", tmp_path / "log.csv").rows == 3


@pytest.mark.parametrize(
    ("text", "dates", "fault"),
    [
        ("date,y\n45292,1\n0,2\n45294,3\n", None, "could be a number or Excel's"),
        ("date,y\n45292,1\n0,2\n45294,3\n", "excel", "0 in line 3 .* no date of Excel's"),
        ("when,y\n45292,45001\n45294,45002\n", "excel", "could each be meant"),
        ("when,y\n1,1\n2,3\n", "excel", "no column has numbers such as"),
        ("when,y\n45292,1\n45294,3\n", "excel", ""),
        ("date,y\n9000,1\n9002,3\n", "excel", ""),
    ],
)
def test_day_numbers_are_never_left_as_numbers_unasked(text, dates, fault, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    data = lw.DataFile(tmp_path / "log.csv", dates=dates)
    if fault:
        with pytest.raises(lw.InputError, match=fault):
            lw.fit("y ~ .", data)
    else:
        assert lw.fit("y ~ .", data).coef.tolist() == [1 - (int(text.split()[1][:-2]) - 25569), 1]
