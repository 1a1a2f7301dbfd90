"""A file gives the same fit as its numbers do, or an error that names the line."""

import numpy as np
import pytest

import leastwise as lw

RIGHT = lw.fit([1, 2.5, 4, -7], [0.1, 2, 3, 1e-3]).coef
CLEAN = "x,y\n1,0.1\n2.5,2\n4,3\n-7,1e-3\n"


@pytest.fixture(params=["in memory", "streamed"])
def fit_text(tmp_path, request):
    if request.param == "streamed":
        request.getfixturevalue("streamed")(chunk_bytes=9)

    def fit(text, formula="y ~ x", **options):
        path = tmp_path / "data.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return lw.fit(formula, str(path), **options)

    return fit


SPELLINGS = {
    "clean": CLEAN,
    "spaces": CLEAN.replace(",", " "),
    "aligned": "  x    y\n  1   0.1 \n2.5 \t 2\n  4     3\n -7  1e-3",
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "padded": CLEAN.replace(",", " , "),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "quoted": '"x","y"\n"1","0.1"\n"2.5",2\n4,3\n-7,1e-3\n',
    "comments": "#data.csv\n\n" + CLEAN.replace("4,3\n", "# checked, twice\n,\n4,3\n\n"),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "row numbers": ",x,y\n0,1,0.1\n1,2.5,2\n2,4,3\n3,-7,1e-3\n",
    "a column headed #": "#,x,y\n1,1,0.1\n2,2.5,2\n3,4,3\n4,-7,1e-3\n",
    "semicolons in text": "x,note,y\n1,a;b,0.1\n2.5,c;d,2\n4,e;f,3\n-7,g;h,1e-3\n",
    "bad cells in an unused column": 'x,note,y\n1,3,0.1\n2.5,"so, so",2\n4,,3\n-7,#4,1e-3\n',
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_spellings_of_one_table(fit_text, text):
    assert (fit_text(text).coef == RIGHT).all()


@pytest.mark.parametrize("separator", [",", " "])
def test_columns_without_a_header_are_numbered(fit_text, separator):
    assert (fit_text(CLEAN[4:].replace(",", separator), "c2 ~ c1").coef == RIGHT).all()
    labelled = "a,NA,1\nb,1,2\na,2,2\nb,3,5\na,7,1\n".replace(",", separator)
    assert fit_text(labelled, "c3 ~ c1 + c2", missing="drop").rows_dropped == 1


def test_numbers_are_correctly_rounded(fit_text):
    x, y = np.random.default_rng(0).normal(size=(2, 300)) + 1e9
    text = "x,y\n" + "\n".join(f"{a!r},{b!r}" for a, b in zip(x.tolist(), y.tolist(), strict=True))
    assert (fit_text(text).coef == lw.fit(x, y).coef).all()


@pytest.mark.parametrize("mark", ["", "NA", "n/a", "NaN", "null", "#N/A", "?", "-"])
def test_missing_marks(fit_text, mark):
    text = CLEAN.replace("4,3", f"{mark},5\n4,3")
    assert (fit_text(text, missing="drop").coef == RIGHT).all()
    with pytest.raises(lw.InputError, match=r"'x' has a missing value .* line 4 of .*data\.csv"):
        fit_text(text)


def test_text_and_dates(fit_text):
    fit = fit_text(
        "day,site,y\n2024-01-01,NA,1\n2024-01-02,EU,3\n2024-01-03 12:00,NA,6\n2024-01-05,EU,9\n", "y ~ ."
    )
    assert fit.names == ["intercept", "day", "site[NA]"]
    assert fit.coef[1:].tolist() == [2, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no rows"),
        ("x,y\n", "a header but no rows"),
        (CLEAN.replace("2.5", "2.5x"), "Column 'x' has '2.5x' in line 3"),
        (CLEAN.replace("y\n", "y\noops,2\n"), "Column 'x' has 'oops' in line 2"),
        ('x,y\n"1,234",2\n"2,500",3\n', "'1,234' in line 2 .* 1234 or 1.234. Pass --decimal"),
        ("x,y\n01/02/2024,1\n02/02/2024,2\n", "Column 'x' has '01/02/2024' in line 2"),
        ("x,y\n2024-01-01,1\n2024-13-01,2\n", "Column 'x' has '2024-13-01' in line 3"),
        ("x,y\n1 kg,1\n2 kg,2\n4 kg,2\n", "Column 'x' has '1 kg' in line 2"),
        ("x,y\n1,5,2,5\n2,5,3,5\n", "4 fields in line 2 .* but 2 in line 1"),
        (CLEAN + "5,6\n" * 99 + "1,2,3\n", "3 fields in line 105"),
        (CLEAN + "5,6\n" * 99 + "1\n", "1 field in line 105"),
        (CLEAN + "5,6\n" * 99 + '1,"2\n', "line 105"),
        ("x,y\nNorth,1\nSouth,2\nnorth,2\n", "'north' in line 4 .* and also 'North'"),
        ("x,y\n,1\n,2\n", "every row lacks a value for 'x'"),
        ('x,note,y\n1,"two\nlines",2\n2x,,3\n', "'2x' in line 4"),
        ("x,y\n2024-01-01T00:00Z,1\n2024-01-02,2\n", "in line 3 .* time zone|time zone .* in line 3"),
        ("x,x,y\n1,2,3\n", "Two columns are called 'x'"),
        ("x\ty\n1.5\t2\t0.1\n2\t4\t0.3\n", "3 fields in line 2"),
        ("x,y\n1,2\n2,4\nx,y,z\n4,12,1\n5,15,2\n6,18,3\n", "rows from line 2, and others from line 5"),
        ("s,x,y\na,1,2\nb,2,3\nc,3,5\nMean,2,3.3\nSD,1,1.5\n", "Line 5 .* 'Mean'"),
        ("x,y\nA,ND\nA,4\nB,6\nB,7\n", "'ND' in line 2"),
        ("x,y\n24-01-15,1\n24-01-16,2\n", "24 January 2015 or 15 January 2024"),
        ("x\ty\n1\t950\n2\t1.050\n3\t1.150\n", "--decimal"),
        ('x,y,z\n1,1.050,"1,2"\n2,2.125,"3,4"\n3,3.125,"2,5"\n', "--decimal"),
        ("x|y\r7|\f\r2|9999999999999999999999999\r5|8\r6|1e999", "infinite in line 5"),
        (CLEAN.replace("4,3", "inf,3"), "'x' is infinite in line 4"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\1", "line"),
    ],
    ids=lambda value: "",
)
def test_what_cannot_be_read_is_named(fit_text, text, message):
    with pytest.raises(lw.InputError, match=message):
        fit_text(text, missing="drop")


def test_text_that_looks_like_numbers_can_be_declared_categories(fit_text):
    assert fit_text("x,y\n1,1\n2+,2\n1,3\n", "y ~ C(x)").names == ["intercept", "x[2+]"]


def test_saved_row_numbers_are_no_input(fit_text):
    assert fit_text(SPELLINGS["row numbers"], "y ~ .").inputs == ["x"]


@pytest.mark.parametrize("mark", ["", "NA"])
def test_nanosecond_stamps_beside_a_missing_value(fit_text, mark):
    stamp = 1_750_000_000_000_000_000
    assert fit_text(f"x,y\n{stamp},0\n{mark},9\n{stamp + 1},2\n{stamp + 3},6\n", missing="drop").coef[1] == 2


def test_a_mistyped_first_row_is_no_header(fit_text):
    with pytest.raises(lw.InputError, match="'1x' in line 1"):
        fit_text("1x,2\n2,3\n3,5\n", "c2 ~ c1")


def test_a_file_that_is_not_there(tmp_path):
    with pytest.raises(lw.InputError, match=r"absent\.csv: No such file"):
        lw.fit("y ~ x", tmp_path / "absent.csv")


@pytest.mark.parametrize("note", ['"a\n# b"', '"a\n\nb\nc"'])
def test_a_quoted_field_can_hold_what_looks_like_a_comment(fit_text, note):
    text = "x,y,note\n" + "".join(f"{row},{note}\n" for row in CLEAN.split()[1:])
    assert (fit_text(text).coef == RIGHT).all()


def test_stray_quotes_swallow_no_rows(fit_text):
    with pytest.raises(lw.InputError, match="line 2"):
        fit_text('x\ty\tnote\n1\t2\t"Great\n2\t4\tk\n3\t5\ta 5" pipe\n4\t9\tk\n5\t9\tk\n')


@pytest.mark.parametrize("labels", [("01", "1"), ("1.1", "1.10"), (10**20, 10**20 + 1), (2, 10)])
def test_labels_that_differ_stay_apart(fit_text, tmp_path, labels):
    fit = fit_text("g,y\n{0},1\n{0},3\n{1},7\n{1},9\n".format(*labels), "y ~ C(g)")
    assert (fit.names[1], fit.coef.tolist()) == (f"g[{labels[1]}]", [2, 6])
    assert fit.predict(tmp_path / "data.csv").tolist() == [2, 2, 8, 8]
    assert lw.fit_groups("y ~ 1", tmp_path / "data.csv", "g").coef.tolist() == [[2], [8]]


def test_labels_that_a_file_gives_as_numbers_are_recognised(tmp_path):
    (tmp_path / "new.csv").write_text("g\n02\n01\n")
    fit = lw.fit({"g": ["01", "02", "A1"]}, [1, 2, 4])
    assert fit.predict(tmp_path / "new.csv").tolist() == [2, 1]


@pytest.mark.parametrize("form", ["1000000000000000000{}", "2024-01-01 00:00:00.00000000{}"])
def test_no_digit_of_a_long_cell_is_lost(fit_text, form):
    text = "x,y\n" + "".join(f"{form.format(k)},{2 * k}\n" for k in (1, 2, 4))
    assert fit_text(text).coef[1] == (2 * 86_400e9 if "-" in form else 2)


def test_true_and_false_are_numbers(fit_text):
    assert fit_text("x,y\nTRUE,3\nNA,9\nfalse,1\n", missing="drop").coef.tolist() == [1, 2]


@pytest.mark.parametrize("header", ["name,2020,2021", ",0,1"])
def test_numbers_that_name_columns(fit_text, header):
    formula = "`{2}` ~ `{1}`".format(*header.split(","))
    assert fit_text(f"{header}\na,1,2\nb,2,4\nc,3,6\n", formula).rows == 3
