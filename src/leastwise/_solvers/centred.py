"""The user's terms, centred and scaled to length 1: what the lasso, subsets and components are defined on.

For term j with the weighted mean mⱼ and the length lⱼ = √Σw(xⱼ − mⱼ)², let zⱼ = √w·(xⱼ − mⱼ) / lⱼ and
bⱼ = lⱼ·βⱼ. The intercept then drops out, and with the correlations C = ZᵀZ and c = Zᵀ√w·(y − ȳ),

    RSS(b) = s − 2bᵀc + bᵀCb.

Without an intercept nothing is centred. C is written out if the moments are at hand. For a wide or a large
sparse matrix it is too large, and its products come from the rows. All this is in float64, which is enough to
choose terms and to score folds. Final coefficients are refined elsewhere.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np

from .._design.design import Design
from .._kernels.dense import eigen, product, row_norms, scale_for
from .._kernels.double_double import DD, rounded
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.precise import apply_maps
from .._kernels.sparse import SparseRows
from .._problem.matrix import ModelMatrix, NotFinite, from_user
from .._problem.moments import Moments, Scaling, weights_of
from .dual import users_block

_CONSTANT = 2.0**-46  # A term is constant if centring leaves under this share of its sum of squares.
RESOLUTION = 2.0**-43  # A smaller pivot of C may be only rounding.


class TermPath(NamedTuple):
    """Several models of one target, as b."""

    coef: Array  # (models, terms)
    errors: Array  # A change to each that is as large as its error may be. NaN if that is unknown.
    df: Array  # Without the intercept.


@dataclass(frozen=True)
class CentredTerms(ABC):
    """Of some weighted rows. The intercept is not among the terms, and y is in working units."""

    rows: int
    weight: float  # Σ w
    lengths: Array  # l, in the user's units. A constant term has 1, and zeros in C and c.
    varies: Array  # Which terms are not constant.
    deviations: Array  # What to standardise by.
    cross: Array  # c, as (targets, terms)
    squares: Array  # s
    target_scale: Array
    error: float  # Of an entry of C, or of c beside √s.

    @abstractmethod
    def times(self, coef: Array) -> Array:
        """C·b for each row of `coef`."""

    @abstractmethod
    def gram(self, terms: Array, others: Array | slice) -> Array:
        """Those rows and columns of C."""

    @abstractmethod
    def smaller_gram(self, metric: Array) -> tuple[Array, Callable[[Array], Array]]:
        """M·C·M or a smaller matrix with its eigenvalues, and the map to its eigenvectors."""

    @abstractmethod
    def root(self) -> Array:
        """For one target: a matrix whose columns have the inner products of Z's and then of y."""

    @staticmethod
    def multiplier(each: Sequence[Any]) -> Callable[[Array], Array]:
        """Multiplies each row of a matrix by the C of its own member of `each`."""
        return lambda coef: np.vstack([terms.times(own[None]) for terms, own in zip(each, coef, strict=True)])

    def of_target(self, target: int) -> Self:
        one = slice(target, target + 1)
        if len(self.squares) == 1:
            return self
        return replace(
            self, cross=self.cross[one], squares=self.squares[one], target_scale=self.target_scale[one]
        )

    def gradient(self, coef: Array) -> Array:
        """c − C·b, for one target."""
        return self.cross - self.times(coef)

    def scales(self, standardize: bool) -> Array:
        """What b is multiplied by to give β, or β times the standard deviations."""
        return (self.deviations if standardize else 1) / self.lengths

    def metric(self, standardize: bool) -> Array:
        """m, with which b / m is proportional to those. It is 0 for a constant term."""
        metric = self.varies / self.scales(standardize)
        return metric / (metric.max() or 1)

    def as_working(self, coef: DD, scaling: Scaling, design: Design) -> DD:
        """From b as (models, terms) to working coefficients as (terms, models), with 0 for any intercept."""
        padded = DD.zeros(scaling.terms, len(coef))
        padded[design.intercept :] = (coef / self.lengths).T
        working = apply_maps(from_user(design, scaling), padded)
        working[: design.intercept] = 0.0
        return working

    def rank(self, most: int) -> int:
        """Up to `most`, and as far as float64 can tell.

        Random directions have the rank that C allows them.
        """
        terms = len(self.lengths)
        probes = (
            np.random.default_rng(0).normal(size=(most + 5, terms)) if 2 * most + 5 < terms else np.eye(terms)
        )
        values = eigen(product(probes, self.times(probes).T))[0] if terms else np.empty(0)
        return min(int(np.count_nonzero(values > RESOLUTION * values.max(initial=0))), most)


