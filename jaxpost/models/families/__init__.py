"""Regression families: how an outcome depends on its linear predictor."""

from jaxpost.models.families.binary import Binary, Cloglog, Logit, Probit
from jaxpost.models.families.family import Family, named, names
from jaxpost.models.families.gaussian import Gaussian
from jaxpost.models.families.log_link import GammaLog, NegativeBinomialLog, PoissonLog
from jaxpost.models.families.piecewise import PiecewiseHazard
from jaxpost.models.families.survival import ExponentialHazard, LogNormalTime, WeibullHazard

__all__ = [
    "Binary",
    "Cloglog",
    "ExponentialHazard",
    "Family",
    "GammaLog",
    "Gaussian",
    "LogNormalTime",
    "Logit",
    "NegativeBinomialLog",
    "PiecewiseHazard",
    "PoissonLog",
    "Probit",
    "WeibullHazard",
    "named",
    "names",
]
