import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import leastwise as lw


def test_demo(run, tmp_path):
    code, out, _ = run("demo", "--plot", "demo.svg")
    assert code == 0
    assert "Best: degree 3" in out
    assert "2012: 9.583 s" in out
    assert "<svg" in (tmp_path / "demo.svg").read_text()


def test_without_a_formula_the_last_column_is_fitted_on_the_numeric_ones(run):
    _, out, _ = run("fit", "data.csv")
    assert out == f"{lw.fit('y ~ x + w', 'data.csv', missing='drop')}\n"
    assert "1 row dropped" in out


def test_json_has_the_attributes(run):
    code, out, _ = run(
        "fit", "data.csv", "y ~ x", "--weights", "w", "--no-intercept", "--json", "--plot", "fit.png"
    )
    fit = lw.fit("y ~ x - 1", "data.csv", weights="w", missing="drop")
    assert code == 0
    assert {"coef", "stderr", "cov", "names", "rank", "rows", "rows_dropped", "digits", "method"} < set(
        json.loads(out)
    )
    for name, value in json.loads(out).items():
        attribute = getattr(fit, name)
        attribute = (
            None if name in ("scale", "chi_squared", "chi_squared_p", "within_r_squared") else attribute
        )
        attribute = attribute._asdict() | {"df": list(attribute.df)} if name == "overall" else attribute
        attribute = {"x": list(attribute["x"])} if name == "ranges" else attribute
        assert value == (attribute.tolist() if hasattr(attribute, "tolist") else attribute)


@pytest.mark.filterwarnings("always")
def test_warnings_go_to_standard_error_and_undefined_numbers_are_null(run):
    code, out, err = run("fit", "data.csv", "y ~ x + I(2*x)", "--sigma", "w", "--json")
    assert (code, json.loads(out)["stderr"][1:]) == (0, [None, None])
    assert "warning: Some terms are combinations of others" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "Cannot read absent.csv"),
        (["."], "Cannot read ."),
        (["data.csv", "y ~ sit"], "Did you mean 'site'?"),
        (["data.csv", "y ~ x +"], "ends too soon"),
        (["data.csv", "--weights", "ww"], "Did you mean 'w'?"),
        (["data.csv", "--plot", "fit.xyz"], "End its name in .png"),
        (["data.csv", "--plot", "absent/fit.png"], "Cannot write absent/fit.png"),
    ],
)
def test_bad_input_exits_2_with_one_message(run, arguments, message):
    code, out, err = run("fit", *arguments)
    assert (code, out, err.count("error: ")) == (2, "", 1)
    assert message in err


@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache folder is set the Linux way")
def test_a_read_only_install_says_that_it_compiles_and_then_uses_a_cache(tmp_path):
    package = tmp_path / "leastwise"
    shutil.copytree(Path(lw.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in package.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()  # A file in the way stops even root from writing there.

    lw.fit([1, 2, 3], [1, 3, 4]).save(model := tmp_path / "model.json")

    def predict():
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
        environment.pop("NUMBA_CACHE_DIR", None)
        command = [sys.executable, "-m", "leastwise", "predict", model, "--at", "x=2"]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    first, second = predict(), predict()
    assert first.stderr.startswith("Compiling")
    assert (second.stderr, second.stdout) == ("", first.stdout)


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--ridge 0.5", {"penalty": lw.Ridge(0.5)}),
        ("--ridge 0.5 --standardize --shrink-intercept", {"penalty": lw.Ridge(0.5, True, True)}),
        ("--ridge 2 --ridge-matrix column.txt", {"penalty": lw.Ridge(2, matrix=[0, 1, 3])}),
        ("--ridge 2 --ridge-matrix row.txt", {"penalty": lw.Ridge(2, matrix=[[0, 1, -1]])}),
        ("--subspace column.txt", {"constraint": lw.Subspace([0, 1, 3])}),
        ("--principal 1", {"constraint": lw.Principal(1)}),
        ("--ball 1 --shrink-intercept", {"constraint": lw.Ball(1, True)}),
        ("--lower 0 --upper x=1.5", {"constraint": lw.Bounds(0, [None, 1.5, None])}),
        ("--lower 3 --lower w=-9", {"constraint": lw.Bounds([None, 3, -9])}),
        ("--lower intercept=3 --lower 'w = 1'", {"constraint": lw.Bounds([3, None, 1])}),
        ("--equal '2*x - w/4 = 1 - intercept'", {"constraint": lw.Equal([1, 2, -0.25], 1)}),
        ("--equal x=w --equal '-(x + 1)*2 = -6'", {"constraint": lw.Equal([[0, 1, 0], [0, 0, 1]], 2)}),
    ],
)
def test_each_penalty_and_constraint_has_a_flag(run, tmp_path, flags, options):
    (tmp_path / "column.txt").write_text("0\n1\n3\n")
    (tmp_path / "row.txt").write_text("0 1 -1\n")
    _, out, _ = run("fit", "data.csv", "--json", *shlex.split(flags))
    right = lw.fit("y ~ x + w", "data.csv", missing="drop", **options)
    assert json.loads(out)["coef"] == pytest.approx(right.coef, rel=1e-14)


