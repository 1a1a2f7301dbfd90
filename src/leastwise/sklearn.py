"""Estimators for scikit-learn. They need the extra `leastwise[sklearn]`."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from ._controls.penalties import Ridge
from ._model.weighting import Repeats
from ._numerics.jit import Array
from ._workflows.fit import fit
from ._workflows.result import Fit
from ._workflows.select import select

__all__ = ["LeastSquares", "LeastSquaresCV"]

# A fit finds NaN and infinity in its own pass, and converts the numbers a block at a time.
_CHECKS = {"accept_sparse": ["csr", "csc", "coo"], "ensure_all_finite": False, "dtype": "numeric"}


class _Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`sample_weight` holds precision weights, which a robust loss takes as repeated rows.

        A frame may have columns of text and dates."""
        return self._fit(X, y, sample_weight)

    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any = None) -> Self:
        if y is None:
            validate_data(self, X, None, skip_check_array=True)  # It raises the usual error.
        y = check_array(y, ensure_2d=False, ensure_all_finite=False, input_name="y")
        weights = None if sample_weight is None else np.asarray(sample_weight)
        weights = np.full(len(y), weights) if weights is not None and not weights.ndim else weights
        if weights is not None and not weights.any():
            raise ValueError("Every weight is zero, so there are no rows to fit.")
        options = {name: getattr(self, name) for name in ("basis", "penalty", "constraint", "loss", "solver")}
        options |= {"intercept": self.fit_intercept, "weights": None if weights is None else Repeats(weights)}
        self.fit_ = fitted = self._solve(self._checked(X, True), y, groups, options)
        first = int(self.fit_intercept)
        self.coef_, self.rank_ = fitted.coef[first:].T.copy(), fitted.rank
        self.intercept_ = fitted.coef[0].copy() if first else 0.0
        return self

    def _solve(self, X: Any, y: Array, groups: Any, options: dict[str, Any]) -> Fit:
        raise NotImplementedError

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.fit_.predict(self._checked(X, False))

    def _checked(self, X: Any, reset: bool) -> Any:
        return validate_data(self, X, reset=reset, skip_check_array=hasattr(X, "columns"), **_CHECKS)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LeastSquares(_Regressor):
    """`leastwise.fit` as a regressor. The parameters are its keywords, with `fit_intercept` for `intercept`.

    Attributes
    ----------
    coef_, intercept_, rank_
        `coef_` has one entry for each term but the intercept, in a row for each target if y is 2-D.
    fit_
        The `Fit`, with its standard errors, intervals and exports.

    Examples
    --------
    >>> LeastSquares().fit([[1], [2], [4]], [3, 5, 9]).coef_
    array([2.])
    """

    def __init__(
        self,
        basis: Any = None,
        *,
        fit_intercept: bool = True,
        penalty: Any = None,
        constraint: Any = None,
        loss: Any = None,
        solver: Any = None,
    ) -> None:
        self.basis, self.fit_intercept, self.penalty = basis, fit_intercept, penalty
        self.constraint, self.loss, self.solver = constraint, loss, solver

    def _solve(self, X: Any, y: Array, groups: Any, options: dict[str, Any]) -> Fit:
        return fit(X, y, **options)


class LeastSquaresCV(_Regressor):
    """`leastwise.select` as a regressor. Given no basis, penalty or constraint, it searches for a `Ridge`.

    Attributes
    ----------
    coef_, intercept_, rank_, fit_
        Of the winner, as for `LeastSquares`.
    choice_, best_index_, best_params_
        The `Choice`, the winner's place in it, and the parameters that make a `LeastSquares` of it.
    """

    def __init__(
        self,
        basis: Any = None,
        *,
        fit_intercept: bool = True,
        penalty: Any = None,
        constraint: Any = None,
        loss: Any = None,
        solver: Any = None,
        cv: Any = None,
        rule: str = "min",
    ) -> None:
        self.basis, self.fit_intercept, self.penalty = basis, fit_intercept, penalty
        self.constraint, self.loss, self.solver, self.cv, self.rule = constraint, loss, solver, cv, rule

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """`groups` go to a scikit-learn splitter."""
        return self._fit(X, y, sample_weight, groups)

    def _solve(self, X: Any, y: Array, groups: Any, options: dict[str, Any]) -> Fit:
        if len(y) < 2:
            raise ValueError("Cross-validation needs more than 1 sample.")
        if groups is not None and not hasattr(self.cv, "split"):
            raise ValueError("groups need a splitter that takes them, such as cv=GroupKFold().")
        if all(options[name] is None for name in ("basis", "penalty", "constraint")):
            options["penalty"] = Ridge()
        cv = self.cv if groups is None else list(self.cv.split(X, y, groups))
        self.choice_ = choice = select(X, y, cv=cv, rule=self.rule, **options)  # type: ignore[arg-type]
        self.best_index_, winner = choice.best_index, choice.candidates[choice.best_index]
        self.best_params_ = {name: getattr(winner, name) for name in ("basis", "penalty", "constraint")}
        return choice.best
