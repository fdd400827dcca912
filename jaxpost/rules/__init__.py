"""Rules choose how much each historical study counts. Every rule works on every model."""

from jaxpost.rules.choice import Choice
from jaxpost.rules.empirical_bayes import EmpiricalBayes
from jaxpost.rules.fixed import Fixed
from jaxpost.rules.normalized import Normalized
from jaxpost.rules.radius import Radius
from jaxpost.rules.robust_mixture import RobustMixture
from jaxpost.rules.rule import Rule
from jaxpost.rules.rules_of_thumb import (
    fraction_by_size,
    fraction_by_variance,
    mcculloch_bias,
    mcculloch_radius,
)
from jaxpost.rules.settings import setting

__all__ = [
    "Choice",
    "EmpiricalBayes",
    "Fixed",
    "Normalized",
    "Radius",
    "RobustMixture",
    "Rule",
    "fraction_by_size",
    "fraction_by_variance",
    "mcculloch_bias",
    "mcculloch_radius",
    "setting",
]
