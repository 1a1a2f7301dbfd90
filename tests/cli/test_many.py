"""Groups and windows on the command line."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import leastwise as lw

RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"day": pd.date_range("2024-01-01", periods=60), "shop": [*"ab"] * 30, "size": [1, 1, 2] * 20}
)
DATA = DATA.assign(x=RANDOM.normal(size=60), y=RANDOM.normal(size=60)).sample(frac=1, random_state=0)


@pytest.fixture(autouse=True)
def _file(tmp_path):
    DATA.to_csv(tmp_path / "shops.csv", index=False)


def test_groups_by_two_columns_are_saved_and_predict(run, tmp_path):
    flags = "--by", "shop", "--by", "size", "--errors", "hc3", "--save", "fits.json", "--plot", "fits.png"
    fits = lw.fit_groups("y ~ x", DATA, ["shop", "size"], errors=lw.HC3())
    for _ in range(2):
        found = json.loads(run("fit", "shops.csv", "y ~ x", *flags, "--json")[1])
    assert found["keys"] == list(map(list, fits.keys))
    assert_allclose(found["stderr"], fits.stderr)
    DATA.assign(x=DATA.x.where(DATA.index != 0, 99)).to_csv(tmp_path / "new.csv")
    table = pd.read_csv(io.StringIO(run("predict", "fits.json", "new.csv")[1]))
    assert_allclose(table.y, fits.predict(table))
    assert table.x[table.outside_range].tolist() == [99]
    assert "each of 4 groups" in run("export", "fits.json", "--to", "c")[2]


@pytest.mark.parametrize(("flag", "value"), [("window", "20D"), ("window", 5), ("halflife", 2.5)])
def test_windows_are_csv(run, flag, value):
    flags = f"--{flag}", value, "--time", "day", "--by", "shop", "--ridge", 0.5, "--plot", "fits.png"
    table = pd.read_csv(io.StringIO(run("fit", "shops.csv", "y ~ x", *flags)[1]))
    right = lw.fit_rolling("y ~ x", DATA, by="day", groups="shop", penalty=lw.Ridge(0.5), **{flag: value})
    assert table.shop.tolist() == DATA.shop.tolist()
    assert_allclose(table.iloc[:, 2:], right.to_frame(), atol=1e-14)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--time day", "--time orders"),
        ("--window 5 --loss huber", "Moving windows take"),
        ("--window 2.5", "'2.5'"),
        ("--by shop --anova", "--by gives"),
    ],
)
def test_flags_that_do_not_go_together(run, flags, message):
    code, _, error = run("fit", "shops.csv", "y ~ x", *flags.split())
    assert (code != 0, message in error) == (True, True)
