"""From a standard curve to concentrations: many readings, y's own units, the picture, and C."""

import ctypes
import io
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from models import DATA, MODELS, fitted
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise._api.result import model_of

RANDOM = np.random.default_rng(0)
X = np.linspace(1, 9, 24)
SHARES = {"x": X, "y": 0.05 + 0.1 * X + RANDOM.normal(0, 0.004, 24), "plate": ["p", "q"] * 12}
SIDES = {
    "y": lambda y: y,
    "log(y)": np.log,
    "log10(2*y + 1)": lambda y: np.log10(2 * y + 1),
    "1/y": lambda y: 1 / y,
    "y^-0.5": lambda y: y**-0.5,
    "sqrt(y)": np.sqrt,
    "(y - 2)^3": lambda y: (y - 2) ** 3,
    "logit(y)": lambda y: np.log(y / (1 - y)),
    "asin(sqrt(y))": lambda y: np.arcsin(np.sqrt(y)),
    "(y^0.3 - 1)/0.3": lambda y: (y**0.3 - 1) / 0.3,
    "3 - y": lambda y: 3 - y,
}


def test_each_reading_has_its_own_answer_or_reason():
    fit = lw.fit(X, (X - 3) ** 2 + RANDOM.normal(0, 0.01, 24), basis=lw.Polynomial(2), weights="1/x")
    x, lower, upper = found = fit.invert([1, 16, None, 99, 25, np.inf])
    assert_allclose(np.array([x, lower, upper])[:, [1, 4]].T, [fit.invert(16), fit.invert(25)])
    assert np.isnan(np.array(found)[:, [0, 2, 3, 5]]).all()
    starts = [
        "The curve reaches 1 at 2 values",
        "",
        "The reading is missing",
        "The curve never reaches 99",
        "",
    ]
    assert [
        reason[: len(start) or None] for reason, start in zip(found.reasons, starts, strict=False)
    ] == starts
    assert list(found.to_frame()) == ["x", "lower", "upper", "reason"]
    assert np.isnan(fit.invert([99, 98])).all()


@pytest.mark.parametrize("side", SIDES)
def test_original_units_undo_the_left_side(side):
    fit, new = lw.fit(f"{side} ~ poly(x, 4)", SHARES), np.array([2.0, 5.5])
    predicted, ends = fit.predict(new, original=True), fit.interval(new, original=True)
    assert_allclose(SIDES[side](predicted), fit.predict(new), rtol=1e-12)
    assert_allclose(np.sort(SIDES[side](np.array(ends)), axis=0), fit.interval(new), rtol=1e-12)
    assert (np.diff([ends[0], predicted, ends[1]], axis=0) > 0).all()
    assert_allclose(fit.invert(predicted[1], original=True), fit.invert(fit.predict(5.5)))
    exec(fit.export("python", original=True), scope := {})
    assert_allclose(list(map(scope["predict"], new)), predicted, rtol=1e-12)
    assert fit.export("latex", original=True).partition("=")[0].split()[-1] == "y"


def test_an_interval_ends_at_a_pole_or_at_the_edge_of_the_range():
    data = {"x": [1, 2, 3, 4], "y": 1 / np.array([4.2, 2.8, 2.2, 0.8])}
    fit = lw.fit("1/y ~ x", data)
    assert fit.interval(4.5)[0] < 0
    assert fit.interval(4.5, original=True) == (1 / fit.interval(4.5)[1], np.inf)
    roots = lw.fit("sqrt(y) ~ x", data | {"y": data["y"] ** -2})
    assert (roots.interval(4.5, original=True)[0], roots.predict(9, original=True)) == (0, 0)


