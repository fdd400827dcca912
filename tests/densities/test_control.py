"""The control's moments and marginals must be exact, or it would bias every posterior."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import special

import jaxpost as jp
from jaxpost.densities.control import Control
from jaxpost.numerics.special import log_gamma_wave


def test_the_waves_of_a_log_gamma_match_scipy():
    shapes = np.array([0.6, 1.0, 3.0, 40.0, 1e5])[:, None]
    t = np.linspace(-12, 12, 25) * np.sqrt(shapes)
    logs = special.loggamma(shapes + 1j * t) - special.gammaln(shapes)
    expected = np.exp(logs - 1j * t * special.digamma(shapes))
    assert_allclose(log_gamma_wave(shapes[None], t[None], 0), expected, atol=1e-5)


def test_a_control_has_the_moments_and_waves_that_it_claims():
    axis = np.linspace(-24, 8, 641)
    u = np.stack(np.meshgrid(axis, axis)).reshape(2, -1)
    mass = special.softmax(np.array([1.0, 3.0]) @ u - np.exp(u).sum(0))
    points = np.array([[1.0, 0.5], [-0.3, -2.0]]) @ u + 7
    control, own = Control.fit(points, np.zeros(len(mass)), mass, mass)
    assert control.share > 0.95
    for missed in control.missed(points, own):
        assert_allclose(missed, 0, atol=1e-7)
    frequencies = np.array([0.5, 2.0, 4.0])
    standard = (points - control.mean[:, None]) / control.sd[:, None]
    waves = np.exp(1j * frequencies[:, None] * standard[:, None]) @ own / control.share
    assert_allclose(control.waves(frequencies), waves, atol=1e-5)


def test_log_rates_after_single_events_need_few_nodes():
    events, groups = np.array([1, 1, 2, 3, 1, 5, 2, 9]), list("abcdefgh")
    current = {"y": events, "group": groups}
    model = jp.models.Regression("y ~ 0 + group", "poisson")
    f = jp.borrow(model, current, current, jp.rules.Fixed(0.0)).posterior
    levels = np.array([0.001, 0.025, 0.3, 0.5, 0.9, 0.999])[:, None]
    errors = np.abs(f.cdf(np.log(special.gammaincinv(events, levels))) - levels)
    assert errors.max() < 0.001 and errors[[0, -1]].max() < 0.0003
    assert_allclose(f.mean, special.digamma(events), atol=0.002)
    assert f.family.pool.each_has <= 2**15
