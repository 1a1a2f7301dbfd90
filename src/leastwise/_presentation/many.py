"""The fits of many groups as a table."""

import numpy as np

from .._errors import counted
from .._model.many import GroupEstimates
from .blocks import Blocks, Grid, number
from .summary import reading

_MOST_PROBLEMS = 5


def group_table(fits: GroupEstimates, most: int | None = None) -> Blocks:
    count, several = len(fits.keys), len(fits.targets) > 1
    shown = (
        range(count)
        if most is None or count <= most
        else [*range(most // 2), *range(count - most // 2, count)]
    )
    coef = fits.coef.reshape(count, len(fits.names), -1)
    quality = np.stack([fits.r_squared, fits.residual_sd]).reshape(2, count, -1)
    rows = [["group", *["target"] * several, "rows", *fits.names, "R²", "residual sd", ""]]
    for place in shown:
        if place != shown[0] and place - 1 not in shown:
            rows.append(["...", *[""] * (len(rows[0]) - 1)])
        for target, name in enumerate(fits.targets):
            key, (r_squared, residual_sd) = fits.keys[place], quality[:, place, target]
            numbers = [*(number(value, ".8g") for value in coef[place, :, target]), number(r_squared, ".4f")]
            labels = [str(key), *[name] * several, f"{fits.rows[place]:,}"]
            rows.append([*labels, *numbers, number(residual_sd, ".4g"), "*" * (key in fits.problems)])
    used = counted(int(fits.rows.sum()), "row")
    dropped = f" ({counted(fits.rows_dropped, 'row')} dropped for missing values)" * bool(
        fits.rows_dropped and not fits.origin
    )
    notes = [f"{', '.join(fits.targets)} in {counted(count, 'group')}, {used}{dropped}"]
    notes += reading(fits.origin, int(fits.rows.sum()), fits.rows_dropped)
    notes += [f"* {key}: {why}" for key, why in list(fits.problems.items())[:_MOST_PROBLEMS]]
    if len(fits.problems) > _MOST_PROBLEMS:
        notes.append(f"* and {len(fits.problems) - _MOST_PROBLEMS:,} more")
    return [Grid(rows, range(1 + several)), "", *notes]
