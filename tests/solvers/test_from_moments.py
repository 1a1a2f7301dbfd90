"""The steps of fitting from sums, each beside its slow twin."""

import exact
import numpy as np
import pytest
from exact import exactly
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

import leastwise as lw
from leastwise._kernels.double_double import DD
from leastwise._kernels.ldl import LDL
from leastwise._kernels.precise import apply_maps, matmul
from leastwise._problem import streaming
from leastwise._problem.matrix import to_user
from leastwise._solvers import from_moments

FLOOR = 2.0**-93


def value(dd):
    return exactly(dd.hi) + exactly(dd.lo)


def eliminated(gram, raised_until):
    """One pivot after another, each taken off all that is left."""
    size = len(gram)
    rest, loads, columns = value(gram), np.diag(np.sqrt(gram.hi.diagonal())), {}
    for p in range(size):
        if rest[p, p] <= (faint := FLOOR * loads[p] @ loads[p]):
            if not faint or p >= raised_until:
                continue
            rest[p, p] = exact.mp.mpf(faint)
        columns[p] = rest[p] / rest[p, p] * (np.arange(size) >= p)
        rest[p + 1 :] -= np.outer(columns[p][p + 1 :], rest[p])
        loads[p + 1 :] -= np.outer(columns[p][p + 1 :].astype(float), loads[p])
    kept = list(columns)
    return np.array(list(columns.values())).T, rest[kept, kept], kept


@pytest.mark.parametrize("size", [1, 2, 4, 5, 8, 11])
def test_the_factor_has_thirty_digits(size):
    columns = DD.of(np.random.default_rng(size).normal(size=(size, 60))) / 3
    gram = matmul(columns, columns.T)
    found, (lower, pivots, kept) = LDL.of(gram, FLOOR), eliminated(gram, 0)
    assert found.kept.tolist() == kept == list(range(size))
    assert abs(value(found.lower) - lower).max() < 1e-30
    assert abs(value(found.pivots) / pivots - 1).max() < 1e-30


@pytest.mark.parametrize(("raised_until", "kept"), [(0, [0, 1, 4]), (5, [0, 1, 2, 4]), (6, [0, 1, 2, 4, 5])])
def test_a_hidden_pivot_is_left_out_or_raised(raised_until, kept):
    a, b, c, d = np.random.default_rng(0).integers(-9, 9, (4, 12)) * 1.0
    # The third column stands clear of its own rounding, but not of that of the two that cancel in it.
    columns = np.array([2**30 * a, 2**30 * a + b, b + 2.0**-25 * c, 0 * a, d, 3 * d])
    gram = matmul(columns, columns.T)
    found, twin = LDL.of(gram, FLOOR, raised_until), eliminated(gram, raised_until)
    assert found.kept.tolist() == twin[2] == kept
    assert_allclose(found.pivots.hi[0], twin[1].astype(float), rtol=1e-5)


@pytest.mark.parametrize("basis", [None, lw.Polynomial(2)], ids=str)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("offset", [0, 5])
def test_the_deviations_are_those_of_solving_again_for_each_sum(basis, intercept, offset, monkeypatch):
    random, calls = np.random.default_rng(0), []
    x, sums = (random.normal(size=(50, 2)) + offset) * [1e-3, 50], lw.Accumulator(basis, intercept)
    sums.add(x, (random.normal(size=(50, 2)) + offset) * [1, 1e9], random.uniform(1, 9, 50))
    solved = from_moments._solved
    monkeypatch.setattr(from_moments, "_solved", lambda *given: calls.append(given) or solved(*given))
    sums.fit()
    ((moments, problem),) = calls

    def coef(solution):
        return apply_maps(to_user(moments.design, solution.scaling), solution.estimate.working)

    before, _ = solved(moments, problem)
    sizes, changes = np.outer(*from_moments._rounding(moments)), []
    for place in np.ndindex(sizes.shape):
        errors = np.zeros(sizes.shape)
        errors[place] = 1e-18
        after, _ = solved(moments._replace(gram=moments.gram + errors + errors.T), problem)
        changes.append((coef(after) - coef(before)).hi * sizes[place] / 1e-18)
    assert_allclose(from_moments._deviations(moments, before), np.linalg.norm(changes, axis=0), rtol=1e-4)


def test_a_block_that_is_cut_for_threads_has_the_same_sums(monkeypatch):
    random = np.random.default_rng(0)
    x, y, weights = random.normal(1e6, size=(99, 3)), random.normal(size=99), random.uniform(1, 9, 99)

    def coef():
        sums = lw.Accumulator()
        sums.add(x, y, weights)
        return sums.fit().coef

    monkeypatch.setattr(streaming, "_PRODUCTS_AT_ONCE", 0)
    monkeypatch.setattr(streaming, "_ROWS_WORTH_MERGING", 10)
    with threadpool_limits(1):
        alone = coef()
    assert_array_equal(coef(), alone)
    assert exact.digits(alone, exact.least_squares(exact.with_ones(x), y, weights).coef) > 15
