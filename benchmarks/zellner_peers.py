"""Zellner's rules as an econometrician would compute them with NumPy and SciPy.

Each is given one grid that is known to suffice for its problems, and does not check its answer.
jaxpost places its own nodes for each problem, and checks on others.
"""

import warnings

import numpy as np
from scipy import linalg, optimize, special, stats

with warnings.catch_warnings(action="ignore"):
    from scipy_maxentropy import Model

ACCURACY = 1e-9
# Uniform nodes suit these densities well. With 61 of them, the peers miss the accuracy.
POWERS = np.linspace(-7, 7, 71) ** np.arange(1, 5)[:, None]
START = np.array([0, 0.3, 0, 0.05])


def dual(multipliers, gaps, log_base=0.0):
    mass = np.exp(log_base - multipliers @ gaps)
    total = mass.sum()
    weighted = gaps * (mass / total)
    means = weighted.sum(1)
    return np.log(total), -means, weighted @ gaps.T - np.outer(means, means)


@np.errstate(all="ignore")
def by_newton(moments, functions=POWERS, point=START, log_base=0.0):
    """A damped Newton loop on bare NumPy and LAPACK."""
    gaps = functions - moments[:, None]
    value, slope, curvature = dual(point, gaps, log_base)
    while np.abs(slope).max() > ACCURACY / 10:
        step = linalg.lapack.dposv(curvature, slope)[1]
        while not (trial := dual(point - step, gaps, log_base))[0] <= value + 1e-12:
            step = step / 2
        point, (value, slope, curvature) = point - step, trial
    return point


@np.errstate(all="ignore")
def by_minimize(moments):
    """SciPy's own Newton method. The value goes flat first, so a root finder finishes."""
    gaps = POWERS - moments[:, None]
    near = optimize.minimize(
        lambda x: dual(x, gaps)[:2],
        START,
        jac=True,
        hess=lambda x: dual(x, gaps)[2],
        method="trust-exact",
    )
    return optimize.root(lambda x: dual(x, gaps)[1:], near.x, jac=True).x


@np.errstate(all="ignore")
def by_package(moments):
    model = Model()
    model.F, model.tol = POWERS, ACCURACY / 10
    model.setparams(-START)
    model.fit(moments, "BFGS")
    return -model.params


def normal_update(prior, estimate, w1, w2):
    """The mean and the log evidence. Each density is a mean and an sd."""
    (m, s), (y, se) = prior, estimate
    p, q = w1 / s**2, w2 / se**2
    constant = w1 * np.log(2 * np.pi * s**2) + w2 * np.log(2 * np.pi * se**2)
    spread = np.log(2 * np.pi / (p + q)) - p * q / (p + q) * (m - y) ** 2
    return (p * m + q * y) / (p + q), (spread - constant) / 2


def on_grid(x, log_mass):
    """The mean and the log integral of each row."""
    top = log_mass.max(-1, keepdims=True)
    mass = np.exp(log_mass - top)
    total = mass.sum(-1)
    return mass @ x / total, np.log(total * (x[1] - x[0])) + top[..., 0]


def student(x, y):
    """The log-likelihood of a location, up to a constant, with t errors on 4 degrees of freedom."""
    return -2.5 * np.log1p((y - x) ** 2 / 4)


def student_update(x, y, w2):
    log_likelihood = student(x[:, None], y).sum(1)
    return on_grid(x, stats.norm.logpdf(x, 0, 2) + np.multiply.outer(w2, log_likelihood))


def student_filter(x, y, discount):
    """The means and the log evidences."""
    log_mass, found = stats.norm.logpdf(x, 0, 2), []
    for log_likelihood in student(x, y[:, None]):
        log_mass = discount * (log_mass - log_mass.max())
        found.append((log_mass, log_mass := log_mass + log_likelihood))
    (_, before), (mean, after) = (on_grid(x, np.array(each)) for each in zip(*found, strict=True))
    return mean, after - before


def normal_filter(y, se, discount):
    """The means and the log evidences, by two linear recursions from a prior of Normal(0, 2)."""
    from scipy.signal import lfilter

    steps = np.stack([np.full(len(y), se**-2), y / se**2])
    steps[0, 0] += discount / 4
    precision, total = lfilter([1], [1, -discount], steps)
    before = precision - se**-2
    variance = 1 / before + se**2
    errors = y - (total - y / se**2) / before
    return total / precision, -(np.log(2 * np.pi * variance) + errors**2 / variance) / 2


def gamma_nodes(shape, rate):
    """The trapezoid rule in the log: points, their shares of the mass, and the log density."""
    log_x = np.log(shape / rate)[..., None] + np.linspace(-20, 8, 81) / np.sqrt(shape)[..., None]
    height = gamma_height(log_x, shape[..., None], rate)
    return log_x, special.softmax(height + log_x, -1), height


def gamma_height(log_x, shape, rate):
    return (
        shape * np.log(rate) - special.gammaln(shape) + (shape - 1) * log_x - rate * np.exp(log_x)
    )


def gamma_balance(shape):
    """KL from Gamma(shape, 3) to the product of Gamma(2, 1) and Gamma(4, 2), by integration."""
    log_x, mass, height = gamma_nodes(shape, 3.0)
    return np.vecdot(mass, height - gamma_height(log_x, 5.0, 3.0))


def gamma_heights(shape):
    """The mean, variance and skewness of the log height."""
    _, mass, height = gamma_nodes(shape, 3.0)
    mean = np.vecdot(mass, height)
    offsets = height - mean[..., None]
    variance = np.vecdot(mass, offsets**2)
    return mean, variance, np.vecdot(mass, offsets**2 * offsets) / variance**1.5


def normal_odds(y, se, sds):
    return special.softmax(stats.norm.logpdf(y[..., None], 0, np.hypot(sds, se)), -1)


def least_squares(formula, data):
    import statsmodels.formula.api as smf

    fit = smf.ols(formula, data).fit()
    return np.sort([fit.params, fit.bse])
