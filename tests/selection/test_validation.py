"""Cross-validation: every shortcut beside refitting each fold, and the schemes."""

import warnings

import exact
import numpy as np
import pytest
from exact import exactly, with_ones
from exact_control import controlled
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection

import leastwise as lw

YEAR, TIME = lw.olympics().values()

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.RankWarning")


def folds_of(cv, rows):
    """By scikit-learn's splitters."""
    match cv:
        case lw.KFold():
            splitter = model_selection.KFold(cv.k)
        case lw.Forward():
            splitter = model_selection.TimeSeriesSplit(cv.k)
        case lw.HoldOut():
            splitter = model_selection.PredefinedSplit([-1] * (rows - cv.last) + [0] * cv.last)
        case _:
            splitter = model_selection.LeaveOneOut()
    return list(splitter.split(np.zeros(rows)))


@exact.remembered
def refitted(X, y, cv, weights=None, **options):
    """The held-out residuals in 200-digit arithmetic, and their weighted mean square."""
    A, w = with_ones(X), np.ones(len(y)) if weights is None else weights
    folds = folds_of(cv, len(y))
    found = [
        exactly(y[test]) - A[test] @ controlled(A[train], y[train], w[train], **options)
        for train, test in folds
    ]
    residuals = np.concatenate(found).astype(float)
    return residuals, np.average(residuals**2, weights=w[np.concatenate([test for _, test in folds])])


def awkward(kind):
    random = np.random.default_rng(len(kind))
    rows, columns = (6, 8) if "wide" in kind else (12, 3)
    X = (
        exact.conditioned(random, rows, columns, 1e8)
        if kind == "collinear"
        else random.normal(size=(rows, columns))
    )
    if kind == "leverage":
        X[:, 2] *= 1e-7
        X[4, 2], X[7, 0] = 1, 1e6
    if kind == "wide, twin rows":
        X[1] = X[0] + 1e-7 * X[1]
    y = X @ random.normal(size=columns) + (1e-7 if kind == "close fit" else 0.3) * random.normal(size=rows)
    if "offsets" in kind:
        X, y = X * np.geomspace(1, 100, columns) + 1e9, y + 1e7
    return X, y, 10 ** random.uniform(-3, 3, rows) if "weights" in kind else None


KINDS = ["plain", "weights", "offsets", "collinear", "leverage", "close fit"]
KINDS += ["wide", "wide, weights", "wide, offsets", "wide, twin rows"]
SCHEMES = [lw.LeaveOneOut(), lw.KFold(3, shuffle=False)]


