"""The slow, obvious twin for penalties and constraints: the optimality conditions in 200-digit arithmetic."""

import itertools

import numpy as np
from exact import exactly, mp, product, solved

import leastwise as lw


def with_equalities(gram, cross, C, d):
    """The coefficients and the multipliers."""
    system = np.block([[gram, C.T], [C, exactly(np.zeros((len(C), len(C))))]])
    answer = solved(system, np.concatenate([cross, d]))
    return answer[: len(gram)], answer[len(gram) :]


def with_bounds(gram, cross, C, d, lower, upper, hint):
    """Try every choice of bounds to hold, the hinted one first, until the optimality conditions are met."""
    choices = [
        [0] + [-1] * int(low > -np.inf) + [1] * int(high < np.inf)
        for low, high in zip(lower, upper, strict=True)
    ]
    hinted = [] if hint is None else [(hint == upper).astype(int) - (hint == lower)]
    slack = mp.mpf(10) ** -120
    for sides in map(np.array, itertools.chain(hinted, itertools.product(*choices))):
        held = sides != 0
        if held.sum() + len(C) > len(gram):
            continue
        rows = np.vstack([C, exactly(np.eye(len(gram))[held])])
        try:
            coef, pulls = with_equalities(
                gram, cross, rows, np.concatenate([d, exactly(np.where(sides < 0, lower, upper)[held])])
            )
        except ZeroDivisionError:
            continue
        if (
            all(coef >= lower - slack)
            and all(coef <= upper + slack)
            and all(pulls[len(C) :] * sides[held] >= -slack)
        ):
            return np.where(abs(coef) < slack, mp.zero, coef)
    raise AssertionError("infeasible")


def complement(span):
    """Rows that are orthogonal to some independent columns."""
    square = mp.qr(mp.matrix(span.tolist()), mode="full")[0]
    return np.array(square.tolist(), dtype=object)[:, span.shape[1] :].T


def polynomial_curvature(x, degree):
    """∫ f″² over the range of x mapped to [0, 1], for plain powers."""
    low, high = exactly([min(x), max(x)])
    matrix = exactly(np.zeros((degree + 1, degree + 1)))
    for j, k in itertools.product(range(2, degree + 1), repeat=2):
        power = j + k - 3
        matrix[j, k] = j * (j - 1) * k * (k - 1) * (high**power - low**power) / power * (high - low) ** 3
    return matrix


@mp.workdps(200)
def controlled(A, y, weights=None, penalty=None, constraint=None, intercept=True, curvature=None, hint=None):
    """The coefficients of the columns A, which include any ones. Redundant ones get the limit of ridge."""
    A, y = exactly(A), exactly(y)
    w = exactly(np.ones(len(y)) if weights is None else weights)
    w, terms = w / w.sum(), A.shape[1]
    gram, cross = product(weighted := A.T * w, A), product(weighted, y)
    covariance = (gram - np.outer(w @ A, w @ A))[intercept:, intercept:]

    def identity(shrink_intercept):
        return exactly(np.diag(np.arange(terms) >= (intercept and not shrink_intercept)).astype(float))

    gram = gram + identity(False) * mp.mpf(10) ** -90
    if isinstance(penalty, lw.Smooth):
        gram = gram + curvature * exactly(penalty.strength)
    elif penalty:
        rows = identity(penalty.shrink_intercept)
        if penalty.matrix is not None:
            rows = exactly(np.diag(penalty.matrix) if penalty.matrix.ndim == 1 else penalty.matrix)
        if penalty.standardize:
            rows = rows * np.array(
                [1] * intercept + [mp.sqrt(v) if v > 1e-150 else 1 for v in covariance.diagonal()]
            )
        gram = gram + rows.T @ rows * exactly(penalty.strength)

    C, d = exactly(np.empty((0, terms))), exactly([])
    lower, upper, ball = np.full(terms, -np.inf), np.full(terms, np.inf), None
    for part in constraint.parts if constraint else ():
        rows, values = C[:0], 0
        match part:
            case lw.Equal():
                rows, values = exactly(np.atleast_2d(part.C)), part.d
            case lw.Subspace():
                rows = complement(exactly(part.P))
            case lw.Principal():
                axes = np.array(mp.eigsy(mp.matrix(covariance.tolist()))[1].tolist(), dtype=object)
                weak = axes[:, : len(axes) - part.components].T
                rows = np.hstack([exactly(np.zeros((len(weak), int(intercept)))), weak])
            case lw.Bounds():
                lower, upper = part.limits([""] * terms, intercept)
            case lw.Ball():
                ball = part
        C, d = np.vstack([C, rows]), np.concatenate([d, exactly(np.broadcast_to(values, len(rows)))])

    def at(strength):
        extra = identity(ball.shrink_intercept) * strength if ball else 0
        return with_bounds(gram + extra, cross, C, d, lower, upper, hint)

    def excess(log_strength):
        coef = at(mp.exp(log_strength))
        return coef @ identity(ball.shrink_intercept) @ coef - exactly(ball.radius) ** 2

    if not ball or excess(-300) <= 0:
        return at(0)
    low, high = mp.mpf(-300), mp.mpf(300)
    for _ in range(14):
        low, high = ((low + high) / 2, high) if excess((low + high) / 2) > 0 else (low, (low + high) / 2)
    return at(
        mp.exp(mp.findroot(excess, (low, high), solver="anderson", tol=1e-60, verify=False, maxsteps=12))
    )
