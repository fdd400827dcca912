"""Regression and survival, from data frames to means, sds and intervals"""

import functools

import jax
import numpy as np
import pandas as pd
from formulaic import model_matrix
from scipy import special

import jaxpost as jp
from benchmarks import trials
from benchmarks.harness import Job, Peer

WEIGHTS = np.linspace(0, 1, 101)
USUAL = (400, 200)


def summaries(model, frames, rule):
    f = jp.borrow(model, *frames, rule).posterior
    return f.mean, f.sd, *f.interval()


def by_fraction(values):
    return jp.rules.Radius(fraction=values)


def in_sds(ours, draws, members=...):
    """How far the draws' means are from jaxpost's."""
    means = np.mean(draws, -2)
    mean, sd = (x[members][..., : means.shape[-1]] for x in ours[:2])
    return (means - mean) / sd


def sweep(family, size=5, rule=jp.rules.Fixed, **options):
    frames = trials.studies(size, USUAL)
    model, nuts = trials.model_of(family, frames[0]), trials.power_prior_sampler(family, frames)
    some = slice(30, None, 50)
    a0s = functools.cache(lambda: jp.borrow(model, *frames, rule(WEIGHTS)).a0[some])
    peer = Peer(
        "NUTS, scaled from 2",
        lambda: [nuts(a0) for a0 in a0s()],
        len(WEIGHTS) / 2,
        functools.partial(in_sds, members=some),
    )
    settings = "weights" if rule is jp.rules.Fixed else "radii"
    return Job(
        f"{family}, {size} coefficients, 600 rows, 101 {settings}",
        lambda values: summaries(model, frames, rule(values)),
        (WEIGHTS,),
        [peer],
        **{"interfaces": ("eager",)} | options,
    )


def logistic_rules():
    frames = trials.studies(5, USUAL)
    model = trials.model_of("binomial", frames[0])
    nuts = trials.power_prior_sampler("binomial", frames)

    def job(name, rule, peer, **options):
        run = functools.partial(summaries, model, frames, rule)
        return Job(f"binomial, {name}", run, (), [peer], ("eager",), **options)

    # One run is less than any of these rules needs, so it flatters the peer.
    for name, rule in (
        ("one radius", jp.rules.Radius(0.1)),
        ("empirical Bayes", jp.rules.EmpiricalBayes()),
    ):
        a0 = functools.cache(lambda rule=rule: jp.borrow(model, *frames, rule).a0)
        peer = Peer("one NUTS run, given a0", lambda a0=a0: nuts(a0()), 1, in_sds)
        yield job(name, rule, peer)
    peer = Peer("a NUTS run for each part", lambda: [nuts(0.0), nuts(1.0)], 1, None)
    yield job("robust mixture", jp.rules.RobustMixture(), peer)
    peer = Peer("NUTS at 21 values of a0, then a fit", trials.normalized_sampler(frames), 1, in_sds)
    yield job("normalized power prior", jp.rules.Normalized(), peer, aim=50)


def least_squares(formula, frames, a0):
    """The Student posterior of each weight, from cross-products."""
    y, x = map(np.asarray, model_matrix(formula, pd.concat(frames, ignore_index=True)))
    old, new = np.split(np.hstack([x, y]), [len(frames[0])])
    products = new.T @ new + a0[:, None, None] * (old.T @ old)
    inverse = np.linalg.inv(products[:, :-1, :-1])
    mean = (inverse @ products[:, :-1, -1:])[..., 0]
    squares = products[:, -1, -1] - (mean * products[:, -1, :-1]).sum(-1)
    dof = (len(new) + a0 * len(old) - x.shape[1])[:, None]
    scale = np.sqrt(np.einsum("kii->ki", inverse) * squares[:, None] / dof)
    reach = special.stdtrit(dof, 0.975) * scale
    return mean, scale * np.sqrt(dof / (dof - 2)), mean - reach, mean + reach


def gaussian(count):
    frames, a0 = trials.studies(5, USUAL), np.random.default_rng(0).random(count)
    model = trials.model_of("gaussian", frames[0])
    return Job(
        f"gaussian, 5 coefficients, 600 rows, {count:,} weight{'s' * (count > 1)}",
        lambda a0: summaries(model, frames, jp.rules.Fixed(a0)),
        (a0,),
        [Peer("formulaic and NumPy", lambda: least_squares(model.formula, frames, a0))],
    )


def many_rows(count=200_000):
    frames, more = (trials.studies(5, (n // 2, n // 2)) for n in (count, 10 * count))
    model = trials.model_of("binomial", frames[0])
    one_pass = jax.jit(trials.log_likelihood("binomial", pd.concat(frames)))
    # NUTS makes three passes or more, with gradients, for each of its draws.
    passes = 3 * (trials.DRAWS + trials.WARM_UP)
    return Job(
        f"binomial, 5 coefficients, {count:,} rows, one radius",
        lambda *frames: summaries(model, frames, jp.rules.Radius(0.1)),
        tuple(frames),
        [Peer(f"{passes:,} passes, as in NUTS", lambda: one_pass(np.ones(5)), passes, None)],
        ("eager",),
        tenfold=tuple(more),
    )


def jobs():
    yield gaussian(1)
    yield gaussian(10_000)
    # An exp for each row, at 16,384 nodes for each of 7 anchors.
    yield sweep("binomial", aim=500, exponentials=600 * 16_384 * 7)
    yield sweep("binomial", rule=by_fraction, aim=500, interfaces=("eager", "jit", "grad"))
    yield sweep("binomial", 20, aim=50)
    for family in list(trials.FAMILIES)[2:]:
        yield sweep(family)
    yield from logistic_rules()
    yield many_rows()
