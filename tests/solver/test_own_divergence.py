"""A path that is defined here, whose radius bounds one coordinate's marginal and not the joint."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import jaxpost as jp
from jaxpost.engines.closed_form import ClosedFormPath
from jaxpost.engines.family import FamilyPath, Probe
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.autodiff import hold, value_and_slope
from jaxpost.runtime.boundary import always, host_entry
from jaxpost.solver.solution import at_eta, at_fraction, at_radius


class Marginal(FamilyPath):
    """That of the first coordinate from a standard normal. It does not claim to be monotone."""

    joint: ClosedFormPath

    @classmethod
    def of(cls, joint):
        r_star, far_slope = marginal_divergence(joint, xp.ones(()))
        curvature = marginal_divergence(joint, xp.array(1e-4))[1] / 1e-4
        ends = {"span": r_star, "r_star": r_star, "curvature": curvature, "far_slope": far_slope}
        return cls(joint.ends._replace(**ends), joint)

    def probe(self, t, eta):
        value, slope = marginal_divergence(self.joint, t)
        return Probe(value, slope, xp.zeros(()), xp.int32(0))

    def objective(self, t, eta):
        return self.joint.objective(t, eta)

    def overlap(self, t, eta):
        return self.joint.overlap(t, eta)

    def posterior(self, t, eta):
        return self.joint.posterior(t, eta)

    def _suits_host(self, shape=()):
        return True


class RisingMarginal(Marginal):
    monotone = True


def marginal_divergence(joint, t):
    """Its value and its slope."""

    def value(joint, t):
        mean, sd = joint.center.between(joint.target, t, 1 - t).distribution()._mean_and_sd()
        excess = sd[0] ** 2 - 1
        return (excess - xp.log1p(excess) + mean[0] ** 2) / 2 * (t != 0)

    return value(joint, t), value_and_slope(lambda t: value(hold(joint), t), hold(t))[1]


# The center is standard normal. Toward the second target, the first coordinate's mean is dragged
# along by the second's, overshoots and comes back; toward the third it then passes the other way.
COV = np.array([[1.0, 0.8], [0.8, 1.0]])
RISING, HUMP, TWO_RISES = np.array([[1.0, -0.5], [0.2, -3.0], [-1.0, -5.0]])


def exact(t, mean):
    own = t * np.linalg.inv(COV)
    cov = np.linalg.inv(own + (1 - t) * np.eye(2))
    return (cov[0, 0] - 1 - np.log(cov[0, 0]) + (cov @ own @ mean)[0] ** 2) / 2


def crest(mean):
    found = optimize.minimize_scalar(
        lambda t: -exact(t, mean), bounds=(0, 0.6), options={"xatol": 1e-10}
    )
    return found.x, -found.fun


def first_crossing(r, mean):
    """As an η."""
    t = np.sort(np.append(np.linspace(0, 1, 41), crest(mean)[0]))
    k = next((k for k, x in enumerate(t) if exact(x, mean) >= r), None)
    if k is None:
        return 0.0
    return 1 - optimize.brentq(lambda x: exact(x, mean) - r, t[k - 1], t[k], xtol=1e-14)


@host_entry(always, (0, 1))
def _answer(at, kind, joint, values):
    return at(kind.of(joint), values)


def answer(at, kind, mean, values):
    g, h = jp.MultivariateNormal(mean, COV), jp.MultivariateNormal([0, 0], np.eye(2))
    return _answer(at, kind, jp.path(g, h)._paths, values)


@pytest.mark.parametrize("kind", [Marginal, RisingMarginal])
def test_a_rising_marginal_is_solved_by_the_table_and_by_the_search(kind):
    r_star, fraction = exact(1, RISING), np.array([0, 1e-6, 0.3, 0.999, 1])
    eta = [1, *(first_crossing(r, RISING) for r in fraction[1:-1] * r_star), 0]
    found = answer(at_fraction, kind, RISING, fraction)
    assert_allclose(found.eta, eta, atol=1e-9)
    assert found.eta[0] == 1 and found.eta[-1] == 0
    assert_allclose(found.r_star, r_star)
    assert_allclose(answer(at_eta, kind, RISING, found.eta).r, fraction * r_star, atol=1e-9)
    # The posterior is still the joint one, and its own marginal is at the radius.
    mean, sd = found.posterior.mean[:, 0], found.posterior.sd[:, 0]
    assert_allclose((sd**2 - 1 + mean**2) / 2 - np.log(sd), fraction * r_star, atol=1e-9)


@pytest.mark.parametrize("mean", [HUMP, TWO_RISES])
def test_the_path_stops_at_the_first_crossing_or_else_at_the_target(mean):
    (turn, top), r_star = crest(mean), exact(1, mean)
    assert exact(turn + 0.2, mean) < top and (r_star < top) == (mean is HUMP)
    r = np.array([top / 100, top / 2, top - 1e-9, top + 1e-9, 0.99 * r_star, 1.01 * r_star, 9])
    found = answer(at_radius, Marginal, mean, r)
    eta = np.array([first_crossing(x, mean) for x in r])
    assert found.ok.all() and found.eta[2] > 1 - turn > found.eta[3]
    assert_allclose(found.eta, eta, atol=1e-8)
    assert_allclose(found.distance, [exact(1 - x, mean) for x in eta])
    assert found.slack.tolist() == (eta == 0).tolist()


def test_no_crossing_counts_beyond_a_stretch_that_fails():
    class Patchy(Marginal):
        def probe(self, t, eta):
            status = xp.where((t > 0.5) & (t < 0.7), jp.Status.INACCURATE, 0)
            return super().probe(t, eta)._replace(status=status)

    found = answer(at_radius, Patchy, TWO_RISES, np.array([0.01, 0.99 * exact(1, TWO_RISES), 9]))
    assert found.status.tolist() == [0, jp.Status.INACCURATE, jp.Status.INACCURATE]


def test_a_subclass_with_another_divergence_does_not_inherit_the_claim():
    class Other(RisingMarginal):
        def probe(self, t, eta):
            return super().probe(t, eta)

    assert RisingMarginal.monotone and not Other.monotone


@pytest.mark.parametrize(("kind", "mean"), [(RisingMarginal, RISING), (Marginal, HUMP)])
def test_gradients_match_finite_differences(kind, mean, x64):
    x = np.append(mean, 0.3)
    found = jax.jit(jax.grad(lambda x: answer(at_radius, kind, x[:2], x[2]).eta))(x)
    above, below = (
        np.array([first_crossing(y[2], y[:2]) for y in x + step * np.eye(3)])
        for step in (1e-5, -1e-5)
    )
    assert_allclose(found, (above - below) / 2e-5, rtol=1e-6)
    assert np.all(found != 0)
