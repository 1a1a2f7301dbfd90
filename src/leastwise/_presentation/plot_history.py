"""A picture of how SGD went."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._errors import InputError
from .._model.estimates import Estimates
from .figures import Destination, label, loss_scale, panels


def plot_history(fit: Estimates, ax: Axes | None, path: Destination) -> Figure:
    if not len(fit.history):
        raise InputError("Only a fit by SGD has a history of its loss.")
    updates, losses = (values.reshape(len(values), -1).T for values in (fit.updates, fit.history))
    with panels(len(fit.targets), ax, path) as (figure, axes):
        for panel, name, x, y in zip(axes, fit.targets, updates, losses, strict=True):
            panel.plot(x, y, ".-" if len(x) <= 60 else "-", linewidth=1.4)
            loss_scale(panel)
            label(panel, "updates", f"training loss for {name}")
            panel.set_title("converged" if fit.converged else "not converged", loc="right", fontsize="small")
    return figure