def test_equalities_name_terms_as_the_table_does(run):
    equalities = "--equal", "x^2 = 0", "--equal", "`site[b]` = 1"
    _, out, _ = run("fit", "data.csv", "y ~ poly(x, 2) + site", "--smooth", "1", "--json", *equalities)
    assert json.loads(out)["coef"][2:] == [0, 1]


@pytest.mark.parametrize(
    ("flags", "cv"),
    [
        ("", None),
        ("--cv LOO", lw.LeaveOneOut()),
        ("--cv 2 --seed 4", lw.KFold(2, seed=4)),
        ("--cv blocks:3", lw.KFold(3, shuffle=False)),
        ("--cv forward:2", lw.Forward(2)),
        ("--cv last:2", lw.HoldOut(last=2)),
        ("--cv fraction:0.3 --seed 1", lw.HoldOut(fraction=0.3, seed=1)),
        ("--cv groups:site", lw.GroupFold("site")),
        ("--cv groups:w:2", lw.GroupFold("w", 2)),
    ],
)
def test_select_prints_the_choice_and_nests_the_best(run, flags, cv):
    arguments = "select", "data.csv", "y ~ poly(x, 0..1)", "--ridge", "0,0.1", *flags.split()
    ridges = [lw.Ridge(0), lw.Ridge(0.1)]
    right = lw.select("y ~ poly(x, 0..1)", "data.csv", penalty=ridges, cv=cv, missing="drop")
    assert run(*arguments)[1] == f"{right}\n\n{right.best}\n"
    found = json.loads(run(*arguments, "--json")[1])
    assert (found["loss"], found["best_index"]) == (right.loss.tolist(), right.best_index)
    assert found["best"]["coef"] == right.best.coef.tolist()


def test_select_searches_and_saves_both_pictures(run, tmp_path):
    code, out, _ = run("select", "data.csv", "--ridge", "auto", "--plot", "a.svg", "--plot-path", "b.svg")
    assert (code, "<- best" in out) == (0, True)
    assert "mean squared residual" in (tmp_path / "a.svg").read_text()
    assert "coefficients for y" in (tmp_path / "b.svg").read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit --principal auto", "use leastwise select"),
        ("fit --ridge 1 --ridge 2", "use leastwise select"),
        ("fit --principal 1..2", "use leastwise select"),
        ("fit --ridge -1", "cannot be negative"),
        ("fit --ridge x", "--ridge takes a number"),
        ("fit --ridge 1 --smooth 1", "one penalty"),
        ("fit --standardize", "pass that too"),
        ("fit --shrink-intercept", "pass one of them"),
        ("fit --lower q=1", "names 'q', but the terms are"),
        ("fit --lower 2 --upper 1", "contradict"),
        ("fit --equal x+w", "Expected '='"),
        ("fit --equal 1=2", "needs the name of a term"),
        ("fit --equal x*w=2", "names 'x*w'"),
        ("fit --subspace data.csv", "must hold numbers"),
        ("select --cv 9", "needs at least 9 rows"),
        ("select --cv sometimes", "--cv takes loo"),
        ("select --cv last:few", "takes a whole number"),
        ("select --seed 1", "--seed needs"),
        ("select --rule best", "rule must be"),
        ("select --plot data.csv", "would overwrite"),
        ("select --plot a.png --plot-path a.png", "would overwrite"),
    ],
)
def test_bad_flags_are_named(run, command, message):
    name, *flags = command.split()
    code, out, err = run(name, "data.csv", *flags)
    assert (code, out) == (2, "")
    assert message in err


