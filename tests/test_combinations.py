"""Mixes of basis, penalty, constraint, loss, solver, scheme and source: each is right, or refused by name.

The suite has every pair of choices that can go together, and some refusals.
`python tests/test_combinations.py ROUNDS` runs every model that many times, each time with another pair of a
scheme and a source, so 36 rounds are all the mixes.
"""

import itertools
import math
import sys
import tempfile
import warnings
from pathlib import Path
from random import Random

import array_api_strict as strict
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import stream
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline
from scipy.optimize import minimize
from sklearn.model_selection import ShuffleSplit

import leastwise as lw
from leastwise._data.selection import shuffled

ROWS = 24
RANDOM, INDEX = np.random.default_rng(0), np.arange(ROWS)
# Every third row is at an end, so that each training set has the same range.
X = np.where(INDEX % 3, RANDOM.uniform(0, 2, ROWS), INDEX % 2 * 2)
Y = 1 + np.sin(2.5 * X) + 0.15 * RANDOM.standard_t(4, ROWS)
DATA = pd.DataFrame(
    {"x": X, "z": RANDOM.normal(size=ROWS), "w": RANDOM.uniform(1, 2, ROWS), "y": Y, "k": INDEX % 4}
)
KNOTS = [0, 0, 0, 0, 2, 2, 2, 2]

# Each has three terms after the intercept.
BASES = {
    "x + z + x:z": lambda x, z: [x, z, x * z],
    "poly(x, 3)": lambda x, z: [x, x**2, x**3],
    "fourier(x, 1, 3) + z": lambda x, z: [np.sin(2 * np.pi * x / 3), np.cos(2 * np.pi * x / 3), z],
    "gaussian(x, 3, 0.6)": lambda x, z: [np.exp(-0.5 * ((x - centre) / 0.6) ** 2) for centre in range(3)],
    "spline(x, 0)": lambda x, z: BSpline(KNOTS, np.eye(4), 3)(x).T[1:],
    "x + I(exp(x)) + z": lambda x, z: [x, np.exp(x), z],
}
PENALTIES = [None, lw.Ridge(0.01), lw.Ridge(0.01, standardize=True), lw.Smooth(1e-4)]
CONSTRAINTS = [
    None,
    lw.Bounds(-0.3, 0.8),
    lw.Equal([[0, 1, 1, 0]], [0.5]),
    lw.Ball(0.4),
    lw.Subspace([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, -1, 0]]),
    lw.Principal(2),
]
LOSSES = {
    None: lambda r, scale: r**2,
    lw.Huber(): lambda r, scale: r**2 - np.maximum(abs(r) - 1.345 * scale, 0) ** 2,
    lw.Bisquare(): lambda r, s: (4.685 * s) ** 2 / 3 * (1 - np.maximum(1 - (r / 4.685 / s) ** 2, 0) ** 3),
    lw.Quantile(0.3): lambda r, scale: np.maximum(0.3 * r, -0.7 * r),
    lw.Loss(lambda r: np.log(np.cosh(r)), np.tanh): lambda r, scale: np.log(np.cosh(r)),
}
SOLVERS = [None, lw.SGD()]


def others(tests):
    return [(np.setdiff1d(INDEX, test), test) for test in tests]


