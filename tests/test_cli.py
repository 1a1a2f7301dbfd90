import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import leastwise as lw
from leastwise._cli.main import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.csv").write_text("x,site,w,y\n1,a,1,3\n2,b,2,5\n3,a,1,\n4,b,3,9\n5,a,1,12\n6,a,2,13\n")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["leastwise", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def test_demo(run, tmp_path):
    code, out, _ = run("demo", "--plot", "demo.svg")
    assert code == 0
    assert "2012: 9.595 s" in out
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
        (["data.csv", "--weights", "W"], "Did you mean 'w'?"),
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

    def demo():
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
        environment.pop("NUMBA_CACHE_DIR", None)
        command = [sys.executable, "-m", "leastwise", "demo"]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    first, second = demo(), demo()
    assert first.stderr.startswith("Compiling")
    assert (second.stderr, second.stdout) == ("", first.stdout)
