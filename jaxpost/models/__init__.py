"""Models turn each study's data into a likelihood term."""

from jaxpost.models import families
from jaxpost.models.counts import Binomial, Exponential, Multinomial, Poisson
from jaxpost.models.custom import Likelihood
from jaxpost.models.model import Model
from jaxpost.models.normal import Estimate, Normal
from jaxpost.models.numpyro.model import NumPyro
from jaxpost.models.regression import Regression

__all__ = [
    "Binomial",
    "Estimate",
    "Exponential",
    "Likelihood",
    "Model",
    "Multinomial",
    "Normal",
    "NumPyro",
    "Poisson",
    "Regression",
    "families",
]
