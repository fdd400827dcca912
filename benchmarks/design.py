"""Designs against stand-ins for RBesT and BayesPPD: SciPy sums, a NumPy Newton loop, and NUTS."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from harness import Timing, heading, measure, row
from scipy import special, stats

import jaxpost as jp
from jaxpost import design

N, DRIFT = 300, np.linspace(0.1, 0.6, 101)
TRUTH = {"Intercept": -1.0, "treat": 0.5, "a": 0.5, "b": -0.3, "c": 0.2}
BETA = np.array(list(TRUTH.values()))
SUBJECTS, RADIUS = 400, 0.1

rng = np.random.default_rng(0)
X0 = np.column_stack([np.ones(SUBJECTS), np.zeros(SUBJECTS), rng.normal(size=(SUBJECTS, 3))])
Y0 = 1.0 * (rng.random(SUBJECTS) < special.expit(X0 @ BETA))
HISTORY = {"y": Y0, "a": X0[:, 2], "b": X0[:, 3], "c": X0[:, 4]}
LOGISTIC = jp.models.Regression("y ~ treat + a + b + c", family="binomial")


def binary_design() -> design.TwoArm:
    history, rule = {"events": 30, "n": 100}, jp.rules.Radius(RADIUS)
    return design.TwoArm(jp.models.Binomial(), history, rule, n_control=N, n_treatment=N)


def scipy_enumeration(nodes: int) -> np.ndarray:
    """Bisect for every control outcome's a0 at once, then integrate every pair of posteriors."""
    y = np.arange(N + 1.0)
    a, b = 1 + y, 1 + N - y
    low, high = np.zeros(N + 1), np.ones(N + 1)
    for _ in range(45):
        a0 = (low + high) / 2
        c, d = a + 30 * a0, b + 70 * a0
        slope = 30 * special.digamma(c) + 70 * special.digamma(d) - 100 * special.digamma(c + d)
        inside = special.betaln(a, b) - special.betaln(c, d) + a0 * slope < RADIUS
        low, high = np.where(inside, a0, low), np.where(inside, high, a0)
    x, weights = special.roots_sh_legendre(nodes)
    treated = stats.beta.pdf(x, a[:, None], b[:, None]) * weights
    claims = stats.beta.cdf(x, c[:, None], d[:, None]) @ treated.T > 0.975
    mass = stats.binom.pmf(y, N, DRIFT[:, None])
    return ((mass @ claims) * mass).sum(1)


def one_trial(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    x = X0[rng.integers(SUBJECTS, size=SUBJECTS)]
    x[SUBJECTS // 2 :, 1] = 1.0
    return x, 1.0 * (rng.random(SUBJECTS) < special.expit(x @ BETA))


def numpy_newton(trials: int) -> float:
    rng, claims = np.random.default_rng(1), 0
    weight = np.repeat([1.0, 0.5], SUBJECTS)
    for _ in range(trials):
        x, y = one_trial(rng)
        x, y, beta = np.vstack([x, X0]), np.append(y, Y0), BETA.copy()
        for _ in range(25):
            p = special.expit(x @ beta)
            covariance = np.linalg.inv(x.T * (weight * p * (1 - p)) @ x)
            step = covariance @ (weight * (y - p) @ x)
            beta += step
            if np.abs(step).max() < 1e-5:
                break
        claims += special.ndtr(beta[1] / np.sqrt(covariance[1, 1])) > 0.975
    return claims / trials


@jax.jit
def nuts(key: jax.Array, x: jax.Array, y: jax.Array, a0: float) -> jax.Array:
    """One compiled chain. It is handed its a0, and so is spared the search for it."""

    def energy(beta: jax.Array) -> jax.Array:
        now, past = x @ beta, X0 @ beta
        return (jax.nn.softplus(now) - y * now).sum() + a0 * (
            jax.nn.softplus(past) - Y0 * past
        ).sum()

    sampler = numpyro.infer.NUTS(potential_fn=energy)
    chain = numpyro.infer.MCMC(sampler, num_warmup=500, num_samples=10_000, progress_bar=False)
    chain.run(key, init_params=jnp.asarray(BETA))
    return (chain.get_samples()[:, 1] > 0).mean()


def logistic(rule: jp.rules.Rule, decision: str, trials: int) -> design.Simulation:
    half = SUBJECTS // 2
    trial = design.RegressionTrial(LOGISTIC, HISTORY, rule, half, half, decision=decision)
    return design.simulate(trial, trials, coefficients=TRUTH, progress=False)


def per_trial(timing: Timing, trials: int) -> Timing:
    timing.seconds /= trials
    return timing


def main() -> None:
    heading("Design")
    job = "exact binary design, 300 an arm, radius, 101 drifts"
    ours = measure(lambda: binary_design().power(control=DRIFT, treatment=DRIFT), 200)
    row(job, "jaxpost", ours)
    # The first is about five times as quick as RBesT. The second is trimmed to this one design.
    for nodes in (2000, 200):
        peer = measure(functools.partial(scipy_enumeration, nodes), 5)
        error = np.abs(ours.value - peer.value).max()
        row(job, f"SciPy enumeration, {nodes:,} nodes", peer, against=ours, error=error)

    job = "a logistic trial, fixed a0, mode plus Wald"
    ours = per_trial(measure(lambda: logistic(jp.rules.Fixed(0.5), "wald", 100_000), 2), 100_000)
    peer = per_trial(measure(lambda: numpy_newton(5000), 2), 5000)
    row(job + " (of 100,000)", "jaxpost", ours)
    row(job, "NumPy Newton", peer, against=ours, error=abs(ours.value.power.value - peer.value))

    job = "a logistic trial, radius, real posterior"
    ours = per_trial(measure(lambda: logistic(jp.rules.Radius(RADIUS), "posterior", 512), 1), 512)
    data, a0 = one_trial(np.random.default_rng(2)), 1 - ours.value.eta.value
    peer = measure(lambda: nuts(jax.random.key(0), *data, a0), 2)
    row(job + " (of 512)", "jaxpost", ours)
    row(job, "NumPyro NUTS, 10,000 draws", peer, against=ours)

    truth = {"control": 0.3, "treatment": 0.4}
    ours = measure(lambda: design.simulate(binary_design(), 10**6, progress=False, **truth), 0)
    error = abs(ours.value.power.value - binary_design().power(**truth))
    row("a million conjugate trials", "jaxpost", ours, error=error)


if __name__ == "__main__":
    main()