def _lengths(squares: Array, before: Array, weight: float, units: Array) -> tuple[Array, Array, Array, Array]:
    """From sums of squares after and `before` centring: 1 / their roots, `lengths`, `varies`, deviations."""
    varies = squares > _CONSTANT * before
    roots = np.sqrt(np.where(varies, squares, 1))
    lengths = np.where(varies, roots * units, 1)
    return varies / roots, lengths, varies, np.where(varies, lengths / weight**0.5, 1)


def _growth(squares: Array, before: Array, varies: Array) -> float:
    return float((before[varies] / squares[varies]).max(initial=1))


class TermBasis(NamedTuple):
    """User's term j is `units[j]` times column j of A·basis, plus a constant if there is an intercept."""

    basis: Array | None  # None is the identity, as for any design without powers or products.
    units: Array  # Without the intercept's.
    scaling: Scaling

    @staticmethod
    def of(design: Design, scaling: Scaling) -> TermBasis:
        first, maps = int(scaling.intercept), design.from_user()
        if all(((one.rows == one.columns) | (one.rows < first)).all() for one in maps):
            diagonal = apply_maps(maps, np.ones((scaling.terms, 1))).hi[:, 0] if maps else 1
            return TermBasis(None, (diagonal / scaling.scale[: scaling.terms])[first:], scaling)
        basis = apply_maps(from_user(design, scaling), np.eye(scaling.terms)).hi
        basis[:first, first:] = 0
        units = row_norms(basis.T)
        return TermBasis(basis / units, units[first:], scaling)


@dataclass(frozen=True)
class GramTerms(CentredTerms):
    """With C written out."""

    matrix: Array  # C
    factors: Array  # From b to the coefficients of A·basis.
    means: Array  # Of A·basis, and then of the targets. Zeros if there is no intercept.
    moments: Moments
    basis: TermBasis

    @staticmethod
    def of(moments: Moments, basis: TermBasis, error: float, deviations: Array | None = None) -> GramTerms:
        """From moments of the working terms that have this relative `error`.

        The `deviations` are by default their own, which are right only if there is an intercept.
        """
        moments, first = moments.without_guess(), int(basis.scaling.intercept)
        own, norms = (moments, moments.norms) if basis.basis is None else moments.transformed(basis.basis)
        gram, cross, squares = own.gram[first:, first:], own.cross[first:], own.squares
        means = np.zeros(len(gram) + len(squares))
        if first:
            sums = own.gram[0, 1:]
            means = np.append(sums, own.cross[0]) / own.gram[0, 0]
            of_terms, of_targets = means[: len(sums)], means[len(sums) :]
            gram, cross = gram - sums[:, None] * of_terms, cross - sums[:, None] * of_targets
            squares = np.maximum(squares - own.cross[0] * of_targets, 0)
        before = norms[first:] ** 2
        factors, lengths, varies, spreads = _lengths(gram.diagonal(), before, moments.weight, basis.units)
        error *= _growth(gram.diagonal(), before, varies)
        limits = moments.limits
        if limits is not None and basis.basis is None and (limits[0] < limits[1])[~varies].any():
            error = np.nan  # The shift lies so far from these rows that it hid how they vary.
        return GramTerms(
            rows=moments.rows,
            weight=moments.weight,
            lengths=lengths,
            varies=varies,
            deviations=spreads if deviations is None else deviations,
            cross=cross.T * factors,
            squares=squares,
            target_scale=basis.scaling.target_scale,
            error=error,
            matrix=gram * factors * factors[:, None],
            factors=factors,
            means=means,
            moments=moments,
            basis=basis,
        )

    def times(self, coef: Array) -> Array:
        return np.vecdot(self.matrix, coef)[None] if len(coef) == 1 else product(coef, self.matrix)

    def gram(self, terms: Array, others: Array | slice) -> Array:
        return self.matrix[terms][:, others]

    def smaller_gram(self, metric: Array) -> tuple[Array, Callable[[Array], Array]]:
        return self.matrix * metric * metric[:, None], lambda vectors: vectors

    def root(self) -> Array:
        """It is taken in the working terms, so nearly parallel powers lose no digits to squaring."""
        moments, (basis, _, scaling) = self.moments, self.basis
        first, cross = int(scaling.intercept), moments.cross
        gram = np.block([[moments.gram, cross], [cross.T, np.diag(moments.squares)]])
        gram = gram[first:, first:] - gram[first:, :first] @ gram[:first, first:] / (
            gram[0, 0] if first else 1
        )
        norms = np.sqrt(np.append(moments.gram.diagonal()[first:], moments.squares)) + 1e-150
        values, vectors = eigen(gram / norms / norms[:, None])
        clear = values > _CONSTANT
        root = (vectors[:, clear] * np.sqrt(values[clear])).T * norms
        terms = len(self.lengths)
        columns = root[:, :terms] if basis is None else product(root[:, :terms], basis[first:, first:])
        return np.hstack([columns * self.factors, root[:, terms:]])

    def of_target(self, target: int) -> Self:
        if len(self.squares) == 1:
            return self
        means = np.append(self.means[: len(self.lengths)], self.means[len(self.lengths) + target])
        return replace(
            super().of_target(target), means=means, moments=self.moments.of_targets(np.array([target]))
        )

    def working(self, coef: Array, is_change: bool = False) -> Array:
        """For one target: from b as (models, terms) to working coefficients as (terms, models)."""
        slopes = (coef * self.factors).T
        if self.basis.scaling.intercept:
            constant = self.means[-1] * (not is_change) - np.vecdot(slopes.T, self.means[:-1])
            slopes = np.vstack([constant, slopes])
        return slopes if self.basis.basis is None else product(self.basis.basis, slopes)