@pytest.mark.filterwarnings("ignore::leastwise.ConvergenceWarning")
@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--loss Huber:0.5 --scale 0.1", {"loss": lw.Huber(0.5, scale=0.1)}),
        ("--loss bisquare --sgd", {"loss": lw.Bisquare(), "solver": lw.SGD()}),
        ("--loss median", {"loss": lw.Quantile()}),
        ("--loss quantile:0.9", {"loss": lw.Quantile(0.9)}),
        (
            "--step 0.1 --batch 2 --epochs 9 --tol 1e-4 --start -1,2 --seed 3",
            {"solver": lw.SGD(0.1, 2, 9, 1e-4, [-1, 2], 3)},
        ),
    ],
)
def test_each_loss_and_solver_has_a_flag(run, flags, options):
    found = json.loads(run("fit", "data.csv", "y ~ x", "--json", *flags.split())[1])
    right = lw.fit("y ~ x", "data.csv", missing="drop", **options)
    assert (found["coef"], found["history"]) == (right.coef.tolist(), right.history.tolist())


def test_discounted_rows_are_named_by_their_lines(run, tmp_path):
    _, out, _ = run("fit", "data.csv", "y ~ x", "--loss", "huber", "--plot", "fit.svg")
    assert "0.000 in line 6 of data.csv" in out
    assert "weight below 0.5" in (tmp_path / "fit.svg").read_text()
    best = json.loads(run("select", "data.csv", "y ~ x", "--loss", "huber", "--json")[1])["best"]
    assert [row["place"] for row in best["downweighted"]] == ["line 6 of data.csv"]


def test_a_model_for_each_group_of_several_files(run, tmp_path):
    (tmp_path / "more.csv").write_text("site,x,w,y\nc,1,1,1\n")
    _, out, _ = run("fit", "data.csv", "more.csv", "y ~ x", "--by", "site")
    assert out == f"{lw.fit_groups('y ~ x', ['data.csv', 'more.csv'], 'site', missing='drop')}\n"
    found = json.loads(run("fit", "*.csv", "y ~ x", "--by", "site", "--json")[1])
    assert (found["keys"], found["coef"][1:]) == (["a", "b", "c"], [[1, 2], [None, None]])


def test_save_then_predict_invert_and_export(run, tmp_path):
    _, out, _ = run(
        "fit", "data.csv", "y ~ x + site", "--errors", "HC3", "--save", "m.json", "--report", "r.html"
    )
    fit = lw.fit("y ~ x + site", "data.csv", missing="drop", errors=lw.HC3())
    assert (out, (tmp_path / "r.html").exists()) == (f"{fit}\n", True)
    code, out, err = run(
        "predict", "m.json", "--at", "x=2,9", "--at", "site=b", "--interval", "prediction", "--json"
    )
    rows = {"x": [2, 9], "site": ["b", "b"]}
    lower, upper = (end.tolist() for end in fit.interval(rows))
    results = {
        "y": fit.predict(rows).tolist(),
        "y_lower": lower,
        "y_upper": upper,
        "outside_range": [False, True],
    }
    assert (code, json.loads(out), "1 row lies outside" in err) == (0, rows | results, True)
    assert run("predict", "m.json", "--at", "x=2,9, site=b", "--interval", "prediction", "--json")[1] == out
    found = json.loads(run("invert", "m.json", "7", "--at", "site=a", "--json")[1])
    assert [found[key][0] for key in ("x", "x_lower", "x_upper")] == list(fit.invert(7, given={"site": "a"}))
    assert run("export", "m.json", "--to", "C")[1] == fit.export("c")


