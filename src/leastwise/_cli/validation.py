"""The flags that say how `select` chooses."""

from dataclasses import dataclass
from typing import Annotated, Any

from .._errors import InputError
from .._validation.schemes import Forward, GroupFold, HoldOut, KFold, LeaveOneOut, Scheme
from .controls import number
from .flags import flag, switch

_SCHEMES = "loo, K, blocks:K, forward:K[:COLUMN], last:N, fraction:F or groups:COLUMN[:K]"


@dataclass
class Choosing:
    """How to choose."""

    cv: Annotated[
        str | None, flag("SCHEME", f"{_SCHEMES}. Default: loo where it is exact at once, else 10.")
    ] = None
    rule: Annotated[str, flag("min|1se", "The lowest loss, or the simplest model within its error.")] = "min"
    per_target: Annotated[bool, switch("--per-target", "Choose a strength for each target.")] = False

    def arguments(self, seed: int | None) -> dict[str, Any]:
        return {"cv": self._scheme(seed), "rule": self.rule.lower(), "per_target": self.per_target}

    @property
    def draws(self) -> bool:
        """Whether a seed would choose its rows."""
        scheme = self._scheme(None)
        return isinstance(scheme, HoldOut) or (isinstance(scheme, KFold) and scheme.shuffle)

    def _scheme(self, seed: int | None) -> Scheme | None:
        if self.cv is None:
            return None
        name, _, value = self.cv.partition(":")

        def count() -> int:
            return number(f"--cv {name}:", value, int, "a whole number")

        match name.strip().lower(), value:
            case "loo", "":
                return LeaveOneOut()
            case folds, "" if folds.isdecimal():
                return KFold(int(folds), seed=seed or 0)
            case "blocks", _:
                return KFold(count(), shuffle=False)
            case "forward", _:
                value, _, by = value.partition(":")
                return Forward(count(), by or None)
            case "last", _:
                return HoldOut(last=count(), seed=seed)
            case "fraction", _:
                return HoldOut(fraction=number("--cv fraction:", value, float, "a number"), seed=seed)
            case "groups", _ if value:
                column, _, folds = value.rpartition(":")
                return GroupFold(column, int(folds)) if column and folds.isdecimal() else GroupFold(value)
        raise InputError(f"--cv takes {_SCHEMES}, not {self.cv!r}.")
