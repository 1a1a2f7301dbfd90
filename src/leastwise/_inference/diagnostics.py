"""Regression diagnostics: what each fitted row says about the fit, and what they say together.

For a row with the residual r, the weight w and the leverage h, and for p degrees of freedom in the fit,

    e = r·√w / (σ·√(1 − h)),   studentised = e·√((n − p − 1) / (n − p − e²)),
    Cook's distance = e²·h / (p·(1 − h))

(Cook and Weisberg, 1982). Where σ is known, or is a robust scale, the studentised residual is e itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .._data.dataset import Dataset, Rows
from .._design.variables import rows_of
from .._errors import InputError
from .._kernels.double_double import rounded
from .._kernels.float64 import Array
from .._problem.absorption import Absorption
from .._problem.frame import ModelFrame, Response
from .._problem.moments import Block, weights_of, written_out
from .joint import in_target_order
from .lack_of_fit import Replicates, can_lack_fit, lack_of_fit
from .leverage import Projection
from .matching import conformed, conformed_rows
from .model import FittedModel
from .sandwich import FULL_LEVERAGE

_MOST_INFLUENTIAL = 5


class RowDiagnostics(NamedTuple):
    """Each is (rows, targets)."""

    fitted: Array
    residuals: Array
    standardised: Array  # By the residual sd and the row's weight alone.
    studentised: Array
    leverage: Array
    cooks_distance: Array


@dataclass(frozen=True)
class Influence:
    """It computes the diagnostics of a fit's own rows, a block at a time."""

    fit: FittedModel
    frame: ModelFrame
    projection: Projection

    @staticmethod
    def of(fit: FittedModel, dataset: Dataset) -> Influence:
        frame = ModelFrame(dataset, fit.design, fit.response)
        if fit.design.absorbed:

            def blocks(rows: Rows, precise: bool) -> Block:
                return bare.block(conformed_rows(fit.design, fit.response.expressions, rows), precise)

            bare = frame
            frame = replace(bare, absorption=Absorption.of(dataset, fit.design, blocks, True))
        return Influence(fit, frame, Projection.of(fit, residuals=True))

    @property
    def held(self) -> int:
        return 3 * self.projection.width * (self.projection.precise or not self.fit.design.plain) + 32 * len(
            self.fit.response.expressions
        )

    @np.errstate(all="ignore")
    def numbers(self, rows: Rows) -> RowDiagnostics:
        fit, projection = self.fit, self.projection
        rows = conformed_rows(fit.design, fit.response.expressions, rows._replace(counts=None))
        if projection.banded:
            block = Block(
                projection.columns(rows.x), self.frame.explained(rows), fit.response.weights(rows, False)
            )
        else:
            block = self.frame.block(rows, projection.precise)
            block = block._replace(columns=written_out(block.columns))
        left, weights = projection.residuals(block).T, weights_of(block)[:, None]
        lengths = projection.lengths(block.columns)[:, None]
        if self.frame.absorption:
            lengths = lengths + self.frame.absorption.lengths(rows.x)[:, None]
        leverage = np.minimum(lengths * weights, 1) if fit.covariance.has_directions else lengths * np.nan
        free = np.where(leverage > FULL_LEVERAGE, np.nan, 1 - leverage)
        standardised = left * np.sqrt(weights) / (fit.row_noise if fit.row_noise.all() else np.nan)
        inner = studentised = standardised / np.sqrt(free)
        if not (fit.noise_is_known or fit.loss):  # The noise is estimated again without the row.
            freedom = np.where(fit.noise_df > 1, fit.noise_df, np.nan)
            studentised = inner * np.sqrt((freedom - 1) / np.maximum(freedom - inner**2, 0))
        observed = rounded(rows_of(fit.response.expressions, rows.y)).T
        cook = inner**2 * leverage / free / fit.effective_df
        return RowDiagnostics(observed - left, left, standardised, studentised, leverage + 0 * left, cook)

    def findings(self, keep: bool = False) -> tuple[ResidualStats, list[RowDiagnostics]]:
        """From one pass, which checks that these are the fitted rows. It can `keep` each block's numbers."""

        def of_rows(rows: Rows) -> tuple[ResidualStats, list[RowDiagnostics], Replicates | None]:
            numbers, replicates = self.numbers(rows), None
            if grouping[0]:
                x = conformed(fit.design, rows.x)
                replicates = Replicates.of(fit, x, self.frame.weights(rows), numbers.residuals)
            return (
                ResidualStats.of(numbers, rows, fit),
                [numbers] if keep else [],
                replicates,
            )

        def merge(ours: Any, theirs: Any) -> tuple[ResidualStats, list[RowDiagnostics], Replicates | None]:
            if not (replicates := Replicates.joined(ours[2], theirs[2])):
                grouping[0] = False  # There are too many groups, so later blocks need not look.
            return ours[0] + theirs[0], ours[1] + theirs[1], replicates

        fit, grouping = self.fit, [can_lack_fit(self.fit)]
        found, kept, replicates = self.frame.dataset.reduce(of_rows, held=self.held, merge=merge)
        gaps = abs(np.sqrt(found.counted[1:]) * fit.row_noise - fit.residual_norm)
        if found.counted[0] != fit.rows or (gaps > 1e-4 * fit.residual_norm + 1e-14 * fit.target_norm).any():
            raise InputError(
                f"These are not the {fit.rows:,} rows that were fitted"
                f"{', or not with the same ' + fit.weighting if fit.weighting != 'none' else ''}. "
                f"For the residuals of other rows, take predict from y."
            )
        return replace(found, lack_of_fit=lack_of_fit(fit, replicates)), kept


