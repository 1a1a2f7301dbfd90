"""One model of targets that were fitted apart, since they differ in their rows, weights or penalties.

They share the design, so one predictor serves them all. Every statistic is that of the target's own part.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from .._errors import listing
from .._kernels.double_double import DD, Numbers, concatenate
from .._kernels.float64 import Array
from .._kernels.gram import widest
from .._kernels.precise import apply_maps
from .._problem.absorption import Absorption
from .._problem.frame import Response
from .._solvers.solution import Regularisation, Solution
from .effects import Effects
from .model import NORMS, FittedModel
from .predictor import LinearPredictor


def _of_each(name: str) -> Any:
    return cached_property(lambda fit: fit.by_part(lambda part: getattr(part, name)))


def _by_term(name: str) -> Any:
    def of_term(fit: FittedModel, label: str) -> Array:
        return fit.by_part(lambda part: getattr(part, name)[label])

    return cached_property(lambda fit: {label: of_term(fit, label) for label in getattr(fit.parts[0], name)})


@dataclass(frozen=True, eq=False, repr=False)
class JointModel(FittedModel):
    """Its `weight` and `covariance` are those of one part, which stands for the others in messages."""

    members: Sequence[FittedModel]

    target_rows, residual_df, noise_df = map(_of_each, ("target_rows", "residual_df", "noise_df"))
    noise, row_noise, scatter = map(_of_each, ("noise", "row_noise", "scatter"))
    stderr, cov, t_values, test_df = map(_of_each, ("stderr", "cov", "t_values", "test_df"))
    residual_sd, r_squared, train_loss = map(_of_each, ("residual_sd", "r_squared", "train_loss"))
    chi_squared, log_likelihood, bic = map(_of_each, ("chi_squared", "log_likelihood", "bic"))

    adjusted_r_squared, within_r_squared = map(_of_each, ("adjusted_r_squared", "within_r_squared"))
    strengths, term_df, term_tests = map(_by_term, ("strengths", "term_df", "term_tests"))

    @property
    def parts(self) -> Sequence[FittedModel]:
        return self.members

    def by_part(self, function: Callable[[FittedModel], Any]) -> Any:
        return in_target_order([(part.response, function(part)) for part in self.members])

    def part_of(self, target: int) -> tuple[FittedModel, int]:
        part = next(part for part in self.members if target in part.response.places)
        return part, part.response.places.index(target)

    def warnings_of_targets(self) -> list[Warning]:
        """One of each kind, for the first targets that it concerns."""
        found: dict[type, Warning] = {}
        for part in self.telling_parts:
            for warning in part.warnings_of_targets():
                found.setdefault(type(warning), type(warning)(f"For {listing(part.targets)}: {warning}"))
        return list(found.values())

    @property
    def weight_columns(self) -> list[str]:
        return list(dict.fromkeys(name for part in self.telling_parts for name in part.weight_columns))

    @property
    def why_no_intervals(self) -> str:
        """One target that has no scatter left takes nothing from the others."""
        if (restricted := self.effect.restricted).any():
            return self.part_of(int(restricted.argmax()))[0].why_no_intervals or self._why_biased
        return self.members[0].why_no_intervals if all(part.why_no_intervals for part in self.members) else ""


def in_target_order(answers: Sequence[tuple[Response, Any]]) -> Any:
    """Side by side. Each answer has a last axis for the targets of its response, or is one number for all."""
    if not answers[0][0].among:
        return answers[0][1]
    arrays = [one if np.ndim(one) else np.full(len(response.places), one) for response, one in answers]
    order = np.argsort([place for response, _ in answers for place in response.places])
    return np.concatenate(arrays, axis=-1)[..., order]


def with_parts(model: FittedModel, solution: Solution, absorption: Absorption | None = None) -> FittedModel:
    """A solution's model, with one of its own for each target that has its own covariance."""
    if not solution.parts:
        return model
    facts = model.limits, model.rows, model.rows_dropped, model.origin
    parts = [
        FittedModel.from_solution(model.design, model.response.of_targets([k]), model.estimator, part, *facts)
        for k, part in enumerate(solution.parts)
    ]
    if absorption:
        parts = [part.with_effects(absorption, [k]) for k, part in enumerate(parts)]
    return joined(parts, model.rows, model.rows_dropped)


def joined(models: Sequence[FittedModel], rows: int, rows_dropped: int) -> FittedModel:
    """Given how many `rows` any of them used, and how many none could."""
    parts = tuple(part for model in models for part in model.parts)
    if len(parts) == 1:
        return parts[0]

    def stacked(function: Callable[[FittedModel], Any]) -> Any:
        return in_target_order([(part.response, function(part)) for part in parts])

    telling = max(parts, key=lambda part: getattr(part.errors, "order", 0))
    placed = sorted((place, k, part) for part in parts for k, place in enumerate(part.response.places))
    limits = [part.limits for part in parts if part.limits is not None]
    effect = {name: stacked(lambda part, n=name: getattr(part.effect, n)) for name in vars(telling.effect)}  # type: ignore[misc]
    first = parts[0].response
    response = first._replace(expressions=tuple(first.whole[place] for place, _, _ in placed))
    is_whole = len(placed) == len(first.whole)
    merged = {
        "predictor": _predictor(
            [part.predictor for part in parts],
            np.argsort(np.hstack([part.response.places for part in parts])),
        ),
        "response": response._replace(among=(), places=())
        if is_whole
        else response._replace(places=tuple(p[0] for p in placed)),
        "rank": max(part.rank for part in parts),
        "rows": rows,
        "rows_dropped": rows_dropped,
        "digits": min(part.digits for part in parts),
        "limits": reduce(widest, limits) if limits else None,
        "regularisation": Regularisation(**effect),
        "iterations": tuple(part.iterations[k] for _, k, part in placed if part.iterations),
        **{name: stacked(operator.attrgetter(name)) for name in ("coef", *NORMS)},
    }
    return JointModel(
        **{one.name: getattr(telling, one.name) for one in fields(FittedModel)} | merged, members=parts
    )


def _predictor(parts: list[LinearPredictor], order: Array) -> LinearPredictor:
    """In the scaling of one of them. A prediction is open if it is for any target."""
    base = next((part for part in parts if part.null_space), parts[0])
    terms, null_space = base.scaling.terms, base.null_space

    def rescaled(part: LinearPredictor, coef: Numbers) -> DD:
        return apply_maps([part.scaling.undo, base.scaling.redo], coef)

    scaling = base.scaling.with_targets(
        np.hstack([part.scaling.shift[terms:] for part in parts])[order],
        np.hstack([part.scaling.target_scale for part in parts])[order],
    )
    working = DD.of(concatenate([rescaled(part, part.working).T for part in parts]))[order].T
    if null_space:
        spaces = [(part, part.null_space) for part in parts if part.null_space]
        null_space = replace(
            null_space,
            undetermined=np.any([space.undetermined for _, space in spaces], axis=0),
            probes=np.hstack([rescaled(part, space.probes).hi for part, space in spaces]),
        )
    effects = base.effects and Effects.side_by_side([part.effects for part in parts if part.effects], order)
    return LinearPredictor(base.design, scaling, working, null_space, effects)
