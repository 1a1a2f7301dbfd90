"""Linear least squares with every digit float64 allows, fast."""

from ._design.bases import Basis, Fourier, Functions, Gaussian, Polynomial, Spline
from ._errors import InputError, RankWarning
from ._workflows.examples import olympics
from ._workflows.fit import fit
from ._workflows.result import Fit

__all__ = [
    "Basis",
    "Fit",
    "Fourier",
    "Functions",
    "Gaussian",
    "InputError",
    "Polynomial",
    "RankWarning",
    "Spline",
    "fit",
    "olympics",
]
