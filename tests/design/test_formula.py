import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import leastwise as lw

RANDOM = np.random.default_rng(0)
a, b, c, y = RANDOM.uniform(1, 2, (4, 48))
DATA = {"a": a, "y": y, "b": b, "c": c}
MORE = DATA | {
    "g": np.tile(["q", "p", "r"], 16),
    "h": np.repeat(["u", "v"], 24),
    "n": np.tile([10, 2], 24),
    "x 1": c,
}


@pytest.mark.parametrize(
    ("right_side", "names"),
    [
        (".", "intercept a b c"),
        (". - b", "intercept a c"),
        ("c + a + c", "intercept c a"),
        ("a - 1", "a"),
        ("-1 + a", "a"),
        ("0 + a", "a"),
        ("a - 1 + 1", "intercept a"),
        ("a:b + c", "intercept c a:b"),
        ("a*b", "intercept a b a:b"),
        ("a*b - b:a", "intercept a b"),
        ("a*b*c", "intercept a b c a:b a:c b:c a:b:c"),
        ("(a + b):c", "intercept a:c b:c"),
        ("(a + b + c)^2", "intercept a b c a:b a:c b:c"),
        (".^2 - (a + b)", "intercept c a:b a:c b:c"),
        ("a + b^2", "intercept a b^2"),
        ("a + b**2", "intercept a b^2"),
        ("poly(a, 3)", "intercept a a^2 a^3"),
        ("a + poly(a, degree=2)", "intercept a a^2"),
        ("poly(a, b, 2)", "intercept a b a^2 a:b b^2"),
        ("poly(log(a), 2)", "intercept log(a) log(a)^2"),
        ("fourier(a, 1, period=4*pi)", "intercept sin1(a) cos1(a)"),
        ("spline(a, [1.5])", "intercept spline1(a) spline2(a) spline3(a) spline4(a)"),
        ("gaussian(a, c(1, 2), 0.5)", "intercept gauss1(a) gauss2(a)"),
    ],
)
def test_terms(right_side, names):
    assert lw.fit(f"y ~ {right_side}", DATA).names == names.split()


@pytest.mark.parametrize(
    ("right_side", "names"),
    [
        ("g", "intercept g[q] g[r]"),
        ("g + h - 1", "g[p] g[q] g[r] h[v]"),
        ("g*h", "intercept g[q] g[r] h[v] g[q]:h[v] g[r]:h[v]"),
        ("g:h - 1", "g[p]:h[u] g[q]:h[u] g[r]:h[u] g[p]:h[v] g[q]:h[v] g[r]:h[v]"),
        ("a:h", "intercept a:h[u] a:h[v]"),
        ("a*h", "intercept a h[v] a:h[v]"),
        ("h + h:g", "intercept h[v] h[u]:g[q] h[v]:g[q] h[u]:g[r] h[v]:g[r]"),
        ("C(n)", "intercept n[10]"),
    ],
)
def test_categories_are_coded_as_in_r(right_side, names):
    assert lw.fit(f"y ~ {right_side}", MORE).names == names.split()


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize(
    ("right_side", "columns"),
    [
        ("I(a + b^2) + I(-a^2) + I(2^-b)", [a + b**2, -(a**2), 2**-b]),
        ("I(a - b - c) + I(a/b/c) + I(a^b^c)", [a - b - c, a / b / c, a**b**c]),
        ("a^0.5 + max(a, b) + I(c > 1.5) + `x 1`", [a**0.5, np.maximum(a, b), c > 1.5, c]),
        ("a*b + a:h", [a, b, a * b, a * (MORE["h"] == "v")]),
        ("fourier(a, 1, 3):b", [np.sin(2 * np.pi * a / 3) * b, np.cos(2 * np.pi * a / 3) * b]),
    ],
)
def test_values(right_side, columns):
    assert_allclose(
        lw.fit(f"y ~ {right_side}", MORE).coef, lw.fit(np.column_stack(columns), y).coef, rtol=1e-10
    )


def test_a_transformed_target_stays_on_its_scale():
    fit = lw.fit("log(y) ~ .", DATA)
    assert (fit.targets, fit.inputs) == (["log(y)"], ["a", "b", "c"])
    assert fit.equation.startswith("log(y) = ")
    assert_allclose(fit.predict(DATA), lw.fit(np.c_[a, b, c], np.log(y)).predict(np.c_[a, b, c]), rtol=1e-14)


def test_several_targets():
    assert_allclose(lw.fit("cbind(y, c) ~ .", DATA).coef, lw.fit(np.c_[a, b], np.c_[y, c]).coef, rtol=1e-15)


def test_the_weights_are_no_term():
    assert_allclose(
        lw.fit("y ~ .", DATA, weights="c").coef, lw.fit(np.c_[a, b], y, weights=c).coef, rtol=1e-15
    )


def test_only_the_columns_in_use_can_drop_a_row():
    assert lw.fit("y ~ a", DATA | {"b": b * np.nan}, missing="drop").rows == 48


def test_thousands_of_terms():
    data = {f"x{k}": column for k, column in enumerate(RANDOM.normal(size=(2000, 3)))} | {"y": [1, 2, 4]}
    with pytest.warns(lw.RankWarning):
        assert len(lw.fit("y ~ " + " + ".join(list(data)[:-1]), data).equation.split("*")) == 2001


