"""What a fit that selected its terms shows, and what it needs of new rows."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import leastwise as lw
from leastwise.sklearn import LeastSquares, LeastSquaresCV

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(80, 6)) * [1, 1000, 1, 1, 1, 1]
Y = X @ [0, 0.002, 0, 4, 0, 0] + 0.3 * RANDOM.normal(size=80)
DATA = pd.DataFrame(X, columns=[*"abcdef"]).assign(g=[*"pq"] * 40, y=Y)
LASSO = lw.Lasso(0.2)


@pytest.mark.parametrize("options", [{"penalty": LASSO}, {"constraint": lw.Subset(2)}], ids=str)
@pytest.mark.parametrize("formula", ["y ~ . - g", "y ~ poly(a, 2) + b*g + d + log(abs(e))"])
def test_only_the_selected_inputs_are_shown_and_needed(formula, options, source):
    fit = lw.fit(formula, DATA, **options)
    right = fit.coef[0] + X[:, [1, 3]] @ fit.coef[fit.coef != 0][1:]
    assert fit.selected == ["b", "d"]
    assert [line.split()[0] for line in str(fit).splitlines()[2:6]] == ["term", "intercept", "b", "d"]
    assert f"2 of {len(fit.names) - 1} terms selected" in str(fit)
    assert fit.to_frame()["p"].isna().all()
    for rows in (source(DATA[["d", "b"]]), DATA.assign(a=np.nan, g="new"), pl.from_pandas(DATA[["b", "d"]])):
        assert_allclose(np.asarray(fit.predict(rows)), right)
    assert_allclose(fit.predict({"b": X[0, 1], "d": X[0, 3]}), right[0])
    assert_allclose(fit.predict(DATA.iloc[0][["b", "d"]].astype(float)), right[0])
    assert "def predict(b, d):" in fit.export("python")
    assert '"a"' not in fit.export("sql")
    with pytest.raises(lw.InputError, match="'d'"):
        fit.predict(DATA[["b"]])


def test_an_array_has_all_the_columns_or_the_selected_ones():
    fit = lw.fit(X, Y, penalty=LASSO)
    right = fit.coef[0] + X @ fit.coef[1:]
    unknown = np.where([1, 0, 1, 0, 1, 1], np.nan, X)
    for x in (X, X.tolist(), X[:, [1, 3]], unknown, scipy.sparse.csr_array(X), pd.DataFrame(X)):
        assert_allclose(fit.predict(x), right)
    assert_allclose(fit.predict(X[0]), right[0])
    with pytest.raises(lw.InputError, match="takes 6 columns"):
        fit.predict(X[:, :3])
    assert "COUNT(B2,D2)" in fit.export("excel")


def test_the_path_is_standardised_and_names_terms_as_they_enter():
    choice = lw.select("y ~ . - g", DATA, penalty=lw.Lasso(), rule="1se")
    (ax,) = lw.fit_each("y ~ . - g", DATA, penalty=lw.Lasso()).plot_path(chosen=choice).axes
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert (labels[:2], labels[-1], ax.get_ylabel()) == (
        ["d", "b"],
        "chosen",
        "standardised coefficients for y",
    )
    assert_allclose(
        [line.get_ydata()[0] for line in ax.lines[:2]], [4, 0.002] * X[:, [3, 1]].std(axis=0), rtol=0.05
    )
    assert ax.lines[-1].get_xdata()[0] == choice.best.penalty.strength


def test_the_table_shows_the_smallest_lassos():
    choice = lw.select(X, Y, penalty=lw.Lasso())
    assert {"1", "2", "3", "4"} <= {line.split()[1] for line in str(choice).splitlines()[1:-3]}


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--lasso 0.2", {"penalty": LASSO}),
        ("--lasso 0.2 --mix 0.9 --keep g --no-standardize", {"penalty": lw.ElasticNet(0.2, 0.9, False, "g")}),
        ("--subset 2", {"constraint": lw.Subset(2)}),
        ("--pls 2 --standardize", {"constraint": lw.PLS(2, True)}),
        ("--principal 2 --standardize", {"constraint": lw.Principal(2, True)}),
    ],
)
def test_flags(flags, options, run):
    DATA.to_csv("rows.csv", index=False)
    found, right = (
        json.loads(run("fit", "rows.csv", "y ~ .", "--json", *flags.split())[1]),
        lw.fit("y ~ .", DATA, **options),
    )
    assert (found["coef"], found["selected"]) == (right.coef.tolist(), right.selected)


def test_the_command_searches_plots_reports_and_predicts(run):
    DATA.to_csv("rows.csv", index=False)
    DATA[["b", "d"]].to_csv("new.csv", index=False)
    files = "--save model.json --plot-path path.png --report page.html --plot fit.png"
    assert run("select", "rows.csv", "y ~ .", "--lasso", "auto", "--rule", "1se", *files.split())[0] == 0
    for rows in (["new.csv"], ["--at", "b=1,d=2"]):
        assert run("predict", "model.json", *rows)[1].startswith("b,d,y,outside_range\n")
    for flags, message in [
        ("--lasso auto", "leastwise select"),
        ("--mix 0.5", "--lasso"),
        ("--pls 1 --subset 1", "one"),
    ]:
        assert message in run("fit", "rows.csv", *flags.split())[2]


def test_estimators_and_groups():
    model = clone(LeastSquares(penalty=lw.Lasso(9, keep="x1"))).set_params(penalty__strength=0.2).fit(X, Y)
    assert_array_equal(model.coef_, lw.fit(X, Y, penalty=lw.Lasso(0.2, keep="x1")).coef[1:])
    search = LeastSquaresCV(constraint=lw.Subset(), rule="1se").fit(DATA.drop(columns="y"), Y)
    assert search.fit_.selected == ["b", "d"]
    assert_allclose(search.predict(DATA.drop(columns="y").assign(g="new")), search.fit_.predict(DATA))
    fits = lw.fit_groups("y ~ a + b + d", DATA, "g", penalty=LASSO)
    assert_allclose(fits.coef[0], lw.fit("y ~ a + b + d", DATA[::2], penalty=LASSO).coef, rtol=1e-12)
