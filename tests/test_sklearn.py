"""The estimators, inside scikit-learn's own machinery."""

import subprocess
import sys

import numpy as np
import pytest
from models import DATA
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import leastwise as lw
from leastwise.sklearn import LeastSquares, LeastSquaresCV

X, Y = DATA[["year", "u"]].to_numpy(), DATA[["y", "w"]].to_numpy()


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
@parametrize_with_checks([LeastSquares(), LeastSquaresCV()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("y", [Y, Y[:, 0]], ids=["two targets", "one"])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_usual_attributes(y, intercept):
    ours = LeastSquares(penalty=lw.Ridge(0.1), fit_intercept=intercept).fit(X, y)
    theirs = Ridge(alpha=6, fit_intercept=intercept).fit(X, y)
    for name in ("coef_", "intercept_", "n_features_in_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), strict=True)
    assert_allclose(ours.score(X, y), theirs.score(X, y))


def test_a_grid_search_of_a_pipeline_on_workers_agrees_with_select():
    bases, folds = [lw.Polynomial(degree) for degree in range(1, 6)], KFold(4, shuffle=True, random_state=0)
    pipeline = make_pipeline(StandardScaler(), LeastSquares())
    search = GridSearchCV(
        pipeline, {"leastsquares__basis": bases}, cv=folds, scoring="neg_mean_squared_error", n_jobs=2
    )
    chosen = clone(LeastSquaresCV(bases, cv=folds)).fit(X[:, :1], Y[:, 0])
    assert_allclose(-search.fit(X[:, :1], Y[:, 0]).cv_results_["mean_test_score"], chosen.choice_.loss)
    assert_array_equal(LeastSquares(**chosen.best_params_).fit(X[:, :1], Y[:, 0]).coef_, chosen.coef_)


def test_frames_with_text_and_groups():
    frame, ridges = DATA[["u", "site", "day"]], [lw.Ridge(1), lw.Ridge(9)]
    model = LeastSquaresCV(penalty=ridges, cv=GroupKFold(3)).fit(frame, DATA.y, groups=DATA.n)
    right = lw.select(frame, DATA.y, penalty=ridges, cv=lw.GroupFold(DATA.n))
    assert_allclose(model.choice_.loss, right.loss)
    assert_allclose(model.predict(frame), right.best.predict(frame))
    assert np.array_equal(model.feature_names_in_, frame.columns)


def test_nothing_else_imports_scikit_learn():
    script = "import sys, leastwise._cli.main, leastwise; leastwise.select([1, 2, 3], [1, 3, 4])\n"
    script += "print(*sys.modules)"
    assert "sklearn" not in subprocess.check_output([sys.executable, "-c", script], text=True).split()