class InfluentialRow(NamedTuple):
    place: str
    target: int
    residual: float
    studentised: float
    leverage: float
    cooks_distance: float


@dataclass(frozen=True)
class ResidualStats:
    """Sums over the standardised residuals of rows that follow each other. They merge in order by `+`."""

    rows: Any  # Their number, or one for each target.
    counted: Array  # How many rows they stand for, and then the squares of those.
    total: Array
    squares: Array
    neighbours: Array  # The sum of each one's product with the next.
    ends: Array
    spread: Array  # Σ f, Σ s, Σ f², Σ f·s and Σ s·(the next s), for fitted values f and residuals' sizes s.
    notable: list[
        InfluentialRow
    ]  # Those that are among the worst by any measure, the most influential first.
    lack_of_fit: Array = field(default_factory=lambda: np.empty((4, 0)))  # Once all the rows are in.

    @property
    def influential(self) -> list[InfluentialRow]:
        return self.notable[:_MOST_INFLUENTIAL]

    @staticmethod
    def of(numbers: RowDiagnostics, rows: Rows, fit: FittedModel) -> ResidualStats:
        scaling = fit.predictor.scaling
        values, centre, unit = numbers.standardised, scaling.shift[scaling.terms :], scaling.target_scale
        # A row that determines a coefficient alone has no distance, and the most influence. But the only
        # row of an absorbed level has none on the terms.
        alone = 0 if fit.design.absorbed else np.inf
        distances = np.where(numbers.leverage > FULL_LEVERAGE, alone, np.nan_to_num(numbers.cooks_distance))
        most = min(_MOST_INFLUENTIAL, distances.size)
        measures = _measures(distances.ravel(), numbers.studentised.ravel())
        influential = [
            InfluentialRow(
                rows.x.place(row),
                target,
                *(float(measure[row, target]) for measure in (numbers.residuals, *numbers[3:5], distances)),
            )
            for place in np.unique([_largest(measure, most) for measure in measures]).tolist()
            for row, target in [divmod(place, distances.shape[1])]
            if distances[row, target]
        ]
        sums = np.einsum("it,it->t", values, values), np.einsum("it,it->t", values[1:], values[:-1])
        f, s = (numbers.fitted - centre) * unit, abs(values)
        products = [np.einsum("it,it->t", a, b) for a, b in ((f, f), (f, s), (s[1:], s[:-1]))]
        spread = np.array([f.sum(axis=0), s.sum(axis=0), *products])
        copies = rows.copies()
        counted = np.append(
            copies.sum(), np.einsum("i,it,it->t", copies, values, values) if rows.counts else sums[0]
        )
        return ResidualStats(
            len(values), counted, values.sum(axis=0), *sums, values[[0, -1]], spread, _worst(influential)
        )

    def __add__(self, later: ResidualStats) -> ResidualStats:
        across, spread = self.ends[1] * later.ends[0], self.spread + later.spread
        spread[-1] += abs(across)
        return ResidualStats(
            self.rows + later.rows,
            self.counted + later.counted,
            self.total + later.total,
            self.squares + later.squares,
            self.neighbours + later.neighbours + across,
            np.array([self.ends[0], later.ends[1]]),
            spread,
            _worst(self.notable + later.notable),
        )

    @staticmethod
    def side_by_side(parts: Sequence[tuple[Response, ResidualStats]]) -> ResidualStats:
        """Of targets that were fitted apart."""
        if len(parts) == 1:
            return parts[0][1]
        sums = {
            name: in_target_order([(response, getattr(found, name)) for response, found in parts])
            for name in ("rows", "total", "squares", "neighbours", "ends", "spread", "lack_of_fit")
        }
        notable = [
            row._replace(target=one.places[row.target]) for one, found in parts for row in found.notable
        ]
        return ResidualStats(**sums, counted=np.empty(0), notable=_worst(notable))

    @property
    @np.errstate(all="ignore")
    def autocorrelation(self) -> Array:
        """About their mean, which a quantile, say, leaves far from 0."""
        mean = self.total / self.rows
        products = self.neighbours + mean * (self.ends.sum(axis=0) - mean - self.total)
        return products / (self.squares - mean * self.total)

    @property
    @np.errstate(all="ignore")
    def durbin_watson(self) -> Array:
        return 2 - (2 * self.neighbours + (self.ends**2).sum(axis=0)) / self.squares

    @property
    @np.errstate(all="ignore")
    def unequal_noise(self) -> Array:
        """Whether the residuals' sizes follow the fitted values, or each other."""
        f, s, ff, fs, neighbours = self.spread / self.rows
        variance = self.squares / self.rows - s * s
        with_fitted = (fs - f * s) / np.sqrt(np.where(ff - f * f > 1e-9 * ff, ff - f * f, np.inf) * variance)
        # Residuals that follow each other take their sizes along, by up to the square of their correlation.
        alike = self.autocorrelation**2
        in_runs, independent_rows = (
            (neighbours - s * s) / variance - alike,
            self.rows * (1 - alike) / (1 + alike),
        )
        return np.maximum(abs(with_fitted), in_runs) > np.maximum(0.1, 3.3 / np.sqrt(independent_rows))

    def autocorrelated(self, terms: Array) -> Array:
        """Beyond chance, and enough to matter. Fitting alone takes it down by up to terms / rows."""
        least = np.maximum(0.1, 2.5 / self.rows**0.5)
        return (self.autocorrelation > least) | (self.autocorrelation < -least - terms / self.rows)


def _measures(distances: Array, studentised: Array) -> list[Array]:
    """Rows that stand alone must not crowd out those of much influence, nor these the outliers."""
    return [distances, np.where(distances < np.inf, distances, 0), np.fmax(abs(studentised), 0)]


def _largest(values: Array, count: int) -> Array:
    return np.argpartition(values, -count)[-count:]


def _worst(influential: list[InfluentialRow]) -> list[InfluentialRow]:
    influential = sorted(influential, key=lambda one: -one.cooks_distance)
    measures = _measures(
        *np.reshape([(one.cooks_distance, one.studentised) for one in influential], (-1, 2)).T
    )
    kept = np.unique([np.argsort(-measure, kind="stable")[:_MOST_INFLUENTIAL] for measure in measures])
    return [influential[place] for place in kept.tolist()]
