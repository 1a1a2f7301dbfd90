"""Each compiled kernel beside its slow, obvious twin."""

from functools import partial

import exact
import numpy as np
import pytest
from exact import exactly, mp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from leastwise._kernels import dense, functions
from leastwise._kernels.batched import Shape, group_sums
from leastwise._kernels.dense import Spectrum
from leastwise._kernels.double_double import DD
from leastwise._kernels.gram import limits_of
from leastwise._kernels.matvec import image_lengths, predict_into, sum_series_into
from leastwise._kernels.pointers import ColumnPointers
from leastwise._kernels.precise import EXACT_INPUT, eliminate, matmul
from leastwise._problem.moments import Block, Extent, Moments, Scaling, gradient_sums, written_out

seeds = st.integers(0, 2**32)
row_counts = st.sampled_from([1, 2, 3, 4, 5, 31, 33, 255, 256, 257, 700, 4500])


@pytest.fixture(autouse=True, scope="module")
def unwritten_memory_holds_nan():
    """So that a kernel which reads past its rows fails every time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(np, "empty", partial(poisoned, np.empty))
        yield


def poisoned(empty, *arguments, **options):
    array = empty(*arguments, **options)
    if array.dtype == float:
        array.fill(np.nan)
    return array


def random_dd(random, *shape):
    return DD.of(random.normal(size=shape)) / 3


def value(dd):
    return exactly(dd.hi) + exactly(dd.lo)


def assert_32_digits(found, right, size=1):
    assert abs(value(found) - right).max() < 2e-31 * size


def working(block, scaling):
    ones = np.ones((int(scaling.intercept), block.rows))
    values = np.concatenate([ones, written_out(block.columns), block.targets])
    return np.split((values - scaling.shift[:, None]) * scaling.scale[:, None], [scaling.terms])


def assert_state_is_plain_products(block, intercept):
    scaling = Scaling.of(Extent.of(block), intercept, len(block.targets))
    A, Y = working(block, scaling)
    guess = np.sin(np.arange(len(A) * len(Y))).reshape(len(A), -1) / len(A) if block.rows % 2 else None
    state, Y = Moments.of(block, scaling, guess=guess), Y if guess is None else Y - guess.T @ A
    w = 1 if block.weights is None else block.weights
    for found, right in [
        (state.gram, A * w @ A.T),
        (state.cross, A * w @ Y.T),
        (state.squares, (Y * w * Y).sum(axis=1)),
    ]:
        assert_allclose(found, right, atol=1e-13 * block.rows, rtol=0)


@settings(max_examples=150)
@given(
    seeds, row_counts, st.sampled_from([1, 2, 3, 4, 5, 6, 7, 115]), st.integers(1, 8), *[st.booleans()] * 3
)
def test_cross_products(seed, rows, columns, targets, intercept, weighted, row_major):
    random = np.random.default_rng(seed)
    X, Y = (np.array(random.normal(5, size=(n, rows)), order="CF"[row_major]) for n in (columns, targets))
    assert_state_is_plain_products(
        Block(X, Y, random.uniform(size=(1, rows)) if weighted else None), intercept
    )


@given(seeds, row_counts.filter(lambda rows: rows > 5), st.integers(1, 13), st.booleans())
def test_cross_products_of_a_polynomial_that_is_never_written_out(seed, rows, degree, weighted):
    x, y, w = np.random.default_rng(seed).uniform(size=(3, 1, rows))
    polynomial = functions.ChebyshevColumns(x[0], 0.5, 0.6, degree)
    assert_state_is_plain_products(Block(polynomial, y, w if weighted else None), True)


def test_states_merge():
    values = np.random.default_rng(0).normal(size=(5, 20))
    whole, *parts = (Block(v[:3], v[3:4], abs(v[4:])) for v in (values, values[:, :1], values[:, 1:]))
    assert_allclose((Extent.of(parts[0]) + Extent.of(parts[1])).summary, Extent.of(whole).summary)
    scaling = Scaling.of(Extent.of(whole), True, 1)
    merged = Moments.of(parts[0], scaling) + Moments.of(parts[1], scaling)
    for name in ("rows", "weight", "gram", "cross", "squares"):
        assert_allclose(getattr(merged, name), getattr(Moments.of(whole, scaling), name), atol=1e-14)


@given(seeds, st.integers(1, 9), st.integers(1, 4), st.sampled_from([1, 2, 11]), st.booleans())
def test_residual_products(seed, rows, columns, targets, intercept):
    random = np.random.default_rng(seed)
    X, Y, w = (random_dd(random, count, rows) for count in (columns, targets, 1))
    terms = intercept + columns
    shift = np.r_[[0] * intercept, random.normal(size=columns + targets)]
    scaling = Scaling(intercept, terms, shift, np.r_[[1] * intercept, np.full(columns + targets, 0.5)])
    coef = random_dd(random, terms, targets)
    A, scaled = working(Block(value(X), value(Y), None), scaling)
    residuals = scaled - value(coef).T @ A
    right = np.vstack([A * value(w) @ residuals.T, (residuals * value(w) * residuals).sum(axis=1)])
    assert_32_digits(gradient_sums(Block(X, Y, w), scaling, coef), right, 10)


@given(seeds, *[st.integers(1, 6)] * 3)
def test_double_double_arithmetic(seed, rows, inner, columns):
    random = np.random.default_rng(seed)
    a, b, c = random_dd(random, rows, inner), random_dd(random, inner) + 2, random_dd(random, inner, columns)
    assert_32_digits(matmul(a, c), value(a) @ value(c))
    assert_32_digits((a - b) * b / (b + 1.5), (value(a) - value(b)) * value(b) / (value(b) + 1.5), 10)
    assert_32_digits(1 - b.hi / b, 1 - exactly(b.hi) / value(b))


def test_elementary_functions():
    x = random_dd(np.random.default_rng(1), 60) * 3
    for found, wave in zip(functions.sine_and_cosine(x + 1e3, 0.7), (mp.sin, mp.cos), strict=True):
        assert_32_digits(found, [wave(2 * mp.pi * v / 0.7) for v in value(x + 1e3)], 3)
    assert_32_digits(functions.exp(x * -x), [mp.exp(v) for v in value(x * -x)])
    assert functions.exp(DD.of([-1e9, -np.inf])).hi.tolist() == [0, 0]
    right = np.array([[mp.chebyt(k, (v - 0.1) / 3.3) for v in value(x)] for k in range(1, 9)])
    assert_32_digits(functions.chebyshev(x, 0.1, 3.3, 8), right, 10)
    assert_allclose(functions.chebyshev(x.hi, 0.1, 3.3, 8), right.astype(float), atol=1e-14)


@pytest.mark.parametrize("size", [1, 7, 401])
@pytest.mark.parametrize("noise_is_diagonal", [True, False])
def test_orthonormalising_is_inverse_cholesky(size, noise_is_diagonal):
    A = np.random.default_rng(2).normal(size=(3 * size, size)) * np.arange(1, size + 1)
    noise = 1e-12 * (np.ones((1, size)) if noise_is_diagonal else np.eye(size))
    step, inflation = dense.orthonormalise(A.T @ A, noise, 1e-13)
    assert_allclose(step, np.linalg.inv(np.linalg.cholesky(A.T @ A, upper=True)), atol=1e-13)
    assert inflation == pytest.approx((np.linalg.inv(A.T @ A).diagonal() * (A * A).sum(axis=0)).max())
    A[:, -1] *= 1e-18
    assert not dense.orthonormalise(A.T @ A, noise, 1e-13)[0][:, -1].any()


@given(seeds, st.integers(0, 30), st.integers(0, 30), st.integers(0, 30))
def test_the_one_thread_product(seed, height, inner, width):
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(inner, height)).T, random.normal(size=(inner, 2 * width))[:, ::2]
    assert_allclose(dense.product(a, b), a @ b, atol=1e-13)


@pytest.mark.parametrize("size", [1, 25, 26, 37, 128])
def test_eigenvectors(size):
    root = np.random.default_rng(size).normal(size=(size, size))
    values, vectors = dense.eigen(root + root.T)
    assert_allclose(values, np.linalg.eigvalsh(root + root.T), atol=1e-12)
    assert_allclose(vectors * values @ vectors.T, root + root.T, atol=1e-12)


def test_small_eigenvalues_of_columns_in_unlike_units():
    root = np.random.default_rng(0).normal(size=(9, 4)) * [1e-8, 1e8, 1, 1e-4]
    gram = root.T @ root
    right = sorted(map(float, mp.eigsy(mp.matrix(exactly(gram).tolist()), eigvals_only=True)), reverse=True)
    assert_allclose(Spectrum.of(gram, 1e-8 * np.sqrt(gram.diagonal())).values, right, rtol=1e-13)


@given(seeds)
def test_elimination(seed):
    random = np.random.default_rng(seed)
    rows = random_dd(random, 4, 6)
    rows[2] = rows[0] * 3.0 - rows[1]
    found = eliminate(rows, EXACT_INPUT)
    assert found.independent.tolist() == [True, True, False, True]
    kept = value(rows[found.independent])
    assert abs(kept @ value(found.inverse[:, found.independent]) - np.eye(3)).max() < 1e-28
    assert abs(kept @ value(found.null)).max() < 1e-28
    assert_allclose(found.relations, [[-3, 1, 1, 0]], atol=1e-14)


@given(seeds, row_counts, st.integers(1, 7), st.booleans())
def test_limits_and_predictions(seed, rows, columns, row_major):
    random = np.random.default_rng(seed)
    X, coef = (
        np.array(random.normal(size=(columns, rows)), order="CF"[row_major]),
        random.normal(size=columns + 1),
    )
    block = Block(X, X[:1], None)
    for found in (limits_of(X), Moments.of(block, Scaling.of(Extent.of(block), True, 1)).limits):
        assert found.tolist() == [X.min(axis=1).tolist(), X.max(axis=1).tolist()]
    coef[0], values = -coef[1:] @ X[:, -1], np.empty(rows)
    predict_into(values, X, DD.of(coef), 0.01)
    assert_allclose(
        values[-9:], (exact.with_ones(X.T[-9:]) @ exact.exactly(coef)).astype(float), rtol=1e-12, atol=1e-30
    )
    assert_allclose(values, coef[0] + coef[1:] @ X, atol=1e-14)


@given(seeds, row_counts, st.integers(0, 9), st.integers(0, 10), st.booleans())
def test_image_lengths(seed, rows, columns, directions, triangular):
    random = np.random.default_rng(seed)
    X, shift, matrix = (
        random.normal(size=size) for size in [(rows, columns), columns, (columns + 1, directions)]
    )
    matrix = np.triu(matrix) if triangular else matrix
    assert_allclose(
        image_lengths(X.T, shift, matrix), ((matrix[0] + (X - shift) @ matrix[1:]) ** 2).sum(axis=1)
    )


@given(seeds, row_counts, st.integers(1, 5), st.sampled_from([1, 0.99, 0.5]))
def test_scattered_columns(seed, rows, columns, share):
    random = np.random.default_rng(seed)
    X, kept = random.normal(size=(columns, rows)), np.union1d(0, np.flatnonzero(random.random(rows) < share))
    apart = ColumnPointers.of([column.copy() for column in X])
    picked = apart if share == 1 else apart._replace(rows=len(kept), positions=kept)
    assert (picked.dense() == X[:, kept]).all()
    assert_state_is_plain_products(Block(picked, X[:1, kept] ** 2, None), True)
    X[random.random(X.shape) < 0.3] = random.choice([np.nan, np.inf, -np.inf])
    assert (ColumnPointers.of(list(X)).gaps() == np.isnan(X).any(axis=0)).all()


@given(seeds, st.sampled_from([1, 3, 4, 63, 65, 150]), st.integers(0, 3), st.integers(1, 3))
def test_group_sums(seed, rows, columns, groups):
    random = np.random.default_rng(seed)
    X, Y = (random_dd(random, n, rows) * 10.0 ** random.integers(-6, 6, (n, rows)) for n in (columns, 1))
    w, codes = DD.of(10 ** random.uniform(-20, 0, (1, rows))) / 3, random.integers(groups, size=rows)
    frame = np.array([np.full(columns + 1, 0.25), random.normal(size=columns + 1)])
    found = group_sums(Shape(True, columns, 1, frame), *Block(X, Y, w).arrays(), codes, groups)
    A = np.vstack([np.ones(rows), np.vstack([value(X), value(Y)]) / 4 - frame[1, :, None]])
    for group in np.unique(codes):
        right, lower = A * (value(w) * (codes == group)) @ A.T, np.tril_indices(len(A))
        sizes = np.outer(right.diagonal(), right.diagonal()) ** 0.5
        assert (abs(value(found[:, group]) - right[lower]) < 2.0**-100 * sizes[lower]).all()


@given(seeds, row_counts, st.integers(1, 9))
def test_the_sum_of_a_series(seed, rows, degree):
    random, values = np.random.default_rng(seed), np.empty(rows)
    x, coef = random.uniform(2, 8, 2 * rows)[::2], random.normal(size=degree + 1)
    sum_series_into(values, functions.ChebyshevColumns(x, 5.0, 3.0, degree), coef)
    assert_allclose(values, np.polynomial.chebyshev.chebval((x - 5) / 3, coef), atol=1e-13)
