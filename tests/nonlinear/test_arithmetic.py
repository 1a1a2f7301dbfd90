"""The stacked QR beside LAPACK's, and formulas in double-double beside 50 digits."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from leastwise._data.convert import as_table
from leastwise._design.expression import FUNCTIONS
from leastwise._design.formula import read_expression
from leastwise._design.precise import precise_values
from leastwise._kernels.householder import Triangles, back_substituted


@pytest.mark.parametrize("rows", [5, 8, 255, 700])
def test_triangles_solve_each_problem_as_lstsq_does(rows):
    values = np.random.default_rng(rows).normal(size=(6, 3, rows))
    values[2, 1] = values[0, 1] - 3 * values[1, 1]
    values[0, 2] = 0
    halves = (Triangles.of(half, 4) for half in np.array_split(values, 2, axis=2))
    for factors, squares in (Triangles.of(values, 4, 4, 1e-11), Triangles.merged(*halves).again(4, 1e-11)):
        coef = back_substituted(factors[..., :4], factors[..., 4:])
        for problem, dependent in enumerate([[], [2], [0]]):
            kept, y = np.delete(np.arange(4), dependent), values[4:, problem].T
            expected, left, *_ = np.linalg.lstsq(values[kept, problem].T, y)
            assert_allclose(coef[problem], np.insert(expected, dependent, 0, axis=0), atol=1e-11)
            assert_allclose(squares[problem], left, rtol=1e-11)


EXACT = {name: getattr(mpmath, name, None) for name in FUNCTIONS} | {"abs": abs, "max": max, "min": min}
EXACT |= {"log2": lambda x: mpmath.log(x, 2)}
TEXTS = [f"{name}(x/3 + 0.25)" for name, function in FUNCTIONS.items() if function.nin == 1]
TEXTS += [
    "max(x/3, 0.25) - min(x/7, 0.125)",
    "(x/3)^1.5 + (x/3 - 9)^3 + (-x/3)^-2",
    "sin(1000000*x/3)*exp(30*x)",
]


@pytest.mark.parametrize("text", TEXTS)
def test_a_formula_has_25_digits(text):
    table = as_table({"x": (x := np.linspace(0.1, 2, 9))}, "x")
    found = precise_values(read_expression(text, table), table)
    with mpmath.workdps(50):
        for hi, lo, own in zip(found.hi, found.lo, x, strict=True):
            exact = eval(text.replace("^", "**"), EXACT | {"x": mpmath.mpf(own)})
            assert abs(mpmath.mpf(hi) + lo - exact) <= 1e-25 * abs(exact) * (1 + 100 * ("sin(1" in text))


def test_what_overflows_on_the_way_keeps_its_limit():
    table = as_table({"x": [0.0, 1e-300, 1]}, "x")
    assert_allclose(precise_values(read_expression("1/(1 + exp(-9*log(x)))", table), table).hi, [0, 0, 0.5])