@dataclass(frozen=True)
class HeldRows:
    """The user's terms on all the rows, shifted and scaled once for every fold."""

    values: Any  # (terms, rows): an array, or SciPy's compressed rows.
    units: Array
    shift: Array  # In the user's units.
    targets: Array  # (targets, rows), in working units.
    target_scale: Array
    weights: Array
    intercept: bool

    @staticmethod
    def of(matrix: ModelMatrix, design: Design, intercept: bool) -> HeldRows:
        """Of a matrix that is one block. The terms are centred if there is to be an `intercept`."""
        block = matrix.only_block() if design.plain else users_block(matrix, design)
        columns, weights, scaling = block.columns, weights_of(block), matrix.scaling
        if isinstance(columns, SparseRows):
            values, units, shift = _compressed(columns, intercept)
        else:
            assert isinstance(columns, np.ndarray | DD)
            # A median of a few rows, since an outlier would move a mean away from all the others.
            sample = rounded(columns)[:, :: block.rows // 5 + 1]
            shift = np.sort(sample, axis=1)[:, sample.shape[1] // 2] * intercept
            values = np.subtract(rounded(columns), shift[:, None], order="C")
            if isinstance(columns, DD):
                values += columns.lo
            units = 1 / scale_for(np.maximum(values.max(axis=1), -values.min(axis=1)))
            values *= 1 / units[:, None]
        targets = scaling.apply(block.targets, are_targets=True)
        return HeldRows(values, units, shift, targets, scaling.target_scale, weights, intercept)

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.values, np.ndarray)

    def terms(self, copies: Array) -> list[RowTerms]:
        """For each row of `copies`, which says how often each row of the data counts."""
        weights = copies * self.weights
        totals = weights.sum(axis=1)
        target_means = weights @ self.targets.T / totals[:, None] * self.intercept
        targets = self.targets - target_means[..., None]
        weighted = np.concatenate([weights[:, None], targets * weights[:, None]], axis=1)
        sums = _sums(self.values, weighted.reshape(-1, weights.shape[1])).reshape(*weighted.shape[:2], -1)
        squares = _sums(self.values * self.values, weights)
        if not (np.isfinite(squares).all() and np.isfinite(sums).all()):
            raise NotFinite

        def of_fold(k: int) -> RowTerms:
            means = sums[k, 0] / totals[k] * self.intercept
            centred = squares[k] - means * sums[k, 0]
            factors, lengths, varies, deviations = _lengths(centred, squares[k], totals[k], self.units)
            return RowTerms(
                rows=round(copies[k].sum()),
                weight=float(totals[k]),
                lengths=lengths,
                varies=varies,
                deviations=deviations,
                cross=sums[k, 1:] * factors,
                squares=np.vecdot(weighted[k, 1:], targets[k]),
                target_scale=self.target_scale,
                error=8 * ROUNDOFF * _growth(centred, squares[k], varies),
                held=self,
                weights=weights[k],
                factors=factors,
                means=means,
                targets=targets[k],
            )

        return list(map(of_fold, range(len(copies))))


def _compressed(columns: SparseRows, intercept: bool) -> tuple[Any, Array, Array]:
    """The values, units and shift. Only terms that have no zeros are shifted."""
    values = columns.as_scipy().T.tocsr()
    counts, (low, high) = np.diff(values.indptr), (end(axis=1).toarray() for end in (values.min, values.max))
    shift = np.where((counts == values.shape[1]) & intercept, low / 2 + high / 2, 0)
    units = 1 / scale_for(np.maximum(high - shift, shift - low))
    values.data = (values.data - shift.repeat(counts)) / units.repeat(counts)
    return values, units, shift


@dataclass(frozen=True)
class RowTerms(CentredTerms):
    """With C left as a product of the rows. Those outside a fold's training rows have the weight 0."""

    held: HeldRows
    weights: Array
    factors: Array  # From b to the coefficients of the held values,
    means: Array  # and their means.
    targets: Array  # (targets, rows), centred

    def of_target(self, target: int) -> Self:
        if len(self.squares) == 1:
            return self
        return replace(super().of_target(target), targets=self.targets[target : target + 1])

    def fitted(self, coef: Array, rows: Array | slice = slice(None)) -> Array:
        """Less the mean of y, as (models, rows)."""
        (used,) = coef.any(axis=0).nonzero()
        terms = used if 2 * len(used) < coef.shape[1] else slice(None)
        slopes, values = coef[:, terms] * self.factors[terms], _taken(self.held.values, terms, rows)
        return _sums(values.T, slopes) - np.vecdot(slopes, self.means[terms])[:, None]

    def fitted_by_each(self, matrices: list[Array], rows: Array | slice) -> Array:
        """The same for several matrices of one shape, in one product. Those that are all 0 cost nothing."""
        count = len(self.weights[rows])
        fitted, wanted = np.zeros((len(matrices), len(matrices[0]), count)), [one.any() for one in matrices]
        if any(wanted):
            found = self.fitted(np.vstack(list(compress(matrices, wanted))), rows)
            fitted[wanted] = found.reshape(-1, *fitted.shape[1:])
        return fitted

    def _correlations(self, values: Array, terms: Array | slice = slice(None)) -> Array:
        """Zᵀ√w·v for each row v of `values`, which must be centred."""
        sums = _sums(_taken(self.held.values, terms), weighted := values * self.weights)
        return (sums - weighted.sum(axis=1, keepdims=True) * self.means[terms]) * self.factors[terms]

    def times(self, coef: Array) -> Array:
        return self._correlations(self.fitted(coef))

    def gradient(self, coef: Array) -> Array:
        return self._correlations(self.targets - self.fitted(coef))

    def _centred(self, terms: Array | slice) -> Array:
        values = _taken(self.held.values, terms)
        values = values.toarray() if self.held.is_sparse else values
        return (values - self.means[terms, None]) * self.factors[terms, None]

    def gram(self, terms: Array, others: Array | slice) -> Array:
        if not self.held.is_sparse:
            return self._correlations(self._centred(terms), others)
        means = self.means * self.factors * self.weight**0.5
        products = self.compressed[terms] @ _taken(self.compressed, others).T
        return products.toarray() - means[terms, None] * means[others]

    @cached_property
    def compressed(self) -> Any:
        """Zᵀ before its means come off, as compressed rows."""
        from scipy.sparse import csr_array

        values = csr_array(self.held.values, copy=True)
        values.data *= np.sqrt(self.weights)[values.indices] * self.factors.repeat(np.diff(values.indptr))
        values.eliminate_zeros()
        return values

    def smaller_gram(self, metric: Array) -> tuple[Array, Callable[[Array], Array]]:
        """That of the rows, since they are fewer than the terms."""
        (rows,) = self.weights.nonzero()
        values = self._centred(slice(None))[:, rows] * np.sqrt(self.weights[rows]) * metric[:, None]

        def lifted(vectors: Array) -> Array:
            images = product(values, vectors)
            return images / row_norms(images.T)

        return product(values.T, values), lifted

    def root(self) -> Array:
        return (np.vstack([self._centred(slice(None)), self.targets]) * np.sqrt(self.weights)).T

    @staticmethod
    def multiplier(each: Sequence[RowTerms]) -> Callable[[Array], Array]:
        """They share their values, so two products serve them all."""
        values = each[0].held.values
        weights, factors, means = (np.array([vars(one)[name] for one in each]) for name in _OF_EACH_FOLD)

        def times(coef: Array) -> Array:
            slopes = coef * factors
            weighted = ((values.T @ slopes.T).T - np.vecdot(slopes, means)[:, None]) * weights
            return ((values @ weighted.T).T - weighted.sum(axis=1, keepdims=True) * means) * factors

        return times


_OF_EACH_FOLD = "weights", "factors", "means"


def _sums(values: Any, weights: Array) -> Array:
    """weights·valuesᵀ, for dense or sparse values."""
    return product(weights, values.T) if isinstance(values, np.ndarray) else (values @ weights.T).T


def _taken(values: Any, terms: Array | slice, rows: Array | slice = slice(None)) -> Any:
    """A slice stands for all. SciPy would copy even that."""
    values = values if isinstance(terms, slice) else values[terms]
    return values if isinstance(rows, slice) else values[:, rows]
