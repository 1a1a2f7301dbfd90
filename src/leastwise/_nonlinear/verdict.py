"""What a search has to tell the user, by the names of the unknowns."""

from __future__ import annotations

import numpy as np

from .._errors import listing
from .._kernels.float64 import Array
from .marquardt import Minima
from .separable import Separable


def values_in_words(model: Separable, theta: Array, which: Array | None = None) -> str:
    places = range(len(theta)) if which is None else np.flatnonzero(which)
    return ", ".join(f"{model.names[k]} = {theta[k]:.6g}" for k in places)


def failure(model: Separable, minima: Minima) -> str:
    """Why the minima of one group, the lowest first, are no answer. It is empty if they are one."""
    started = [one.name for one in model.sought if one.start is not None]
    ranges = f"Give {listing(started)} a range, as (low, high), or another start."
    if not len(minima.group):
        return (
            f"The terms are undefined or overflow at every value of {listing(model.names)} that was tried. "
            + (ranges if started else "Check the ranges, and the units of the inputs.")
        )
    starts = np.array([np.nan if one.start is None else one.start for one in model.sought])
    # Far enough out, a term stops changing, and a descent ends there.
    ran_off = (minima.root[0].diagonal() == 0) & (abs(minima.theta[0] - starts) > 20 * abs(starts))
    if (minima.converged[0] or model.kinked.any()) and not ran_off.any():
        return ""
    if model.is_extreme(minima.theta[0]):
        return (
            f"A term nears the limits of float64 at {values_in_words(model, minima.theta[0])}, while the "
            f"fit is "
            f"still improving. Count the input from the start of the data, as in exp(-k*(year - 2000))."
        )
    return (
        f"The search found no minimum: the fit was still improving at "
        f"{values_in_words(model, minima.theta[0])}. "
        f"The best curve may be a limit of this model, such as a straight line. "
        + (ranges if started else "Narrow the ranges, or use fewer terms.")
    )


def on_bound(model: Separable, theta: Array) -> Array:
    return (theta <= model.low) | (theta >= model.high)


def doubts(model: Separable, minima: Minima, flat: Array, open_ones: Array) -> tuple[str, ...]:
    """Of one group's lowest minimum and its rivals. The `open_ones` have a tangent that others span."""
    theta, found = minima.theta[0], []

    def named(which: Array) -> str:
        return listing([model.names[k] for k in np.flatnonzero(which)])

    for k in np.flatnonzero(on_bound(model, theta) & ~open_ones & ~flat):
        found.append(
            f"{model.names[k]!r} ended on the {'low' if theta[k] <= model.low[k] else 'high'} end of its "
            f"range, "
            f"{theta[k]:g}, so the best fit lies beyond that. Widen the range."
        )
    if (jumps := open_ones & model.kinked).any():
        found.append(
            f"The data do not determine {named(jumps)} between two rows, so it has no standard error, and "
            f"the "
            f"other errors take it as known."
        )
    if (spanned := open_ones & ~jumps).any():
        found.append(
            f"The data do not determine {named(spanned)}: other values fit as well, with other coefficients."
        )
    if (flat := flat & ~spanned).any():
        found.append(
            f"The data do not determine {named(flat)}: most of the range fits about as well, and noise alone "
            f"could make a term like this one. Do not rely on its errors or tests."
        )
    elif len(minima.group) > 1:
        moves = np.linalg.norm(minima.root[0], axis=0) * abs(minima.theta[1] - theta)
        found.append(
            f"A second minimum fits nearly as well, at "
            f"{values_in_words(model, minima.theta[1], moves > 1e-3 * moves.max())}. "
            f"The errors allow only for the first. If you can rule one out, narrow the range."
        )
    return tuple(found)
