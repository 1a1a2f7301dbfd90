"""Unknowns inside the basis, beside SciPy's curve_fit. Arguments choose the rows whose names hold them."""

import sys
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from scipy.optimize import curve_fit
from timing import LONG, describe_machine, long_solve, speed

import exact  # isort: skip
from nist_nonlinear import NAMES, Problem

import leastwise as lw
from leastwise._design.expression import evaluate
from leastwise._design.parser import parse

SHARED = Path(__file__).parents[2] / "shared" / "data"
DRAWS = 10


def refined(curve, slopes, t, y, coef):
    """By the steps of Gauss and Newton in long double."""
    t, coef = t.astype(LONG), np.array(coef, LONG)
    for _ in range(40):
        jacobian = np.array(slopes(t, *coef))
        coef += long_solve(jacobian @ jacobian.T, jacobian @ (y - curve(t, *coef)))
    return coef.astype(float)


def two_decays(rows, unknown):
    def curve(t, a, b, c, p, q):
        return a + b * np.exp(-p * t) + c * np.exp(-q * t)

    def slopes(t, a, b, c, p, q):
        return t**0, np.exp(-p * t), np.exp(-q * t), -b * t * np.exp(-p * t), -c * t * np.exp(-q * t)

    random = np.random.default_rng(0)
    t = random.uniform(0, 10, rows)
    y = curve(t, 0.5, 2, 3, 0.4, 2.5) + random.normal(0, 0.1, rows)

    def ours():
        return lw.fit("y ~ exp(-p*t) + exp(-q*t)", {"t": t, "y": y}, unknown=unknown).coef

    peers = {"curve_fit": lambda: curve_fit(curve, t, y, [1, 1, 1, 0.2, 1.5])[0]}
    return ours, peers, refined(curve, slopes, t, y, ours())


def decays_by_group(sizes, unknown):
    def curve(t, a, b, k):
        return a + b * np.exp(-k * t)

    def slopes(t, a, b, k):
        return t**0, np.exp(-k * t), -b * t * np.exp(-k * t)

    random, groups = np.random.default_rng(0), np.arange(len(sizes)).repeat(sizes)
    t, truth = random.uniform(0, 6, len(groups)), random.uniform([0, 2, 0.4], [1, 4, 1.5], (len(sizes), 3))
    y = curve(t, *truth[groups].T) + random.normal(0, 0.05, len(t))
    pieces = list(zip(*(np.split(one, np.cumsum(sizes)[:-1]) for one in (t, y)), strict=True))

    def ours():
        return lw.fit_groups("y ~ exp(-k*t)", {"t": t, "y": y}, groups, unknown=unknown).coef[:, 1:].ravel()

    peers = {
        "A loop over curve_fit": lambda: np.ravel(
            [curve_fit(curve, *own, [1, 1, 1])[0][1:] for own in pieces]
        )
    }
    return (
        ours,
        peers,
        np.ravel([refined(curve, slopes, *own, start)[1:] for own, start in zip(pieces, truth, strict=True)]),
    )


STARTS, RANGES = {"p": 0.2, "q": 1.5}, {"p": (0.01, 100), "q": (0.01, 100)}
UNEVEN = np.random.default_rng(0).lognormal(3.3, 0.8, 2000).astype(int) + 12
CASES = {
    "Two exponentials, 500k rows, from starts": lambda: two_decays(500_000, STARTS),
    "The same from ranges of four decades": lambda: two_decays(500_000, RANGES),
    "Two exponentials, 200 rows, from starts": lambda: two_decays(200, STARTS),
    "A decay for each of 2,000 groups of 50, from a start": lambda: decays_by_group([50] * 2000, {"k": 1}),
    "The same from a range of three decades": lambda: decays_by_group([50] * 2000, {"k": (0.01, 10)}),
    "The same in groups of 14 to 600 rows": lambda: decays_by_group(UNEVEN, {"k": (0.01, 10)}),
}


def by_curve_fit(problem, start):
    """The same formula, with every parameter left to the optimiser."""
    (left, right), data = parse(problem.formula), problem.floats
    terms = [one for one in (right.arguments if right.name == "+" else [right]) if one.name != "neg"]
    inner = [one.arguments[0] if one.name in ("I", "offset") else one for one in terms]

    def curve(_, *values):
        known = data | {"pi": np.pi} | dict(zip(problem.parameters, values, strict=True))
        coef = iter(values)
        total = 0 if problem.formula.replace(" ", "").endswith("-1") else next(coef)
        for term, expression in zip(terms, inner, strict=True):
            total = total + evaluate(expression, known.get) * (1 if term.name == "offset" else next(coef))
        return total

    return curve_fit(curve, None, evaluate(left, data.get), start, maxfev=20_000)[0]


def nist():
    def digits(find, *arguments):
        with suppress(lw.InputError, RuntimeError):
            return exact.digits(np.sort(np.nan_to_num(find(*arguments))), np.sort(problem.certified[0]))
        return 0

    def ours(unknown):
        return problem.fit(unknown).coef

    rows = {name: [] for name in ("NIST's far starts", "NIST's near starts", "Ranges two decades wide")}
    for problem in (Problem.read(SHARED, name) for name in NAMES):
        starts = np.array(list(problem.parameters.values())).T[:2]
        found = [(digits(ours, problem.starts(k)), digits(by_curve_fit, problem, starts[k])) for k in (0, 1)]
        blind = digits(by_curve_fit, problem, np.ones(len(starts[0])))
        ranged = [(digits(ours, problem.ranges(np.random.default_rng(seed))), blind) for seed in range(DRAWS)]
        for row, own in zip(rows.values(), [found[:1], found[1:], ranged], strict=True):
            row.append(own)
    print(
        "| NIST's 27 sets, from | Solved | Fewest digits | curve_fit solves | to a median of "
        "|\n|---|--:|--:|--:|--:|"
    )
    for name, found in rows.items():
        own, peer = np.transpose(found, (2, 1, 0))
        solved = (own >= 9).sum(axis=1).min(), own.min(), (peer[0] >= 4).sum(), np.median(peer[peer >= 4])
        print("| {} | {} | {:.1f} | {} | {:.1f} |".format(name, *solved))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    describe_machine("numpy", "scipy")
    speed(CASES, sys.argv[1:])
    if SHARED.is_dir() and not sys.argv[1:]:
        print()
        nist()