def test_predict_reads_as_text_what_the_model_holds_as_text(run, tmp_path):
    lw.fit({"g": ["3.1", "NA", "01", "1"]}, [1, 2, 3, 4]).save("m.json")
    (tmp_path / "new.csv").write_text("id,G\n007,NA\n008,01\n")
    assert run("predict", "m.json", "new.csv", "--keep", "id")[1].split()[1:] == [
        '"007","NA",2,false',
        '"008","01",3,false',
    ]
    assert "never saw" in run("predict", "m.json", "--at", "g=3.10")[2]


@pytest.mark.parametrize("large", [False, True])
def test_predict_keeps_every_row_and_text_stays_text(run, tmp_path, streamed, large):
    lw.fit({"@x": [1, 2, 1], "g": ["=1+1", "=1+1", 'a"']}, [-1, 0, 5]).save("m.json")
    (tmp_path / "new.csv").write_text("g,@x\n" + '=1+1,-1.5\n"a""",\n"a""",2\n' * 99)
    if large:
        streamed(chunk_bytes=99)
    assert run("predict", "m.json", "new.csv", "--output", "out.csv")[:2] == (0, "")
    lines = '-1.5,"\'=1+1",-3.5,true\n,"a""",,false\n2,"a""",6,false\n' * 99
    assert (tmp_path / "out.csv").read_text() == f"'@x,g,y,outside_range\n{lines}"
    with (tmp_path / "new.csv").open("a") as file:
        file.write("=1+1,1,2\n")
    code, _, err = run("predict", "m.json", "new.csv", "--output", "out.csv")
    assert (code, "in line 299" in err, (tmp_path / "out.csv").read_text().endswith(lines)) == (
        2,
        True,
        True,
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict m.json", "Pass a file"),
        ("predict m.json --at z=1", "NAME=VALUE for one of 'x'"),
        ("predict m.json --at x=abc", "fitted with numbers"),
        ("predict m.json data.csv --output data.csv", "would overwrite"),
        ("predict data.csv --at x=1", "no file that leastwise saved"),
        ("invert m.json 99", "never reaches"),
        ("export m.json --to cobol", "can be exported to"),
        ("fit data.csv --errors robust", "--errors takes"),
        ("fit data.csv --save data.csv", "would overwrite"),
    ],
)
def test_bad_uses_of_a_saved_model(run, arguments, message):
    lw.fit([1, 2, 3], [1, 2, 4]).save("m.json")
    code, out, err = run(*arguments.split())
    assert (code, out, message in err) == (2, "", True)


def test_dates_in_eight_digits_are_dates_from_fitting_to_forecasting(run, tmp_path):
    (tmp_path / "days.csv").write_text("day,y\n20231230,1\n20231231,2.5\n20240101,3\n20240102,4.5\n")
    _, out, _ = run(
        "select",
        "days.csv",
        "y ~ poly(day, 0..1)",
        "--save",
        "m.json",
        "--plot",
        "p.png",
        "--until",
        "2024-02-01",
    )
    assert "may forecast badly" in out
    assert "dates as %Y%m%d" in out
    for day in ("20240103", "2024-01-03"):
        assert json.loads(run("predict", "m.json", "--at", f"day={day}", "--json")[1])["y"] == [
            pytest.approx(5.5)
        ]
    assert json.loads(run("fit", "days.csv", "--dates", "none", "--json")[1])["units"] == {}


