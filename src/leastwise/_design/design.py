"""A design: the fixed recipe that turns a table of inputs into a model's working columns."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import compress, groupby
from operator import mul
from typing import Any, ClassVar

import numpy as np

from .. import _thresholds
from .._data.column import DATE_KINDS, Kind
from .._data.dataset import check_finite
from .._data.table import Table
from .._errors import InputError
from .._kernels.double_double import DD, Numbers, concatenate
from .._kernels.float64 import ROUNDOFF, Array
from .._kernels.functions import ChebyshevColumns
from .._kernels.pointers import ColumnPointers
from .._kernels.precise import Sparse
from .._kernels.sparse import SparseRows
from .bases import Factor, Power, Product, Term
from .curvature import Curve, curve_of, plain_curves
from .expression import Call, Expression, Name, names_in
from .families import Combinations, Family, Indicators
from .formula import TermList, column_factor
from .layout import BandLayout, ColumnRun, as_indices
from .powers import ChebyshevBasis, Substitution, WorkingTerm
from .products import ModelTerm, distinct_names, learn_products, product_names
from .smooths import SmoothTerm, centring
from .splines import BSplines
from .unknowns import unknowns_in
from .variables import Variable, VariableStats, check_defined, numbers_of


@dataclass(frozen=True, eq=False)
class Design:
    """The plain design, whose columns are the inputs as they stand."""

    inputs: tuple[str, ...]
    kinds: tuple[Kind, ...]
    intercept: bool
    names: tuple[str, ...]  # Of the terms, the intercept first.
    exact: Array  # Which inputs are counts, free of rounding.
    labelled: bool  # Whether the user named the inputs.

    plain: ClassVar = True

    @property
    def terms(self) -> tuple[ModelTerm, ...]:
        """As a formula has them, without the intercept."""
        return tuple(
            ModelTerm((self.names[k],), np.array([k])) for k in range(self.intercept, len(self.names))
        )

    @property
    def offset(self) -> Expression | None:
        """The term whose coefficient is 1. It is not among the columns."""
        return None

    @property
    def absorbed(self) -> tuple[Variable, ...]:
        """The categories whose effects are fitted, and are not among the columns."""
        return ()

    @property
    def unknown(self) -> dict[str, float]:
        """The values of the unknowns whose tangents are its last columns."""
        return {}

    @property
    def absorbed_labels(self) -> list[str]:
        return [category.label for category in self.absorbed]

    @property
    def has_constant(self) -> bool:
        return self.intercept or bool(self.absorbed)

    @property
    def resolution(self) -> float:
        """The share of a column's length that is in doubt. Effects are found to a hundredth of it."""
        return ROUNDOFF if not self.absorbed else 1e-13 if len(self.absorbed) == 1 else 1e-10

    def less_offset(self, targets: Numbers, table: Table) -> Numbers:
        """What the columns are to explain."""
        return DD.of(targets) - numbers_of(self.offset, table) if self.offset else targets

    @property
    def width(self) -> int:
        """About how many values `columns` holds for each row."""
        return len(self.names)

    def quick_width(self, table: Table) -> int:
        """The same for `quick_columns`. Columns that are stored apart are seldom copied."""
        if table.matrix is None and not (table.sparse or table.devices):
            return self.width // 2
        return 0 if table.matrix is not None and table.matrix.dtype == np.float64 else self.width

    def columns(self, table: Table, precise: bool) -> Numbers:
        """All but the intercept, as (columns, rows). If `precise`, right to 32 digits."""
        return table.numbers()

    def quick_columns(self, table: Table) -> Numbers | ChebyshevColumns | ColumnPointers:
        """The columns in float64, perhaps not written out."""
        return table.in_place()

    def entries(self, table: Table) -> int:
        """How many values `sparse_columns` holds for each row, or 0 if that would gain nothing."""
        entries = self._entries(table) if len(self.names) >= _thresholds.SPARSITY else 0
        return entries if _thresholds.SPARSITY * entries <= len(self.names) and not table.devices else 0

    def _entries(self, table: Table) -> int:
        return table.sparse.density if table.sparse else 0

    def sparse_columns(self, table: Table, precise: bool) -> SparseRows:
        assert table.sparse
        return table.sparse

    @property
    def independent(self) -> bool:
        """Whether the columns are known to be independent, however nearly parallel they are."""
        return False

    def noise(self, means: Array) -> Array:
        """How far rounding may have moved each column before it came here."""
        return np.where(self.exact, 0, ROUNDOFF * abs(means))

    @property
    def roundings(self) -> Array | None:
        """If the columns are computed, the error of each term in float64, as a count of roundings."""
        return None

    @property
    def keys(self) -> Sequence[Hashable]:
        """One for each term.

        Designs from the same statistics have the same column where they have the same key.
        """
        return self.names

    @property
    def ranged(self) -> list[Variable]:
        """The variables whose ranges shape the model."""
        return []

    @cached_property
    def dates(self) -> list[str]:
        """The inputs that hold dates."""
        if DATE_KINDS.isdisjoint(self.kinds):  # Quicker, where there are very many inputs.
            return []
        return [name for name, kind in zip(self.inputs, self.kinds, strict=True) if kind in DATE_KINDS]

    @property
    def groups(self) -> Array:
        """For each term after the intercept, a number that those of one category or spline share."""
        return np.arange(len(self.names) - self.intercept)

    def for_terms(self, wanted: Array) -> tuple[Design, Array]:
        """That of only the inputs that the `wanted` terms use, and the places of its terms among these."""
        (used,) = wanted[self.intercept :].nonzero()
        places = np.append(np.arange(self.intercept), self.intercept + used)
        return replace(self, **self._of_inputs(used, places)), places

    def _of_inputs(self, used: Array, places: Array) -> dict[str, Any]:
        inputs, kinds = (tuple(own[k] for k in used.tolist()) for own in (self.inputs, self.kinds))
        names = tuple(self.names[k] for k in places.tolist())
        return {"inputs": inputs, "kinds": kinds, "exact": self.exact[used], "names": names}

    def places_of(self, name: str) -> Array:
        """Of the term with this name, or else of all that the input with this name has to itself."""
        return np.array([self.names.index(name)] if name in self.names else [], int)

    @property
    def categories(self) -> dict[str, tuple[Any, ...]]:
        """The levels of each input that is taken as a category."""
        return {}

    @property
    def smooth_curves(self) -> list[Curve]:
        """Of its smooth terms."""
        return []

    def curves(self, on: str | None) -> list[Curve]:
        """Those that `Smooth` acts on: of one kind of basis, or of any. It refuses a model that has none."""
        if on not in self._curves:
            taken = {place for curve in self.smooth_curves for place in curve.columns.tolist()}
            found = plain_curves(self.working_terms, self.names, on, taken)
            self._curves[on] = self.smooth_curves * (on in (None, "spline")) + found
        return self._curves[on]

    @cached_property
    def _curves(self) -> dict[str | None, list[Curve]]:
        return {}

    @property
    def working_terms(self) -> list[WorkingTerm]:
        """What each computed column is a product of. A plain design computes none."""
        return []

    def to_user(self) -> list[Sparse]:
        """The maps, applied in order, from coefficients of the working columns to the user's."""
        return []

    def from_user(self) -> list[Sparse]:
        return []

    def check(self, table: Table, advice: str) -> None:
        """Name the first value that makes a column NaN or infinite, or that is an unseen level."""
        check_finite(table, advice)


