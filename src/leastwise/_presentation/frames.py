"""Tables as pandas frames. Several targets add a level to the index, so the columns stay the same."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from .._model.comparison import Comparison
from .._model.estimates import Estimates
from .._model.many import GroupEstimates
from .._numerics.jit import Array


def frame(
    keys: Collection[Any], key_name: str, targets: list[str], columns: Iterable[tuple[str, Array]]
) -> Any:
    """A column has an entry for each key, or for each key and target."""
    import pandas as pd

    index = keys if isinstance(keys, pd.Index) else pd.Index(keys, name=key_name)
    if len(targets) > 1:
        index = pd.MultiIndex.from_product([index.to_flat_index(), targets], names=[index.name, "target"])
    names, values = zip(*columns, strict=True)
    flat = [
        np.broadcast_to(np.reshape(own, (len(keys), -1)), (len(keys), len(targets))).ravel() for own in values
    ]
    return pd.DataFrame(dict(enumerate(flat)), index).set_axis(names, axis=1)


def of_fit(fit: Estimates) -> Any:
    reach = fit.stderr * (np.nan if fit.why_no_errors else fit.multiple(0.95))
    columns = {"coef": fit.coef, "stderr": fit.stderr, "t": fit.t_values, "p": fit.p_values}
    columns |= {"lower": fit.coef - reach, "upper": fit.coef + reach}
    return frame(fit.names, "term", fit.targets, columns.items())


def of_models(keys: Collection[Any], key_name: str, fits: Any, more: dict[str, Array]) -> Any:
    return frame(
        keys, key_name, fits.targets, [*zip(fits.names, fits.coef.swapaxes(0, 1), strict=True), *more.items()]
    )


def of_groups(fits: GroupEstimates) -> Any:
    more = {f"stderr({name})": own for name, own in zip(fits.names, fits.stderr.swapaxes(0, 1), strict=True)}
    more |= {name: getattr(fits, name) for name in ("rows", "r_squared", "residual_sd")}
    more["problem"] = np.array([fits.problems.get(key, "") for key in fits.keys.tolist()], dtype=object)
    return of_models(fits.keys, "group", fits, more)


def of_choice(choice: Comparison) -> Any:
    places = range(len(choice.candidates))
    columns = [(name, np.array(values)) for name, values in choice.settings]
    columns += [(name, getattr(choice, name)) for name in ("effective_df", "train_loss", "loss", "loss_se")]
    return frame(places, "candidate", [""], [*columns, ("best", np.isin(places, choice.winners))])