def test_keeping_the_predicted_column_scores_the_model(run, tmp_path):
    lw.fit("y ~ x", {"x": [0, 1], "y": [1, 3]}).save("m.json")
    _, out, err = run("predict", "m.json", "data.csv", "--keep", "y", "--json")
    columns = json.loads(out)
    assert (columns["y_observed"], columns["y"]) == ([3, 5, None, 9, 12, 13], [3, 5, 7, 9, 11, 13])
    assert f"Root mean squared error of y: {0.2**0.5:.4g}, on 5 rows." in err


@pytest.mark.parametrize(
    ("first", "given", "right"),
    [
        ("1", "-0.1..0.2..0.1,7", [-0.1, 0, 0.1, 0.2, 7]),
        ("1", "3..1..-1", [3, 2, 1]),
        ("1", "1..2.5", [1, 2]),
        ("2024-01-01", "2024-02-22..2024-03-08..7", ["2024-02-22", "2024-02-29", "2024-03-07"]),
        ("2024-01-01", "20240131..20240201", ["2024-01-31", "2024-02-01"]),
    ],
)
def test_a_range_of_values_to_predict_at(first, given, right, run, tmp_path):
    (tmp_path / "two.csv").write_text(f"x,y\n{first},1\n{first[:-1]}2,2\n")
    run("fit", "two.csv", "--save", "m.json")
    assert json.loads(run("predict", "m.json", "--at", f"x={given}", "--json")[1])["x"] == right
    for wrong in (
        "3..1",
        "1..2..0",
        "1..inf",
        "0..1e9",
        "a..b",
        "1..2..3..4",
        "2024-01-01..5",
        "nan..1",
        "0...5",
    ):
        code, _, error = run("predict", "m.json", "--at", f"x={wrong}")
        assert (code, "A range in --at" in error) == (2, True)


@pytest.mark.parametrize("flags", [("--ridge", "auto"), ("--ridge", "0.1,1"), ("--principal", "auto")])
def test_the_path_marks_the_winner(flags, run, tmp_path):
    assert run("select", "data.csv", "y ~ x + w", *flags, "--plot-path", "path.svg")[0] == 0
    assert "chosen" in (tmp_path / "path.svg").read_text()


@pytest.mark.parametrize(
    "command",
    [
        "fit --save other.csv data.csv",
        "fit data.csv --report other.csv",
        "fit data.csv --plot link.png",
        "fit data.csv --save sums.json",
        "fit folder --save folder/a.parquet",
        "select data.csv y~poly(x,0..1) --save other.csv",
        "predict m.json --output other.csv data.csv",
        "predict m.json data.csv --output data.csv",
        "export m.json --to c --output other.csv",
        "export m.json --to sql --output m.json",
    ],
)
def test_no_output_replaces_a_file_of_another_kind(run, command, tmp_path):
    run("fit", "data.csv", "y ~ x", "--save", "m.json")
    shutil.copy("data.csv", "other.csv")
    os.symlink("other.csv", "link.png")
    os.mkdir("folder")
    pd.read_csv("data.csv").to_parquet("folder/a.parquet")
    lw.Accumulator().save("sums.json")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    code, out, err = run(*command.split())
    assert (code, out, "would overwrite" in err) == (2, "", True)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


def test_nor_does_the_library(run):
    fit = lw.fit("y ~ x", "data.csv", missing="drop")
    for write in (fit.save, lw.Accumulator().save, lambda path: fit.report(path, path=path)):
        with pytest.raises(lw.InputError, match="would overwrite"):
            write("data.csv")
    assert lw.fit("y ~ x", "data.csv", missing="drop").rows == 5


