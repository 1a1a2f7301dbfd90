"""Tests on terms, marginal means and comparisons, beside refits and the textbook's matrices."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import leastwise as lw
from leastwise._inference.means import range_quantile, range_tail

RANDOM = np.random.default_rng(2)
DATA = pd.DataFrame(
    {
        "x": RANDOM.uniform(1, 5, 150),
        "z": RANDOM.normal(size=150),
        "g": RANDOM.choice(["a", "b", "c"], 150, p=[0.5, 0.3, 0.2]),
        "h": RANDOM.choice(["u", "v"], 150),
        "w": RANDOM.uniform(1, 9, 150),
        "firm": RANDOM.integers(0, 25, 150),
        "year": RANDOM.integers(0, 15, 150),
    }
).eval("z = z + x")
DATA["y"] = DATA.x + (DATA.g == "b") * DATA.z + DATA.firm % 3 + RANDOM.normal(size=150)
DATA["y2"] = DATA.z + RANDOM.normal(size=150)
ERRORS = [None, lw.HC3(), lw.Clustered("firm"), lw.Clustered(["firm", "year"])]


def rss(terms, data=DATA, **options):
    fit = lw.fit(f"y ~ {terms}", data, **options)
    return np.array([fit.residual_sd**2 * fit.residual_df, fit.residual_df])


def wald(fit, rows, values=0):
    rows = np.atleast_2d(rows)
    return (gaps := rows @ fit.coef - values) @ np.linalg.solve(rows @ fit.cov @ rows.T, gaps) / len(rows)


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"sigma": "w"}])
def test_sums_of_squares_are_those_of_refitting(options):
    fit = lw.fit("y ~ poly(x, 2) + g*z", DATA, **options)
    steps = ["1", "poly(x, 2)", "poly(x, 2) + g", "poly(x, 2) + g + z", "poly(x, 2) + g*z"]
    without = ["g*z", "poly(x, 2) + z", "poly(x, 2) + g", steps[3]]
    for kind, pairs in {
        1: itertools.pairwise(steps),
        2: zip(without, [steps[4], *steps[3:4] * 2, steps[4]], strict=True),
    }.items():
        table, right = (
            fit.anova(kind),
            np.transpose([rss(a, **options) - rss(b, **options) for a, b in pairs]),
        )
        assert table.terms == ["poly(x, 2)", "g", "z", "g:z"]
        assert_allclose([table.sum_squares, table.df], right, rtol=1e-10)
        variance, df = (1, 1e15) if "sigma" in options else (fit.residual_sd**2, fit.residual_df)
        assert_allclose(table.statistic, right[0] / right[1] / variance, rtol=1e-10)
        assert_allclose(table.p_values, stats.f.sf(table.statistic, table.df, df), rtol=1e-6)


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
def test_empty_cells_cost_degrees_of_freedom():
    data = DATA.assign(k=DATA.firm % 6).query("k < 3 or g == 'b'")
    table = lw.fit("y ~ g*C(k)", data).anova()
    pairs = ("C(k)", "g + C(k)"), ("g", "g + C(k)"), ("g + C(k)", "g*C(k)")
    assert_allclose(
        [table.sum_squares, table.df], np.transpose([rss(a, data) - rss(b, data) for a, b in pairs])
    )
    copied = lw.fit("y ~ x + z + I(2*x)", DATA)
    assert (copied.anova().df.tolist(), copied.anova(1).df.tolist()) == ([0, 1, 0], [1, 1, 0])
    assert copied.vif["x"] == np.inf
    assert_allclose(copied.vif["z"], lw.fit("y ~ x + z", DATA).vif["z"])
    assert_allclose(copied.test("x + 2*`2*x` = 0")[:2], lw.fit("y ~ x + z", DATA).test("x")[:2])
    with pytest.raises(lw.InputError, match="do not determine"):
        copied.test("x = 0")


def test_powers_of_years_lose_no_digits():
    data = DATA.assign(t=np.round(DATA.x * 8) + 20_000, s=np.round(DATA.x * 8) - 24)
    far, near = (lw.fit(f"y ~ {t} + {t}^2 + {t}^3 + {t}^4 + g", data) for t in "ts")
    assert_allclose(far.anova(1).statistic, near.anova(1).statistic, rtol=1e-10)
    far, near = (lw.fit(f"y ~ poly({t}, 4) + z", data, errors=lw.HC3()) for t in "ts")
    assert_allclose(
        [*far.anova().statistic, *far.vif.values()], [*near.anova().statistic, *near.vif.values()], rtol=1e-9
    )


@pytest.mark.parametrize("errors", ERRORS, ids=repr)
def test_wald_tests_use_the_fits_own_errors(errors):
    fit, unit = lw.fit("y ~ x + z + g", DATA, errors=errors), np.eye(5)
    test = fit.test("x = 2*z + 1", "g[b] == g[c]")
    assert_allclose(test.statistic, wald(fit, [[0, 1, -2, 0, 0], [0, 0, 0, 1, -1]], [1, 0]))
    assert test.df == (2, {0: 145, 1: 145, 2: 24, 3: 14}[ERRORS.index(errors)])
    assert_allclose(test.p_value, stats.f.sf(test.statistic, *test.df))
    assert_allclose(fit.overall.statistic, wald(fit, unit[1:]))
    assert_allclose(fit.anova().statistic, [wald(fit, unit[own]) for own in (1, 2, slice(3, 5))])
    assert_allclose(fit.anova().p_values[:2], fit.p_values[1:3])
    assert_allclose([fit.test("g")[0], fit.test("g[b] = g[c] = 0")[0]], wald(fit, unit[3:]))
    ratio = fit.estimate("x/z - 1")
    assert_allclose(fit.test("x/z = 1").statistic, (ratio.value / ratio.stderr) ** 2)
    crossed = lw.fit("y ~ x*g", DATA, errors=errors)
    assert_allclose(
        crossed.anova().statistic[1] * 2, 4 * wald(crossed, np.eye(6)[2:]) - 2 * wald(crossed, np.eye(6)[4:])
    )


def test_too_few_clusters_give_no_test():
    fit = lw.fit("y ~ x + C(year)", DATA, errors=lw.Clustered("g"))
    assert np.isnan([fit.overall.p_value, fit.anova().p_values[1]]).all()
    assert_allclose([fit.anova().p_values[0], fit.anova(1).df[0]], [fit.p_values[1], 1])


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("terms", ["x + z", "x + C(firm)"])
def test_two_way_clusters(terms, tmp_path):
    a = np.column_stack(
        [np.ones(150), DATA.x, DATA.z if "z" in terms else pd.get_dummies(DATA.firm).iloc[:, 1:]]
    ).astype(float)
    bread = np.linalg.inv(a.T @ a)
    scores = pd.DataFrame(a * (DATA.y - a @ bread @ a.T @ DATA.y).to_numpy()[:, None])
    sums = [
        scores.groupby([DATA[name] for name in by]).sum().to_numpy()
        for by in (["h"], ["year"], ["h", "year"])
    ]
    middle = (
        sum(sign * own.T @ own for sign, own in zip((1, 1, -1), sums, strict=True))
        * 2
        * 149
        / (150 - len(bread))
    )
    root = np.linalg.cholesky(bread)
    values, vectors = np.linalg.eigh(root.T @ middle @ root)
    right = np.linalg.norm(root @ vectors * values.clip(0) ** 0.5, axis=1)
    DATA.to_csv(tmp_path / "data.csv", index=False)
    for data, groups in (
        (tmp_path / "data.csv", ["h", "year"]),
        (DATA, [DATA.h, DATA.year]),
        (DATA, DATA[["h", "year"]]),
    ):
        assert_allclose(
            (fit := lw.fit(f"y ~ {terms}", data, errors=lw.Clustered(groups))).stderr, right, rtol=1e-7
        )
    fit = lw.fit(f"y ~ {terms}", DATA, errors=lw.Clustered(("h", "year")))
    fit.save(tmp_path / "fit.json")
    assert "Clustered(['h', 'year'])" in str(lw.load(tmp_path / "fit.json"))
    assert fit.diagnose(DATA).lack_of_fit is None


def test_measures_of_the_whole_fit():
    for terms, constant in (("x + z + g", 1), ("x + z - 1", 0)):
        fit = lw.fit(f"y ~ {terms}", DATA, weights="w")
        assert_allclose(fit.adjusted_r_squared, 1 - (1 - fit.r_squared) * (150 - constant) / fit.residual_df)
        assert_allclose(fit.overall.statistic, wald(fit, np.eye(fit.rank)[constant:]))
    columns = np.corrcoef([DATA.x, DATA.z, DATA.g == "b", DATA.g == "c"])
    right = [
        np.linalg.det(columns[k, k]) * np.linalg.det(np.linalg.inv(columns)[k, k])
        for k in map(slice, [0, 1, 2], [1, 2, 4])
    ]
    assert_allclose(list(lw.fit("y ~ x + z + g", DATA).vif.values()), right)
    ridge = lw.fit("y ~ x + z", DATA, penalty=lw.Ridge(1))
    assert np.isnan([ridge.overall.p_value, ridge.vif["x"]]).all()


def test_several_targets_are_tested_each_on_its_own_rows():
    data = DATA.assign(y2=DATA.y2.mask(DATA.firm == 3))
    both = lw.fit("cbind(y, y2) ~ x + g", data, missing="drop")
    for k, name in enumerate(["y", "y2"]):
        alone = lw.fit(f"{name} ~ x + g", data, missing="drop")
        for ask in (
            lambda fit: fit.anova().p_values,
            lambda fit: fit.test("g[b] = 1").p_value,
            lambda fit: fit.overall.statistic,
            lambda fit: fit.adjusted_r_squared,
            lambda fit: fit.vif["g"],
            lambda fit: fit.means("g").pairs().lower,
        ):
            assert_allclose(ask(both)[..., k], ask(alone))
    assert len(both.anova().to_frame()) == 4
    assert lw.compare([both]).labels == ["(1) y", "(1) y2"]


@pytest.mark.parametrize("errors", ERRORS[:3], ids=repr)
@pytest.mark.parametrize(
    "terms", ["g*h + log(x)", "C(g, Sum)*poly(x, 2) + h", 'g:h + I(h == "u"):x + offset(x)']
)
def test_means_average_predictions_over_a_grid(terms, errors):
    fit = lw.fit(f"y ~ {terms}", DATA, errors=errors)
    grid = pd.DataFrame(itertools.product("abc", "uv"), columns=["g", "h"]).assign(x=DATA.x.mean())
    means, cells = fit.means("g"), fit.means(["g", "h"])
    assert (means.levels, cells.levels[:2]) == (["a", "b", "c"], [("a", "u"), ("a", "v")])
    assert_allclose(means.value, fit.predict(grid).reshape(3, 2).mean(axis=1))
    assert_allclose([cells.lower, cells.upper], fit.interval(grid, "confidence"))
    held = fit.means("g", given={"h": "v", "x": 2})
    assert_allclose([held.lower, held.upper], fit.interval(grid[1::2].assign(x=2), "confidence"))


def test_means_with_empty_cells():
    some = DATA.query("g != 'a' or h != 'u'")
    with pytest.warns(lw.RankWarning):
        crossed = lw.fit("y ~ g*h", some)
    for fit in (crossed, lw.fit("y ~ g:h", some)):
        assert_allclose(
            fit.means("g").value, some.groupby(["g", "h"]).y.mean().unstack().mean(axis=1, skipna=False)
        )
    nested = lw.fit("y ~ h/town", DATA.assign(town=DATA.g + DATA.h))
    assert_allclose(nested.means("h").value, DATA.groupby(["h", "g"]).y.mean().unstack().mean(axis=1))
    assert_allclose(lw.fit("y ~ cut(x, 2)", DATA).means("x").value, DATA.groupby(pd.cut(DATA.x, 2)).y.mean())


def test_a_condition_is_held_at_its_share():
    fit, right = (
        lw.fit("y ~ g + I(x > 3 | z < 0)", DATA),
        lw.fit("y ~ g + on", DATA.eval("on = x > 3 | z < 0")),
    )
    assert_allclose(fit.means("g").upper, right.means("g").upper)
    stepped = lw.fit("y ~ g + cut(x, 3) + x + I(x > 2)", DATA)
    assert_allclose(
        stepped.means("g", given={"x": 4}).value, stepped.predict({"g": list("abc"), "x": [4] * 3})
    )


def test_answers_that_would_mislead_say_so():
    assert np.isnan(lw.fit("y ~ g + x", DATA, penalty=lw.Ridge(1)).means("g").pairs().p_values).all()
    assert "R² of (2) is about 0" in str(lw.compare([lw.fit(f"y ~ g{more}", DATA) for more in ("", " - 1")]))
    assert "Each level of g is one cluster" in str(
        lw.fit("y ~ g + x", DATA, errors=lw.Clustered("g")).means().pairs()
    )
    assert "negative part" in str(lw.fit("y ~ poly(x, 6)", DATA, errors=lw.Clustered(["g", "h"])))
    assert "negative part" not in str(lw.fit("y ~ x", DATA, errors=lw.Clustered(["firm", "year"])))
    with pytest.raises(lw.InputError, match="a test of its own"):
        lw.fit("y ~ smooth(x)", DATA).test("s(x)")


def test_terms_by_any_spelling():
    fit = lw.fit("y ~ poly(x, 2) + g*h + C(year) + year:z", DATA)
    tests = dict(zip(fit.anova().terms, fit.anova().p_values, strict=True))
    found = [fit.test(term).p_value for term in ("poly(x,degree=2)", "h:factor(g)", "C(year)")]
    assert_allclose(found, [tests["poly(x, 2)"], tests["g:h"], tests["C(year)"]])


def test_pairs_are_tukeys():
    pairs, right = (
        lw.fit("y ~ g", DATA).means().pairs(),
        stats.tukey_hsd(*(own for _, own in DATA.groupby("g").y)),
    )
    upper = np.triu_indices(3, 1)
    assert pairs.levels == [("a", "b"), ("a", "c"), ("b", "c")]
    assert_allclose([pairs.value, pairs.p_values], [right.statistic[upper], right.pvalue[upper]], atol=1e-9)
    assert_allclose([pairs.lower, pairs.upper], [end[upper] for end in right.confidence_interval()])


@pytest.mark.parametrize("df", [1, 3, 48, 5000, np.inf])
def test_the_studentised_range(df):
    q = np.array([0.3, 2, 4.5, 7])
    for count in (3, 200):
        assert_allclose(
            range_tail(q, count, df), stats.studentized_range.sf(q, count, df), rtol=1e-6, atol=1e-9
        )
    far = np.array([0, 1, 10, 30])
    assert_allclose(range_tail(far, 2, df), 2 * stats.t.sf(far / 2**0.5, df), rtol=1e-6)
    assert_allclose(range_quantile(0.95, 2, df), stats.t.isf(0.025, df) * 2**0.5, rtol=1e-8)


def test_tukeys_intervals_all_hold_at_once():
    g = np.repeat(list("abcde"), [3, 4, 5, 6, 7])
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(25, 1500))).add_prefix("y")
    pairs = lw.fit(pd.DataFrame({"g": g}), noise).means("g").pairs()
    assert 0.935 < ((pairs.lower < 0) & (pairs.upper > 0)).all(axis=0).mean() < 0.97


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("options", [{}, {"weights": "w"}])
def test_lack_of_fit_is_the_test_against_a_mean_for_each_x(options):
    data = DATA.assign(y=DATA.y + (DATA.year - 7) ** 2 / 5)
    line, means = (lw.fit(f"y ~ {terms}", data, **options) for terms in ("year + h", "C(year):h"))
    found, right = line.diagnose(data), lw.f_test(line, means, nested=True)
    assert_allclose([*found.lack_of_fit[:2], *found.lack_of_fit.df], [*right[:2], *right.df], rtol=1e-8)
    assert "Lack of fit: F" in str(found)
    assert any("misses the means" in note for note in found.notes)
    assert means.diagnose(data).lack_of_fit is lw.fit("y ~ x", data).diagnose(data).lack_of_fit is None
    assert lw.fit("y ~ x", twice := pd.concat([data] * 2)).diagnose(twice).lack_of_fit is None


def test_smooth_terms_have_their_own_test():
    fit = lw.fit("y ~ smooth(x) + g", DATA)
    assert fit.anova().terms == ["g", "smooth(x)"]
    assert_allclose(fit.anova().p_values, [fit.test("g").p_value, fit.term_p_values["smooth(x)"]])


def test_compare():
    small, large = (
        lw.fit("y ~ x", DATA),
        lw.fit("y ~ `$z_&` + x", DATA.rename(columns={"z": "$z_&"}), errors=lw.HC3()),
    )
    table = lw.compare({"small": small, "[large]": large})
    frame, tex = table.to_frame(), table.export("latex")
    assert table.names == ["intercept", "x", "$z_&"]
    assert_allclose(
        frame.loc[["x", "stderr(x)", "aic"], "[large]"], [large.coef[2], large.stderr[2], large.aic]
    )
    assert np.isnan(frame.loc["$z_&", "small"])
    assert f"({small.stderr[1]:.3g})" in str(table)
    assert rf"\$z\_\& &  & ${large.coef[1]:.5g}$ \\" in tex
    assert "do not compare" not in tex
    assert "do not compare" in str(lw.compare([small, lw.fit("y2 ~ x", DATA)]))


def test_a_model_of_categories_plots_its_means(tmp_path):
    fit = lw.fit("y ~ h + g", DATA)
    (ax,) = fit.plot(DATA, path=tmp_path / "means.png").axes
    drawn = [bars.lines[0].get_ydata().astype(float) for bars in ax.containers]
    assert_allclose(np.ravel(drawn), fit.means(["h", "g"]).value)
    fit.report(DATA, path=tmp_path / "page.html")
    shown = [f"{fit.means('g').lower[1]:.6g} to", f"{fit.anova().statistic[1]:.2f}", "variance inflation"]
    assert all(text in (tmp_path / "page.html").read_text() for text in shown)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.test("x = 0", "2*x = 1"), "follows from the others"),
        (lambda fit: fit.test("x > 0"), "is an equation"),
        (lambda fit: fit.test("xx = 0"), "no term 'xx'"),
        (lambda fit: fit.test(), "takes equations"),
        (lambda fit: fit.anova(3), "type is 2"),
        (lambda fit: fit.means("x"), "the categories 'g'"),
        (lambda fit: fit.means("g", given={"q": 1}), "not 'q'"),
        (lambda _: lw.fit("y ~ x", DATA).means("x"), r"write C\(x\)"),
        (lambda _: lw.fit("y ~ x + g", DATA, penalty=lw.Lasso(0.1)).anova(), "the data chose the terms"),
        (
            lambda _: lw.fit("y ~ x + z", DATA, constraint=lw.Equal({"x": 1, "z": 1}, 1)).test("x + z = 1"),
            "constraints",
        ),
        (lambda fit: lw.compare([fit, 3]), "takes fits"),
        (lambda fit: lw.compare(fit), "a list of fits"),
    ],
)
def test_refusals(ask, message):
    with pytest.raises(lw.InputError, match=message):
        ask(lw.fit("y ~ x + g", DATA))


@pytest.fixture
def references(shared):
    return json.loads((shared / "references.json").read_text())


def check_table(table, rows):
    for ours, theirs in {
        "sum_squares": "Sum Sq",
        "df": "Df",
        "statistic": "F value",
        "p_values": "Pr(>F)",
    }.items():
        assert_allclose(getattr(table, ours), [row[theirs] for row in rows[:-1]], rtol=1e-9)
    assert table.terms == [row["_row"] for row in rows[:-1]]
    assert_allclose([table.residual_sum_squares, table.residual_df], [rows[-1]["Sum Sq"], rows[-1]["Df"]])


def test_warpbreaks_as_in_r(references, shared):
    right = references["warpbreaks"]
    fit = lw.fit(right["formula"], shared / "real/warpbreaks.csv")
    check_table(fit.anova(), right["anova"])
    means = fit.means("tension")
    assert_allclose(means.to_frame(), pd.DataFrame(right["means"])[["emmean", "SE", "lower.CL", "upper.CL"]])
    ours = means.pairs().to_frame()[["value", "stderr", "p"]]
    assert_allclose(ours, pd.DataFrame(right["tukey_pairs"])[["estimate", "SE", "p.value"]], rtol=1e-6)


def test_prestige_as_in_r(references, shared):
    right, path = references["prestige"], shared / "real/prestige.csv"
    fit = lw.fit(right["formula"], path, missing="drop", errors=lw.HC3())
    assert fit.vif == pytest.approx(right["gvif"], rel=1e-9)
    test, (theirs,) = fit.test("type[prof] = type[wc]"), right["hc3_test_of_prof_equals_wc"]
    assert_allclose(
        [fit.adjusted_r_squared, *test[:2]], [right["adjusted_r_squared"], theirs["F"], theirs["Pr(>F)"]]
    )
    crossed = lw.fit(right["crossed"]["formula"], path, missing="drop")
    check_table(crossed.anova(), right["crossed"]["anova_type_2"])
    check_table(crossed.anova(type=1), right["crossed"]["anova_sequential"])
