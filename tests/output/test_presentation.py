"""Equations, summaries and plots."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import leastwise as lw

RANDOM = np.random.default_rng(0)
U, Z, Y = RANDOM.uniform(0, 1, (3, 120))
GROUP = np.tile(["p", "it's"], 60)
FUNCTIONS = {name: getattr(np, name) for name in ("sin", "cos", "exp", "log", "pi")} | {
    "min": np.minimum,
    "max": np.maximum,
}


def pasted(equation, **values):
    """What another program makes of the right side. Only the tests run text as code."""
    return eval(equation.split(" = ", 1)[1], FUNCTIONS | values)


@pytest.mark.parametrize("offset", [0, -7, 2000, 1.75e9])
@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "x",
        "x + z",
        "x + z - 1",
        "poly(x, 2)",
        "poly(x, 8)",
        "poly(x, 8) - 1",
        "poly(x, 25)",
        "poly(x, z, 3)",
        "x + fourier(x, 3, period=7.3)",
        "spline(x, 6)",
        "gaussian(x, 4, 9)",
        "poly(x, 3)*g",
        "I((z > 0.3) == (z > 0.6)) + I(z > 0.5):x",
        "g + poly(x, 2) - 1",
        "spline(x, 1)*g + log(z) + I(1/(z + 1)) + I(-z)^3",
    ],
)
def test_the_equation_reproduces_predict(terms, offset):
    fit = lw.fit(f"y ~ {terms}", {"x": offset + 30 * U, "z": Z, "g": GROUP, "y": Y})
    new = {"x": offset + np.linspace(-1, 31, 120), "z": Z, "g": GROUP}
    predicted = fit.predict(new)
    assert_allclose(pasted(fit.equation, **new) + 0 * Z, predicted, rtol=1e-11, atol=1e-11)


def test_the_printed_equation_of_a_parabola_in_years():
    fit = lw.fit(range(2018, 2024), [3, 4, 7, 11, 18, 26], basis=lw.Polynomial(2))
    assert fit.coef.tolist() == [259604309 / 70, -1029167 / 280, 51 / 56]
    assert pasted(str(fit).split("\n")[0], x=2024) == pytest.approx(36.1, rel=1e-14)


def test_the_plainest_form_that_works_is_chosen():
    assert lw.fit([1, 2, 3], [1, 4, 9], basis=lw.Polynomial(2)).equation == "y = 1*x**2"
    assert lw.fit({"flow rate": [1, 2, 3]}, [1, -1, -3]).equation == "y = 3 - 2*`flow rate`"
    timestamps = lw.fit(1_750_000_000 + np.arange(8), [1, 3, 4, 7, 9, 10, 13, 15])
    assert timestamps.equation == "y = 7.75 + 2*(x - 1750000003.5)"
    assert timestamps.coef.tolist() == [-3_499_999_999.25, 2]
    assert timestamps.predict(1_750_000_010) == 20.75


def test_an_equation_that_cannot_match_predict_says_how_far_off_it_is():
    x = np.r_[1:12, 1e5]
    fit = lw.fit(x, Y[:12], basis=lw.Polynomial(5))
    admitted = float(fit.equation.split("off by up to ")[1].split(",")[0])
    assert 1e-6 < abs(pasted(fit.equation, x=x) - fit.predict(x)).max() < admitted


def test_a_curve_has_a_gap_where_it_is_undefined():
    data = {"x": [-3, -2, 2, 3, 4], "y": [3, 2, 1, 3, 4]}
    x, y = lw.fit("y ~ sqrt(x^2 - 1)", data).plot(data).axes[0].lines[0].get_data()
    assert (np.isnan(y) == (abs(x) < 1)).all()


def test_a_summary_stays_short():
    text = str(lw.fit(RANDOM.normal(size=(300, 200)), RANDOM.normal(size=(300, 50))))
    assert "161 more terms" in text
    assert "44 more targets" in text
    assert max(map(len, text.split("\n"))) < 100


def test_names_cannot_drive_the_terminal():
    assert "\x1b" not in str(lw.fit({"\x1b[31m": U, "g": np.tile(["a", "\x1b[0m"], 60)}, Y))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_one_input_plots_points_and_the_curve():
    fit = lw.fit("time ~ poly(year, 3)", data := lw.olympics())
    for figure in (fit.plot(data), fit.plot(data["year"], data["time"])):
        ax, _ = figure.axes
        assert (ax.get_xlabel(), ax.get_ylabel()) == ("year", "time")
        assert (ax.collections[0].get_offsets() == np.c_[data["year"], data["time"]]).all()
        x, y = ax.lines[0].get_data()
        assert (x[0], x[-1]) == (1896, 2008)
        assert_allclose(y, fit.predict(x))


def test_several_inputs_plot_predicted_against_observed():
    fit = lw.fit("log(y) ~ u + z", data := {"u": U, "z": Z, "y": Y})
    (ax,) = fit.plot(data).axes
    assert ax.get_xlabel() == "observed log(y)"
    assert_allclose(ax.collections[0].get_offsets(), np.c_[np.log(Y), fit.predict(data)])


def test_a_curve_for_each_category_and_a_panel_for_each_target():
    data = {"u": U, "g": GROUP, "y": Y, "z": Z}
    _, ax, _, _ = lw.fit("cbind(y, z) ~ u*g", data).plot(data).axes
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["it's", "p", "95% confidence"]
    assert ax.get_ylabel() == "z"


def test_a_stretch_that_the_data_leave_open_is_marked():
    x = np.r_[0:2.1:0.25, 8:10.1:0.25]
    with warnings.catch_warnings(action="ignore"):
        fit = lw.fit(x, 1 + 2 * x, basis=lw.Spline(9, "even"))
    grid, dotted = fit.plot(x, 1 + 2 * x).axes[0].lines[1].get_data()
    assert_allclose(grid[np.isfinite(dotted)][[0, -1]], [2, 8], atol=0.02)


def test_plotting_on_given_axes_skips_missing_rows_and_thins_many():
    x = np.r_[np.nan, RANDOM.normal(size=30_000)]
    figure, ax = plt.subplots()
    assert lw.fit(x, x, missing="drop").plot(x, x, ax=ax) is figure
    assert ax.get_title(loc="right") == "20,000 of 30,000 rows, at random"


def test_names_stay_text_in_a_plot(tmp_path):
    data = {r"$\bad{$": U, "g": np.tile(["_a", "$b^$"], 60), "y": Y}
    figure = lw.fit("y ~ .", data).plot(data, path=tmp_path / "fit.png")
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")
    assert len(figure.axes[0].get_legend().get_texts()) == 3
    assert not plt.get_fignums()


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    (old := tmp_path / "fit.svg").write_text("<svg>")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(lw.InputError, match="No space left"):
        lw.fit(U, Y).plot(U, Y, path=old)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["<svg>"]


def test_a_curve_goes_on_until_a_value_beyond_the_data():
    data = lw.olympics()
    fit = lw.fit("time ~ year", data)
    x, y = fit.plot(data, until=2100, path=None, ax=Figure().add_subplot()).axes[0].lines[1].get_data()
    assert (x[-1], y[-1]) == (2100, pytest.approx(fit.predict(2100)))
    assert np.isnan(y[x <= 2008]).all()
