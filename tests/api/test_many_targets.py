"""Many targets of any shape, each with its own gaps, sigma or active bounds, beside a fresh fit of each."""

import pickle

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.optimize import nnls

import leastwise as lw
from leastwise._inference.targets import BatchedModel

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(size=(40, 4))
Y = (X @ RANDOM.normal(0.3, 0.5, (4, 30)) + RANDOM.normal(0, 0.05, (40, 30))) * 10.0 ** (np.arange(30) % 3)
HOLED, SIGMA = np.where(RANDOM.uniform(size=Y.shape) < 0.1, np.nan, Y), RANDOM.uniform(1, 9, Y.shape)
SUM = lw.Equal({f"x{k}": 1 for k in range(1, 5)}, 1)
NUMBERS = "coef stderr t_values p_values residual_sd residual_df r_squared aic bic chi_squared cov at_bound"

CASES = {
    "gaps": (X, HOLED, {}),
    "gaps, extreme units": (X + 1e6, HOLED * 10.0 ** np.linspace(-140, 140, 30), {}),
    "gaps, weights": (X, HOLED, {"weights": np.arange(40) % 4}),
    "gaps, cubic": (X[:, 0] + 2000, HOLED, {"basis": lw.Polynomial(3)}),
    "gaps, ridge": (X, HOLED, {"penalty": lw.Ridge(0.1, standardize=True)}),
    "gaps, redundant": (np.c_[X, X[:, 0] - X[:, 1], np.arange(40) == 7], HOLED, {}),
    "gaps, nearly parallel": (np.c_[X[:, 0], X[:, 0] + 1e-11 * X[:, 1]], HOLED, {}),
    "gaps, equality": (X, HOLED, {"constraint": SUM}),
    "gaps, HC3": (X, HOLED, {"errors": lw.HC3()}),
    "gaps, dates": (
        np.datetime64("2020-01-01") + np.arange(40),
        HOLED + 50 * np.sin(np.arange(40) / 4)[:, None],
        {},
    ),
    "sigma": (X, HOLED, {"sigma": SIGMA}),
    "bounds": (X, Y, {"constraint": lw.Bounds(0)}),
    "box": (X, HOLED, {"constraint": lw.Bounds(-0.1, 0.7), "sigma": SIGMA}),
    "simplex": (X, Y, {"constraint": lw.Bounds(0) & SUM, "intercept": False}),
}


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
@pytest.mark.parametrize("case", CASES)
def test_each_target_equals_a_fresh_fit(case, tmp_path):
    x, y, options = CASES[case]
    lw.fit(x, y, missing="drop", **options).save(tmp_path / "fit.json")
    fit = lw.load(tmp_path / "fit.json")
    assert isinstance(fit._model, BatchedModel)
    assert case in ("gaps, nearly parallel", "gaps, HC3", "gaps, dates") or not fit._model.refitted
    for k in range(0, 30, 4):
        right = lw.fit(
            x, y[:, k], missing="drop", **options | {"sigma": SIGMA[:, k]} if "sigma" in options else options
        )
        for name in NUMBERS.split():
            assert_allclose(
                getattr(fit, name)[..., k],
                getattr(right, name),
                rtol=1e-6 if "parallel" in case else 1e-9,
                atol=1e-300,
                err_msg=name,
            )
        assert_allclose(fit.coef[:, k], right.coef, rtol=max(10**-fit.digits, 1e-15))
        assert_allclose(fit.predict(x[:3])[:, k], right.predict(x[:3]), rtol=1e-9)
        assert fit.target_rows[k] == right.rows


@pytest.mark.parametrize("noise", [0, 0.01])
def test_unmixing_equals_nnls(noise):
    spectra = np.exp(-(((np.arange(100)[:, None] - np.linspace(0, 99, 25)) / 9) ** 2))
    shares = RANDOM.uniform(size=(25, 200)) * (RANDOM.uniform(size=(25, 200)) < 0.3)
    mixed = spectra @ shares + noise * RANDOM.normal(size=(100, 200))
    fit = lw.fit(spectra, mixed, intercept=False, constraint=lw.Bounds(0))
    assert fit.coef.min() == 0
    assert_allclose(fit.coef.T, [nnls(spectra, one, maxiter=9999)[0] for one in mixed.T], atol=1e-7)
    assert len(fit._model.refitted) < 10


