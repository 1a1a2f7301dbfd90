"""Arrays on a device give the CPU's answers, and their rows stay there.

array-api-strict's second device refuses any conversion to NumPy. The same tests run with PyTorch where
that is installed, and on CUDA where there is one.
"""

import subprocess
import sys
import weakref
from functools import cache, partial

import array_api_strict as strict
import exact
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise import _thresholds
from leastwise._data.gpu import array_of
from leastwise._kernels.device import DeviceArray
from leastwise._kernels.device_kernels import exact_product
from leastwise._kernels.double_double import DD

ROWS = 1300
RANDOM = np.random.default_rng(0)
X, NOISE, W = RANDOM.normal(size=(ROWS, 4)), RANDOM.normal(size=ROWS), RANDOM.uniform(0.1, 9, ROWS)
Y, STAMPS = X @ [1, 2, -3, 0.1] + NOISE, 1_750_000_000 + np.arange(ROWS)
OTHER = strict.Device("device1")


@pytest.fixture(params=["strict", "torch, as if on a device", "torch on CUDA", "cupy"])
def put(request, monkeypatch):
    """It moves an array to the device. Blocks are small, so that there are several."""
    monkeypatch.setattr(_thresholds, "DEVICE_BLOCK_BYTES", 2**19)
    if request.param == "strict":
        return lambda array: strict.asarray(array, device=OTHER)
    library = pytest.importorskip(request.param[:5].strip())
    if request.param == "torch, as if on a device":
        monkeypatch.setattr("leastwise._data.gpu.is_on_cpu", lambda _: False)
        return lambda array: library.tensor(np.array(array))
    if not library.cuda.is_available():
        pytest.skip("there is no CUDA device")
    return (
        library.asarray if request.param == "cupy" else lambda array: library.tensor(np.array(array)).cuda()
    )


@pytest.fixture
def fetches(monkeypatch):
    """The sizes of the arrays of floats that come to the host."""
    sizes, fetched = [], DeviceArray.fetched
    monkeypatch.setattr(
        DeviceArray, "fetched", lambda own: sizes.append(own.size * (own.dtype.kind == "f")) or fetched(own)
    )
    return sizes


def moved(put, options):
    return {name: put(value) if np.shape(value) == (ROWS,) else value for name, value in options.items()}


CASES = {
    "plain": (X, Y, {}),
    "float32": (X.astype("f4"), Y.astype("f4"), {}),
    "integers": (2**60 + STAMPS, (99 * Y).astype("i2"), {}),
    "booleans": (X > 0, Y, {"intercept": False}),
    "timestamps": (np.c_[STAMPS, X], 1e9 + Y, {}),
    "no noise": (X, X @ [1, 2, 3, 4] + 5, {}),
    "nearly parallel": (exact.conditioned(RANDOM, ROWS, 4, 1e11), Y, {}),
    "extreme units": (X * [1e-140, 1, 1e140, 1], Y * 1e100, {}),
    "two targets": (X, np.c_[Y, 1e-9 * NOISE], {"sigma": 2}),
    "weights": (X, Y, {"weights": W**9 * (W > 1)}),
    "sigma": (X, Y, {"sigma": W}),
    "missing": (np.where(X > 2.9, np.nan, X), Y, {"missing": "drop"}),
    "constant": (STAMPS, Y, {"basis": lw.Polynomial(0)}),
    "degree 10": (STAMPS, Y, {"basis": lw.Polynomial(10)}),
    "products": (X[:, :2] + 99, Y, {"basis": lw.Polynomial(3), "intercept": False}),
    "waves": (STAMPS, Y, {"basis": lw.Fourier(2, 86.4) + lw.Gaussian(3, 200)}),
    "spline": (X[:, 0], Y, {"basis": lw.Spline(5), "penalty": lw.Smooth(1e-6)}),
    "ridge": (X, Y, {"penalty": lw.Ridge(0.1, standardize=True), "constraint": lw.Bounds(0)}),
    "components": (X, Y, {"constraint": lw.Principal(2) & lw.Ball(1)}),
    "lasso": (X, Y, {"penalty": lw.ElasticNet(0.3), "weights": W}),
    "subset": (X, Y, {"constraint": lw.Subset(2)}),
    "pls": (X, Y, {"constraint": lw.PLS(2, standardize=True)}),
    "redundant": (X[:, [0, 1, 1]], Y, {}),
}


@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("case", CASES)
def test_fits_and_predictions_match_the_cpus(case, size, put, fetches, monkeypatch):
    x, y, options = CASES[case]
    right, new = lw.fit(x, y, **options), np.nan_to_num(x)
    if size == "large":
        monkeypatch.setattr(_thresholds, "SMALL_CELLS", 0)
    fit = lw.fit(put(x), put(y), **moved(put, options))
    found = fit.predict(given := put(new))
    assert max(fetches) < 200
    assert (type(found), found.device, fit.rows, fit.rank) == (
        type(given),
        given.device,
        right.rows,
        right.rank,
    )
    assert_allclose(fit.coef, right.coef, rtol=1e-14 if size == "small" and fit.digits == 15 else 1e-10)
    assert_allclose(fit.stderr, right.stderr, rtol=1e-7 if case != "no noise" else 1e-3)
    assert_allclose(
        array_of(found, "").fetched(), right.predict(new), rtol=1e-10 if size == "small" else 1e-8
    )
    assert fit.ranges == right.ranges
    assert_array_equal(array_of(given, "").fetched(), new)