def test_an_output_replaces_an_empty_file_or_its_own_kind(run):
    commands = ["fit data.csv y~x --save m.json --report out.html", "fit data.csv y~1 --save c.json"]
    commands += ["fit data.csv y~poly(x,2)+site --save p.json"]
    commands += [f"fit data.csv --plot out.{kind}" for kind in ("png", "svg", "pdf", "jpg", "eps", "svgz")]
    commands += [
        f"predict m.json {rows} --output out.txt"
        for rows in ("data.csv", "--json --at x=1", "data.csv --json")
    ]
    commands += [
        f"export {model}.json --to {to} --output code.txt"
        for model in "mcp"
        for to in ("c", "python", "excel", "sql", "latex")
    ]
    Path("m.json").touch()
    for command in commands:
        assert [run(*command.split())[0] for _ in range(2)] == [0, 0], command


def started(script, folder):
    return subprocess.run(
        script.replace("leastwise", f"{sys.executable} -m leastwise"),
        shell=True,
        cwd=folder,
        capture_output=True,
        text=True,
    )


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a POSIX shell")
def test_standard_input_is_an_input_too(run, tmp_path):
    run("fit", "data.csv", "y ~ x", "--save", "m.json")
    run("predict", "m.json", "data.csv", "--output", "p.csv")
    done = started("leastwise predict m.json - --output p.csv < p.csv", tmp_path)
    assert done.stderr == "error: Writing p.csv would overwrite standard input. Choose another name.\n"
    assert started("leastwise fit - <&-", tmp_path).stderr == "error: Standard input is closed.\n"


def test_on_windows_the_globs_are_left_to_us(run, monkeypatch):
    monkeypatch.setattr("click.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    Path("part-10.csv").write_text("x,y\n3,*\n4,oops\n")
    Path("part-2.csv").write_text("x,y\n1,2\n2,4\n")
    assert "Read part-2.csv and 1 more" in run("fit", "part-*.csv", "--na", "*", "--na", "oops")[1]


@pytest.mark.parametrize("command", ["predict m.json new.csv", "export m.json --to sql"])
def test_a_terminal_gets_no_escape_sequence(run, command, monkeypatch):
    Path("new.csv").write_text("g,y\n\x1b[31mred,1\nblue,2\n")
    run("fit", "new.csv", "y ~ g", "--save", "m.json")
    assert "\x1b[31m" in run(*command.split())[1]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    out = run(*command.split())[1]
    assert (r"\x1b[31mred" in out, "\x1b" in out) == (True, False)


def test_running_out_of_memory_is_one_message(run, monkeypatch):
    monkeypatch.setattr(lw, "fit", lambda **_: bytearray(2**60))
    code, _, err = run("fit", "data.csv")
    assert (code, err.count("\n"), err.startswith("error: Out of memory.")) == (1, 1, True)


def test_tests_means_and_comparisons(run, tmp_path):
    data = pd.DataFrame(
        {"g": list("abc") * 8, "h": list("uv") * 12, "x": range(24), "firm": sorted(list(range(6)) * 4)}
    )
    data.assign(y=(data.x**2 % 11) + (data.g == "b")).to_csv(tmp_path / "plots.csv", index=False)
    words = [
        "fit",
        "plots.csv",
        "y ~ g + h + x",
        "--errors",
        "cluster:firm,g",
        "--anova",
        "--test",
        "x=1",
        "--means",
        "h",
        "--pairs",
        "--vif",
    ]
    fit = lw.fit("y ~ g + h + x", "plots.csv", errors=lw.Clustered(["firm", "g"]))
    code, out, _ = run(*words, "--save", "large.json")
    assert code == 0
    assert all(str(answer) in out for answer in (fit.anova(), fit.means("h"), fit.means("h").pairs()))
    assert f"Test of x=1: F {fit.test('x = 1').statistic:.2f} on 1 and 2 df" in out
    found = json.loads(run(*words, "--json")[1])
    assert (found["vif"], found["pairs"]["h"]["levels"]) == (fit.vif, [["u", "v"]])
    assert found["anova"]["sum_squares"] == fit.anova().sum_squares.tolist()
    run("fit", "plots.csv", "y ~ x", "--save", "small.json")
    both = lw.compare({"small": lw.load("small.json"), "large": fit})
    assert run("compare", "small.json", "large.json", "--latex")[1] == both.export("latex")