def test_a_cube_keeps_its_axes_and_coordinates_and_its_empty_cells_are_nan(tmp_path):
    coords = {"lat": [10.5, 20.5, 30.5], "band": list("abcdefghij"), "time": np.arange(40) + 1980}
    cube = xr.DataArray(HOLED.T.reshape(3, 10, 40).copy(), coords)
    cube[0, 2], cube[0, 0] = np.nan, 5.0
    lw.fit(cube.time, cube, missing="drop").save(tmp_path / "fit.json")
    fit, right = lw.load(tmp_path / "fit.json"), cube.polyfit("time", 1).polyfit_coefficients
    assert_allclose(fit.coef, right[::-1], rtol=1e-8, atol=1e-12)
    assert fit.r_squared.shape == fit.target_rows.shape == fit.predict(2030).shape == (3, 10)
    assert np.isnan(fit.interval([2030])[0][0]).nonzero() == (0, 2)
    frame = fit.to_frame()
    assert frame.index.names == ["term", "lat", "band"]
    assert frame.coef["time", 30.5, "b"] == fit.coef[1, 2, 1]
    assert "3 × 10" in str(fit)
    assert fit.equation.splitlines()[2] == "y3 = nan"
    with pytest.raises(lw.InputError, match="'y3' had no rows"):
        fit.export("c")
    with pytest.raises(lw.InputError, match="different coordinates along 'time'"):
        lw.fit(cube.time[::-1], cube)


def test_every_result_keeps_the_axes_of_y():
    cube = Y.reshape(40, 5, 6)
    assert_allclose(
        lw.fit(X, cube, sigma=SIGMA.reshape(40, 5, 6)).stderr.reshape(5, 30), lw.fit(X, Y, sigma=SIGMA).stderr
    )
    assert lw.fit(X, cube, loss=lw.Huber()).predict(X).shape == cube.shape
    assert lw.fit_groups(X, cube, np.arange(40) % 2).coef.shape == (2, 5, 5, 6)
    assert lw.fit_rolling(X, cube, 9).forecast.shape == cube.shape
    assert lw.select(X, cube, penalty=lw.Ridge()).best.coef.shape == (5, 5, 6)


@pytest.mark.parametrize(("bad", "missing"), [(np.nan, "raise"), (np.inf, "drop")])
def test_a_bad_value_among_many_targets_is_named(bad, missing):
    y = Y.copy()
    y[3, 17] = bad
    with pytest.raises(lw.InputError, match=r"'y18' .* row 3"):
        lw.fit(X, y, constraint=lw.Bounds(0), missing=missing)


def test_many_fits_can_go_to_other_processes():
    data = {"t": X[:, 0], "y": np.exp(X[:, 0]) + X[:, 1] / 99, "g": np.arange(40) % 2}
    for fits in (
        lw.fit(X, HOLED, missing="drop", errors=lw.Independent()),
        lw.fit_groups("y ~ exp(k*t)", data, "g", unknown={"k": (0.1, 3)}),
        lw.fit_groups("y ~ t", data, "g"),
        lw.fit_rolling("y ~ t", data, 5, by="t", groups="g"),
    ):
        copy = pickle.loads(pickle.dumps(fits))
        assert (str(copy), copy.to_frame().equals(fits.to_frame())) == (str(fits), True)


def test_a_cube_is_diagnosed_and_its_empty_cell_is_nan_in_groups_and_windows():
    cube = HOLED[:, :4].reshape(40, 2, 2).copy()
    fit = lw.fit(X, cube, missing="drop")
    assert_allclose(fit.diagnose(X, cube).residuals, cube - fit.predict(X), atol=1e-12)
    assert fit.test("x1 = 0").df[1].shape == (2, 2)
    cube[:, 0, 1] = np.nan
    for fits in (
        lw.fit_groups(X, cube, np.arange(40) % 2, missing="drop"),
        lw.fit_rolling(X, cube, 9, missing="drop"),
    ):
        assert np.isnan(fits.coef).all(axis=(0, 1)).tolist() == [[False, True], [False, False]]
        assert fits.to_frame().index.names[1:] == ["axis1", "axis2"]
