"""Linear least squares with every digit float64 allows, fast."""

from ._controls.constraints import Ball, Bounds, Constraint, Equal, Principal, Subspace
from ._controls.penalties import Penalty, Ridge, Smooth
from ._design.bases import Basis, Fourier, Functions, Gaussian, Polynomial, Spline
from ._errors import InputError, RankWarning
from ._model.candidates import Candidate
from ._validation.schemes import Forward, GroupFold, HoldOut, KFold, LeaveOneOut
from ._workflows.choice import Choice
from ._workflows.cross_validate import Validation, cross_validate
from ._workflows.examples import olympics
from ._workflows.fit import fit
from ._workflows.fit_each import Fits, fit_each
from ._workflows.result import Fit
from ._workflows.select import select

__all__ = [
    "Ball",
    "Basis",
    "Bounds",
    "Candidate",
    "Choice",
    "Constraint",
    "Equal",
    "Fit",
    "Fits",
    "Forward",
    "Fourier",
    "Functions",
    "Gaussian",
    "GroupFold",
    "HoldOut",
    "InputError",
    "KFold",
    "LeaveOneOut",
    "Penalty",
    "Polynomial",
    "Principal",
    "RankWarning",
    "Ridge",
    "Smooth",
    "Spline",
    "Subspace",
    "Validation",
    "cross_validate",
    "fit",
    "fit_each",
    "olympics",
    "select",
]