@dataclass(frozen=True, eq=False)
class ProductDesign(Design):
    """A design with bases, categories or interactions."""

    products: list[Product]
    variables: list[Variable]
    smooths: tuple[SmoothTerm, ...]
    written_terms: tuple[ModelTerm, ...]
    means: dict[str, float]  # Of the numeric inputs, if there are categories too.
    offset_term: Expression | None
    after_bar: tuple[Expression, ...]

    plain: ClassVar = False

    @property
    def terms(self) -> tuple[ModelTerm, ...]:
        return self.written_terms

    @property
    def offset(self) -> Expression | None:
        return self.offset_term

    @cached_property
    def absorbed(self) -> tuple[Variable, ...]:
        categories = {one.expression: one for one in self.variables if one.levels}
        return tuple(map(categories.__getitem__, self.after_bar))

    @property
    def width(self) -> int:
        return 3 * len(self.names)

    def quick_width(self, table: Table) -> int:
        return (
            1 if self._polynomial and isinstance(self.quick_columns(table), ChebyshevColumns) else self.width
        )

    @cached_property
    def substitution(self) -> Substitution:
        return Substitution(self.products, bool(self.after_bar))

    @property
    def working_terms(self) -> list[WorkingTerm]:
        return self.substitution.working_terms

    @cached_property
    def _working(self) -> list[WorkingTerm]:
        return self.substitution.working_terms[self.intercept :]

    @cached_property
    def owners(self) -> list[ChebyshevBasis | Family]:
        return list(dict.fromkeys(owner for run in self.runs for owner, _ in run))

    @cached_property
    def runs(self) -> list[ColumnRun]:
        """Neighbouring columns with the same owners, as the rows to take from each owner."""
        runs = []
        for _, group in groupby(
            self._working, lambda term: term[0][0] if len(term) == 1 else [o for o, _ in term]
        ):
            members = list(group)
            indices = np.array([index for term in members for _, index in term]).reshape(len(members), -1).T
            runs.append(
                [(o, _as_slice(rows - o.first)) for (o, _), rows in zip(members[0], indices, strict=True)]
            )
        return runs

    def columns(self, table: Table, precise: bool) -> Numbers:
        return self.multiplied({owner: owner.values(table, precise) for owner in self.owners}, table.rows)

    def multiplied(self, values: Mapping[ChebyshevBasis | Family, Numbers], count: int) -> Numbers:
        """The columns of so many rows, from the `values` of each owner."""
        pieces = [reduce(mul, (values[owner][rows] for owner, rows in run)) for run in self.runs]
        return concatenate(pieces or [np.empty((0, count))])

    @cached_property
    def layout(self) -> BandLayout:
        return BandLayout.of(self.runs)

    def _entries(self, table: Table) -> int:
        return 0 if self.after_bar else self.layout.entries

    def sparse_columns(self, table: Table, precise: bool) -> SparseRows:
        return self.layout.bands(table, precise).sparse()

    @cached_property
    def _polynomial(self) -> ChebyshevBasis | None:
        """The basis, if the model is a whole polynomial in one variable and nothing else."""
        match self.runs:
            case [[(ChebyshevBasis(lowest=0) as chebyshev_basis, slice())]] if self.intercept:
                return chebyshev_basis
        return None

    def quick_columns(self, table: Table) -> Numbers | ChebyshevColumns:
        if self._polynomial and not isinstance(x := self._polynomial.variable.values(table, False), DD):
            return ChebyshevColumns(x, *self._polynomial.domain, self._polynomial.highest)
        return self.columns(table, False)

    @property
    def independent(self) -> bool:
        match self.owners:
            case [ChebyshevBasis() as chebyshev_basis] if not self.after_bar:
                return chebyshev_basis.variable.distinct > chebyshev_basis.highest
        return False

    def noise(self, means: Array) -> Array:
        def of(working_term: WorkingTerm) -> float:
            sizes = [
                (owner.size() or 1) if isinstance(owner, ChebyshevBasis) else 1 for owner, _ in working_term
            ]
            relative = [
                owner.noise(index) / size for (owner, index), size in zip(working_term, sizes, strict=True)
            ]
            return math.prod(sizes) * max(ROUNDOFF, *relative)

        return np.array([of(working_term) for working_term in self._working])

    @cached_property
    def roundings(self) -> Array:
        def of(owner: ChebyshevBasis | Family, rows: Array) -> Array:
            return (
                3.0 * (rows + owner.first)
                if isinstance(owner, ChebyshevBasis)
                else 0.0 * rows + owner.roundings
            )

        counts = (sum(of(owner, as_indices(rows)) for owner, rows in run) for run in self.runs)
        return np.hstack([np.zeros(int(self.intercept)), *counts])

    @cached_property
    def keys(self) -> Sequence[Hashable]:
        return [frozenset((owner.identity, k) for owner, k in s) for s in self.substitution.working_terms]

    @property
    def ranged(self) -> list[Variable]:
        return [o.variables[0] for o in self.owners if isinstance(o, Family) and o.follows_range]

    @property
    def categories(self) -> dict[str, tuple[Any, ...]]:
        return {v.label: v.levels for v in self.variables if v.levels and isinstance(v.expression, Name)}

    @cached_property
    def groups(self) -> Array:
        numbers, alike = dict[Hashable, int](), Indicators | BSplines | Combinations
        keys = (
            frozenset((owner, 0 if isinstance(owner, alike) else k) for owner, k in product)
            for product in self.products[self.intercept :]
        )
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], int)

    @cached_property
    def inputs_of_terms(self) -> list[set[str]]:
        def of(owner: Variable | Family) -> list[str]:
            return names_in([one.expression for one in getattr(owner, "variables", [owner])])

        own = {owner: of(owner) for owner in dict(atom for product in self.products for atom in product)}
        return [{name for owner, _ in product for name in own[owner]} for product in self.products]

    def for_terms(self, wanted: Array) -> tuple[Design, Array]:
        needed = set(names_in([*filter(None, [self.offset]), *self.after_bar])).union(
            *compress(self.inputs_of_terms, wanted)
        )
        used = np.flatnonzero([name in needed for name in self.inputs])
        places = np.flatnonzero([inputs <= needed for inputs in self.inputs_of_terms])
        smaller = replace(
            self,
            **self._of_inputs(used, places),
            products=[self.products[k] for k in places.tolist()],
            variables=[one for one in self.variables if needed.issuperset(names_in([one.expression]))],
            written_terms=(),
            smooths=tuple(
                term._replace(columns=places.searchsorted(term.columns))
                for term in self.smooths
                if term.columns[0] in places
            ),
        )
        # The levels of a category that is left out may have stood for a lower power of another input.
        alike = list(smaller.keys) == [self.keys[k] for k in places.tolist()]
        return (smaller, places) if alike else (self, np.arange(len(self.names)))

    def places_of(self, name: str) -> Array:
        if name in self.names:
            return super().places_of(name)
        return np.flatnonzero([inputs == {name} for inputs in self.inputs_of_terms])

    def to_user(self) -> list[Sparse]:
        return [self.substitution.to_user, *self._centring]

    def from_user(self) -> list[Sparse]:
        back = [centring(self.smooths, self.products, -1)] if self.smooths else []
        return [*back, self.substitution.from_user]

    @cached_property
    def _centring(self) -> list[Sparse]:
        return [centring(self.smooths, self.products, 1)] if self.smooths else []

    @cached_property
    def smooth_curves(self) -> list[Curve]:
        return [curve_of(term, self.products) for term in self.smooths]

    def check(self, table: Table, advice: str) -> None:
        check_finite(table, advice)
        for variable in self.variables:
            if variable.levels and variable not in self._indicated:
                variable.codes(table)
            elif isinstance(variable.expression, Call) and not variable.levels:
                check_defined(variable.expression, table)

    @cached_property
    def _indicated(self) -> set[Variable]:
        """The categories whose columns or effects already refuse an unseen level."""
        return {*self.absorbed, *(owner.variable for owner in self.owners if isinstance(owner, Indicators))}


