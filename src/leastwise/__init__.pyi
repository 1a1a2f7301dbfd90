from ._controls.constraints import Ball, Bounds, Constraint, Equal, Principal, Subspace
from ._controls.errors import HC3, Clustered, Independent, NeweyWest
from ._controls.losses import Bisquare, Huber, Loss, Quantile
from ._controls.penalties import Penalty, Ridge, Smooth
from ._controls.sgd import SGD
from ._design.bases import Basis, Fourier, Functions, Gaussian, Polynomial, Spline
from ._errors import ConvergenceWarning, InputError, RankWarning
from ._files.options import DataFile
from ._model.candidates import Candidate
from ._validation.schemes import Forward, GroupFold, HoldOut, KFold, LeaveOneOut
from ._workflows.accumulator import Accumulator
from ._workflows.choice import Choice
from ._workflows.cross_validate import Validation, cross_validate
from ._workflows.diagnose import Diagnostics
from ._workflows.examples import olympics
from ._workflows.f_test import FTest, f_test
from ._workflows.fit import fit
from ._workflows.fit_each import Fits, fit_each
from ._workflows.fit_groups import GroupFits, fit_groups
from ._workflows.fit_rolling import RollingFits, fit_rolling
from ._workflows.invert import Inversion
from ._workflows.load import load
from ._workflows.result import Fit
from ._workflows.select import select

__all__ = [
    "HC3",
    "SGD",
    "Accumulator",
    "Ball",
    "Basis",
    "Bisquare",
    "Bounds",
    "Candidate",
    "Choice",
    "Clustered",
    "Constraint",
    "ConvergenceWarning",
    "DataFile",
    "Diagnostics",
    "Equal",
    "FTest",
    "Fit",
    "Fits",
    "Forward",
    "Fourier",
    "Functions",
    "Gaussian",
    "GroupFits",
    "GroupFold",
    "HoldOut",
    "Huber",
    "Independent",
    "InputError",
    "Inversion",
    "KFold",
    "LeaveOneOut",
    "Loss",
    "NeweyWest",
    "Penalty",
    "Polynomial",
    "Principal",
    "Quantile",
    "RankWarning",
    "Ridge",
    "RollingFits",
    "Smooth",
    "Spline",
    "Subspace",
    "Validation",
    "cross_validate",
    "f_test",
    "fit",
    "fit_each",
    "fit_groups",
    "fit_rolling",
    "load",
    "olympics",
    "select",
]
