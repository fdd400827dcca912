"""New values never compile anew, for any rule on any model of summaries."""

import numpy as np
import pytest

import jaxpost as jp
from jaxpost import models, rules

RNG = np.random.default_rng(0)
# Each from a setting and a sample size, to a model and raw observations where it takes them.
MODELS = {
    "binomial": (lambda k: models.Binomial(jp.Beta(k, 1)), lambda n: RNG.integers(0, 2, n)),
    "poisson": (lambda k: models.Poisson(jp.Gamma(k, 1)), lambda n: list(RNG.poisson(3, n))),
    "exponential": (lambda k: models.Exponential(jp.Gamma(k, 0)), lambda n: RNG.exponential(2, n)),
    "multinomial": (
        lambda k: models.Multinomial(jp.Dirichlet([k, 1])),
        lambda n: RNG.multinomial(n, [0.3, 0.7]),
    ),
    "known": (lambda k: models.Normal(k, prior=jp.Normal(0, k)), lambda n: RNG.normal(size=n)),
    "unknown": (
        lambda k: models.Normal(precision_prior=jp.Gamma(k, 1)),
        lambda n: RNG.normal(size=n),
    ),
    "estimate": (lambda k: models.Estimate(), lambda n: {"estimate": RNG.normal(), "se": 9 / n}),
}
RULES = {
    "fixed": lambda k: rules.Fixed(1 / k),
    "radius": lambda k: rules.Radius(k),
    "empirical": lambda k: rules.EmpiricalBayes(),
    "normalized": lambda k: rules.Normalized(jp.Beta(k, 1)),
    "robust": lambda k: rules.RobustMixture(0.5 / k, a0=1 / k),
}
# A rule compiles once for each family, so every model meets one rule and every rule one model.
PAIRS = [(model, "fixed") for model in MODELS] + [("binomial", rule) for rule in list(RULES)[1:]]


@pytest.mark.parametrize(("model", "rule"), PAIRS)
def test_new_data_sizes_priors_and_settings(model, rule, compilations):
    build, draw = MODELS[model]

    def mean(k, n):
        return jp.borrow(build(k), draw(3 * n), draw(n), RULES[rule](k)).posterior.mean

    first = mean(1, 10)
    compilations.clear()
    later = [mean(k, n) for k, n in ((2, 11), (2.5, 40), (np.float32(3), 300))]
    assert not compilations
    assert all(np.any(value != first) for value in later)
