"""The flags for the loss and the solver."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from .._controls.errors import HC3, Clustered, Errors, Independent, NeweyWest
from .._controls.losses import Bisquare, Criterion, Huber, Quantile
from .._controls.sgd import SGD
from .._errors import InputError
from .controls import number
from .flags import flag, switch

ERRORS = "independent, hc3, newey-west[:LAGS[:COLUMN]] or cluster:COLUMN"
_LOSSES = "squared, huber[:K], bisquare[:K], median or quantile:Q"


def errors_named(text: str | None) -> Errors | None:
    name, _, value = (text or "").partition(":")
    match re.sub(r"[\s_-]", "", name.lower()), value:
        case "", "":
            return None
        case "hc3", "":
            return HC3()
        case "neweywest", _:
            lags, _, by = value.partition(":")
            return NeweyWest(
                number(f"--errors {name}:", lags, int, "a whole number") if lags else None, by or None
            )
        case "independent", "":
            return Independent()
        case "cluster" | "clustered", _ if value:
            return Clustered(value)
    raise InputError(f"--errors takes {ERRORS}, not {text!r}.")


@dataclass
class Method:
    """The loss and the solver."""

    loss: Annotated[str, flag("NAME", f"{_LOSSES}.")] = "squared"
    scale: Annotated[float | None, flag("S", "Fix the robust scale of huber or bisquare.")] = None
    sgd: Annotated[bool, switch("--sgd", "Solve by stochastic gradient descent. The next five imply it.")] = (
        False
    )
    step: Annotated[float | None, flag("X", "A fixed step, for the textbook algorithm.")] = None
    batch: Annotated[int | None, flag("N", "Rows in each update.")] = None
    epochs: Annotated[int | None, flag("N", "The most passes.")] = None
    tol: Annotated[float | None, flag("X", "When to stop.")] = None
    start: Annotated[str | None, flag("X,X,...", "The coefficients to start from.")] = None
    seed: Annotated[int | None, flag("N", "For SGD, and for folds that are drawn at random.")] = None

    def arguments(self, draws_folds: bool = False) -> dict[str, Any]:
        texts = self.start.split(",") if self.start else []
        start = [number("--start", text, float, "numbers such as 36,-0.01") for text in texts] or None
        options: Any = self.step, self.batch, self.epochs, self.tol, start
        descends = self.sgd or any(option is not None for option in options)
        if self.seed is not None and not (descends or draws_folds):
            raise InputError(
                "--seed needs something to draw: --sgd, or in select --cv K, last:N or fraction:F."
            )
        return {"loss": self._loss(), "solver": SGD(*options, seed=self.seed or 0) if descends else None}  # type: ignore[misc]

    def _loss(self) -> Criterion | None:
        name, _, text = self.loss.strip().lower().partition(":")
        given = [number(f"--loss {name}:", text, float, "a number")] if text else []
        if name in ("huber", "bisquare"):
            return (Huber if name == "huber" else Bisquare)(*given, scale=self.scale)  # type: ignore[misc]
        if self.scale is not None:
            raise InputError("--scale belongs to --loss huber or bisquare.")
        match name, given:
            case "squared", []:
                return None
            case ("median", []) | ("quantile", _):
                return Quantile(*given)
        raise InputError(f"--loss takes {_LOSSES}, not {self.loss!r}.")
