"""Solving many small least-squares problems from their sums, four at a time, in double-double.

With a ridge P and equalities Cβ = d, the sums of [1 X y] are bordered and factored as L·D·Lᵀ:

    ⎡ XᵀWX + P          ⎤
    ⎢ C         0       ⎥
    ⎣ yᵀWX      dᵀ  yᵀWy ⎦

A target's row of L gives β by back-substitution, and its pivot is RSS + βᵀPβ. The terms' block of the inverse
is the covariance for unit noise, V, and the fit has rank − tr(V·P) degrees of freedom.

A pivot that only rounding keeps from 0 is skipped. Its row of L is then a null vector, and β is projected off
those, which gives the shortest solution. A coefficient at a bound is skipped too. Which those are is found by
block principal pivoting (Júdice and Pires, 1994): every term that breaks a condition of optimality changes
sides. That can cycle, so it soon gives way to Lawson and Hanson's method, which moves one term at a time and
stays within the bounds. A problem that this cannot settle is `UNSURE`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import types

from .batched import Shape, pairs
from .double_double import DD, Pair, normalised, plus, times
from .float64 import Array
from .jit import INTEGER, OUT, STRIDED, helper, kernel
from .precise import get, put
from .simd import LANES, absolute, at_most, gather_padded, greater, lesser, load, root, splat, store, total

SOLVED, REDUNDANT, UNSURE = range(3)

# Both are shares of the squares that cancel in a pivot.
_LEAST_PIVOT = 1e-19  # A smaller one would leave under 13 digits.
_NO_PIVOT = 2.0**-98
_BLOCK_EXCHANGES = 8

# The rows of `System.terms`.
FACTS = 7
RELATIVE_NOISE, NOISE = 0, 1  # The rounding of a column's values.
ORIGIN = 2  # Its value where the user's term is 0. NaN if it may seem redundant when it is not.
UNIT = 3  # What its row of `to_user` was divided by.
FLAT_VARIANCE = 4  # Only for a standardised ridge: the variance that it counts as having if it is constant.
LOWER, UPPER = 5, 6


class System(NamedTuple):
    """All but the sums, for the scaled terms. The constant is the first, even if it is not fitted.

    A matrix in double-double has its low parts below its high ones.
    """

    terms: Array  # Facts of each.
    to_user: Array
    ridge: Array  # P / Σ w, or no rows. It leaves the constant alone, as the bounds and equalities do.
    equalities: Array  # [C d]


class Scratch(NamedTuple):
    """Each holds pairs of four lanes."""

    sums: Array
    shifts: Array  # Of 1, the columns and the targets, and then the targets' scales.
    factor: Array
    inverse: Array  # L⁻¹ in float64. On the diagonal are each column's length and noise.
    ridge: Array
    coef: Array  # For each target, and then for a null vector or a row of L⁻¹.
    sizes: Array  # What cancels in each pivot, and its noise.
    pivots: Array  # The inverse of each, and whether it is redundant.
    sides: Array  # Of its bounds that each term lies on, as −1, 0 or 1, and its value there.
    nulls: Array  # Or, with bounds, a point within them and the moves from it.
    answer: Array

    @staticmethod
    def of(shape: Shape, system: System) -> Scratch:
        terms, size = shape.columns + 1, shape.size + len(system.equalities) // 2
        entries, vectors = size * (size + 1) // 2, (size * (shape.targets + 1), size, size, size)
        counts = (
            entries,
            size + shape.targets,
            entries,
            entries,
            entries,
            *vectors,
            2 * terms**2,
            answer_rows(shape),
        )
        return Scratch(*np.split(pairs(sum(counts)), np.cumsum(counts[:-1])))


SYSTEM, SCRATCH = types.UniTuple(OUT, len(System._fields)), types.UniTuple(OUT, len(Scratch._fields))


def answer_rows(shape: Shape) -> int:
    return 2 * (shape.columns + 2) * shape.targets + 2 * (shape.columns + 1) + 3


class Answers(NamedTuple):
    """For scaled values that are not shifted. The last axis is for the problems."""

    coef: DD  # (terms, targets, problems)
    squares: Array  # RSS, (targets, problems)
    variations: Array  # The same without the columns.
    variances: Array  # Of the user's coefficients, for unit noise and in each `UNIT`.
    marks: Array  # (terms, problems): a null vector if it is `REDUNDANT`, and else the sides of the bounds.
    df: Array
    growth: Array  # The most that cancels in a pivot, as a multiple of it.
    status: Array

    @staticmethod
    def of(shape: Shape, found: Array) -> Answers:
        terms, targets = shape.columns + 1, shape.targets
        coef, *more, last = np.split(found, np.cumsum([2 * terms * targets, targets, targets, terms, terms]))
        return Answers(DD(*coef.reshape(2, terms, targets, found.shape[1])), *more, *last)


def solve_sums(shape: Shape, system: System, sums: DD, of_targets: Array, found: Array) -> None:
    """Fill `found` for `Answers`. `of_targets` has each problem's scales of its targets, and their shifts."""
    scratch = tuple(Scratch.of(shape, system))
    _solve_sums(sums.hi, sums.lo, shape.transform, of_targets, shape.intercept, tuple(system), scratch, found)


