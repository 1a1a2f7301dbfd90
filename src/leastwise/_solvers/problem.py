"""What a constraint demands of one design's coefficients."""

import numpy as np

from .._design.design import Design
from .._errors import InputError, counted
from .._kernels.double_double import DD
from .._kernels.float64 import Array
from .._problem.constraints import Bounds, Constraint, Linear, Principal, check_order, parts_of
from .._solvers.augmented import Equalities


def equalities_of(constraint: Constraint | None, design: Design, targets: int) -> Equalities:
    found = Equalities(DD.zeros(0, len(design.names)), np.empty((0, targets)))
    for part in parts_of(constraint, Linear):
        found &= part.equalities(design.names, targets)
    return found


def bounds_of(constraint: Constraint | None, design: Design) -> tuple[Array, Array]:
    names = design.names
    lower, upper = np.full(len(names), -np.inf), np.full(len(names), np.inf)
    for bounds in parts_of(constraint, Bounds):
        low, high = bounds.limits(names, design.intercept)
        lower, upper = np.maximum(lower, low), np.minimum(upper, high)
        check_order(lower, upper, list(map(repr, names)))
    return lower, upper


def components_of(constraint: Constraint | None, design: Design) -> int | None:
    """How many principal components to keep, unless it is all of them."""
    terms = len(design.names) - design.intercept
    for principal in parts_of(constraint, Principal):
        if principal.components is None:
            raise InputError(
                "Principal() has no number. Give one, as in Principal(3), or let select find it."
            )
        if principal.components > terms:
            raise InputError(
                f"{principal!r} asks for more components than the {counted(terms, 'term')} beside the "
                f"intercept. Ask for fewer."
            )
        return None if principal.components == terms else principal.components
    return None
