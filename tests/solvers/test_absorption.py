"""Absorbed categories, beside a column for each level."""

import json
import warnings

import dask.dataframe as dd
import exact
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise._problem import level_system

RANDOM = np.random.default_rng(3)
DATA = pd.DataFrame(
    {
        "firm": RANDOM.integers(0, 30, 400) * 7,
        "year": RANDOM.integers(2000, 2008, 400),
        "city": RANDOM.choice(list("abcd"), 400),
        "g": RANDOM.choice(list("pqr"), 400),
        "w": RANDOM.uniform(1, 9, 400),
    }
)
DATA["x"], DATA["z"] = RANDOM.normal(size=(2, 400)) + np.array([DATA.firm % 5, DATA.year % 3])
DATA["y"] = DATA.x - DATA.z**2 / 4 + DATA.firm % 11 + DATA.year / 2 + RANDOM.normal(size=400)
DATA["y2"], DATA["state"] = DATA.z + RANDOM.normal(size=400), DATA.firm // 21


def with_columns(formula, data=DATA, **options):
    terms, categories = formula.split("|")
    crossed = (":".join(f"C({name})" for name in one.split("^")) for one in categories.split("+"))
    with warnings.catch_warnings(action="ignore", category=lw.RankWarning):
        return lw.fit(f"{terms} + {' + '.join(crossed)}", data, **options)


def assert_same(fit, right, data=DATA):
    places = [right.names.index(name) for name in fit.names]
    for name in ("coef", "stderr", "p_values"):
        assert_allclose(getattr(fit, name), getattr(right, name)[places], rtol=1e-9, atol=1e-90)
    for name in ("rank", "residual_df", "residual_sd", "r_squared", "adjusted_r_squared", "aic"):
        assert_allclose(getattr(fit, name), getattr(right, name), rtol=1e-10)
    assert_allclose(fit.predict(data), right.predict(data), rtol=1e-10, atol=1e-10)


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize(
    "options", [{}, {"weights": "w"}, {"sigma": "w"}, {"counts": "year"}, {"errors": lw.HC3()}], ids=str
)
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + z | firm",
        "y ~ x*g + poly(z, 3) + offset(w) | year + firm",
        "cbind(y, y2) ~ x + spline(z, 2) | firm + year + city",
        "y ~ x | firm + city^year + year",
    ],
)
def test_it_equals_a_column_for_each_level(formula, options):
    assert_same(lw.fit(formula, DATA, **options), with_columns(formula, **options))


@pytest.mark.usefixtures("any_size")
def test_files_dask_and_saved_copies(tmp_path):
    formula, options = "y ~ x + z | firm + city", {"weights": "w", "errors": lw.Clustered(["state", "year"])}
    right = lw.fit(formula, DATA, **options)
    DATA.to_csv(path := tmp_path / "data.csv", index=False)
    right.save(tmp_path / "fit.json")
    for fit in (
        lw.fit(formula, path, **options),
        lw.fit(formula, dd.from_pandas(DATA, 3), **options),
        lw.load(tmp_path / "fit.json"),
    ):
        assert_same(fit, right)
        assert fit.effects["city"] == pytest.approx(right.effects["city"])
        assert_allclose(fit.predict(path), right.predict(DATA))
        assert_allclose(
            fit.diagnose(path).leverage, with_columns(formula, weights="w").diagnose(DATA).leverage
        )


def test_effects_add_up_to_the_predictions():
    fit, scope = lw.fit("y ~ x + x^2 | year + firm", DATA), {}
    effects = DATA.firm.map(fit.effects["firm"]) + DATA.year.map(fit.effects["year"])
    assert_allclose(fit.coef @ [DATA.x, DATA.x**2] + effects, fit.predict(DATA), rtol=1e-13)
    assert (fit.names, fit.effects["year"][2000]) == (["x", "x^2"], 0)
    exec(fit.export("python"), scope)
    assert_allclose([scope["predict"](*row) for row in DATA[fit.inputs].to_numpy()], fit.predict(DATA))
    with pytest.raises(lw.InputError, match="never saw"):
        fit.predict(DATA.assign(firm=1))
    assert (
        np.isnan(fit.predict(DATA.assign(firm=DATA.firm + 7), missing="nan")).sum()
        == (DATA.firm == 203).sum()
    )
    assert_allclose(fit.overall[:2], with_columns("y ~ x + x^2 | year + firm").test("x", "x^2")[:2])


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("categories", ["firm", "firm + year"])
def test_every_digit_beside_huge_effects(categories):
    data = DATA[:150].assign(firm=DATA.firm % 8)
    data = data.assign(t=1.7e9 + data.firm * 1e6 + data.x, y=DATA.y + 1e7 * data.firm)
    levels = pd.get_dummies(data[categories.split(" + ")].astype(str), drop_first=True)
    columns = np.column_stack([np.ones(150), data.t, data.z, levels]).astype(float)
    right = exact.least_squares(columns, data.y.to_numpy())
    fit = lw.fit(f"y ~ t + z | {categories}", data)
    assert exact.digits(fit.coef, right.coef[1:3]) >= max(fit.digits - 0.1, 12)


def test_f_tests_of_terms_and_of_effects():
    formulas = "y ~ x + C(g) | firm + year", "y ~ x | firm + year", "y ~ x | firm"
    for other in formulas[1:]:
        ours, right = (lw.f_test(fit(formulas[0], DATA), fit(other, DATA)) for fit in (lw.fit, with_columns))
        assert_allclose([*ours[:2], *ours.df], [*right[:2], *right.df], rtol=1e-8)
    assert lw.f_test(lw.fit("y ~ x", DATA), lw.fit(formulas[2], DATA)).df == (29, 369)
    with pytest.raises(lw.InputError, match="Neither fit is a special case"):
        lw.f_test(lw.fit("y ~ z | firm", DATA), lw.fit(formulas[1], DATA))


def test_an_effect_for_each_date_is_no_sign_of_serial_correlation():
    random, days = np.random.default_rng(0), np.tile(pd.date_range("2020", periods=60), 20)
    panels = (
        {"day": days, "f": np.arange(1200) // 60, "x": x, "y": y}
        for x, y in random.normal(size=(20, 2, 1200))
    )
    assert sum(lw.fit("y ~ x | f + day", panel).errors is not None for panel in panels) <= 1


@pytest.mark.parametrize(
    "categories", ["worker + firm", "worker + firm + year", "worker + firm + age + year"]
)
def test_few_movers_among_very_many_sets(categories):
    """The normal equations hold, on a graph that is neither a chain nor well mixed."""
    random, worker = np.random.default_rng(1), np.arange(60_000) // 6
    firm = random.integers(0, 4000, 60_000)
    firm = np.where(random.random(60_000) < 0.02, random.integers(0, 4000, 60_000), firm[worker * 6])
    data = pd.DataFrame({"worker": worker, "firm": firm, "year": np.arange(60_000) % 6})
    data = data.assign(age=data.year + worker % 30, x=random.normal(size=60_000) + np.sin(firm))
    data["y"] = data.x / 2 + np.cos(firm) + np.sin(worker) + random.normal(size=60_000)
    fit = lw.fit(f"y ~ x | {categories}", data)
    left = data.y - fit.predict(data)
    for name in categories.split(" + "):
        assert abs(left.groupby(data[name]).sum()).max() < 1e-8
    assert abs(left @ data.x) < 1e-7


def test_connected_sets():
    apart = DATA.assign(year=DATA.year + 10 * (DATA.firm % 3))
    fit = lw.fit("y ~ x | firm + year", apart)
    assert fit.rank == 1 + 30 + 24 - 3
    assert_same(fit, with_columns("y ~ x | firm + year", apart), apart)
    with pytest.warns(lw.RankWarning, match="do not determine the prediction"):
        fit.predict({"x": [0], "firm": [0], "year": [2011]})
    for categories in ("age + year + born", "firm + state + city", "firm^city + year^city + firm^g"):
        data = DATA.assign(age=DATA.firm // 7, born=DATA.year - DATA.firm // 7)
        assert_same(lw.fit(f"y ~ x | {categories}", data), with_columns(f"y ~ x | {categories}", data), data)


@pytest.mark.parametrize("route", ["factor", "sweeps"])
def test_a_chain_of_few_movers(route, monkeypatch):
    worker = np.arange(600) // 3
    firm = np.minimum(worker // 2 + (np.arange(600) % 6 == 5), 99)
    data = pd.DataFrame({"worker": worker, "firm": firm, "x": firm / 9 + RANDOM.normal(size=600)})
    data["y"] = data.x + np.sin(firm) * 5 + RANDOM.normal(size=600)
    if route == "sweeps":
        monkeypatch.setattr(level_system, "_MOST_PRODUCTS", 0)
    assert_same(lw.fit("y ~ x | worker + firm", data), with_columns("y ~ x | worker + firm", data), data)


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize(
    ("terms", "named"),
    [
        ("I(firm/10)", "'firm/10'"),
        ("I(firm/7 - year/3)", "'firm/7 - "),
        ("z + I(z + year/10)", "'z'.*combination"),
    ],
)
def test_a_column_that_the_effects_explain_is_named(terms, named):
    with pytest.warns(lw.RankWarning, match=f"effects of 'firm'.* explain {named}"):
        fit = lw.fit(f"y ~ x + {terms} | firm + year", DATA)
    right = lw.fit(f"y ~ x{' + z' * ('z' in terms)} | firm + year", DATA)
    assert_allclose([fit.coef[0], fit.stderr[0], fit.rank], [right.coef[0], right.stderr[0], right.rank])
    assert_allclose(fit.predict(DATA), right.predict(DATA))


@pytest.mark.parametrize("left", ["y", "y + y2"])
@pytest.mark.parametrize("categories", ["firm", "firm + year"])
@pytest.mark.parametrize("rule", ["firm ** 2", "1e-9 * firm", "1e6 + firm", "2 * x", "z + firm / 10"])
def test_a_row_that_breaks_a_dependence_is_not_predicted_silently(left, categories, rule, tmp_path):
    data = DATA.assign(v=DATA.eval(rule), y2=DATA.y2.mask(DATA.w > 8))
    with pytest.warns(lw.RankWarning):
        fit = lw.fit(f"{left} ~ x + z + v | {categories}", data, missing="drop")
    fit.save(tmp_path / "model.json")
    new = data[:3].assign(v=data.v[:3] + np.array([0, 0, data.v.std() / 100]))
    for one in (fit, lw.load(tmp_path / "model.json")):
        with warnings.catch_warnings(action="error"):
            one.predict(data)
        with pytest.warns(lw.RankWarning, match=r"prediction for 1 row of x \(first: row 2"):
            one.predict(new)


@pytest.mark.parametrize(
    ("groups", "counted"), [("firm", 8), ("state", 8), ("city", 37), (["state", "year"], 1)]
)
def test_effects_within_the_clusters_are_not_counted(groups, counted):
    fit = lw.fit("y ~ x + z | firm + year", DATA, errors=lw.Clustered(groups))
    if counted > 1:
        right = with_columns("y ~ x + z | firm + year", errors=lw.Clustered(groups))
        assert_allclose(fit.stderr, right.stderr[1:3] * np.sqrt((400 - 39) / (400 - 2 - counted)))
    within = {name: lw.fit(f"{name} ~ C(firm) + C(year)", DATA).diagnose(DATA).residuals for name in "xzy"}
    right = lw.fit("y ~ x + z - 1", DATA.assign(**within), errors=lw.Clustered(groups))
    assert_allclose(fit.stderr, right.stderr * np.sqrt((400 - 2) / (400 - 2 - counted)))


def test_penalties_and_validation():
    formula, spelled = "y ~ x + z + w | firm + year", "y ~ x + z + w + C(firm) + C(year)"
    slopes = {"x": 1, "z": 1, "w": 1, ...: 0}
    fit, right = (
        lw.fit(formula, DATA, penalty=lw.Ridge(0.5)),
        lw.fit(spelled, DATA, penalty=lw.Ridge(0.5, matrix=slopes)),
    )
    assert_allclose(
        [*fit.coef, fit.effective_df, fit.r_squared], [*right.coef[1:4], right.effective_df, right.r_squared]
    )
    lasso = lw.fit(formula, DATA, penalty=lw.Lasso(0.2, standardize=False))
    assert_allclose(
        lasso.predict(DATA),
        lw.fit(spelled, DATA, penalty=lw.Lasso(0.2, False, ["firm", "year"])).predict(DATA),
    )
    strengths, options = [0, 0.1, 1], {"cv": lw.KFold(5), "weights": "w"}
    choice = lw.select(formula, DATA, penalty=list(map(lw.Ridge, strengths)), **options)
    right = lw.select(spelled, DATA, penalty=[lw.Ridge(one, matrix=slopes) for one in strengths], **options)
    assert_allclose([choice.loss, choice.effective_df], [right.loss, right.effective_df])
    assert_allclose(choice.best.predict(DATA), right.best.predict(DATA))
    assert lw.select(formula, DATA, penalty=lw.Ridge()).cv == lw.KFold(10)
    assert lw.select(["y ~ x + z", formula], DATA).best.effects
    (train,), (test,) = (own := (DATA.firm < 150).to_numpy()).nonzero(), (~own).nonzero()
    known, new = DATA.iloc[train], DATA.iloc[test]  # An unseen level gets the mean effect.
    slope = lw.fit("y ~ x | firm", known).coef[0]
    misses = new.y - slope * new.x - (known.y - slope * known.x).mean()
    assert_allclose(lw.cross_validate("y ~ x | firm", DATA, cv=[(train, test)]).loss, (misses**2).mean())


def test_smooth_terms_and_the_report(tmp_path):
    fit, right = (
        lw.fit("y ~ x + smooth(z) | firm + year", DATA),
        with_columns("y ~ x + smooth(z) | firm + year"),
    )
    assert_allclose(
        [fit.effective_df, *fit.term_df.values()], [right.effective_df, *right.term_df.values()], rtol=1e-2
    )
    assert_allclose(fit.derivative(DATA, of="z").upper, right.derivative(DATA, of="z").upper, atol=0.03)
    fit.report(DATA, path=tmp_path / "page.html")
    assert "absorbed firm (30 levels), year (8 levels) on 37 df" in (tmp_path / "page.html").read_text()


def test_each_target_keeps_its_own_rows():
    data = DATA.assign(y2=DATA.y2.mask((DATA.firm == 7) | (DATA.w > 8)))
    both = lw.fit("cbind(y, y2) ~ x | firm + year", data, missing="drop", errors=lw.Clustered("state"))
    for k, name in enumerate(["y", "y2"]):
        alone = lw.fit(f"{name} ~ x | firm + year", data, missing="drop", errors=lw.Clustered("state"))
        assert_allclose(
            [both.stderr[0, k], both.within_r_squared[k]], [alone.stderr[0], alone.within_r_squared]
        )
        assert_allclose(both.effects["firm"][14][k], alone.effects["firm"][14])
    assert np.isnan(both.effects["firm"][7][1])


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: lw.fit("y ~ x | firm | z ~ w", DATA), "Instrumental"),
        (lambda: lw.fit("y ~ x | firm | year", DATA), "Instrumental"),
        (lambda: lw.fit("y ~ x | z", DATA), "Instrumental"),
        (lambda: lw.fit("y ~ (x | firm)", DATA), "Random effects"),
        (lambda: lw.fit("y ~ x | firm[z]", DATA), "A slope for each level"),
        (lambda: lw.fit("y ~ 1 | firm", DATA), "no term before the bar"),
        (lambda: lw.fit("y ~ state | firm", DATA), "explain 'state', so nothing is left"),
        (lambda: lw.fit("y ~ x | firm", DATA, loss=lw.Huber()), "only under the squared loss"),
        (lambda: lw.fit("y ~ x | firm", DATA.assign(y=DATA.y.mask(DATA.w > 8))), "'y' has a missing value"),
        (
            lambda: lw.fit("y ~ x | city", DATA.assign(city=DATA.city.mask(DATA.w > 8))),
            "'city' has a missing",
        ),
        (lambda: lw.fit("y ~ x | firm", DATA).interval(DATA), r"as in C\(firm\)"),
        (lambda: lw.fit("y ~ g | firm", DATA).means("g"), r"as in C\(firm\)"),
        (lambda: lw.fit_groups("y ~ x | firm", DATA, "g"), "absorbs no categories"),
        (lambda: lw.fit_rolling("y ~ x | firm", DATA, 50), "absorbs no categories"),
    ],
)
def test_refusals(ask, message):
    with pytest.raises(lw.InputError, match=message):
        ask()