@helper
def at(i: int, j: int) -> int:
    """The place of an entry in a lower triangle."""
    return i * (i + 1) // 2 + j


@helper
def minus(a: Pair, b: Pair) -> Pair:
    return normalised(plus(a, (-b[0], -b[1])))


@helper
def _inverse(a: Pair, kept: Any) -> Pair:
    """0 in the lanes that are not `kept`."""
    rough = kept / (a[0] * kept + (splat(1.0) - kept))
    left = plus((kept, splat(0.0)), times(a, (-rough, splat(0.0))))
    return rough, (left[0] + left[1]) * rough


@helper
def _entry(matrix: Array, i: int, j: int) -> Pair:
    return splat(matrix[i, j]), splat(matrix[len(matrix) // 2 + i, j])


@helper
def _masked(value: Pair, mask: Any) -> Pair:
    return value[0] * mask, value[1] * mask


@helper
def _variation(sums: Array, i: int) -> Pair:
    """A column's sum of squares about its mean."""
    own = get(sums, at(i, 0))
    return minus(get(sums, at(i, i)), times(own, times(own, _inverse(get(sums, 0), splat(1.0)))))


@helper
def _add_ridge(facts: Array, ridge: Array, sums: Array, added: Array) -> None:
    for i in range(1, ridge.shape[1]):
        size = get(sums, 0)
        if facts[FLAT_VARIANCE, i]:
            variation = _variation(sums, i)
            flat = at_most(variation[0], splat(_NO_PIVOT) * load(sums, at(i, i), 0))
            size = plus(
                _masked(variation, splat(1.0) - flat), _masked(size, flat * splat(facts[FLAT_VARIANCE, i]))
            )
        for j in range(1, i + 1):
            if ridge[i, j]:
                put(added, at(i, j), times(size, _entry(ridge, i, j)))
                put(sums, at(i, j), normalised(plus(get(sums, at(i, j)), get(added, at(i, j)))))


@helper
def _hold(factor: Array, sides: Array, terms: int, target: int) -> None:
    """Take the terms that are held at a bound off the one target."""
    for j in range(1, terms):
        value, before = load(sides, j, LANES), get(factor, at(target, j))
        if total(absolute(value)):
            for i in range(target):
                moved = times(get(factor, at(max(i, j), min(i, j))), (value, splat(0.0)))
                put(factor, at(target, i), minus(get(factor, at(target, i)), moved))
            moved = times(plus(before, get(factor, at(target, j))), (value, splat(0.0)))
            put(factor, at(target, target), minus(get(factor, at(target, target)), moved))


@helper
def _judge(facts: Array, scratch: Any, first: int, p: int) -> tuple[Any, Any, Any]:
    """Whether a pivot stands clear of its rounding and noise, whether it is 0, and its growth."""
    sums, shifts, factor, inverse, _, _, sizes, _, _, _, _ = scratch
    weight, own, pivot = load(sums, 0, 0), load(sums, at(p, p), 0), absolute(load(factor, at(p, p), 0))
    size, noise, zero, is_none = root(absolute(own)), splat(0.0), splat(0.0), splat(0.0)
    is_column = 0 < p < facts.shape[1]
    shift = load(shifts, p, 0) if is_column else zero
    offset = load(factor, at(p, 0), 0) if is_column and not first else zero
    if is_column:
        noise = splat(facts[RELATIVE_NOISE, p]) * absolute(shift + offset)
    least = noise + splat(facts[NOISE, p] if is_column else 0.0)
    put(inverse, at(p, p), (size, noise))
    # The pivot is the squared length of the columns in the mixture that its row of L⁻¹ gives.
    for j in range(first, p):
        share = -load(factor, at(p, j), 0)
        for i in range(j + 1, p):
            share -= load(factor, at(p, i), 0) * load(inverse, at(i, j), 0)
        store(inverse, at(p, j), 0, share)
        size += absolute(share) * load(inverse, at(j, j), 0)
        noise += absolute(share) * load(inverse, at(j, j), LANES)
    put(sizes, p, (size, noise))
    squares = size * size
    is_clear = splat(1.0) - at_most(
        pivot, splat(_LEAST_PIVOT) * squares + splat(1e3) * least * least * weight
    )
    if is_column and total(is_clear) < LANES:
        # A shift that dwarfs the values themselves can hide a pivot.
        origin = splat(facts[ORIGIN, p])
        mean = shift + offset - origin
        unshifted = own + weight * (mean * mean - offset * offset)
        is_seen = at_most(own + splat(1e-26) * weight * origin * origin, splat(1e4) * unshifted)
        is_none = is_seen * at_most(pivot, splat(_NO_PIVOT) * squares + noise * noise * weight)
        is_none = greater(is_none, at_most(size + absolute(shift), zero)) * (splat(1.0) - is_clear)
    return is_clear, is_none, squares / (pivot + splat(1e-300))


@helper
def _factorise(facts: Array, scratch: Any, first: int, count: int, size: int) -> tuple[Any, Any]:
    """For the first `count` pivots. It gives the number that are in doubt, and the largest growth."""
    _, _, factor, _, _, _, _, pivots, sides, _, _ = scratch
    doubts, growth = splat(0.0), splat(1.0)
    for p in range(first, count):
        is_clear, is_none, own = _judge(facts, scratch, first, p)
        is_free = splat(1.0) - absolute(load(sides, p, 0))
        doubts += is_free * (splat(1.0) - is_clear - is_none)
        growth = greater(own * is_free * is_clear, growth)
        inverse = _inverse(get(factor, at(p, p)), is_free * is_clear)
        put(pivots, p, (inverse[0], is_free * is_none))
        for i in range(size - 1, p, -1):
            base = at(i, 0)
            share = times(get(factor, base + p), inverse)
            for j in range(p + 1, i + 1):
                put(factor, base + j, minus(get(factor, base + j), times(share, get(factor, at(j, p)))))
            put(factor, base + p, share)
    return doubts, growth


@helper
def _substitute(factor: Array, row: int, first: int, count: int, coef: Array, start: int) -> None:
    """The coefficients of a row of the matrix on the first `count`."""
    for p in range(count - 1, first - 1, -1):
        value = get(factor, at(row, p))
        for i in range(p + 1, count):
            value = minus(value, times(get(factor, at(i, p)), get(coef, start + i)))
        put(coef, start + p, normalised(value))


@helper
def _ends(facts: Array, j: int, scale: Any) -> tuple[Any, Any]:
    return splat(max(facts[LOWER, j], -1e200)) * scale, splat(min(facts[UPPER, j], 1e200)) * scale


@helper
def _exchange(facts: Array, scratch: Any, first: int, count: int, in_blocks: bool) -> Any:
    """Move terms on or off their bounds, for one target. It gives the lanes in which any has moved."""
    sums, shifts, _, _, _, coef, _, _, sides, moves, _ = scratch
    terms, zero, one = facts.shape[1], splat(0.0), splat(1.0)
    scale, length = load(shifts, terms + 1, 0), splat(1e-27) * root(load(sums, at(count, count), 0))
    for j in range(1, terms):
        put(coef, j, plus(get(coef, j), (load(sides, j, LANES), zero)))
    nearest, steepest, moved = splat(2.0), zero, zero
    for j in range(1, terms):
        side, value, size = load(sides, j, 0), load(coef, j, 0), root(load(sums, at(j, j), 0))
        (low, high), point, gain = _ends(facts, j, scale), load(moves, j, 0), zero
        is_above, is_below = (
            one - at_most(value, high + length / size),
            one - at_most(low - length / size, value),
        )
        # How far towards the answer the last point within the bounds can go, or else 2.
        is_outside = is_above + is_below
        room = is_above * (high - point) + is_below * (low - point) + splat(2.0) * (one - is_outside)
        share = room / (is_outside * (value - point) + (one - is_outside))
        if total(absolute(side)):
            slope = get(sums, at(count, j))
            for i in range(first, count):
                slope = plus(slope, times(get(sums, at(max(i, j), min(i, j))), _masked(get(coef, i), -one)))
            gain = greater(-side * (slope[0] + slope[1]) / size - length, zero)
        put(moves, terms + j, (is_above - is_below, share))
        store(moves, j, LANES, gain)
        nearest, steepest = lesser(share, nearest), greater(gain, steepest)
    for j in range(1, terms):
        (low, high), (point, gain), (new, share) = (
            _ends(facts, j, scale),
            get(moves, j),
            get(moves, terms + j),
        )
        side, value, is_released = load(sides, j, 0), load(coef, j, 0), one - at_most(gain, zero)
        if not in_blocks:
            new = new * at_most(share, nearest)
            is_released = is_released * at_most(steepest, gain) * at_most(splat(2.0), nearest)
            value = point + lesser(nearest, one) * (value - point)
        new += side * (one - is_released)
        moved = greater(moved, absolute(new - side))
        put(sides, j, (new, low * at_most(new, -one) + high * at_most(one, new)))
        store(moves, j, 0, greater(lesser(value, high), low))
    return moved


@helper
def _unshift(shifts: Array, terms: int, coef: Array, start: int, constant: Pair) -> None:
    constant = plus(constant, get(coef, start))
    for j in range(1, terms):
        constant = minus(constant, times(get(coef, start + j), get(shifts, j)))
    put(coef, start, normalised(constant))


@helper
def _users(facts: Array, to_user: Array, i: int, coef: Array, start: int) -> Pair:
    value = splat(0.0), splat(0.0)
    for j in range(facts.shape[1]):
        if to_user[i, j]:
            value = plus(value, times(_entry(to_user, i, j), get(coef, start + j)))
    return normalised(_masked(value, splat(facts[UNIT, i])))


@helper
def _project(facts: Array, to_user: Array, nulls: Array, null: int, coef: Array, start: int) -> None:
    """Off a null vector, which is followed by the user's slopes for it over their squared length."""
    terms, share = facts.shape[1], (splat(0.0), splat(0.0))
    for i in range(1, terms):
        share = plus(share, times(_users(facts, to_user, i, coef, start), get(nulls, null + terms + i)))
    share = normalised(share)
    for j in range(terms):
        put(coef, start + j, minus(get(coef, start + j), times(share, get(nulls, null + j))))


@helper
def _shorten(facts: Array, to_user: Array, scratch: Any, first: int, targets: int, marks: int) -> None:
    """Project each target's coefficients off the null space, by Gram-Schmidt, and mark a vector in it."""
    sums, shifts, factor, inverse, _, coef, sizes, pivots, _, nulls, answer = scratch
    terms, size, zero, null = facts.shape[1], len(sizes), splat(0.0), 0
    own = targets * size
    for p in range(1, terms):
        is_none = load(pivots, p, LANES)
        if not total(is_none):
            continue
        for j in range(terms):
            put(coef, own + j, (-is_none if j == p else zero, zero))
        _substitute(factor, p, first, p, coef, own)
        rounding = splat(1e-14) * load(sizes, p, 0) + splat(16.0) * load(sizes, p, LANES) * root(
            load(sums, 0, 0)
        )
        for j in range(first, p):
            is_rounding = at_most(absolute(load(coef, own + j, 0)) * load(inverse, at(j, j), 0), rounding)
            put(coef, own + j, _masked(get(coef, own + j), is_none * (splat(1.0) - is_rounding)))
        _unshift(shifts, terms, coef, own, (zero, zero))
        for j in range(terms):  # Any irrational mixture will do.
            store(
                answer,
                marks + j,
                0,
                load(answer, marks + j, 0) + splat(np.sqrt(p + np.pi)) * load(coef, own + j, 0),
            )
        for earlier in range(0, null, 2 * terms):
            _project(facts, to_user, nulls, earlier, coef, own)
        squares = zero, zero
        for i in range(terms):
            put(nulls, null + i, get(coef, own + i))
            value = _users(facts, to_user, i, coef, own)
            put(nulls, null + terms + i, value)
            squares = plus(squares, times(value, value)) if i else squares
        share = _inverse(normalised(squares), is_none)
        for i in range(terms):
            put(nulls, null + terms + i, times(get(nulls, null + terms + i), share))
        for target in range(targets):
            _project(facts, to_user, nulls, null, coef, target * size)
        null += 2 * terms


@helper
def _spread(system: Any, scratch: Any, first: int, count: int, own: int, variances: int) -> Any:
    """Write the variances, a row of L⁻¹ at a time, and give the degrees of freedom."""
    _, to_user, ridge, _ = system
    _, shifts, _, rows, added, coef, _, pivots, _, _, answer = scratch
    terms, zero, df = to_user.shape[1], splat(0.0), splat(0.0)
    for k in range(first, count):
        inverse, reach = load(pivots, k, 0), min(k + 1, terms)
        store(coef, own, 0, zero)
        for p in range(first, reach):
            store(coef, own + p, 0, load(rows, at(k, p), 0) if p < k else splat(1.0))
        df += at_most(zero, inverse) - at_most(inverse, zero)  # An equality has a negative pivot.
        constant = load(coef, own, 0)
        for i in range(1, reach):
            constant -= load(shifts, i, 0) * load(coef, own + i, 0)
            for j in range(1, i + 1 if len(ridge) else 0):
                if ridge[i, j]:
                    both = load(coef, own + i, 0) * load(coef, own + j, 0) * splat(2.0 - (i == j))
                    df -= inverse * both * load(added, at(i, j), 0)
        store(coef, own, 0, constant)
        for i in range(first, terms):
            value = zero
            for j in range(reach):
                if to_user[i, j]:
                    value += splat(to_user[i, j]) * load(coef, own + j, 0)
            variance = load(answer, variances + i, 0)
            left = variance + value * value * inverse
            # What an equality fixes has no variance, but for rounding.
            left = left if k < terms else left * at_most(splat(1e-13) * variance, left)
            store(answer, variances + i, 0, left)
    return df


@helper
def _residual_squares(ridge: Array, scratch: Any, row: int, start: int) -> Any:
    _, _, factor, _, added, coef, _, _, _, _, _ = scratch
    squares = get(factor, at(row, row))
    for i in range(1, len(ridge) // 2):
        for j in range(1, i + 1):
            if ridge[i, j]:
                both = _masked(times(get(coef, start + i), get(coef, start + j)), splat(2.0 - (i == j)))
                squares = minus(squares, times(both, get(added, at(i, j))))
    return squares[0] + squares[1]


@helper
def solve(system: Any, scratch: Any, intercept: int, is_bounded: bool, places: Any, found: Array) -> None:
    """Solve the sums in the scratch, and put each lane's answer in its place, if `found` has that."""
    facts, to_user, ridge, equalities = system
    sums, shifts, factor, _, added, coef, sizes, pivots, sides, _, answer = scratch
    terms, size, first, zero, one = facts.shape[1], len(sizes), 1 - intercept, splat(0.0), splat(1.0)
    count = terms + len(equalities) // 2
    targets = size - count
    squares = 2 * terms * targets
    variances, marks = squares + 2 * targets, squares + 2 * targets + terms
    if len(ridge):
        _add_ridge(facts, ridge, sums, added)
    for j in range(terms):
        put(sides, j, (zero, zero))
    doubts, redundant, moved, growth = zero, zero, zero, one
    for attempt in range(_BLOCK_EXCHANGES + 8 * terms):
        for entry in range(len(sums)):
            put(factor, entry, get(sums, entry))
        if is_bounded:
            _hold(factor, sides, terms, count)
        more, growth = _factorise(facts, scratch, first, count, size)
        doubts += more
        for p in range(first, count):
            redundant += load(pivots, p, LANES)
        for target in range(targets):
            put(coef, target * size, (zero, zero))
            _substitute(factor, count + target, first, count, coef, target * size)
        if is_bounded:
            moved = _exchange(facts, scratch, first, count, attempt < _BLOCK_EXCHANGES)
        if not total(moved):
            break
    doubts += moved + (redundant if is_bounded or count > terms or len(ridge) else zero)
    for target in range(targets):
        row, left = count + target, _residual_squares(ridge, scratch, count + target, target * size)
        before = load(sums, at(row, row), 0)
        variation = _variation(sums, row)[0] if intercept else before
        # The residuals must stand clear of what cancelled in them, unless that is no more than usual.
        is_usual = at_most(before, splat(1e5) * load(sums, 0, 0)) * at_most(before, splat(1e5) * variation)
        is_kept = greater(is_usual, at_most(splat(_LEAST_PIVOT) * before, left))
        doubts += one - is_kept * at_most(absolute(left), splat(1e300))
        store(answer, squares + target, 0, left * at_most(splat(1e-28) * before, left))
        store(answer, squares + targets + target, 0, variation)
        _unshift(shifts, terms, coef, target * size, get(shifts, terms + target))
    for j in range(terms):
        store(answer, variances + j, 0, zero)
        store(answer, marks + j, 0, load(sides, j, 0))
    if total(redundant) and count == terms:
        _shorten(facts, to_user, scratch, first, targets, marks)
    store(answer, marks + terms, 0, _spread(system, scratch, first, count, targets * size, variances))
    store(answer, marks + terms + 1, 0, growth)
    for j in range(terms):
        for target in range(targets):
            value = get(coef, target * size + j)
            doubts += one - at_most(absolute(value[0]), splat(1e300))
            store(answer, j * targets + target, 0, value[0])
            store(answer, (terms + j) * targets + target, 0, value[1])
    is_unsure = one - at_most(doubts, zero)
    store(answer, marks + terms + 2, 0, greater(is_unsure * splat(UNSURE), at_most(one, redundant)))
    for lane in range(LANES):
        if places[lane] < found.shape[1]:
            for row in range(len(found)):
                found[row, np.uint64(places[lane])] = answer[row, lane]


@kernel(*[STRIDED] * 4, INTEGER, SYSTEM, SCRATCH, OUT)
def _solve_sums(
    hi: Array,
    lo: Array,
    transform: Array,
    of_targets: Array,
    intercept: int,
    system: Any,
    scratch: Any,
    found: Array,
) -> None:
    facts, _, _, equalities = system
    sums, shifts, zero = scratch[0], scratch[1], splat(0.0)
    terms, targets, added = facts.shape[1], len(of_targets) // 2, len(equalities) // 2
    is_bounded = False
    for j in range(1, terms):
        put(shifts, j, (splat(transform[1, j - 1]), zero))
        is_bounded |= facts[LOWER, j] > -np.inf or facts[UPPER, j] < np.inf
    for start in range(0, hi.shape[1], LANES):
        for target in range(targets):
            put(shifts, terms + target, (gather_padded(of_targets, targets + target, start), zero))
            put(shifts, terms + targets + target, (gather_padded(of_targets, target, start), zero))
        for i in range(terms + targets):
            for j in range(i + 1):
                value = gather_padded(hi, at(i, j), start), gather_padded(lo, at(i, j), start)
                put(sums, at(i + added * (i >= terms), j + added * (j >= terms)), value)
        for k in range(added):
            for j in range(terms):
                put(sums, at(terms + k, j), _entry(equalities, k, j))
            for target in range(targets):
                value = _masked(
                    _entry(equalities, k, terms + target), load(shifts, terms + targets + target, 0)
                )
                put(sums, at(terms + added + target, terms + k), value)
        solve(system, scratch, intercept, is_bounded, (start, start + 1, start + 2, start + 3), found)