@pytest.mark.parametrize(
    ("formula", "message", "place"),
    [
        ("y a", "Expected '~'", "a"),
        ("y ~ a +", "ends too soon", ""),
        ("y ~ a b", "Expected an operator", "b"),
        ("y ~ log(a", r"Expected ',' or '\)'", ""),
        ("y ~ a + $b", r"Unexpected '\$'", "$b"),
        ("y ~ a + X1", "no column 'X1'. Did you mean 'x 1'?", "X1"),
        ("y ~ poly(aa, 2)", "no column 'aa'. Did you mean 'a'?", "aa, 2)"),
        ("y ~ sqr(a)", "no function 'sqr'. Did you mean sqrt?", "sqr(a)"),
        ("y ~ I(a - mean(a, b))", r"Write this as mean\(x\)", "mean(a, b))"),
        ("y ~ __import__(a)", "no function '__import__'", "__import__(a)"),
        ("y ~ a.__class__", "no column", "a.__class__"),
        ("y ~ a + 2", "only numbers that are terms", "2"),
        ("y ~ a/2", r"write I\(a/b\)", "/2"),
        ("y ~ exp(a, b)", "exp takes one argument", "exp(a, b)"),
        ("y ~ poly(a)", r"poly\(column, degree\)", "poly(a)"),
        ("y ~ fourier(a, 2)", r"fourier\(column, harmonics, period\)", "fourier(a, 2)"),
        ("y ~ poly(a, 9**9**9**9)", "whole number from 0 to 100", "poly(a, 9**9**9**9)"),
        ("y ~ log(poly(a, 2))", "cannot be part of arithmetic", "poly(a, 2))"),
        ("y ~ I(0 < a < 1)", "cannot be chained", "< 1)"),
        ("y ~ a + y", "explain itself", "y ~ a + y"),
        ("y ~ poly(a, 2, simple=TRUE)", r"poly\(column, degree\)", "poly(a, 2, simple=TRUE)"),
        ("3 ~ a", "must name a column", "3 ~ a"),
    ],
)
def test_errors_point_at_the_place(formula, message, place):
    with pytest.raises(lw.InputError, match=message) as error:
        lw.fit(formula, MORE)
    shown, pointer = str(error.value).split("\n")[-2:]
    assert shown[pointer.index("^") :] == place


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ log(a - 5)", r"log\(a - 5\) is undefined in row 0, where a = 1\."),
        ("log(y - y) ~ a", r"log\(y - y\) is infinite in row 0"),
        ("y ~ log(g)", "'g' holds text"),
        ("y ~ poly(g, 2)", "'g' holds text"),
        ("g ~ a", "'g' holds categories"),
        ("y ~ " + "(" * 100_000 + "a", "nests more than"),
        ("y ~ I(" + "a*" * 5000 + "a)", "nests more than"),
        ("y ~ a" + " " * 300_000, "characters long"),
    ],
    ids=range(8),
)
def test_other_errors(formula, message):
    with pytest.raises(lw.InputError, match=message):
        lw.fit(formula, MORE, missing="drop")


PIECES = [
    *"abgn.012+-*/:^(),=[]<`",
    "**",
    " ",
    "I(",
    "C(",
    "log(",
    "poly(",
    "spline(",
    "fourier(",
    "gaussian(",
    "pi",
    "1e999",
    *[
        "|",
        "&",
        "!",
        "%%",
        "%in%",
        "'p'",
        "ns(",
        "bs(",
        "cut(",
        "scale(",
        "mean(",
        "offset(",
        "ifelse(",
        "interaction(",
        "relevel(",
        "c(",
        "quantile(",
        "TRUE",
    ],
]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join))
def test_any_text_fits_or_is_refused(right_side):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lw.RankWarning)
        try:
            fit = lw.fit(f"y ~ {right_side}", MORE)
        except lw.InputError:
            return
    assert np.isfinite(fit.coef).all()


@pytest.mark.parametrize("term", ["(a - 1)^2", "(a + 1)^2", "(a - b)^2", "(a:b)^2"])
def test_the_power_of_a_sum_is_not_taken_for_its_terms(term):
    with pytest.raises(lw.InputError, match=r"write I\("):
        lw.fit(f"y ~ {term}", {"a": [1, 2, 4, 7], "b": [3, 1, 2, 2], "y": [1, 0, 2, 5]})


@pytest.mark.parametrize("date", ["2024-03-06", "'2024-03-06'", '"2024-03-06T01:00+01:00"', "20240306"])
@pytest.mark.parametrize("days", [["2024-03-04", "2024-03-06", "2024-03-09"], [20240304, 20240306, 20240309]])
def test_a_date_in_a_formula_is_a_date(days, date):
    data = {"day": days, "y": [-2, 0, 3]}
    assert lw.fit(f"y ~ I(day - {date})", data).coef.tolist() == [0, 1]
    assert lw.fit(f"y ~ I({date} - day)", data).coef.tolist() == [0, -1]
    assert lw.fit(f"y ~ I(day >= {date})", data).coef.tolist() == [-2, 3.5]


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("I(day - 2024-02-30)", "is no date"),
        ("I(day - 2024-2-3)", "is no date"),
        ("floor(day/10000)", "not their year"),
    ],
)
def test_misuses_of_dates_in_a_formula(term, message):
    with pytest.raises(lw.InputError, match=message):
        lw.fit(f"y ~ {term}", {"day": [20240304, 20250306, 20260309], "y": [1, 2, 4]})