def test_original_units_for_several_targets_gaps_and_dask():
    import dask.dataframe as dd

    frame = pd.DataFrame(SHARES).assign(z=np.exp(X))
    fit = lw.fit("cbind(1/y, log(z)) ~ x", frame)
    found = fit.predict(dd.from_pandas(frame, 2), original=True).compute()
    assert_allclose(found.z, frame.z)
    assert_allclose(found.y, 1 / fit.predict(frame)[:, 0])
    assert np.isnan(fit.predict([np.nan, 1], "nan", original=True)).tolist() == [[True] * 2, [False] * 2]
    for side in ("y/z", "abs(y)", "y + y^2"):
        with pytest.raises(lw.InputError, match="cannot be solved for one column"):
            lw.fit(f"{side} ~ x", frame).predict(1, original=True)


@pytest.mark.parametrize("original", [False, True])
def test_the_plot_has_residuals_error_bars_and_a_log_axis(original, tmp_path):
    fit, undo = lw.fit("log(y) ~ log(x)", SHARES, sigma={"y": "0.02*y"}), np.exp if original else np.array
    curve, strip = fit.plot(SHARES, original=original, path=tmp_path / "plot.png").axes
    assert (curve.get_xscale(), strip.get_xscale(), strip.get_xlabel()) == ("log", "log", "x")
    assert curve.get_ylabel() == ("y" if original else "log(y)")
    logs, grid = np.log(SHARES["y"]), curve.lines[0].get_xdata()
    assert_allclose(curve.lines[0].get_ydata(), undo(fit.predict(grid)))
    assert_allclose(strip.collections[0].get_offsets(), np.c_[X, undo(logs) - undo(fit.predict(X))])
    bars = np.array(curve.containers[0].lines[2][0].get_segments())[..., 1]
    assert_allclose(bars, undo(logs[:, None] + [-0.02, 0.02]))


def test_a_plot_has_only_what_applies(tmp_path):
    path, sigma = tmp_path / "plot.png", np.linspace(0.1, 0.2, 24)
    fit = lw.fit("y ~ x", SHARES, sigma=sigma)
    curve, _ = fit.plot(SHARES, path=path).axes
    assert (curve.containers, curve.get_xscale()) == ([], "linear")
    assert len(fit.plot(SHARES, sigma=sigma, path=path).axes[1].containers) == 1
    assert len(fit.plot(SHARES, ax=curve).axes) == 2
    blank = {"x": X - 1, "y": (X - 1) / (X + 1) + SHARES["y"] / 50}
    logistic = lw.fit("y ~ plogis(log(x/c))", blank, unknown={"c": 1})
    assert logistic.plot(blank, path=path).axes[0].get_xscale() == "symlog"


def compiled(source, folder, kind):
    if not shutil.which("gcc"):
        pytest.skip("gcc is absent")
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wdouble-promotion", "-Wfloat-conversion", "-Werror", "-O2"]
    command = ["gcc", *flags, "-shared", "-fPIC", "-xc", "-", "-o", folder / "fit.so", "-lm"]
    subprocess.run(command, input=source.encode(), check=True)
    function = getattr(ctypes.CDLL(folder / "fit.so"), re.search(r"^\w+ (\w+)\(", source, re.MULTILINE)[1])
    function.restype = kind
    return lambda row: function(*(x.encode() if isinstance(x, str) else kind(x) for x in row))


def test_c_has_horners_form_and_the_range(tmp_path):
    data = {"t": X + 2000, "u": np.cos(X), "y": SHARES["y"]}
    fit = lw.fit("y ~ poly(t, u, 3)", data)
    source = fit.export("c")
    assert "pow" not in source
    assert "Valid for 2001 <= t <= 2009" in source
    function = compiled(source, tmp_path, ctypes.c_double)
    assert_allclose(
        list(map(function, zip(data["t"], data["u"], strict=True))), fit.predict(data), rtol=1e-10
    )


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
@pytest.mark.parametrize("name", MODELS)
def test_c_in_float_is_within_the_error_that_it_states(name, tmp_path):
    fit, random = fitted(name), np.random.default_rng(1)
    own, rows = model_of(fit).pruned, DATA.iloc[np.arange(600) % 60]
    numeric = {name: ends for name, ends in own.ranges.items() if name not in own.design.categories}
    rows = rows.assign(**{name: random.uniform(*ends, 600) for name, ends in numeric.items()})[own.inputs]
    in_days = rows.copy()
    if "day" in numeric:
        rows["day"] = pd.to_datetime(rows.day, unit="D")
    elif "day" in rows:
        in_days["day"] = (rows.day - pd.Timestamp(0)).dt.days
    source = fit.export("c", precision="float")
    stated = float(re.search(r"float causes there is about (\S+)\.", source)[1])
    function = compiled(source, tmp_path, ctypes.c_float)
    found = [function(row[1:]) for row in in_days.itertuples()]
    error = abs(
        found - np.reshape(fit.predict(rows if own.inputs else np.empty((600, 0))), (600, -1))[:, 0]
    ).max()
    # Beside the singular point of a logarithm, a few points have far more than the rest.
    assert stated / (1000 if name == "spellings" else 20) <= error <= stated