def spelled_out(terms: tuple[Term, ...] | None, table: Table) -> tuple[Term, ...] | None:
    """Inputs that are each a term need saying so only if some are categories."""
    if terms is None and Kind.CATEGORY in table.kinds():
        return tuple((column_factor(table, name),) for name in table.names)
    return terms


def learn_design(stats: VariableStats, term_list: TermList) -> Design:
    """Fix ranges, knots and levels from the rows."""
    intercept, table = term_list.intercept, stats.dataset.rows.x
    names, kinds, labelled = table.names, table.kinds(), table.labelled
    terms = spelled_out(term_list.terms, table)
    design: Design
    if terms is None or (
        len(terms) == len(names)
        and term_list == TermList(tuple((Factor(Power(1), (Name(n),)),) for n in names), intercept)
    ):
        term_names = ("intercept",) * intercept + names
        term_names = distinct_names(list(term_names)) if labelled else term_names
        design = Design(names, kinds, intercept, term_names, table.exact(), labelled)
    else:
        found = learn_products(stats, term_list := term_list._replace(terms=terms))
        used = set(term_list.columns)
        table = table.only([name for name in names if name in used])
        facts = table.names, table.kinds(), intercept, product_names(found.products), table.exact(), labelled
        means = {v.label: stats.means[v.label] for v in found.variables if v.label in stats.means}
        design = ProductDesign(*facts, *found, means, term_list.offset, term_list.absorbed)
    if not (design.names or unknowns_in(design.offset)):
        raise InputError("The model has no terms, not even an intercept.")
    return design


def _as_slice(rows: Array) -> slice | Array:
    """A slice where one will do, since it copies nothing."""
    return slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows
