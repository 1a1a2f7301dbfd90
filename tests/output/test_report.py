"""The HTML report, notebooks and data frames."""

import html
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from models import AWKWARD, DATA, MODELS, fitted
from numpy.testing import assert_array_equal

import leastwise as lw


@pytest.mark.parametrize("name", ["constant", "plain", "redundant", "smooth", "quantile", "descent"])
def test_every_kind_of_fit_has_a_report(name, tmp_path):
    fit = fitted(name)
    fit.report(DATA, path=tmp_path / "page.html", sigma=MODELS[name][1].get("sigma"))
    page = (tmp_path / "page.html").read_text()
    assert page.count('src="data:image/png') == 1 + len(fit.targets) * (1 + (len(fit.inputs) > 1))
    assert f"{fit.coef.flat[0]:.8g}" in page
    assert ("do not determine" in page) == (name == "redundant")


def test_the_page_opens_in_a_browser_and_names_stay_text(tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is absent")
    target = "</title><script>document.body.remove()</script>"
    data = DATA.rename(columns={"y": target})
    choice = lw.select(f"`{target}` ~ poly(year, 1..2) + site + `$x$`", data)
    choice.report(data, path=tmp_path / "page.html")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    command = [
        browser,
        *flags.split(),
        f"--user-data-dir={tmp_path}/profile",
        (tmp_path / "page.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert ("<script" not in re.sub(r'alt="[^"]*"', "", dom), dom.count("<img"), dom.count("<table")) == (
        True,
        4,
        5,
    )
    assert not re.search(r'(src|href)="(?!data:)', dom)
    shown = html.unescape(re.sub(r"<[^>]*>", "", dom))
    for text in [
        target,
        "autocorrelated",
        "edge of the grid",
        "site[</script>]",
        'site[a"; --]',
        "95% interval",
    ]:
        assert text in shown


def test_a_report_does_not_grow_with_the_rows(tmp_path):
    x = np.random.default_rng(0).normal(size=300_000)
    lw.fit(x, np.sin(x)).report(x, np.sin(x), path=tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size < 500_000


def test_results_show_as_tables_in_a_notebook():
    fit = fitted("categories")
    for result in (fit, lw.fit_groups("y ~ u", DATA, "site"), lw.select(["y ~ u", "y ~ `</script>`"], DATA)):
        page = result._repr_html_()
        assert ("<table>" in page, "</script>" in page, "&lt;/script&gt;" in page) == (True, False, True)
    assert "Cook" in fit.diagnose(DATA)._repr_html_()


def test_tables_become_frames():
    fit = fitted("awkward names")
    frame = fit.to_frame()
    assert_array_equal(frame.xs("w", level="target").loc[fit.names, "upper"], fit.coef_interval()[1][:, 1])
    assert fitted("penalised").to_frame().stderr.isna().all()
    choice = lw.select("y ~ poly(year, 0..4)", DATA)
    assert choice.to_frame().query("best").degree.tolist() == [choice.best_index]
    groups = lw.fit_groups("cbind(y, w) ~ u", DATA, "site")
    assert groups.to_frame().loc[(AWKWARD[0], "w"), "u"] == groups.coef[groups.keys == AWKWARD[0], 1, 1]
    windows = lw.fit_rolling("y ~ u", DATA, 9)
    assert_array_equal(windows.to_frame()[["intercept", "u"]], windows.coef)


def test_the_curve_has_its_band_and_the_residuals_four_panels(tmp_path):
    fit = fitted("degree 8")
    ax, _ = fit.plot(DATA, path=tmp_path / "curve.png").axes
    assert ax.collections[1].get_paths()[0].vertices[1] == pytest.approx(
        [1896, fit.interval(1896, "confidence")[0]]
    )
    rows = fitted("awkward names").diagnose(DATA)
    axes = rows.plot("w", path=tmp_path / "rows.png").axes
    assert_array_equal(
        axes[3].collections[0].get_offsets(), np.c_[rows.leverage[:, 1], rows.studentised[:, 1]]
    )
    assert len(axes) == 4


def test_a_report_names_no_folder(tmp_path):
    DATA.to_csv(tmp_path / "data.csv")
    lw.fit("y ~ u", tmp_path / "data.csv").report(tmp_path / "data.csv", path=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert (" of data.csv" in page, tmp_path.name in page) == (True, False)
