"""One solution from those of targets that were solved apart."""

from dataclasses import astuple, replace

import numpy as np

from .._numerics.double_double import DD, concatenate
from .._numerics.maps import apply_maps
from .solution import Control, Solution


def side_by_side(solutions: list[Solution]) -> Solution:
    controls = [s.control or Control.of(s.rank, False, s.estimate.coef.shape) for s in solutions]
    if len(solutions) == 1:
        return replace(solutions[0], control=controls[0])
    # A null space is written in its own solution's shift and scale, so the others take those.
    base = next((solution for solution in solutions if solution.null_space), solutions[0])
    terms, null_space = base.scaling.terms, base.null_space
    scaling = replace(
        base.scaling,
        shift=np.hstack([base.scaling.shift[:terms], *(s.scaling.shift[terms:] for s in solutions)]),
        scale=np.hstack([base.scaling.scale[:terms], *(s.scaling.target_scale for s in solutions)]),
    )
    working = [apply_maps([s.scaling.undo, scaling.redo], s.estimate.working).T for s in solutions]
    # Where standard errors are valid, nothing that depends on the target has acted, so they share one root.
    valid = [s for s, control in zip(solutions, controls, strict=True) if not control.biased[0]]
    axes = valid[0].estimate.axes if len(valid) == len(solutions) else None
    # A loss can reject all the rows behind a term. It then has no standard error for any target.
    abandoned = np.any([np.isnan(s.estimate.root).any(axis=1) for s in valid or [base]], axis=0)
    estimate = replace(
        base.estimate,
        working=DD.of(concatenate(working)).T,
        root=np.where(abandoned[:, None], np.nan, (valid or [base])[0].estimate.root),
        axes=axes and apply_maps([valid[0].scaling.undo, scaling.redo], axes),
        coef=np.hstack([s.estimate.coef for s in solutions]),
        error=np.hstack([s.estimate.error for s in solutions]),
        squares=np.hstack([s.estimate.squares for s in solutions]),
    )
    totals = replace(
        base.totals,
        cross=np.hstack([s.totals.cross[:1] for s in solutions]),
        squares=np.hstack([s.totals.squares for s in solutions]),
    )
    if null_space:
        spaces = [s.null_space for s in solutions if s.null_space]
        undetermined = np.any([space.undetermined for space in spaces], axis=0)
        null_space = replace(
            null_space, undetermined=undetermined, probes=np.hstack([s.probes for s in spaces])
        )
    control = Control(*map(np.hstack, zip(*map(astuple, controls), strict=True)))
    rank, precise = max(s.rank for s in solutions), any(s.preconditioned for s in solutions)
    return Solution(
        scaling, estimate, totals, rank, precise, null_space, control, sum((s.runs for s in solutions), ())
    )
