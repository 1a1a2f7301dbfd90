"""Cross-validation of all the targets, where some have other rows or weights than the rest.

Each set of targets is scored on folds of its own rows, just as it would be alone, and the loss is the mean
over the targets. With T targets whose losses have the standard errors sₜ and the correlation ρ, its error is

    √(ρ·(Σ sₜ)² + (1 − ρ)·Σ sₜ²) / T.

Targets that share their folds show ρ. If none do, it is taken to be 1.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import numpy as np

from .._inference.joint import in_target_order
from .._kernels.float64 import Array
from .._solvers.dispatch import Estimator
from .candidates import Candidate
from .schemes import Scheme, kept_positions
from .scores import Score, Scores
from .validator import CrossValidator


@dataclass(frozen=True)
class JointValidator:
    """It asks each of its parts, and joins their answers. Most often it has only one."""

    parts: Sequence[CrossValidator]

    def each[Answer](self, function: Callable[[CrossValidator], Answer]) -> list[Answer]:
        found = []
        for part in self.parts:
            with part.naming_bad_values():
                found.append(function(part))
        return found

    @property
    def estimator(self) -> Estimator:
        return self.parts[0].estimator

    @property
    def scheme(self) -> Scheme:
        assert self.parts[0].scheme
        return self.parts[0].scheme

    @property
    def measure(self) -> str:
        """What the losses are, in words."""
        return self.estimator.loss.measure if self.estimator.loss else "mean squared residual"

    @property
    def held_out(self) -> int:
        return max(part.splits.held_out for part in self.parts)

    def results(self, models: Sequence[Candidate], optional: Container[Candidate] = ()) -> list[Score]:
        return self.joined(self.each(lambda part: part.score(models, optional=optional)))

    def joined(self, scores: Sequence[Scores]) -> list[Score]:
        """For each model, from the scores of each part."""
        if len(scores) == 1:
            return scores[0].results()
        return list(map(self._joined, zip(*(one.results() for one in scores), strict=True)))

    def _joined(self, scores: Sequence[Score]) -> Score:
        loss, errors, train_loss = self._by_target([np.array(score[:3]) for score in scores])
        shared = [score.loss_se for score in scores if len(score.loss_se) > 1]
        possible = sum(se[:-1].sum() ** 2 - (se[:-1] ** 2).sum() for se in shared)
        found = sum((se[-1] * len(se[:-1])) ** 2 - (se[:-1] ** 2).sum() for se in shared)
        correlation = np.clip(found / possible, 0, 1) if possible else 1
        error = np.sqrt(correlation * errors.sum() ** 2 + (1 - correlation) * (errors**2).sum()) / len(errors)
        sizes = [len(part.response.places) for part in self.parts]
        return Score(
            np.append(loss, loss.mean()),
            np.append(errors, error),
            np.append(train_loss, train_loss.mean()),
            float(np.average([score.effective_df for score in scores], weights=sizes)),
            [row for score in scores for row in score.undetermined_rows],
            next((score.failure for score in scores if score.failure), ""),
            next((score.unconverged for score in scores if score.unconverged), ""),
        )

    def _by_target(self, answers: Sequence[Array]) -> Array:
        """Without each part's mean over its targets."""
        pairs = zip((part.response for part in self.parts), answers, strict=True)
        return in_target_order([(one, answer[..., : len(one.expressions)]) for one, answer in pairs])

    def negligible_losses(self) -> Array:
        """The differences in loss that are only rounding: for each target, and then for their mean."""
        losses = self._by_target(self.each(CrossValidator.negligible_losses))
        return np.append(losses, losses.mean())

    def strength_range(self, model: Candidate) -> tuple[float, float]:
        least, most = np.transpose(self.each(lambda part: part.strength_range(model)))
        return least.min(), most.max()

    def residuals(self, scores: Sequence[Scores]) -> tuple[Array, Array]:
        """The held-out rows' positions in the data, and their residuals as (rows, targets).

        A target that lacks a row has NaN there.
        """
        each = [one.take_residuals() for one in scores]
        rows = [kept_positions(part.dataset)[held] for part, (held, _) in zip(self.parts, each, strict=True)]
        if len(each) == 1:
            return rows[0], each[0][1].T
        # A row can be held out more than once.
        most = max(map(len, rows))
        keys = [held * most + np.arange(len(held)) - held.searchsorted(held) for held in rows]
        union = np.unique(np.concatenate(keys))
        found = np.full((len(union), len(self.parts[0].response.whole)), np.nan)
        for part, key, (_, residuals) in zip(self.parts, keys, each, strict=True):
            found[np.ix_(union.searchsorted(key), part.response.places)] = residuals.T
        return union // most, found
