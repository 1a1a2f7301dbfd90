"""What users of R and patsy type, beside columns that are worked out by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import leastwise as lw

RANDOM = np.random.default_rng(1)
x, z, noise = RANDOM.uniform(1, 9, 60), RANDOM.normal(size=60), RANDOM.normal(size=60)
g, h, n = np.tile(["q", "p", "r"], 20), np.repeat(["u", "v"], [26, 34]), RANDOM.integers(-6, 9, 60)
y = x + z * z + (g == "p") + noise
DATA = pd.DataFrame({"x": x, "z": z, "g": g, "h": h, "n": n, "y": y, "a b": z})
P, Q, R, U, V = (g == "p") * 1, (g == "q") * 1, (g == "r") * 1, (h == "u") * 1, (h == "v") * 1


def b_splines(knots, degree):
    padded = np.pad([x.min(), *knots, x.max()], degree, mode="edge")
    return list(BSpline.design_matrix(x, padded, degree).toarray().T[1:])


COLUMNS = {
    "np.log(x) + np.power(x, 2) + np.maximum(z, 0)": [np.log(x), x**2, z.clip(0)],
    'Q("a b") + pmin(x, 5) + pmax(x, z, 3)': [z, x.clip(max=5), x.clip(3)],
    "log(x, 2) + log(x + 1, base=3)": [np.log2(x), np.log(x + 1) / np.log(3)],
    "round(n/2) + round(z, 1) + ceiling(x) + trunc(z) + sign(z)": [
        np.round(n / 2),
        z.round(1),
        np.ceil(x),
        np.trunc(z),
        np.sign(z),
    ],
    "I(n %% 4) + I(n %/% 4) + I(-n % 3)": [n % 4, n // 4, -n % 3],
    "I(x > 3 & z < 0) + I(x > 7 | z > 0 & n > 0) + I(!n > 2)": [
        (x > 3) & (z < 0),
        (x > 7) | ((z > 0) & (n > 0)),
        n <= 2,
    ],
    "ifelse(z > 0, log(z), -1) + np.where(n, x, 0)": [np.where(z > 0, np.log(abs(z)), -1), x * (n != 0)],
    """I(g == "p") + I('u' != h):x + I(n == "3")""": [P, n == 3, V * x],
    'I(g %in% c("p", "r")) + I(n %in% 2:4)': [P + R, (n >= 2) & (n <= 4)],
    "scale(x) + center(z):x": [(x - x.mean()) / x.std(ddof=1), (z - z.mean()) * x],
    "scale(x, scale=FALSE) + scale(z, 1, 2) + standardize(n)": [
        x - x.mean(),
        (z - 1) / 2,
        (n - n.mean()) / n.std(),
    ],
    "I((x - mean(x))^2) + I(z/np.var(z)) + I(n/max(n))": [(x - x.mean()) ** 2, z / z.var(), n / n.max()],
    "I(x > median(x)) + I(z > quantile(z, 0.31, na.rm=TRUE))": [x > np.median(x), z > np.quantile(z, 0.31)],
    "poly(x, 2, raw=TRUE)": [x, x**2],
    "bs(x, df=5)": b_splines(np.quantile(x, [1 / 3, 2 / 3]), 3),
    "bs(x, knots=seq(3, 7, by=2), degree=2)": b_splines([3, 5, 7], 2),
    "bs(x, knots=c(4), degree=1)": b_splines([4], 1),
    "cut(x, c(0, 3, 6, Inf))": [(x > 3) & (x <= 6), x > 6],
    "cut(n, c(-6, 0, 8), right=FALSE, include.lowest=TRUE)": [n >= 0],
    "cut(x, 2)": [x > (x.min() + x.max()) / 2],
    'ifelse(x > 6, "high", ifelse(x > 3, "mid", "low"))': [x <= 3, (x > 3) & (x <= 6)],
    "factor(x > 5) + as.factor(n %% 3)": [x > 5, n % 3 == 1, n % 3 == 2],
    'factor(n > 0, labels=c("no", "yes"))': [n > 0],
    'C(g, base="r")': [P, Q],
    'C(g, Treatment("q"))': [P, R],
    "C(g, Treatment(reference=1))": [P, R],
    'relevel(factor(g), ref="r")': [P, Q],
    "relevel(g, 2)": [P, R],
    'factor(g, levels=c("r", "q", "p"))': [Q, P],
    "C(g, Sum)*z": [P - R, Q - R, z, (P - R) * z, (Q - R) * z],
    "C(g, contr.helmert)": [Q - P, 2 * R - P - Q],
    "ordered(g)": [(R - P) / 2**0.5, (P - 2 * Q + R) / 6**0.5],
    "interaction(h, g)": [V * P, U * Q, V * Q, U * R, V * R],
    "h/x": [V, U * x, V * x],
    "h + g %in% h": [V, Q * U, R * U, Q * V, R * V],
    "x + h:g": [x, V * P, U * Q, V * Q, U * R, V * R],
}


@pytest.mark.parametrize("terms", COLUMNS)
def test_columns_and_their_replay(terms, tmp_path):
    fit, right = lw.fit(f"y ~ {terms}", DATA), lw.fit(columns := np.column_stack(COLUMNS[terms]) * 1.0, y)
    assert_allclose([fit.coef, fit.stderr], [right.coef, right.stderr], rtol=1e-9)
    fit.save(tmp_path / "fit.json")
    loaded, scope = lw.load(tmp_path / "fit.json"), {}
    assert (loaded.names, loaded.anova().terms) == (fit.names, fit.anova().terms)
    assert_allclose(loaded.predict(DATA[:3]), right.predict(columns[:3]), rtol=1e-10)
    exec(loaded.export("python"), scope)
    assert_allclose([scope["predict"](*row) for row in DATA[fit.inputs].to_numpy(object)], fit.predict(DATA))
    assert all(fit.export(to) for to in ("c", "sql", "excel", "latex"))


@pytest.mark.usefixtures("any_size")
def test_a_file_gives_the_same(tmp_path):
    DATA.to_csv(tmp_path / "data.csv", index=False)
    formula = 'scale(y) ~ ns(x, 3) + I(g == "p"):z + cut(z, 2)*h + offset(n/sd(n))'
    assert_allclose(lw.fit(formula, tmp_path / "data.csv").coef, lw.fit(formula, DATA).coef, rtol=1e-11)


def test_a_decimal_half_is_rounded_as_in_r_or_as_in_numpy():
    halves = {"x": [0.15, 0.25, 0.35, 3.15, -0.15]}
    for call, rounded in {"round": [0.1, 0.2, 0.3, 3.1, -0.1], "np.round": np.round(halves["x"], 1)}.items():
        assert lw.fit(f"y ~ {call}(x, 1)", halves | {"y": rounded}).residual_sd == 0


def test_names_are_as_typed():
    fit = lw.fit("y ~ scale(x) + I(z - mean(z)) + I(n %% 2):h + cut(x, c(0, 2.5, 1000)) + C(g, Sum)", DATA)
    assert fit.names[1:] == [
        "scale(x)",
        "z - mean(z)",
        "cut(x, c(0, 2.5, 1000))[(2.5,1000]]",
        "g[S.p]",
        "g[S.q]",
        "(n %% 2):h[u]",
        "(n %% 2):h[v]",
    ]


def test_a_natural_spline_is_straight_beyond_its_ends():
    knots = np.quantile(x, [0, 0.25, 0.5, 0.75, 1])
    cubes = [((x - k).clip(0) ** 3) / (knots[-1] - k) for k in knots[:-1]]
    right = lw.fit(np.column_stack([x, *(one - cubes[-1] for one in cubes[:-1])]), y)
    fit = lw.fit("y ~ ns(x, 4)", DATA)
    assert_allclose([fit.residual_sd, fit.rank], [right.residual_sd, right.rank], rtol=1e-11)
    assert_allclose(fit.derivative([x.min(), x.max(), 20], order=2).value, 0, atol=1e-12)
    assert_allclose(fit.derivative(4.0).value, np.diff(fit.predict([4 - 1e-5, 4 + 1e-5])) / 2e-5, rtol=1e-7)


def test_summaries_count_rows_by_their_counts_and_keep_incomplete_ones():
    counts, formula = RANDOM.integers(1, 4, 60), "y ~ scale(x) + ns(z, 3)"
    assert_allclose(
        lw.fit(formula, DATA, counts=counts).coef, lw.fit(formula, DATA.loc[DATA.index.repeat(counts)]).coef
    )
    gapped = lw.fit("y ~ center(x)", DATA.assign(y=np.where(x > 8, np.nan, y)), missing="drop")
    assert_allclose(gapped.coef[0], gapped.predict({"x": [x.mean()]})[0])


@pytest.mark.parametrize(
    "choice", [{}, {"penalty": lw.Ridge(0.3)}, {"penalty": lw.Lasso(0.1)}, {"loss": lw.Huber()}]
)
def test_an_offset_is_a_term_whose_coefficient_is_1(choice):
    formula, moved = "y ~ z + g + offset(x^2/10)", "I(y - x^2/10) ~ z + g"
    fit, right = lw.fit(formula, DATA, **choice), lw.fit(moved, DATA, **choice)
    assert_allclose([fit.coef, fit.stderr], [right.coef, right.stderr], rtol=1e-9)
    assert_allclose(fit.predict(DATA), right.predict(DATA) + x**2 / 10, rtol=1e-9)
    assert_allclose(fit.diagnose(DATA).residuals, y - fit.predict(DATA), atol=1e-12)
    assert_allclose(fit.derivative(DATA, of="x").value, x / 5)
    losses = (lw.cross_validate(one, DATA, cv=lw.KFold(4), **choice).loss for one in (formula, moved))
    assert_allclose(*losses, rtol=1e-8)


def test_offsets_in_other_questions():
    fit = lw.fit("y ~ x + offset(-x^2)", DATA)
    assert_allclose(fit.maximum().value, fit.coef[1] / 2)
    assert_allclose(fit.integral(0, 3).value, fit.coef @ [3, 4.5] - 9)
    free, fixed = "y ~ x + z", "y ~ z + offset(x)"
    assert_allclose(
        lw.f_test(lw.fit(free, DATA), lw.fit(fixed, DATA))[:2], lw.fit(free, DATA).test("x = 1")[:2]
    )
    each = [lw.cross_validate(one, DATA).loss for one in (free, fixed, "y ~ z")]
    assert_allclose(lw.select([free, fixed, "y ~ z"], DATA).loss, each)


@pytest.mark.parametrize(
    "terms", ["g:h", "g:h:C(n > 0)", "g + g:h:C(n > 0)", "g:h + h:C(n > 0)", "x + x:g:h", "g/h/x"]
)
def test_no_crossing_of_categories_is_redundant(terms):
    fit = lw.fit(f"y ~ z + {terms}", DATA)
    assert fit.rank == len(fit.names)
    assert np.isfinite(fit.stderr).all()


def test_empty_cells_are_left_out_of_a_table_and_refused_in_new_rows():
    some = DATA[(g != "p") | (h != "u")]
    fit = lw.fit("y ~ g:h", some)
    assert_allclose(fit.predict(some), some.groupby(["g", "h"]).y.transform("mean"))
    assert len(fit.names) == 5
    with pytest.raises(lw.InputError, match="never saw"):
        fit.predict({"g": ["p"], "h": ["u"]})
    assert np.isnan(fit.predict(DATA, missing="nan")).sum() == 60 - len(some)
    nested = lw.fit("y ~ h/town", DATA.assign(town=np.char.add(g, h)))
    assert nested.names[1:] == ["h[v]", "h[u]:town[qu]", "h[v]:town[qv]", "h[u]:town[ru]", "h[v]:town[rv]"]


def test_a_category_of_one_level_adds_nothing():
    some = DATA[h == "u"]
    fit = lw.fit("y ~ x*h", some)
    assert_allclose(fit.stderr, lw.fit("y ~ x", some).stderr)
    assert "h has only one level" in str(fit)
    with pytest.raises(lw.InputError, match="never saw"):
        fit.predict(DATA)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("x + (1 | g)", "Random effects"),
        ("x + (x || g)", "Random effects"),
        ("x + Error(g)", "Random effects"),
        ("z + [x ~ n]", "Instrumental"),
        ("I(x < Inf)", "infinite or undefined"),
        ("scale(0*x)", "undefined"),
        ("g:relevel(g, 2)", "with itself"),
        ("1/x", r"write I\(a/b\)"),
        ('I(g == "P")', "'g' is never 'P'. Its levels are"),
        ('C(g, base="s")', "no level 's'"),
        ('factor(g, levels=c("p", "q"))', "lacks 'r'"),
        ("C(g, Diff)", "The contrasts are"),
        ("cut(x, c(2, 5, 9))", r"has no level for row \d+, where x = 1\..*Widen the breaks"),
        ('cut(x, 3, labels=c("a", "b"))', "one for each interval"),
        ("ns(n > 0, 4)", "must differ"),
        ("bs(x, degree=4)", "from 1 to 3"),
        ('ifelse(x > 3, "a", 0)', "text in every branch"),
        ("scale(g)", "'g' holds text"),
        ("x:offset(z)", "makes terms"),
        ("round(" * 12 + "x" + ")" * 12, "too many functions"),
        ("spline(x, 1:1e9)", "at most 10,000"),
    ],
)
def test_refusals(terms, message):
    with pytest.raises(lw.InputError, match=message):
        lw.fit(f"y ~ {terms}", DATA)


def test_a_rule_for_weights_cannot_look_at_all_the_rows():
    with pytest.raises(lw.InputError, match="looks at all the rows"):
        lw.fit("y ~ x", DATA, weights="x/mean(x)")