@pytest.mark.parametrize("cv", SCHEMES, ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_shortcuts_equal_refitting_each_fold(kind, cv, any_size):
    X, y, w = awkward(kind)
    penalties = [
        lw.Ridge(0),
        lw.Ridge(1e-15),
        lw.Ridge(1e-6),
        lw.Ridge(1),
        lw.Ridge(0.1, True),
        lw.Ridge(0.1, standardize=True),
    ]
    right = [refitted(X, y, cv, w, penalty=penalty) for penalty in penalties]
    choice = lw.select(X, y, weights=w, penalty=penalties, cv=cv)
    assert_allclose(choice.loss, [loss for _, loss in right], rtol=1e-8)
    for penalty, (residuals, _) in zip(penalties[::3], right[::3], strict=True):
        found = lw.cross_validate(X, y, weights=w, penalty=penalty, cv=cv).residuals
        # In a close fit, a few roundings of y's spread are more than a billionth of a residual.
        assert_allclose(found, residuals, rtol=1e-7, atol=1e-9 * abs(residuals).max() + 1e-15 * np.ptp(y))


@pytest.mark.parametrize("cv", [*SCHEMES, lw.Forward(2), lw.HoldOut(last=2)], ids=str)
@pytest.mark.parametrize("kind", ["weights", "offsets"])
def test_constraints_are_learned_inside_each_fold(kind, cv, any_size):
    X, y, w = awkward(kind)
    constraints = [lw.Principal(1), lw.Principal(2), lw.Equal([0, 1, 1, 0], 1), lw.Bounds(0)]
    choice = lw.select(X, y, weights=w, penalty=[None, lw.Ridge(0.2)], constraint=constraints, cv=cv)
    for k, candidate in enumerate(choice.candidates):
        options = {"penalty": candidate.penalty, "constraint": candidate.constraint}
        assert choice.loss[k] == pytest.approx(refitted(X, y, cv, w, **options)[1], rel=1e-8)
        fit = lw.fit(X, y, weights=w, **options)
        assert (choice.train_loss[k], choice.effective_df[k]) == pytest.approx(
            (fit.train_loss, fit.effective_df)
        )


def by_fitting(x, y, folds, weights=None, **options):
    """Through `fit`, which sees only each fold's training rows."""
    fits = [
        lw.fit(x[train], y[train], weights=None if weights is None else weights[train], **options)
        for train, _ in folds
    ]
    return np.concatenate(
        [y[test] - fit.predict(x[test]) for fit, (_, test) in zip(fits, folds, strict=True)]
    )


@pytest.mark.parametrize("cv", [*SCHEMES, lw.Forward(2)], ids=str)
@pytest.mark.parametrize("penalty", [None, lw.Smooth(1e-4), lw.Ridge(0.01)], ids=str)
@pytest.mark.parametrize(
    "basis", [lw.Spline(2, "even"), lw.Gaussian(4, 30), lw.Polynomial(3), lw.Fourier(2, 300)], ids=str
)
def test_knots_centres_and_ranges_come_from_the_training_rows(basis, penalty, cv, any_size):
    options = {"basis": basis, "penalty": penalty, "weights": 1 + np.arange(27) % 3}
    right = by_fitting(YEAR, TIME, folds_of(cv, 27), **options)
    assert_allclose(lw.cross_validate(YEAR, TIME, cv=cv, **options).residuals, right, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("cv", SCHEMES, ids=str)
@pytest.mark.parametrize("kind", ["weights", "wide"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("constraint", [None, lw.Principal(2), lw.Ball(0.5)], ids=str)
def test_several_targets(constraint, intercept, kind, cv):
    X, y, w = awkward(kind)
    Y = np.c_[y, 5 + 10 * y[::-1]]
    options = {"weights": w, "penalty": lw.Ridge(0.01), "constraint": constraint, "intercept": intercept}
    right, found = (
        by_fitting(X, Y, folds_of(cv, len(y)), **options),
        lw.cross_validate(X, Y, cv=cv, **options),
    )
    assert_allclose(found.residuals, right, rtol=1e-8)
    assert_allclose(found.target_loss, np.average(right**2, axis=0, weights=w), rtol=1e-8)
    assert lw.select(X, Y, cv=cv, **options).loss[0] == pytest.approx(found.target_loss.mean(), rel=1e-9)


def test_a_row_of_leverage_one_is_named_and_refitted(any_size):
    X, y = np.c_[1:7, [0, 0, 0, 0, 0, 1]], [1, 3, 2, 5, 4, 12]
    with pytest.warns(lw.RankWarning, match="held-out prediction for row 5"):
        found = lw.cross_validate(X, y)
    assert_allclose(found.residuals, [-1, 8 / 7, -5 / 4, 12 / 7, -3 / 2, 6.6], rtol=1e-13)
    assert found.loss == pytest.approx(8.7695663265, abs=1e-10)
    for strength in (1e-14, 1e-16):
        assert lw.cross_validate(X, y, penalty=lw.Ridge(strength)).residuals[5] == pytest.approx(
            6.6, rel=1e-12
        )


def test_the_scale_is_learned_inside_each_fold():
    ridge = lw.Ridge(1 / 5, standardize=True)
    found = lw.cross_validate([1, 2, 3, 4, 5, 30], [1, 3, 2, 5, 4, 9], penalty=ridge, cv=lw.LeaveOneOut())
    assert found.loss == pytest.approx(25.9152243718, abs=1e-10)


def test_the_default_scheme_is_reported():
    assert lw.cross_validate(YEAR, TIME, penalty=lw.Ridge(1)).cv == lw.LeaveOneOut()
    assert "KFold(10)" in str(lw.cross_validate(YEAR, TIME, constraint=lw.Bounds(upper=0)))


def test_standard_errors_come_from_the_folds_or_from_the_rows():
    by_folds = lw.cross_validate(YEAR, TIME, cv=lw.KFold(3, shuffle=False))
    means = (by_folds.residuals**2).reshape(3, 9).mean(axis=1)
    assert by_folds.loss_se == pytest.approx(means.std(ddof=1) / 3**0.5)
    for cv in (lw.LeaveOneOut(), lw.HoldOut(last=9)):
        found = lw.cross_validate(YEAR, TIME, cv=cv)
        assert found.loss_se == pytest.approx((found.residuals**2).std(ddof=1) / len(found.residuals) ** 0.5)


def test_shuffled_folds_are_seeded_and_cover_every_row_once():
    first, again, other = (lw.cross_validate(YEAR, TIME, cv=lw.KFold(4, seed=seed)) for seed in (1, 1, 2))
    assert first.loss == again.loss != other.loss
    assert first.held_out.tolist() == list(range(27))
    # With no terms but the mean, y + residual gives each row's fold away.
    means = TIME - lw.cross_validate(YEAR, TIME, basis=lw.Polynomial(0), cv=4).residuals
    assert sorted(np.unique(means.round(12), return_counts=True)[1]) == [6, 7, 7, 7]


def test_hold_out_takes_the_last_rows_unless_it_has_a_seed():
    assert lw.cross_validate(YEAR, TIME, cv=lw.HoldOut(fraction=0.1)).held_out.tolist() == [24, 25, 26]
    found = lw.cross_validate(YEAR, TIME, cv=lw.HoldOut(fraction=0.2, seed=0))
    folds = [(np.delete(np.arange(27), found.held_out), found.held_out)]
    assert (len(found.held_out), found.held_out[0] < 21) == (6, True)
    assert_allclose(found.residuals, by_fitting(YEAR, TIME, folds))


def test_groups_are_held_out_whole(any_size):
    groups = np.array(list("abcd") * 7)[:27]
    folds = list(model_selection.LeaveOneGroupOut().split(YEAR, groups=groups))
    right = by_fitting(YEAR, TIME, folds)[np.concatenate([test for _, test in folds]).argsort()]
    assert_allclose(lw.cross_validate(YEAR, TIME, cv=lw.GroupFold(groups)).residuals, right)
    data = {"year": YEAR, "team": groups, "time": TIME}
    assert_allclose(lw.cross_validate("time ~ .", data, cv=lw.GroupFold("team")).residuals, right)
    packed = lw.cross_validate(YEAR, TIME, cv=lw.GroupFold(groups, k=2))
    assert packed.loss == lw.cross_validate(YEAR, TIME, cv=lw.GroupFold(np.isin(groups, ["a", "c"]))).loss


@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.KFold(4, shuffle=True, random_state=0),
        model_selection.ShuffleSplit(3, test_size=8, train_size=12, random_state=0),
        model_selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
        model_selection.TimeSeriesSplit(3, gap=2),
        model_selection.LeaveOneOut(),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
@pytest.mark.parametrize("columns", [1, 40])
def test_scikit_learn_splitters(splitter, columns, any_size):
    X = np.cos(np.outer(YEAR, np.arange(1, columns + 1)))
    right = np.mean(by_fitting(X, TIME, list(splitter.split(X)), penalty=lw.Ridge(0.1)) ** 2)
    for cv in (splitter, splitter.split(X)):
        assert lw.select(X, TIME, penalty=lw.Ridge(0.1), cv=cv).loss[0] == pytest.approx(right, rel=1e-10)


@pytest.mark.parametrize("cv", [*SCHEMES, lw.KFold(4), lw.HoldOut(last=3), lw.Forward(3)], ids=str)
def test_dropped_and_weightless_rows_are_in_no_fold(cv, any_size):
    y, w = np.where(np.isin(YEAR, [1900, 2008]), np.nan, TIME), 1.0 * (YEAR != 1952)
    (usable,) = (np.isfinite(y) * w).nonzero()
    found = lw.cross_validate(YEAR, y, weights=w, missing="drop", cv=cv)
    right = lw.cross_validate(YEAR[usable], y[usable], cv=cv)
    assert_allclose(found.residuals, right.residuals, rtol=1e-10)
    assert_array_equal(found.held_out, usable[right.held_out])
    best = lw.select(YEAR, y, weights=w, missing="drop", cv=cv).best
    assert (best.rows, best.rows_dropped) == (24, 2)


def test_a_level_that_a_fold_lacks_is_a_warning():
    data = {"x": [1, 2, 3, 4, 5, 6], "g": list("aabbbc"), "y": [1, 3, 2, 5, 4, 12]}
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert np.isfinite(lw.cross_validate("y ~ x + g", data).loss)
    assert ["row 5" in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (lambda: lw.KFold(28), "needs at least 28 rows, but there are 27. Use fewer folds"),
        (lambda: lw.KFold(1), "number of folds must be"),
        (lambda: lw.Forward(27), "Use fewer folds"),
        (lambda: lw.HoldOut(last=27), "Hold out fewer"),
        (lambda: lw.HoldOut(fraction=20), "between 0 and 1"),
        (lambda: lw.HoldOut(), r"Pass HoldOut\(last=n\)"),
        (lambda: lw.GroupFold([1, 2]), "27 rows but groups has 2"),
        (lambda: lw.GroupFold(np.ones(27)), "at least 2 groups"),
        (lambda: "loo", "cv must be a scheme"),
        (lambda: False, "number of folds must be"),
        (lambda: lw.LeaveOneOut, "cv must be a scheme"),
        (lambda: [([0, 1, 2], [2])], "trains on rows that it holds out"),
        (lambda: [([0, 1, 2], [99])], "positions among 27 rows"),
        (lambda: model_selection.GroupKFold(3), "splitter that needs groups"),
    ],
)
def test_bad_schemes_are_named(cv, message):
    with pytest.raises(lw.InputError, match=message):
        lw.cross_validate(YEAR, TIME, cv=cv())


def test_a_fold_does_without_the_knots_beyond_its_rows():
    found = lw.cross_validate(YEAR, TIME, basis=lw.Spline([1930, 1990]), cv=lw.HoldOut(last=7))
    assert_allclose(
        found.residuals, by_fitting(YEAR, TIME, [(np.r_[:20], np.r_[20:27])], basis=lw.Spline([1930]))
    )


def test_repeating_the_folds_does_not_shrink_the_standard_error():
    folds = folds_of(lw.KFold(9), 27)
    once, often = (lw.cross_validate(YEAR, TIME, cv=folds * count).loss_se for count in (1, 50))
    assert often == pytest.approx(once, rel=0.1)
