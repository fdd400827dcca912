"""NumPyro models mean what they mean in NumPyro, against quadrature and closed forms."""

import pickle

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from scipy import special, stats

import jaxpost as jp
from jaxpost.borrowing.reading import read
from jaxpost.models import NumPyro

HALF = jp.rules.Fixed(0.5)


def ordered_pair(a, b):
    lo = numpyro.sample("lo", dist.Normal(0, 10))
    hi = numpyro.sample("hi", dist.TruncatedNormal(0, 10, low=lo))
    numpyro.sample("a", dist.Normal(lo, 1), obs=a)
    numpyro.sample("b", dist.Normal(hi, 1), obs=b)


@pytest.mark.parametrize(("a", "b"), [(-6.0, -1.0), (-1.0, -1.2)], ids=["slack", "binding"])
def test_a_bound_may_be_another_parameter(a, b):
    study = {"a": np.full(4, a), "b": np.full(4, b)}
    f = jp.borrow(NumPyro(ordered_pair), study, study, HALF).posterior
    # Each reading counts 1.5 times. Given lo, hi is a truncated normal.
    lo, center, sd = a + np.linspace(-4, 4, 16001), 6 * b / 6.01, 6.01**-0.5
    free, others = stats.norm(center, sd), stats.norm.logsf(lo, 0, 10)
    mass = special.softmax(free.logsf(lo) - others - 3 * (lo - a) ** 2 - lo**2 / 200)
    lift = sd**2 * np.exp(free.logpdf(lo) - free.logsf(lo))
    mean, square = center + mass @ lift, center**2 + sd**2 + mass @ (lift * (lo + center))
    expected = [mass @ lo, mean, np.sqrt(square - mean**2)]
    assert_allclose([f.mean["lo"], f.mean["hi"], f.sd["hi"]], expected, atol=1e-6)
    for q in (0.025, 0.8, 0.975):
        above = np.minimum(free.sf(f.quantile(q)["hi"]) / free.sf(lo), 1)
        assert_allclose(mass @ above, 1 - q, atol=1e-6)
    assert f.log_prob({"lo": -1.0, "hi": -1.1}) == -np.inf


def test_a_parameter_that_only_bounds_another_adds_nothing_to_conflict():
    def model(y):
        most = numpyro.sample("most", dist.Gamma(3, 1))
        numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Uniform(0, most)), 1), obs=y)

    old, new = np.array([1, 2, 1.5, 2.5]), np.array([0.5, 1.2, 0.1])
    conflict = jp.borrow(NumPyro(model), {"y": old}, {"y": new}, HALF).conflict
    assert_allclose(conflict[:2], [(old.mean() - new.mean()) ** 2 / (1 / 4 + 1 / 3), 1], atol=1e-6)


def test_outcomes_outside_a_sites_support_are_named():
    def model(y):
        numpyro.sample("cured", dist.Bernoulli(numpyro.sample("p", dist.Beta(1, 1))), obs=y)

    with pytest.raises(jp.JaxpostError, match=r"historical.*'cured'"):
        jp.borrow(NumPyro(model), {"y": np.array([1, 2])}, {"y": np.array([0, 1])}, HALF)


def test_ordered_elements_and_a_chain_of_bounds():
    def model(y):
        cuts = numpyro.sample(
            "cuts", dist.ImproperUniform(dist.constraints.ordered_vector, (), (2,))
        )
        top = numpyro.sample("top", dist.Uniform(0, 1))
        low = numpyro.sample("low", dist.Uniform(0, top))
        numpyro.sample("y", dist.Normal(cuts, 1), obs=y)
        numpyro.deterministic("gap", top - low)

    f = jp.borrow(NumPyro(model), None, {"y": np.zeros(2)}, HALF).posterior
    # The order statistics of two standard normals, and a product of two uniforms.
    means = f.layout.ravel(f.mean) - [-(np.pi**-0.5), np.pi**-0.5, 0.25, 0.5]
    assert_allclose(means / f.layout.ravel(f.sd), 0, atol=0.002)
    below = f.cdf(0.3)
    assert_allclose(below["cuts"][1], special.ndtr(0.3) ** 2, atol=0.001)
    assert_allclose([below["low"], below["top"]], [0.3 - 0.3 * np.log(0.3), 0.3], atol=0.001)


