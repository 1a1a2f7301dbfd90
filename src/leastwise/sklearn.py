"""Estimators for scikit-learn. They need the extra `leastwise[sklearn]`."""

from __future__ import annotations

import inspect
from collections import defaultdict
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from ._api.fit import fit
from ._api.result import Fit, model_of
from ._api.select import select
from ._data.table import Table
from ._design.bases import Basis
from ._errors import listing
from ._inference.matching import conformed, matched_inputs
from ._inference.predictor import level_shares, predicted_as_mixtures, unseen
from ._kernels.float64 import Array
from ._problem.constraints import Constraint
from ._problem.losses import BaseLoss
from ._problem.penalties import Penalty, Ridge
from ._problem.sgd_options import SGD
from ._problem.weights import Fractions

__all__ = ["LeastSquares", "LeastSquaresCV"]

# A fit finds NaN and infinity in its own pass, and converts the numbers a block at a time.
_CHECKS = {"accept_sparse": ["csr", "csc", "coo"], "ensure_all_finite": False, "dtype": "numeric"}


def _arguments(choice: Any) -> dict[str, Any]:
    """Those that make a basis, penalty or other choice again."""
    if not isinstance(choice, Basis | Penalty | Constraint | BaseLoss | SGD):
        return {}
    parameters = inspect.signature(type(choice)).parameters.values()
    return {one.name: getattr(choice, one.name) for one in parameters if one.kind is not one.VAR_POSITIONAL}


def _as_counts(weights: Array) -> Array:
    """Weights that were scaled to sum to 1, say, still stand for as many rows as there are."""
    return weights / min(weights[weights != 0].mean(), 1) if weights.min() >= 0 else weights


class _Regressor(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`sample_weight` holds precision weights, which a robust loss takes as repeated rows.

        A frame may have columns of text and dates.
        """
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
        options["intercept"] = self.fit_intercept
        if weights is not None:
            options |= {"counts": Fractions(_as_counts(weights))} if self.loss else {"weights": weights}
        self.fit_ = fitted = self._solve(X := self._checked(X, True), y, groups, options)
        design = model_of(fitted).design
        self._shares = level_shares(design, self._inputs(X), weights) if design.categories else {}
        first = int(self.fit_intercept)
        self.coef_, self.rank_ = fitted.coef[first:].T.copy(), fitted.rank
        self.intercept_ = fitted.coef[0].copy() if first else 0.0
        return self

    def _solve(self, X: Any, y: Array, groups: Any, options: dict[str, Any]) -> Fit:
        raise NotImplementedError

    def predict(self, X: Any) -> Array:
        """A level that the fit never saw gets the weighted mean of the known levels' predictions."""
        check_is_fitted(self)
        X, predictor = self._checked(X, False), model_of(self.fit_).predictor
        if not self._shares or not (new := unseen(predictor.design, table := self._inputs(X))).any():
            return self.fit_.predict(X)
        values = np.empty((table.rows, len(self.fit_.targets)))
        values[new] = predicted_as_mixtures(predictor, table.take(new.nonzero()[0]), self._shares)
        if not new.all():
            values[~new] = predictor.predict(table.take((~new).nonzero()[0]))
        return model_of(self.fit_).shaped(values)

    def _inputs(self, X: Any) -> Table:
        design = model_of(self.fit_).design
        return conformed(design, matched_inputs(design, X))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        shallow = super().get_params(deep)
        nested = {
            f"{name}__{key}": value for name in shallow for key, value in _arguments(shallow[name]).items()
        }
        return shallow | nested if deep else shallow

    def set_params(self, **params: Any) -> Self:
        """A choice is frozen, so the likes of `penalty__strength` replace it."""
        super().set_params(**{name: value for name, value in params.items() if "__" not in name})
        nested: dict[str, dict[str, Any]] = defaultdict(dict)
        for name, _, key in (name.partition("__") for name in params if "__" in name):
            nested[name][key] = params[f"{name}__{key}"]
        for name, changes in nested.items():
            arguments = _arguments(choice := getattr(self, name, None))
            if unknown := changes.keys() - arguments.keys():
                raise ValueError(f"{name} is {choice!r}, which has no parameter {listing(sorted(unknown))}.")
            setattr(self, name, type(choice)(**arguments | changes))
        return self

    def _checked(self, X: Any, reset: bool) -> Any:
        X = validate_data(self, X, reset=reset, skip_check_array=hasattr(X, "columns"), **_CHECKS)
        if hasattr(X, "set_axis") and not all(isinstance(label, str) for label in X.columns):
            # To scikit-learn such labels are no names, so the columns go by position.
            return X.set_axis(
                getattr(self, "feature_names_in_", [f"x{j + 1}" for j in range(X.shape[1])]), axis=1
            )
        return X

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
