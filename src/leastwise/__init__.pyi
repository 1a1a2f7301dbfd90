from ._api.accumulator import Accumulator
from ._api.compare import SideBySide, compare
from ._api.cross_validate import Validation, cross_validate
from ._api.diagnose import Diagnostics
from ._api.examples import olympics
from ._api.f_test import f_test
from ._api.fit import fit
from ._api.fit_each import Fits, fit_each
from ._api.fit_groups import GroupFits, fit_groups
from ._api.fit_rolling import RollingFits, fit_rolling
from ._api.hypotheses import Anova, FTest
from ._api.invert import Inversion
from ._api.load import load
from ._api.means import Means, Pairs
from ._api.questions import Estimate, Extremum
from ._api.result import Fit
from ._api.select import Choice, select
from ._data.files.options import DataFile
from ._design.bases import Basis, Fourier, Functions, Gaussian, Polynomial, Spline
from ._errors import ConvergenceWarning, InputError, RankWarning
from ._inference.covariance import HC3, Autoregressive, Clustered, Errors, Independent, NeweyWest
from ._problem.constraints import (
    PLS,
    Ball,
    Between,
    Bounds,
    Concave,
    Constraint,
    Convex,
    Decreasing,
    Equal,
    Increasing,
    Principal,
    Subset,
    Subspace,
)
from ._problem.losses import BaseLoss, Bisquare, Huber, Loss, Quantile
from ._problem.penalties import ElasticNet, Lasso, Penalty, Ridge, Smooth
from ._problem.sgd_options import SGD
from ._selection.candidates import Candidate
from ._selection.schemes import Forward, GroupFold, HoldOut, KFold, LeaveOneOut, Scheme

__version__: str

__all__ = [
    "HC3",
    "PLS",
    "SGD",
    "Accumulator",
    "Anova",
    "Autoregressive",
    "Ball",
    "BaseLoss",
    "Basis",
    "Between",
    "Bisquare",
    "Bounds",
    "Candidate",
    "Choice",
    "Clustered",
    "Concave",
    "Constraint",
    "ConvergenceWarning",
    "Convex",
    "DataFile",
    "Decreasing",
    "Diagnostics",
    "ElasticNet",
    "Equal",
    "Errors",
    "Estimate",
    "Extremum",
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
    "Increasing",
    "Independent",
    "InputError",
    "Inversion",
    "KFold",
    "Lasso",
    "LeaveOneOut",
    "Loss",
    "Means",
    "NeweyWest",
    "Pairs",
    "Penalty",
    "Polynomial",
    "Principal",
    "Quantile",
    "RankWarning",
    "Ridge",
    "RollingFits",
    "Scheme",
    "SideBySide",
    "Smooth",
    "Spline",
    "Subset",
    "Subspace",
    "Validation",
    "compare",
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
