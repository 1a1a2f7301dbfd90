"""What users can import and see, and how little of the code a plain fit needs."""

import ast
import importlib.metadata
import inspect
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import leastwise as lw

PACKAGE = Path(lw.__file__).parent
FIT = lw.fit([1, 2, 3], [1, 3, 4])


def test_public_names_say_that_they_are_in_leastwise():
    assert {getattr(lw, name).__module__ for name in lw.__all__} == {"leastwise"}
    assert pickle.loads(pickle.dumps(FIT)).coef.tolist() == FIT.coef.tolist()


def test_the_version_is_the_installed_one():
    assert lw.__version__ == importlib.metadata.version("leastwise")


def test_a_fit_shows_only_what_is_documented():
    shown = [name for name in dir(FIT) if not name.startswith("_")]
    described = set(re.findall(r"\w+", " ".join(re.findall(r"^(\w+(?:, \w+)*)$", lw.Fit.__doc__, re.M))))
    methods = {name for name in shown if inspect.isfunction(getattr(lw.Fit, name)) or name == "equation"}
    assert all(getattr(lw.Fit, name).__doc__ for name in methods)
    assert set(shown) - methods - described == set()
    with pytest.raises(AttributeError):
        FIT.coef = 0


def test_every_class_in_a_public_signature_can_be_imported():
    ours = {
        node.name
        for path in PACKAGE.rglob("*.py")
        for node in ast.parse(path.read_text("utf-8")).body
        if isinstance(node, ast.ClassDef)
    }
    results = [lw.Fit, lw.Choice, lw.Fits, lw.GroupFits, lw.RollingFits, lw.Diagnostics, lw.Accumulator]
    functions = [one for one in map(lw.__getattr__, lw.__all__) if inspect.isfunction(one)]
    functions += [
        one for kind in results for name, one in vars(kind).items() if name[0] != "_" and callable(one)
    ]
    notes = (str(note) for function in functions for note in function.__annotations__.values())
    used = {word for note in notes for word in re.findall(r"\w+", note)} & ours
    assert {"BaseLoss", "Errors", "Fit"} <= used <= set(lw.__all__)


def test_a_penalty_or_a_constraint_of_an_unknown_kind_is_refused():
    with pytest.raises(lw.InputError, match="use Ridge"):
        lw.fit([1, 2, 3], [1, 3, 4], penalty=type("Mine", (lw.Penalty,), {})(1))
    with pytest.raises(lw.InputError, match="Mine is no constraint"):
        lw.fit([1, 2, 3], [1, 3, 4], constraint=type("Mine", (lw.Constraint,), {})())


def test_a_plain_fit_enters_at_most_twenty_files():
    x, entered = np.random.default_rng(0).normal(size=(100, 4)), set()
    lw.fit(x[:, 1:], x[:, 0])
    sys.setprofile(lambda frame, *_: entered.add(Path(frame.f_code.co_filename)))
    try:
        lw.fit(x[:, 1:], x[:, 0])
    finally:
        sys.setprofile(None)
    ours = sorted(str(path.relative_to(PACKAGE)) for path in entered if path.is_relative_to(PACKAGE))
    assert 5 < len(ours) <= 20, ours
