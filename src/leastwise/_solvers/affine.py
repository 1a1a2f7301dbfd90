"""The coefficients that satisfy some linear equalities."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._errors import InputError
from .._numerics.double_double import DD, Numbers, concatenate
from .._numerics.elimination import EXACT_INPUT, ROUNDED_INPUT, eliminate
from .._numerics.jit import Array
from .._numerics.maps import Sparse, apply_maps, transposed
from .._numerics.precise import matmul
from .._numerics.scaling import Scaling


class Equalities(NamedTuple):
    """rows · coef = values, for the user's coefficients and the user's units of y."""

    rows: DD
    values: Array  # (equalities, targets)

    def __and__(self, other: tuple[Numbers, Array]) -> Equalities:
        return Equalities(DD.of(concatenate([self.rows, other[0]])), np.vstack([self.values, other[1]]))

    def fixing(self, terms: Array, values: Array) -> Equalities:
        """With these coefficients held at these values too."""
        rows = np.equal.outer(terms, np.arange(self.rows.shape[1])).astype(float)
        return self & (rows, values[:, None].repeat(self.values.shape[1], axis=1))


class Contradiction(InputError):
    def __init__(self, advice: str = "Drop or change one of them.") -> None:
        super().__init__(f"The constraints contradict each other: no coefficients satisfy them all. {advice}")


@dataclass(frozen=True)
class Affine:
    """The working coefficients `start + span · u`, which are the user's `point + freedom · v`."""

    start: DD
    span: DD | None  # None is the identity.
    free: Array | None  # The working terms whose coefficients are u, if there are such.
    steer: DD  # How the working coefficients follow each equality's value.
    point: Array
    freedom: Array | None

    @property
    def fixed(self) -> Array:
        """Which of the user's coefficients the equalities leave no choice."""
        freedom = np.ones_like(self.point) if self.freedom is None else self.freedom
        return np.count_nonzero(freedom, axis=1) == 0

    @staticmethod
    def of(
        equalities: Equalities, scaling: Scaling, to_user: list[Sparse], within: DD | None = None
    ) -> Affine:
        """`within` spans the working coefficients to choose from. It must leave the intercept free."""
        rows, values = equalities.rows, equalities.values * scaling.target_scale
        nothing = DD.zeros(scaling.terms, values.shape[1])
        image = None if within is None else apply_maps(to_user, within)
        if not len(rows):
            free = np.arange(scaling.terms) if within is None else None
            return Affine(
                nothing, within, free, nothing[:, :0], nothing.hi, None if image is None else image.hi
            )

        # Rank and consistency are judged in the user's terms, where the rounding of `rows` is known.
        if image is None:
            given = eliminate(rows, ROUNDED_INPUT)
        else:
            given = eliminate(matmul(rows, image), ROUNDED_INPUT, abs(rows.hi) @ abs(image.hi))
        if (abs(given.relations @ values) > 4 * ROUNDED_INPUT * (abs(given.relations) @ abs(values))).any():
            raise Contradiction
        used = given.independent
        pulled = apply_maps(transposed(to_user), rows[used].T).T
        working = eliminate(pulled if within is None else matmul(pulled, within), EXACT_INPUT)
        if not working.independent.all():
            raise InputError("The constraints on these powers cancel every digit. Shift x to near 0 first.")

        steer = DD.zeros(scaling.terms, len(rows))
        point, freedom = matmul(given.inverse, values), given.null
        if within is None or image is None:
            steer[:, used], span, free = working.inverse, working.null, working.free
        else:
            steer[:, used], span, free = matmul(within, working.inverse), matmul(within, working.null), None
            point, freedom = matmul(image, point), matmul(image, freedom)
        start = matmul(steer, values - matmul(rows, apply_maps(to_user, scaling.origin)))
        return Affine(start, span, free, steer, point.hi, freedom.hi)

    def near(self, guess: Array | None) -> DD:
        """A start as close to a guess as the equalities allow."""
        if guess is None or self.free is None:
            return self.start
        return DD.of(guess) if self.span is None else self.start + matmul(self.span, guess[self.free])