SPLITTER = ShuffleSplit(2, test_size=4, random_state=0)
SCHEMES = {
    lw.LeaveOneOut(): others(INDEX[:, None]),
    lw.KFold(3): others([INDEX[shuffled(ROWS, 0, 0, ROWS) // 8 == fold] for fold in range(3)]),
    lw.HoldOut(last=5): others([INDEX[-5:]]),
    lw.GroupFold("k"): others([INDEX[k::4] for k in range(4)]),
    lw.Forward(1): [(INDEX[:12], INDEX[12:])],
    SPLITTER: [(np.sort(train), test) for train, test in SPLITTER.split(X)],
}


def saved(folder, name, write):
    write(folder / name, index=False)
    return folder / name


SOURCES = {
    "pandas": lambda _: DATA,
    "Polars": lambda _: pl.from_pandas(DATA),
    "CSV": lambda folder: saved(folder, "data.csv", DATA.to_csv),
    "Parquet": lambda folder: saved(folder, "data.parquet", DATA.to_parquet),
    "Dask": lambda _: dd.from_pandas(DATA, npartitions=2),
    "device": lambda _: {n: strict.asarray(np.array(DATA[n]), device=strict.Device("device1")) for n in DATA},
}
MODELS = list(itertools.product(BASES, PENALTIES, CONSTRAINTS, LOSSES, SOLVERS))
SETTINGS = list(itertools.product(SCHEMES, SOURCES))


def refusals(terms, penalty, constraint, loss, solver, source):
    """What the manual rules out. A refusal must name one of these."""
    named = [own for own in (loss, solver) if own and source == "device"]
    named += [
        own
        for own in (loss, constraint)
        if solver and isinstance(own, lw.Quantile | lw.Bounds | lw.Principal)
    ]
    named += [penalty] * (isinstance(penalty, lw.Smooth) and "exp" in terms)
    return [type(own).__name__ for own in named]


def penalty_matrix(terms, penalty, columns):
    if isinstance(penalty, lw.Smooth):
        nodes, weights = np.polynomial.legendre.leggauss(30)
        below, at, above = (np.array(BASES[terms](1 + nodes + h, 0 * nodes)) for h in (-1e-4, 0, 1e-4))
        second = (below - 2 * at + above) / 1e-8 * 2**2
        return penalty.strength * (second * weights / 2) @ second.T
    spreads = np.cov(columns.T, aweights=DATA.w, ddof=0).diagonal()
    return (
        np.diag(penalty.strength * (spreads if penalty.standardize else np.ones(3)))
        if penalty
        else np.zeros((3, 3))
    )


def conditions(constraint, columns):
    """As functions of the coefficients that must not be negative, and that must be 0."""
    least = np.linalg.eigh(np.cov(columns.T, aweights=DATA.w))[1][:, 0]
    return {
        lw.Bounds: [{"type": "ineq", "fun": lambda c: np.r_[c[1:4] + 0.3, 0.8 - c[1:4]]}],
        lw.Ball: [{"type": "ineq", "fun": lambda c: 0.4**2 - c[1:4] @ c[1:4]}],
        lw.Equal: [{"type": "eq", "fun": lambda c: c[1] + c[2] - 0.5}],
        lw.Subspace: [{"type": "eq", "fun": lambda c: c[1] + c[3]}],
        lw.Principal: [{"type": "eq", "fun": lambda c: least @ c[1:4]}],
    }.get(type(constraint), [])


def check_optimal(fit, terms, penalty, constraint, loss):
    """A general optimiser gets no lower. Where the loss is not convex, it starts beside the fit."""
    columns = np.transpose(BASES[terms](X, DATA.z))
    A, matrix, limits = (
        np.c_[np.ones(ROWS), columns],
        penalty_matrix(terms, penalty, columns),
        conditions(constraint, columns),
    )

    def objective(c):
        w = DATA.w.to_numpy()
        if isinstance(loss, lw.Quantile):
            losses = w * (LOSSES[loss](Y - A @ c, 1) if len(c) == 4 else c[4:])
        else:
            losses = LOSSES[loss]((Y - A @ c) * w**0.5, fit.scale)
        return losses.sum() / w.sum() + c[1:4] @ matrix @ c[1:4]

    for limit in limits:
        assert (
            np.min(limit["fun"](fit.coef) if limit["type"] == "ineq" else -abs(limit["fun"](fit.coef)))
            > -1e-11
        )
    start = fit.coef + 0.01 if isinstance(loss, lw.Bisquare) else np.zeros(4)
    if isinstance(loss, lw.Quantile):  # Each row's loss is an unknown, which must lie above both its lines.
        start = np.r_[start, abs(Y)]
        limits += [{"type": "ineq", "fun": lambda c, q=q: c[4:] - q * (Y - A @ c[:4])} for q in (0.3, -0.7)]
    twin = minimize(
        objective, start, method="SLSQP", constraints=limits, options={"ftol": 1e-13, "maxiter": 300}
    )
    assert_allclose(objective(fit.coef), objective(twin.x[:4]), rtol=1e-5 if fit.solver else 1e-7)


def check(model, scheme, source, folder):
    terms, penalty, constraint, loss, solver = model
    formula, data = f"y ~ {terms}", SOURCES[source](folder)
    options = {"penalty": penalty, "constraint": constraint, "loss": loss, "solver": solver, "weights": "w"}
    if names := refusals(*model, source):
        for call in (lw.fit, lw.cross_validate):
            with pytest.raises(lw.InputError, match="|".join([*names, *["curvature"] * ("Smooth" in names)])):
                call(formula, data, **options)
        return
    with dask.config.set(scheduler="synchronous"):
        fit, found = lw.fit(formula, data, **options), lw.cross_validate(formula, data, cv=scheme, **options)
    check_optimal(fit, terms, penalty, constraint, loss)
    left = np.concatenate(
        [
            Y[test] - lw.fit(formula, DATA.iloc[train], **options).predict(DATA.iloc[test])
            for train, test in SCHEMES[scheme]
        ]
    )
    w = DATA.w.to_numpy()[np.concatenate([test for _, test in SCHEMES[scheme]])]
    if loss and loss.measure.startswith("mean absolute"):
        right = np.average(abs(left), weights=w**0.5)
    elif isinstance(loss, lw.Quantile):
        right = np.average(LOSSES[loss](left, 1), weights=w)
    else:
        right = LOSSES[loss](left * w**0.5, 1).sum() / w.sum()
    assert_allclose(found.loss, right, rtol=1e-3 if solver else 1e-7)


def mixes(rounds):
    order = Random(0).sample(MODELS, len(MODELS))
    for turn, (place, model) in itertools.product(range(rounds), enumerate(order)):
        yield model, *SETTINGS[(place + 7 * turn) % len(SETTINGS)]


def effort(model, scheme, source):
    """Roughly. A search for a radius inside one for a robust start takes thousands of passes."""
    slower = {lw.Ball: 8, lw.Principal: 2, lw.Bisquare: 12, lw.Quantile: 6, lw.Huber: 3, lw.Loss: 3}
    passes = math.prod(slower.get(type(choice), 1) for choice in model)
    return 60 + (1 + len(SCHEMES[scheme])) * passes * {"pandas": 1, "Polars": 1, "Dask": 6}.get(source, 3)


def covering(candidates):
    """Some that have every pair of choices that any of them has, chosen greedily for their effort."""
    choices = (enumerate(map(id, [*model, *rest])) for model, *rest in candidates)
    pairs = [set(itertools.combinations(own, 2)) for own in choices]
    left, efforts = set().union(*pairs), [effort(*mix) for mix in candidates]
    while left:
        best = np.argmax([len(own & left) / cost for own, cost in zip(pairs, efforts, strict=True)])
        left -= pairs[best]
        yield candidates[best]


def is_refused(model, _, source):
    return bool(refusals(*model, source))


DRAWN = [
    *covering([mix for mix in mixes(2) if not is_refused(*mix)]),
    *(mix for mix in itertools.islice(mixes(1), 3 * len(SETTINGS)) if is_refused(*mix)),
]


@pytest.mark.parametrize(("model", "scheme", "source"), DRAWN, ids=range(len(DRAWN)))
def test_a_mix_equals_its_twin_or_is_refused_by_name(model, scheme, source, tmp_path, streamed):
    streamed()
    check(model, scheme, source, tmp_path)


if __name__ == "__main__":
    warnings.simplefilter("error")
    stream(pytest.MonkeyPatch())
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for count, mix in enumerate(mixes(int(sys.argv[1])), start=1):
            try:
                check(*mix, Path(folder))
            except (Exception, pytest.fail.Exception) as error:
                failures += 1
                print(count, mix, " ".join(repr(error).split())[:300], flush=True)
    sys.exit(f"{failures} of {count} mixes failed" if failures else print(f"All {count} mixes passed"))