def uniform(y):
    numpyro.sample("y", dist.Uniform(0, numpyro.sample("end", dist.Pareto(1.0, 2.0))), obs=y)


def test_an_observation_bounds_its_parameter():
    fit = jp.borrow(NumPyro(uniform), {"y": [1.0, 4.0]}, {"y": [3.0, 1.0]}, HALF)
    assert_allclose(fit.posterior.mean["end"], stats.pareto.mean(2 + 2 + 1, scale=4), rtol=1e-6)
    assert pickle.loads(pickle.dumps(fit)).posterior.sd == fit.posterior.sd


def in_factors(y):
    mean = numpyro.sample("mean", dist.ImproperUniform(dist.constraints.real, (), ()))
    numpyro.factor("prior", -(mean**2) / 2)
    numpyro.sample("pseudo", dist.Normal(mean, 1), obs=2.0)
    numpyro.factor("rows", -len(y) * mean**2 / 2)
    numpyro.factor("sum", mean * y.sum())


def test_a_prior_counts_once_however_it_is_written():
    fit = jp.borrow(NumPyro(in_factors), {"y": [1.0, 2.0, 3.0, 0.0]}, {"y": [3.0, 1.0]}, HALF)
    f = fit.posterior
    assert_allclose([f.mean["mean"], f.sd["mean"] ** -2, fit.borrowed], [9 / 6, 6, 2], rtol=1e-6)
    assert "'prior' is part of the prior, so it counts once." in fit.assumptions


@pytest.mark.usefixtures("x64")
def test_a_factor_that_cannot_be_told_is_asked_about():
    studies = {"y": [1.0, 2.0]}, {"y": [3.0, 1.0]}
    with pytest.raises(jp.JaxpostError, match=r"factors=\{'rows': 'prior'\}"):
        read(NumPyro(in_factors), *studies)
    for role, expected in (("prior", 3), ("likelihood", 2)):
        terms = read(NumPyro(in_factors, {"rows": role}), *studies)[0]
        assert terms.historical[0].log_value(jnp.ones(1)) == expected


def counted(fn, mask=True, scale=1.0):
    def model(y):
        p = numpyro.sample("p", dist.Beta(1, 1))
        with handlers.mask(mask=mask), handlers.scale(scale=scale):
            numpyro.sample("y", fn(p), obs=y)

    return NumPyro(model)


@pytest.mark.parametrize(
    ("model", "y", "subjects"),
    [
        (counted(lambda p: dist.Binomial(100, p)), 30, 100),
        (counted(lambda p: dist.Binomial(np.array([10, 30]), p).to_event(1)), [3, 4], 40),
        (counted(lambda p: dist.Multinomial(9, jnp.stack([p, 1 - p]))), [4, 5], 9),
        (counted(lambda p: dist.NegativeBinomialProbs(20, p)), [3, 4], 2),
        (counted(dist.Normal, mask=np.arange(8) < 2), np.ones(8), 2),
        (counted(dist.Normal, scale=0.25), np.ones((8, 3)), 2),
    ],
)
def test_subjects_are_trials_or_rows_that_count(model, y, subjects):
    assert read(model, {"y": y}, {"y": y})[0].sizes == (subjects,)


def test_missing_values_must_be_masked():
    study = {"y": [1.0, np.nan]}
    assert read(counted(dist.Normal, np.array([True, False])), study, study)[0].sizes == (1,)
    with pytest.raises(jp.JaxpostError, match="missing values"):
        read(counted(dist.Normal), study, study)


def test_a_centred_funnel_is_refused_for_its_cause():
    def model(y):
        tau = numpyro.sample("tau", dist.HalfCauchy(5))
        theta = numpyro.sample("theta", dist.Normal(0, tau).expand([3]))
        numpyro.sample("y", dist.Normal(theta, 10), obs=y)

    with pytest.raises(jp.JaxpostError, match=r"^The model is a centred.*'theta'.*'tau'.*Reparam"):
        jp.borrow(NumPyro(model), None, {"y": [28.0, 8.0, -3.0]}, HALF)