def test_float_is_for_c_and_for_numbers_that_it_can_hold():
    with pytest.raises(lw.InputError, match="for C"):
        lw.fit(X, X).export("sql", precision="float")
    with pytest.raises(lw.InputError, match="beyond the range of float"):
        lw.fit(X, 1e50 * X).export("c", precision="float")


def test_the_commands_go_from_standards_to_a_table_of_concentrations(run):
    conc = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30], 4)
    od = (0.1 + 2 * conc / (conc + 2) + [0, 0.05] * 14) * RANDOM.lognormal(0, 0.01, 28)
    standards = pd.DataFrame({"conc": conc, "od": od, "plate": ["p", "q"] * 14})
    standards.to_csv("standards.csv", index=False)
    Path("wells.csv").write_text("well;Plate;OD\n007;q;1,1\nA2;p;9\nA3;p;\nA4;r;1\nA5;p;1,1\n")
    formula, flags = (
        "sqrt(od) ~ plate + I(1/(1 + (c/conc)^h))",
        ["--unknown", "c=.01..100", "--unknown", "h=1"],
    )
    assert (
        run("fit", "standards.csv", formula, *flags, "--save", "fit.json", "--plot", "a.png", "--original")[0]
        == 0
    )
    fit = lw.fit(formula, standards, unknown={"c": (0.01, 100), "h": 1})
    assert_allclose(lw.load("fit.json").coef, fit.coef)

    for _ in range(2):  # The second replaces the first.
        code, _, err = run("invert", "fit.json", "wells.csv", "--keep", "well", "--output", "found.csv")
        assert (code, "no answer for 3 readings" in err) == (0, True)
    found = pd.read_csv("found.csv", dtype={"well": str})
    assert found.well.tolist() == ["007", "A2", "A3", "A4", "A5"]
    expected = [fit.invert(1.1, given={"plate": plate}, original=True) for plate in "qp"]
    assert_allclose(found.iloc[[0, 4], -4:-1], expected)
    assert_array_equal(found.reason.isna(), [True, False, False, False, True])

    typed = "invert", "fit.json", "--at", "plate=p", "--original"
    assert run(*typed, 9)[0] == 2
    assert_allclose(pd.read_csv(io.StringIO(run(*typed, 9, 1.1)[1])).conc, [np.nan, expected[1].x])
    out = run(
        "predict", "fit.json", "standards.csv", "--original", "--interval", "prediction", "--keep", "od"
    )[1]
    assert_allclose(pd.read_csv(io.StringIO(out)).od_upper, fit.interval(standards, original=True)[1])
    source = run("export", "fit.json", "--to", "c", "--float", "--original")[1]
    assert source == lw.load("fit.json").export("c", precision="float", original=True)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("k", "takes the likes of"),
        ("k=a..b", "a number or a date"),
        ("k=2..1", "needs a range"),
        ("k=1,k=2", "twice"),
    ],
)
def test_a_bad_unknown_flag_is_named(run, flag, message):
    code, _, err = run("fit", "data.csv", "y ~ exp(-k*x)", "--unknown", flag)
    assert (code, message in err) == (2, True)