@pytest.mark.parametrize(
    "cv",
    [lw.KFold(4), lw.LeaveOneOut(), lw.HoldOut(last=99), lw.Forward(3), lw.GroupFold(np.arange(ROWS) % 3)],
    ids=repr,
)
@pytest.mark.parametrize(
    ("x", "options"),
    [
        (X, {"penalty": [None, lw.Ridge(0.1)], "weights": W}),
        (np.c_[X, STAMPS[9] == STAMPS], {"constraint": [lw.Principal(2), lw.Bounds(0)]}),
        (STAMPS, {"basis": [lw.Polynomial(0), lw.Polynomial(4), lw.Spline(2)]}),
    ],
    ids=["ridge", "constraints", "bases"],
)
@pytest.mark.filterwarnings("ignore::leastwise.RankWarning")
def test_choices_match_the_cpus(x, options, cv, put, fetches):
    if isinstance(cv, lw.LeaveOneOut) and "constraint" in options:
        options = {"penalty": [None]}  # Bounds would be refitted for every row. One row has leverage 1.
    choice, right = lw.select(put(x), put(Y), cv=cv, **moved(put, options)), lw.select(x, Y, cv=cv, **options)
    assert max(fetches) < 200
    assert_allclose([choice.loss, choice.loss_se], [right.loss, right.loss_se], rtol=1e-10)
    assert_allclose(choice.best.coef, right.best.coef, rtol=1e-10)


def test_smooth_terms_agree_as_far_as_the_search_for_their_strengths_goes(put):
    data, formula = {"a": X[:, 0], "b": X[:, 1], "y": Y}, "y ~ smooth(a) + smooth(b, 5)"
    fit, right = lw.fit(formula, {name: put(one) for name, one in data.items()}), lw.fit(formula, data)
    assert (abs(fit.coef - right.coef) < 0.02 * right.stderr).all()


def test_searches_formulas_and_wide_problems(put):
    assert_allclose(
        *(lw.select(x, y, penalty=lw.Ridge()).loss.min() for x, y in [(X, Y), (put(X), put(Y))]), rtol=1e-10
    )
    data, formula = {"a": X[:, 0], "w": W, "y": Y}, "y ~ a*log(w) + I(a > 0) + atan(max(a, w)^2)"
    there = {name: put(column) for name, column in data.items()}
    assert_allclose(
        lw.fit(formula, there, weights="w").coef, lw.fit(formula, data, weights="w").coef, rtol=1e-10
    )
    assert_allclose(lw.select(["y ~ 1", "y ~ a"], there).loss, lw.select(["y ~ 1", "y ~ a"], data).loss)
    assert_allclose(lw.fit("y ~ 1", there).predict(there), Y.mean())
    assert_allclose(lw.cross_validate(formula, there).loss, lw.cross_validate(formula, data).loss, rtol=1e-10)
    left = array_of(lw.cross_validate(put(X), put(Y), cv=3).residuals, "").fetched()
    assert_allclose(left, lw.cross_validate(X, Y, cv=3).residuals, rtol=1e-10)
    wide = [lw.fit(x, y, penalty=lw.Ridge(1)).coef for x, y in [(X.T, Y[:4]), (put(X.T), put(Y[:4]))]]
    assert_allclose(*wide, rtol=1e-10)


def test_products_in_double_double(put):
    left, right = DD.of(RANDOM.normal(size=(3, 300)) * [[1], [1e-99], [2]]) / 3, DD.of(X[:300] ** 9) / 7
    found = exact_product(left, DD(array_of(put(right.hi), ""), array_of(put(right.lo), "")))
    exactly = [exact.exactly(hi) + exact.exactly(lo) for hi, lo in [(left.hi, left.lo), (right.hi, right.lo)]]
    error = exact.exactly(found.hi.fetched()) + exact.exactly(found.lo.fetched()) - exactly[0] @ exactly[1]
    assert (abs(error) < 1e-30 * (abs(left.hi) @ abs(right.hi))).all()


@pytest.fixture
def device_bytes(monkeypatch):
    """Those in the strict library's arrays, now and at most. The host's row numbers are not among them."""
    kind, owners, held = type(strict.ones(1)), set(), {"now": 0, "most": 0}
    wrap = kind._new

    def release(key, size):
        owners.discard(key)
        held["now"] -= size

    def counting(array, /, device):
        owner = array if getattr(array, "base", None) is None else array.base
        if isinstance(owner, np.ndarray) and id(owner) not in owners:
            owners.add(id(owner))
            weakref.finalize(owner, release, id(owner), owner.nbytes)
            held["now"] += owner.nbytes
            held["most"] = max(held["most"], held["now"])
        return wrap(array, device=device)

    monkeypatch.setattr(kind, "_new", staticmethod(counting))
    return held


@pytest.fixture(scope="module")
def tall():
    """It gives a large x of a condition number."""
    return cache(partial(exact.conditioned, RANDOM, 100_000, 60))


@pytest.mark.parametrize(
    ("dtype", "condition", "options"),
    [("f8", 1, {}), ("f4", 1, {"cv": 3}), ("f4", 1, {}), ("f8", 1e9, {}), ("f8", 1, {"cv": None})],
)
def test_the_extra_memory_is_under_a_tenth_of_x(dtype, condition, options, tall, monkeypatch, device_bytes):
    """Beside the data, and the residuals that a validation returns."""
    monkeypatch.setattr(_thresholds, "DEVICE_BLOCK_BYTES", 0)
    x, y = tall(condition).astype(dtype), RANDOM.normal(size=100_000)
    there = [strict.asarray(array, device=OTHER) for array in (x, y)]
    data = device_bytes["most"] = device_bytes["now"]
    (lw.cross_validate if options else lw.fit)(*there, **options)
    extra = device_bytes["most"] - data - y.nbytes * bool(options)
    assert data >= x.nbytes
    assert x.nbytes / 100 < extra < x.nbytes / 10


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, y: lw.fit(x, Y), "x is on .*, but y is on the CPU"),
        (lambda x, y: lw.fit(x, y, weights=W), "weights is on the CPU"),
        (lambda x, y: lw.fit(x, strict.asarray(Y, device=strict.Device("device2"))), "y is on .*device2"),
        (lambda x, y: lw.fit(strict.ones(9, device=strict.Device("no_float64")), y), "has no float64"),
        (lambda x, y: lw.fit(x, y / (y - y[7])), "'y' is infinite in row 7"),
        (lambda x, y: lw.fit(x, y, weights=y), "cannot be negative"),
        (lambda x, y: lw.fit("y ~ log(a)", {"a": x[:, 0], "y": y}), r"log\(a\) is undefined in row"),
        (lambda x, y: lw.fit(x, y).predict(x / 0), "infinite in row 0"),
        (lambda x, y: lw.fit(x, y, loss=lw.Huber()), "Huber.* does not run on a GPU"),
        (lambda x, y: lw.select(x, y, solver=lw.SGD()), "SGD.* does not run on a GPU"),
        (lambda x, y: lw.fit(x, y, basis=lw.Functions(np.sin)), "needs the rows on the CPU"),
        (lambda x, y: lw.fit("y ~ C(a)", {"a": y > 0, "y": y}), "needs the rows on the CPU"),
        (lambda x, y: lw.fit(x, y, errors=lw.HC3()), "needs the rows on the CPU"),
        (lambda x, y: lw.fit(x, y).interval(x), "needs the rows on the CPU"),
        (lambda x, y: lw.fit(x, y).diagnose(x, y), "needs the rows on the CPU"),
        (lambda x, y: lw.fit_rolling(x, y, 9), "needs the rows on the CPU"),
        (lambda x, y: lw.fit_groups(x, y, y > 0), "needs the rows on the CPU"),
        (lambda x, y: lw.Accumulator().add(x, y), "needs the rows on the CPU"),
    ],
)
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_what_cannot_be_done_there_is_named(call, message, put):
    with pytest.raises(lw.InputError, match=message):
        call(put(X), put(Y))


def test_a_full_device_is_named(put, monkeypatch):
    def fail(*_):
        raise type("OutOfMemoryError", (MemoryError,), {})

    monkeypatch.setattr("leastwise._kernels.device_kernels.cross_products", fail)
    with pytest.raises(lw.InputError, match="ran out of memory"):
        lw.fit(put(X), put(Y))


def test_a_tensor_on_the_cpu_takes_the_compiled_path_and_comes_back_as_one():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, requires_grad=True)
    fit = lw.fit(x, Y, loss=lw.Huber())
    assert torch.equal(fit.predict(x), torch.tensor(fit.predict(X)))


def test_nothing_imports_these_libraries_unasked():
    script = "import sys, leastwise; leastwise.fit([1, 2, 3], [1, 3, 4]).predict([4]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "cupy", "array_api_compat"} & set(loaded)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, y: lw.fit(x, y),
        lambda x, y: lw.fit(x[:, 0], y, basis=lw.Polynomial(10)),
        lambda x, y: lw.cross_validate(x, y, cv=lw.KFold(5, shuffle=False)),
    ],
)
def test_no_scalar_is_uploaded_and_little_else(call, monkeypatch):
    """Each upload would make the host wait for the device."""
    random, sizes, upload = np.random.default_rng(1), [], strict.asarray
    there = [upload(random.normal(size=shape), device=OTHER) for shape in [(50_000, 8), 50_000]]
    monkeypatch.setattr(
        strict, "asarray", lambda array, **on: sizes.append(np.size(array)) or upload(array, **on)
    )
    call(*there)
    assert min(sizes) > 1
    assert len(sizes) < 30
