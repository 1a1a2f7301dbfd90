"""The user's choice of stochastic gradient descent."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._errors import InputError, check_count, listing
from .._kernels.double_double import DD
from .._public import public
from .checks import matched, per_term, positive, written


class EarlierFit(ABC):
    """A fit that SGD can go on from."""

    @abstractmethod
    def _as_start(self) -> tuple[list[str], DD]:
        """The names of its terms, and their coefficients as (terms, targets)."""


@public
@dataclass(frozen=True, eq=False, repr=False)
class SGD:
    """Stochastic gradient descent. It forms no terms × terms matrix, and takes sparse matrices as they are.

    With no `step`, everything is chosen from the data. With one, this is the textbook algorithm.

    Parameters
    ----------
    step : number, optional
        What multiplies the gradient of ½r², for terms that are centred and scaled to unit variance.
    batch : int, optional
        The random rows in each update, 1 by default.
    epochs : int, optional
        The most passes. Running out of them is a `ConvergenceWarning`.
    tol : number, optional
        With a `step`, stop once a pass changes the scaled coefficients by less than this share of the spread
        of y. Without one, stop once less than this share of the loss is left to gain.
    start : coefficients in your units, a dict of them by term, or an earlier fit, optional
    seed : int
    """

    step: float | None = None
    batch: int | None = None
    epochs: int | None = None
    tol: float | None = None
    start: Any = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("step", "tol"):
            if (value := getattr(self, name)) is not None:
                vars(self)[name] = positive(name, value) if value or name == "step" else 0.0
        for name in ("batch", "epochs"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), 1, 10**9)
        check_count("The seed", self.seed, 0, 2**62)
        if isinstance(self.start, EarlierFit):
            # Only the numbers are kept, or each fit would hold all those before it.
            names, coef = self.start._as_start()
            vars(self).update(start=coef, _names=names)
        elif self.start is not None:
            vars(self).update(start=per_term("start", self.start, (1, 2)))

    def start_for(self, names: Sequence[str], targets: int) -> DD | None:
        """As (terms, targets)."""
        if self.start is None:
            return None
        if (earlier := vars(self).get("_names", list(names))) != list(names):
            raise InputError(
                f"start is a fit of the terms {listing(earlier)}, but these are {listing(names)}."
            )
        start = self.start
        if not isinstance(start, DD):
            start = DD.of(matched("start", start, names, axis=0).reshape(len(names), -1))
        if start.shape[1] not in (1, targets):
            raise InputError(f"start has coefficients for {start.shape[1]} targets, but y has {targets}.")
        return start[:, [0] * targets] if start.shape[1] == 1 else start

    def __repr__(self) -> str:
        options = {name: getattr(self, name) for name in ("step", "batch", "epochs", "tol")}
        return written(self, **options, seed=self.seed or None)
