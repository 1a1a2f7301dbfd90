"""The lasso and the elastic net along a path of strengths, in float64.

In the coordinates of `centred.py`, and for weights v that carry the terms' scales, each strength asks to

    minimise   ½bᵀCb − cᵀb  +  t·Σ vⱼ|bⱼ|  +  ½ρ·Σ vⱼ²bⱼ²   subject to   lower ≤ b ≤ upper.

That is a quadratic on each piece between the breakpoints, which are 0 and the bounds. So an active-set method
(Osborne, Presnell and Turlach, 2000) ends on the exact answer. It takes Newton's step in the free
coefficients, as far as the first breakpoint in the way, which then holds its coefficient. Once a whole step
is taken, the held coefficients whose gradient outweighs the penalty are freed. The Cholesky factor of the
free terms is updated, and each strength starts from the last. A term that the free ones already span enters
by taking the place of one of them, as in the simplex method.

Where C is not written out, this runs on a working set of terms, and the others' gradients are checked
afterwards. A working set that is too large to factor goes to `descent.py`, unless that proves the slower. An
elastic net with far more terms than rows goes to `dual_net.py`.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .. import _thresholds
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.jit import INTEGER, OUT, OUT_INDICES, VECTOR, helper, kernel
from .._kernels.simd import LANES, load, splat, store, times_plus, total
from .._problem.problem import L1Penalty
from .centred import RESOLUTION, CentredTerms, GramTerms, RowTerms, TermPath
from .descent import AT_ONCE, MOST_SWEEPS, Pieces, descend, sweeps_worth_a_factor
from .dual_net import DualNet

_SLACK = 16 * ROUNDOFF  # A gradient may exceed the penalty by this, beside the sizes of y and b.
_PREFERENCE = 1e-7  # Of two terms that tie, the earlier enters.
_LEAST_NEW_TERMS = 100  # In a working set.
_LEAST_RIDGE = 1e-4  # Beside C. The dual form divides by it.
_LONGEST_STRETCH = 12  # Of strengths on one working set.


class LassoProblem(NamedTuple):
    """For one target, and several strengths."""

    pieces: Pieces  # v and the bounds.
    levels: Array  # t
    ridges: Array  # ρ

    @staticmethod
    def of(
        terms: CentredTerms, l1: L1Penalty, bounds: tuple[Array, Array] | None, strengths: Array
    ) -> LassoProblem:
        slopes, unit = slice(len(l1.penalised) - len(terms.lengths), None), terms.target_scale[0]
        weights = terms.scales(l1.standardize) * l1.penalised[slopes]
        lower, upper = (
            (end[slopes] * unit * terms.lengths for end in bounds)
            if bounds
            else (np.full(len(weights), end) for end in (-np.inf, np.inf))
        )
        totals = strengths * terms.weight
        return LassoProblem(Pieces(weights, lower, upper), totals * l1.mix * unit, totals * (1 - l1.mix))

    def at(self, places: Array | slice) -> LassoProblem:
        return LassoProblem(self.pieces, self.levels[places], self.ridges[places])


def greatest_strength(terms: CentredTerms, l1: L1Penalty) -> float:
    """For one target: the least at which no penalised term is selected."""
    problem = LassoProblem.of(terms, l1._replace(mix=1), None, np.ones(1))
    weights, gradient = problem.pieces.weights, terms.cross[0]
    if not weights.all():
        gradient = terms.gradient(lasso_path(terms, problem._replace(levels=np.array([1e300]))).coef)[0]
    return float(
        (abs(gradient[weights > 0]) / weights[weights > 0]).max(initial=0) / problem.levels[0] / l1.mix
    )


def lasso_path(
    terms: CentredTerms, problem: LassoProblem, start: Array | None = None, with_df: bool = False
) -> TermPath:
    """The strengths must descend. Unless `with_df`, df counts the free terms and leaves out the ridge."""
    pieces, wanted = problem.pieces, len(problem.levels)
    if start is None:
        start, problem = np.zeros(len(pieces.weights)), _approached(problem, terms.cross[0])
    start, size = start.clip(pieces.lower, pieces.upper), math.sqrt(terms.squares[0])
    if isinstance(terms, GramTerms):
        path = _by_active_set(terms.matrix, terms.cross[0], size, problem, start, with_df)
    else:
        assert isinstance(terms, RowTerms)
        path = _by_working_sets(terms, problem, start, with_df)
    coef, probes, df = (part[-wanted:] for part in path)
    return TermPath(coef, probes * (terms.error * np.sqrt(size**2 + np.vecdot(coef, coef)))[:, None], df)


def _approached(problem: LassoProblem, cross: Array) -> LassoProblem:
    """With stronger penalties first. A leap to a weak one would free many terms only to hold them again."""
    top = float(problem.pieces.thresholds(cross).max(initial=0, where=problem.pieces.weights > 0))
    if not 2 * problem.levels[0] < top:
        return problem
    ratios = np.geomspace(top / problem.levels[0], 1, min(round(math.log2(top / problem.levels[0])), 30) + 1)
    levels = np.append(problem.levels[0] * ratios[1:-1], problem.levels)
    return LassoProblem(
        problem.pieces, levels, np.append(np.full(len(ratios) - 2, problem.ridges[0]), problem.ridges)
    )


def _by_working_sets(terms: RowTerms, problem: LassoProblem, coef: Array, with_df: bool) -> TermPath:
    """The errors are for a unit error of the gradient."""
    (pieces, levels, _), count, size = problem, len(problem.levels), math.sqrt(terms.squares[0])
    path = TermPath(np.zeros((count, len(coef))), np.zeros((count, len(coef))), np.zeros(count))
    done, stretch, chosen = 0, _LONGEST_STRETCH, np.zeros(len(coef), bool)
    most, thresholds = _thresholds.FACTORED_TERMS[terms.held.is_sparse], None
    dual = True  # Until it has been tried.
    while done < count:
        chosen |= (coef != 0) | (pieces.weights == 0)
        if problem.ridges[done] and chosen.sum() > _thresholds.DUAL_NET_TERMS + terms.rows and dual:
            dual = False
            if DualNet.serves(terms, pieces):
                done, coef, thresholds = *_by_dual(terms, problem, path, done, coef, with_df), None
                chosen[:] = False
                continue
        if chosen.sum() >= most:
            if descended := _by_descent(terms, problem, path, done, coef):
                done, coef, thresholds = done + descended, path.coef[done + descended - 1], None
            else:
                most = 2 * int(chosen.sum()) + _LEAST_NEW_TERMS
            continue
        thresholds = pieces.thresholds(terms.gradient(coef[None])[0]) if thresholds is None else thresholds
        new = min(max(_LEAST_NEW_TERMS, int(chosen.sum()) // 2), len(coef))
        chosen[np.argpartition(np.where(chosen, 0, -thresholds), new - 1)[:new]] = True
        (working,), ahead = chosen.nonzero(), slice(done, done + stretch)
        some = problem.at(ahead)._replace(pieces=pieces.take(working))
        found = _by_active_set(
            terms.gram(working, working), terms.cross[0, working], size, some, coef[working], with_df
        )
        path.coef[ahead], path.errors[ahead], path.df[ahead] = 0, 0, found.df
        path.coef[ahead, working], path.errors[ahead, working] = found.coef, found.errors
        each = pieces.thresholds(terms.gradient(path.coef[ahead]))
        missed = (each > levels[ahead, None] * (1 + 1e-12)) & ~chosen
        sound = int(np.append(missed.any(axis=1), True).argmax())
        last = min(sound, len(each) - 1)
        coef, thresholds = path.coef[done + last].copy(), each[last]
        done, stretch = done + sound, min(sound + 3, _LONGEST_STRETCH)
        chosen &= not sound  # It only grows while no strength gets done, so this ends.
    return path


def _by_dual(
    terms: RowTerms, problem: LassoProblem, path: TermPath, done: int, coef: Array, with_df: bool
) -> tuple[int, Array]:
    """Enter strengths in the path while that works. It returns how many are then done, and the last b."""
    dual = DualNet(terms, problem.pieces)
    for level, ridge in zip(problem.levels[done:], problem.ridges[done:], strict=True):
        found, ended = dual.solve(level, ridge, coef)
        if not ended or (ridge * problem.pieces.weights**2).min() < _LEAST_RIDGE:
            break
        path.coef[done], path.errors[done], path.df[done] = found, 0, dual.df(ridge, found) if with_df else 0
        done, coef = done + 1, found
    return done, coef


def _by_descent(terms: RowTerms, problem: LassoProblem, path: TermPath, done: int, coef: Array) -> int:
    """Enter the next few strengths in the path, and say how many. 0 means that a factor would be quicker.

    With no factor, df takes the terms to be uncorrelated.
    """
    pieces, levels, ridges = problem.at(ahead := slice(done, done + AT_ONCE))
    start, sweeps = np.tile(coef, (len(levels), 1)), sweeps_worth_a_factor(terms, coef.nonzero()[0])
    if done > 1 and (step := problem.levels[done - 1] - problem.levels[done - 2]):
        # The path is nearly straight, so that is a better start than the last answer.
        shares = ((levels - problem.levels[done - 1]) / step).clip(max=AT_ONCE)[:, None]
        start = (path.coef[done - 1] + shares * (path.coef[done - 1] - path.coef[done - 2])).clip(
            *pieces.around(coef)
        )
    # Errors of the fitted values average out over the rows of a loss.
    found, converged = descend(terms, pieces, levels, ridges, start, 1e-11 * terms.rows**0.5, sweeps)
    if not converged.all() and sweeps < MOST_SWEEPS:
        return 0
    path.coef[ahead], path.errors[ahead] = found, np.where(converged, 0, np.nan)[:, None]
    path.df[ahead] = (pieces.is_free(found) / (1 + ridges[:, None] * pieces.weights**2)).sum(axis=1)
    return len(levels)


def _by_active_set(
    gram: Array, cross: Array, size: float, problem: LassoProblem, start: Array, with_df: bool
) -> TermPath:
    """`size` is ‖y‖. The errors are for a unit error of the gradient."""
    (pieces, levels, ridges), terms = problem, len(cross)
    vectors = np.zeros((_VECTORS, terms + LANES))
    vectors[: _X + 1, :terms] = cross, *pieces, start
    coef, probes = np.zeros((2, len(levels), terms))
    df, factor = np.empty((1, len(levels))), np.zeros((terms + 1, terms + LANES))
    given = np.ascontiguousarray(gram), np.array([size]), np.array(levels), np.array(ridges), with_df
    _path(*given, vectors, factor, np.empty(terms + 1, np.int64), coef, probes, df)
    return TermPath(coef, probes, df[0])


# The rows of the kernel's `vectors`. The first eight go by term, and the others by place in the factor.
_CROSS, _WEIGHT, _LOWER, _UPPER, _X, _SIGN, _GRADIENT, _GAIN = range(8)
_PULL, _STEP, _INVERSE, _COSINE, _SINE, _PROBE = range(8, 14)
_VECTORS = 14


@helper
def _dot(a: Array, i: int, b: Array, j: int, count: int) -> float:
    """Of a[i] and b[j], one of which is zero from `count` on."""
    even = odd = splat(0.0)
    for at in range(0, count - LANES, 2 * LANES):
        even = times_plus(load(a, i, at), load(b, j, at), even)
        odd = times_plus(load(a, i, at + LANES), load(b, j, at + LANES), odd)
    if (count - 1) % (2 * LANES) < LANES:
        at = (count - 1) // LANES * LANES
        even = times_plus(load(a, i, at), load(b, j, at), even)
    return total(even + odd)


@helper
def _forward(factor: Array, vectors: Array, count: int, into: Array, row: int) -> None:
    """into[row] becomes L⁻¹ times itself. `factor` has L below its diagonal, and zeros elsewhere."""
    for i in range(count):
        into[row, i] = (into[row, i] - _dot(factor, i, into, row, i)) * vectors[_INVERSE, i]


@helper
def _backward(factor: Array, vectors: Array, count: int, row: int) -> None:
    """vectors[row] becomes L⁻ᵀ times itself."""
    for i in range(count - 1, -1, -1):
        vectors[row, i] *= vectors[_INVERSE, i]
        multiple = splat(-vectors[row, i])
        for at in range(0, i, LANES):
            store(vectors, row, at, times_plus(multiple, load(factor, i, at), load(vectors, row, at)))


@helper
def _next_row(
    gram: Array, ridge: float, vectors: Array, factor: Array, order: Array, count: int, j: int
) -> float:
    """Write the row that L would gain with term j. It returns the pivot, or 0 if that may be rounding."""
    for i in range(count):
        factor[count, i] = gram[j, order[i]]
    _forward(factor, vectors, count, factor, count)
    diagonal = gram[j, j] + ridge * vectors[_WEIGHT, j] * vectors[_WEIGHT, j]
    pivot = diagonal - _dot(factor, count, factor, count, count)
    return pivot if pivot > RESOLUTION * diagonal else 0.0


@helper
def _clear(matrix: Array, row: int, count: int) -> None:
    for i in range(count):
        matrix[row, i] = 0.0


@helper
def _remove(vectors: Array, factor: Array, order: Array, count: int, place: int) -> None:
    """Take a term out of L. Givens rotations make it triangular again."""
    for i in range(place, count - 1):
        order[i], vectors[_PULL, i] = order[i + 1], vectors[_PULL, i + 1]
        for k in range(place):
            factor[i, k] = factor[i + 1, k]
        carried = factor[i + 1, place]
        for k in range(place, i):
            cosine, sine, entry = vectors[_COSINE, k], vectors[_SINE, k], factor[i + 1, k + 1]
            factor[i, k], carried = cosine * carried + sine * entry, cosine * entry - sine * carried
        diagonal = 1 / vectors[_INVERSE, i + 1]
        inverse = 1 / math.sqrt(carried * carried + diagonal * diagonal)
        vectors[_COSINE, i], vectors[_SINE, i] = carried * inverse, diagonal * inverse
        vectors[_INVERSE, i] = inverse
    _clear(factor, count - 1, count)


@helper
def _end(vectors: Array, j: int, rising: bool) -> float:
    """The breakpoint that a free coefficient meets in one direction."""
    bound = vectors[_UPPER, j] if rising else vectors[_LOWER, j]
    if vectors[_WEIGHT, j] == 0 or (vectors[_SIGN, j] > 0) == rising:
        return bound
    return min(bound, 0.0) if rising else max(bound, 0.0)


@helper
def _move(vectors: Array, order: Array, count: int, most: float) -> tuple[int, float]:
    """Go up to `most` times the step. It returns the place that blocked it, or −1, and the multiple."""
    blocked = -1
    for i in range(count):
        j, step = order[i], vectors[_STEP, i]
        room = _end(vectors, j, step > 0) - vectors[_X, j]
        if abs(room) < most * abs(step):
            blocked, most = i, max(room / step, 0.0)
    for i in range(count):
        j, step = order[i], vectors[_STEP, i]
        vectors[_X, j] = _end(vectors, j, step > 0) if i == blocked else vectors[_X, j] + most * step
    return blocked, most


@helper
def _find_gradient(gram: Array, vectors: Array) -> float:
    """c − Cb. It returns Σ|b|."""
    gradient, size = vectors[_GRADIENT], 0.0
    for j in range(len(gram)):
        gradient[j] = vectors[_CROSS, j]
    for j in range(len(gram)):
        value = vectors[_X, j]
        if value != 0:
            row, size = gram[j], size + abs(value)
            for k in range(len(gram)):
                gradient[k] = times_plus(-value, row[k], gradient[k])
    return size


@helper
def _pull(vectors: Array, j: int, level: float, ridge: float, sign: float) -> float:
    """Minus the derivative of the objective, on the side of 0 that has this sign."""
    weight = vectors[_WEIGHT, j]
    return vectors[_GRADIENT, j] - weight * (level * sign + ridge * weight * vectors[_X, j])


@helper
def _find_gains(vectors: Array, terms: int, level: float, ridge: float, slack: float) -> None:
    """For each held coefficient, the pull in a direction that it may go and gains by, or else 0."""
    for j in range(terms):
        value, gain = vectors[_X, j], 0.0
        if vectors[_SIGN, j] == 0:
            up = _pull(vectors, j, level, ridge, 1.0 if value >= 0 else -1.0)
            down = _pull(vectors, j, level, ridge, 1.0 if value > 0 else -1.0)
            if up > slack and value < vectors[_UPPER, j]:
                gain = up
            elif down < -slack and value > vectors[_LOWER, j]:
                gain = down
        vectors[_GAIN, j] = gain


@helper
def _most_gaining(vectors: Array, terms: int) -> int:
    best, most = -1, 0.0
    for j in range(terms):
        if abs(vectors[_GAIN, j]) > most:
            best, most = j, abs(vectors[_GAIN, j]) * (1 + _PREFERENCE)
    return best


@helper
def _factor_anew(gram: Array, ridge: float, vectors: Array, factor: Array, order: Array, count: int) -> int:
    """Free every coefficient that lies between breakpoints. It returns how many are free."""
    for i in range(count):
        _clear(factor, i, i)
    count = 0
    for j in range(len(gram)):
        value, vectors[_SIGN, j] = vectors[_X, j], 0.0
        if value != 0 and vectors[_LOWER, j] < value < vectors[_UPPER, j]:
            pivot = _next_row(gram, ridge, vectors, factor, order, count, j)
            if pivot:
                order[count], vectors[_SIGN, j] = j, math.copysign(1.0, value)
                vectors[_INVERSE, count] = 1 / math.sqrt(pivot)
                count += 1
            else:
                _clear(factor, count, count)
    return count


@helper
def _newton(vectors: Array, factor: Array, order: Array, count: int) -> int:
    """Minimise over the free coefficients, given their pulls. It returns how many stay free."""
    while count:
        for i in range(count):
            vectors[_STEP, i] = vectors[_PULL, i]
        _forward(factor, vectors, count, vectors, _STEP)
        _backward(factor, vectors, count, _STEP)
        blocked, multiple = _move(vectors, order, count, 1.0)
        if blocked < 0:
            break
        for i in range(count):
            vectors[_PULL, i] *= 1 - multiple
        vectors[_SIGN, order[blocked]] = 0.0
        _remove(vectors, factor, order, count, blocked)
        count -= 1
    return count


@helper
def _free(
    gram: Array, ridge: float, slack: float, vectors: Array, factor: Array, order: Array, count: int
) -> int:
    """Free the coefficients that gain most, while each still gains beside those before it.

    It returns how many are free, or −1 if a term should enter and cannot. Their pulls are ready for
    `_newton`.
    """
    before = count
    _clear(vectors, _PULL, count + 1)
    _clear(vectors, _STEP, count)
    while True:
        j = _most_gaining(vectors, len(gram))
        if j < 0:
            break
        gain, value, vectors[_GAIN, j] = vectors[_GAIN, j], vectors[_X, j], 0.0
        direction = math.copysign(1.0, gain)
        pivot = _next_row(gram, ridge, vectors, factor, order, count, j)
        left = gain - _dot(factor, count, vectors, _STEP, count)
        order[count], sign = j, math.copysign(1.0, value) if value else direction
        if pivot and left * direction > slack:
            vectors[_SIGN, j], vectors[_PULL, count] = sign, gain
            vectors[_INVERSE, count] = 1 / math.sqrt(pivot)
            vectors[_STEP, count] = left * vectors[_INVERSE, count]
            count += 1
            continue
        if count > before:
            _clear(factor, count, count)
            break
        # The free terms span it, so the fit stays the same along this step, and the penalty falls.
        for i in range(count):
            vectors[_STEP, i] = -direction * factor[count, i]
        _clear(factor, count, count)
        _backward(factor, vectors, count, _STEP)
        vectors[_STEP, count], vectors[_SIGN, j] = direction, sign
        blocked, _ = _move(vectors, order, count + 1, abs(gain) / RESOLUTION)
        vectors[_SIGN, j] = 0.0
        if blocked < 0:
            return -1
        if blocked == count:
            break
        vectors[_SIGN, order[blocked]], vectors[_GAIN, j] = 0.0, gain
        _remove(vectors, factor, order, count, blocked)
        _clear(vectors, _STEP, count + 1)
        count = before = count - 1
    return count


@helper
def _shrunk_df(ridge: float, vectors: Array, factor: Array, order: Array, count: int) -> float:
    """The trace of (C + ρ·V²)⁻¹·ρ·V²."""
    shrunk = 0.0
    for i in range(count):
        _clear(vectors, _STEP, count)
        vectors[_STEP, i] = 1.0
        _backward(factor, vectors, i + 1, _STEP)
        for k in range(i + 1):
            shrunk += ridge * (vectors[_STEP, k] * vectors[_WEIGHT, order[k]]) ** 2
    return shrunk


@kernel(OUT, VECTOR, VECTOR, VECTOR, INTEGER, OUT, OUT, OUT_INDICES, OUT, OUT, OUT)
def _path(
    gram: Array,
    size: Array,
    levels: Array,
    ridges: Array,
    with_df: int,
    vectors: Array,
    factor: Array,
    order: Array,
    coef: Array,
    probes: Array,
    df: Array,
) -> None:
    """A probe is the change in b that a gradient of ±1 at random would cause, or NaN if b is no answer."""
    terms, count = len(gram), 0
    _find_gradient(gram, vectors)
    for model in range(len(levels)):
        level, ridge, settled, changed = levels[model], ridges[model], False, False
        if model == 0 or ridge != ridges[model - 1]:
            count, changed = _factor_anew(gram, ridge, vectors, factor, order, count), True
        for i in range(count):
            vectors[_PULL, i] = _pull(vectors, order[i], level, ridge, vectors[_SIGN, order[i]])
        for _ in range(10 * terms + 50):
            before, count = count, _newton(vectors, factor, order, count)
            slack = _SLACK * (size[0] + _find_gradient(gram, vectors))
            _find_gains(vectors, terms, level, ridge, slack)
            changed |= count != before
            settled = _most_gaining(vectors, terms) < 0
            if settled:
                break
            freed = _free(gram, ridge, slack, vectors, factor, order, count)
            if freed < 0:
                _find_gradient(gram, vectors)
                break
            count, changed = freed, True
        if changed:
            for i in range(count):
                vectors[_PROBE, i] = 1.0 if order[i] * order[i] * 40503 % 65521 % 2 else -1.0
            _forward(factor, vectors, count, vectors, _PROBE)
            _backward(factor, vectors, count, _PROBE)
        for j in range(terms):
            coef[model, j], probes[model, j] = vectors[_X, j], 0.0 if settled else np.nan
        for i in range(count):
            probes[model, order[i]] += vectors[_PROBE, i]
        df[0, model] = count - (
            _shrunk_df(ridge, vectors, factor, order, count) if with_df and ridge else 0.0
        )
