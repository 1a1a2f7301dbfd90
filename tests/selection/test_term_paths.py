"""Lassos, subsets and components on folds equal refitting, and `select` finds their numbers."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise import _thresholds
from leastwise._selection.validator import CrossValidator

ROWS = 45
RANDOM, INDEX = np.random.default_rng(0), np.arange(ROWS)
X = (RANDOM.normal(size=(ROWS, 6)) + RANDOM.normal(size=(ROWS, 1))) * [1, 3, 0.2, 1, 1, 1] + 2
X[:, 5] = INDEX == 7  # One fold finds it constant.
Y, W = X[:, :3] @ [3, -1, 4] + RANDOM.normal(size=ROWS), RANDOM.uniform(0.2, 5, ROWS)
WIDE = np.c_[X, RANDOM.normal(size=(ROWS, 130)) * (RANDOM.random((ROWS, 130)) < 0.4)]
FOLDS = [(INDEX[k != INDEX % 3], INDEX[k::3]) for k in range(3)]
STRENGTHS = [0.3, 9, 0.02, 0.05, 0.051]
PATHS = {
    "lasso": {"penalty": [lw.Lasso(one) for one in STRENGTHS]},
    "net": {"penalty": [lw.ElasticNet(one, 0.6, False, "x4") for one in STRENGTHS]},
    "bounds": {"penalty": [lw.Lasso(one) for one in STRENGTHS], "constraint": lw.Bounds(0, 2)},
    "subset": {"constraint": [lw.Subset(size) for size in (2, 0, 4)]},
    "pls": {"constraint": [lw.PLS(count) for count in (1, 4, 2)]},
    "scaled pls": {"constraint": [lw.PLS(count, True) for count in (1, 4)]},
    "scaled principal": {"constraint": [lw.Principal(count, True) for count in (1, 4)]},
    "principal": {"constraint": [lw.Principal(count) for count in (1, 4)]},
}


@pytest.fixture
def no_refits(monkeypatch):
    monkeypatch.setattr(CrossValidator, "_refit", None)


def check_equals_refitting(choice, x, y, weights=None, tolerance=1e-9, **options):
    w = np.ones(ROWS) if weights is None else weights
    for k, candidate in enumerate(choice.candidates):
        own = {"penalty": candidate.penalty, "constraint": candidate.constraint, **options}
        squares = [
            w[test] @ (y[test] - lw.fit(x[train], y[train], weights=w[train], **own).predict(x[test])) ** 2
            for train, test in FOLDS
        ]
        whole = lw.fit(x, y, weights=w, **own)
        assert_allclose(choice.target_loss[k], sum(squares) / w.sum(), rtol=tolerance)
        assert_allclose(choice.train_loss[k], np.mean(whole.train_loss), rtol=tolerance)
        assert_allclose(choice.effective_df[k], np.mean(whole.effective_df), rtol=1e-9)


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("x", [X, WIDE], ids=["tall", "wide"])
@pytest.mark.parametrize(
    ("y", "options"),
    [(Y, {}), (np.c_[Y, W], {"weights": W}), (Y, {"intercept": False})],
    ids=["plain", "two", "origin"],
)
def test_folds_equal_refitting_with_no_refit(path, x, y, options, request, monkeypatch):
    monkeypatch.setattr(_thresholds, "ALL_COMPONENTS", 0)
    if "principal" not in path or "intercept" not in options:
        request.getfixturevalue("no_refits")
    check_equals_refitting(lw.select(x, y, cv=FOLDS, **PATHS[path], **options), x, y, **options)


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
@pytest.mark.parametrize("path", ["lasso", "bounds", "subset", "scaled pls"])
@pytest.mark.parametrize("most_factored", [0, 999])
def test_the_same_for_a_sparse_matrix(path, most_factored, no_refits, monkeypatch):
    monkeypatch.setattr(_thresholds, "SCREENED_TERMS", 10)
    monkeypatch.setattr(_thresholds, "FACTORED_TERMS", {True: most_factored, False: 999})
    choice = lw.select(scipy.sparse.csr_array(WIDE), Y, cv=FOLDS, weights=W, **PATHS[path])
    check_equals_refitting(choice, WIDE, Y, W, 1e-8)


@pytest.mark.parametrize("constraint", [None, lw.Bounds(-3, 9)], ids=repr)
def test_the_same_for_an_elastic_net_in_its_dual_form(constraint, no_refits, monkeypatch):
    monkeypatch.setattr(_thresholds, "DUAL_NET_TERMS", 0)
    nets = [lw.ElasticNet(strength) for strength in np.geomspace(100, 0.1, 7)]
    choice = lw.select(WIDE, 100 * Y, cv=FOLDS, weights=W, penalty=nets, constraint=constraint)
    monkeypatch.setattr(_thresholds, "DUAL_NET_TERMS", 999)
    check_equals_refitting(choice, WIDE, 100 * Y, W)


@pytest.mark.parametrize("path", ["lasso", "subset", "scaled pls"])
def test_formulas_from_any_source(path, source, no_refits):
    data = pd.DataFrame({"a": X[:, 0] + 50, "b": X[:, 1], "g": list("pqrst") * 9, "k": INDEX % 3, "y": Y})
    formula = "y ~ poly(a, 2) + b + a:b + g"
    choice = lw.select(formula, source(data), cv=lw.GroupFold("k"), **PATHS[path])
    for candidate, loss in zip(choice.candidates, choice.loss, strict=True):
        own = {"penalty": candidate.penalty, "constraint": candidate.constraint}
        left = [
            Y[test] - lw.fit(formula, data.iloc[train], **own).predict(data.iloc[test])
            for train, test in FOLDS
        ]
        assert_allclose(loss, np.mean(np.square(left)), rtol=1e-9)


@pytest.mark.parametrize("x", [X[:, :5], WIDE[:, 6:]], ids=["tall", "wide"])
def test_residuals_of_single_rows(x):
    found = lw.cross_validate(x, Y, penalty=lw.Lasso(0.4), cv=lw.LeaveOneOut())
    fits = (lw.fit(np.delete(x, k, 0), np.delete(Y, k), penalty=lw.Lasso(0.4)) for k in INDEX)
    assert_allclose(found.residuals, [Y[k] - fit.predict(x[k])[0] for k, fit in enumerate(fits)], rtol=1e-9)


def test_what_float64_cannot_score_is_refitted():
    data, lassos = lw.olympics(), [lw.Lasso(1e-9), lw.Lasso(1e-3)]
    year, time = (np.resize(data[name], ROWS) for name in ("year", "time"))
    options = {"basis": lw.Polynomial(5)}
    check_equals_refitting(lw.select(year, time, penalty=lassos, cv=FOLDS, **options), year, time, **options)
    far = np.where((INDEX == 0)[:, None], [1e12, 0, 0, 0, 0], X[:, :5])
    check_equals_refitting(lw.select(far, Y, penalty=lw.Lasso(0.1), cv=FOLDS), far, Y)


def planted(rows, terms, active, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, terms))
    return x * 10.0 ** (np.arange(terms) % 5), 1e3 * (
        x[:, :active].sum(axis=1) + 0.5 * random.normal(size=rows)
    )


@pytest.mark.parametrize("shape", [(200, 12), (80, 300)])
@pytest.mark.parametrize("penalty", [lw.Lasso(), lw.ElasticNet()], ids=repr)
def test_the_search_finds_the_best_strength(shape, penalty):
    x, y = planted(*shape, 3)
    choice, simplest = (lw.select(x, y, penalty=penalty, rule=rule) for rule in ("min", "1se"))
    grid = lw.select(x, y, penalty=map(penalty.at, np.geomspace(1e-3, 1e4, 120)))
    assert choice.loss.min() < 1.01 * grid.loss.min()
    assert (choice.cv, choice.edge, choice.unsupported) == (lw.KFold(10), "", {})
    assert {"x1", "x2", "x3"} <= set(simplest.best.selected)
    assert simplest.best.penalty.strength > choice.best.penalty.strength
    assert np.isnan(choice.best.p_values).all()
    if penalty.mix == 1:
        near = choice.loss <= choice.loss.min() + choice.loss_se[choice.best_index]
        alike = near & (choice.effective_df == choice.effective_df[near].min())
        assert simplest.best_index == np.flatnonzero(alike)[-1]


def test_the_search_for_a_size_goes_on_while_it_gains():
    choice = lw.select(*planted(400, 70, 26), constraint=lw.Subset(), rule="1se", cv=3)
    assert choice.best.selected == [f"x{k}" for k in range(1, 27)]
    sizes = [line.split()[0] for line in str(choice).splitlines()[1:8]]
    assert (sizes, choice.edge) == ([*"0123456"], "")


def test_noise_selects_nothing_and_predicts_the_mean():
    x, y = planted(100, 15, 0)
    for options in ({"penalty": lw.Lasso()}, {"constraint": lw.Subset()}):
        best = lw.select(x, y, rule="1se", **options).best
        assert best.selected == []
        assert_allclose(best.predict(x), y.mean())


def test_kinds_of_components_are_compared_in_one_table():
    choice = lw.select(X[:, :5], Y, constraint=[lw.PLS(), lw.Principal(standardize=True)])
    assert list(choice.to_frame().columns[:2]) == ["constraint", "components"]
    assert len(choice.candidates) == 10


def test_a_strength_for_each_target_and_a_robust_loss():
    targets = np.c_[Y, 100 * W]
    both = lw.select(X[:, :5], targets, penalty=lw.Lasso(), per_target=True, rule="1se", cv=3).best
    assert both.coef[1:, 0].any()
    assert not both.coef[1:, 1].any()
    robust = lw.select(X[:, :5], Y + 99 * (INDEX == 3), penalty=lw.Lasso(), loss=lw.Huber(), cv=3).best
    assert_allclose(robust.coef[1:3], [3, -1], atol=0.5)