def test_a_large_category_as_a_term():
    data = {"firm": np.arange(45_000) // 3, "x": RANDOM.normal(size=45_000), "y": RANDOM.normal(size=45_000)}
    assert_same(lw.fit("y ~ x | firm", data), lw.fit("y ~ x + C(firm)", data), data)


def test_grunfeld_as_in_fixest(shared):
    right, path = (
        json.loads((shared / "references.json").read_text())["grunfeld"],
        shared / "real/grunfeld.csv",
    )
    errors = {
        "stderr": None,
        "by_firm": lw.Clustered("firm"),
        "by_firm_and_year": lw.Clustered(["firm", "year"]),
    }
    for name, own in errors.items():
        fit = lw.fit(right["formula"], path, errors=own)
        assert_allclose(
            [*fit.coef, *fit.stderr, fit.within_r_squared],
            [*right["coef"], *right[name], right["within_r_squared"]],
            rtol=1e-9,
        )


LEVELS = pd.DataFrame(
    {"g": RANDOM.integers(0, 130, 600), "x": RANDOM.normal(size=600), "w": RANDOM.uniform(1, 9, 600)}
)
LEVELS["y"] = LEVELS.x + LEVELS.g % 7 + RANDOM.normal(size=600)


def as_matrix(data, *columns):
    """The same terms with no category in sight, so that they take the dense route."""
    return np.column_stack([*columns, pd.get_dummies(data.g, drop_first=True)]).astype(float)


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("options", [{}, {"weights": LEVELS.w}], ids=["", "weights"])
def test_terms_that_a_large_category_makes_redundant(options):
    data = LEVELS.assign(c=np.sin(LEVELS.g), state=LEVELS.g // 50)
    columns = as_matrix(data, data.x, data.c, data.state == 1, data.state == 2)
    with pytest.warns(lw.RankWarning):
        fit, right = (
            lw.fit("y ~ x + c + C(state) + C(g)", data, **options),
            lw.fit(columns, data.y, **options),
        )
    assert_allclose([fit.coef, fit.stderr], [right.coef, right.stderr], rtol=1e-10)
    assert (fit.rank, fit.digits > 11) == (right.rank, True)
    assert_allclose(fit.predict(data), right.predict(columns))
    with pytest.warns(lw.RankWarning, match="for 1 row"):
        fit.predict(data.assign(c=data.c + (data.index == 5)))
    nearly = data.assign(c=data.c + 1e-9 * data.x**2)
    assert not lw.fit("y ~ x + c + C(g)", nearly, **options).redundant


@pytest.mark.parametrize("errors", [lw.HC3(), lw.Clustered(np.arange(600) % 200)], ids=["HC3", "clusters"])
def test_sandwiches_of_a_large_category(errors, monkeypatch):
    monkeypatch.setattr("leastwise._thresholds.BANDED_ROOT_TERMS", 50)
    data = LEVELS.assign(g=np.arange(600) // 5)
    fit, right = (
        lw.fit(*own, weights=data.w, errors=errors)
        for own in (("y ~ x + C(g)", data), (as_matrix(data, data.x), data.y))
    )
    assert_allclose(fit.cov, right.cov, rtol=1e-7, atol=1e-12)


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
def test_leaving_out_the_only_row_of_a_level():
    data = LEVELS[:60].assign(g=np.minimum(np.arange(60), 6))
    found, right = (
        lw.cross_validate(*own, weights=data.w)
        for own in (("y ~ x + C(g)", data), (as_matrix(data, data.x), data.y))
    )
    assert_allclose([found.loss, found.loss_se], [right.loss, right.loss_se])
    assert_allclose(found.residuals, right.residuals)


def test_two_way_clusters_cover_the_slope():
    random, (firm, year) = np.random.default_rng(0), np.divmod(np.arange(1600), 40)

    def shocks(count):
        """Each firm and each year responds to x in its own way, which no effect absorbs."""
        return random.normal(size=(count, 40))[:, firm] + random.normal(size=(count, 40))[:, year]

    x = random.normal(size=1600)
    targets = {f"y{k}": own for k, own in enumerate(x * shocks(400) + random.normal(size=(400, 1600)))}
    data, formula = (
        targets | {"x": x, "firm": firm, "year": year},
        f"cbind({', '.join(targets)}) ~ x | firm + year",
    )
    shares = [
        (lw.fit(formula, data, errors=lw.Clustered(by)).p_values > 0.05).mean()
        for by in ("firm", ["firm", "year"])
    ]
    assert shares[0] < 0.9 < 0.92 < shares[1] < 0.98
