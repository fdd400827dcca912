"""Designs"""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import jax
import numpy as np
from scipy import special

import jaxpost as jp
from benchmarks import design_peers as peers
from benchmarks.harness import Job, Peer
from jaxpost import design
from jaxpost.models import Binomial, Normal, Poisson, Regression
from jaxpost.rules import Fixed, Radius, RobustMixture

# A design takes no tracers.
Eager = partial(Job, interfaces=("eager",))
simulate = partial(design.simulate, progress=False)

RADIUS = 0.1
HISTORY, OTHER_HISTORY = {"events": 30, "n": 100}, {"events": 77, "n": 183}
TRUTH = {"Intercept": -1.0, "treat": 0.5, "a": 0.5, "b": -0.3, "c": 0.2}
BETA, SUBJECTS = np.array(list(TRUTH.values())), 400


def binary(history, n_control, n_treatment):
    return design.TwoArm(Binomial(), history, Radius(RADIUS), n_control, n_treatment)


def enumeration(history, sizes, control, treatment, nodes):
    run = partial(peers.binary_power, history, RADIUS, *sizes, control, treatment, nodes)
    return Peer(f"SciPy enumeration on {nodes:,} nodes", run)


def exact_jobs() -> Iterator[Job]:
    drift = np.linspace(0.1, 0.6, 101)
    headline = partial(Eager, run=lambda x: binary(HISTORY, 300, 300).power(x, x), inputs=(drift,))
    yield headline(
        "exact binary design, 300 an arm, radius, 101 drifts",
        peers=[enumeration(HISTORY, (300, 300), drift, drift, 2000)],
        tenfold=(np.linspace(0.1, 0.6, 1010),),
        aim=250,
        # Each arm's 242 likely outcomes, at 194 nodes and under 101 true values.
        exponentials=2 * 242 * (194 + 101),
    )
    yield headline(
        "the same, beside the fewest nodes that suffice",
        peers=[enumeration(HISTORY, (300, 300), drift, drift, 200)],
    )
    for sizes, control, nodes in [((23, 41), 0.38, 40), ((1150, 870), drift[20:], 400)]:
        yield Eager(
            f"exact binary design, {sizes[0]:,} and {sizes[1]:,} subjects",
            lambda x, sizes=sizes: binary(OTHER_HISTORY, *sizes).power(x, x + 0.07),
            (control,),
            [enumeration(OTHER_HISTORY, sizes, control, control + 0.07, nodes)],
        )
    counts, means = {"events": 52, "exposure": 71.0}, {"mean": 0.2, "n": 130}
    for n, control in [(17, np.array([0.7])), (450, np.linspace(0.4, 1.2, 101))]:
        for model, history, peer in [
            (Poisson(), counts, Peer("SciPy enumeration", peers.count_power)),
            (Normal(1.0), means, Peer("SciPy quadrature", peers.normal_power)),
        ]:
            trial = partial(design.TwoArm, model, history, Radius(RADIUS), n, n)
            given = history, RADIUS, n, control, control + 0.15
            yield Eager(
                f"exact {type(model).__name__} design, {n} an arm, {len(control)} true values",
                lambda x, trial=trial: trial().power(x, x + 0.15),
                (control,),
                [Peer(peer.name, partial(peer.run, *given))],
            )
    robust = partial(design.TwoArm, Binomial(), OTHER_HISTORY, RobustMixture(0.2), 90, 140)
    yield Eager(
        "every characteristic of a robust mixture, at 41 drifts",
        lambda: robust().against_drift(np.linspace(-0.2, 0.2, 41), 0.15).to_numpy(),
    )
    yield Eager("assurance", lambda: robust().assurance(jp.Beta(40, 60), jp.Beta(30, 25)))
    single = partial(design.OneArm, Binomial(), OTHER_HISTORY, Radius(RADIUS), 85, margin=0.4)
    yield Eager("one arm, 101 true values", lambda x: single().power(x), (drift,))


def choosing_jobs() -> Iterator[Job]:
    nulls = np.linspace(0.3, 0.55, 401)
    between = {"between": (nulls[0], nulls[-1])}
    for sizes, nodes in [((45, 60), 60), ((410, 330), 220)]:
        trial, given = partial(binary, OTHER_HISTORY, *sizes), (OTHER_HISTORY, RADIUS, *sizes)
        errors = partial(peers.binary_power, *given, nulls, nulls, nodes)
        yield Eager(
            f"worst type I error, {sum(sizes)} subjects",
            lambda trial=trial: trial().worst_type_one_error(**between).error,
            peers=[Peer("SciPy enumeration", lambda errors=errors: errors().max())],
        )
        yield Eager(
            f"calibrate a threshold, {sum(sizes)} subjects",
            lambda trial=trial: design.calibrate(trial(), cap=0.025, **between).value,
            peers=[
                Peer(
                    "SciPy bisection", partial(peers.binary_threshold, *given, nulls, 0.025, nodes)
                )
            ],
        )
    trial, truth = partial(binary, OTHER_HISTORY, 60, 60), {"control": 0.42, "treatment": 0.63}

    def sized():
        return design.sample_size(trial(), 0.8, **truth)

    looked_at = cache(lambda: sized().sizes)

    def scanned():
        """With and without borrowing, told which sizes are worth a look."""
        sizes = looked_at()
        return [
            peers.binary_power(OTHER_HISTORY, radius, n, n, *truth.values(), 30 + n // 2)[0]
            for radius in (RADIUS, 0)
            for n in sizes
        ][: len(sizes)]

    yield Eager(
        "sample size, and that without borrowing",
        lambda: sized().powers,
        peers=[Peer("SciPy enumerations", scanned)],
    )
    yield Eager(
        "calibrate a radius", lambda: design.calibrate(trial(), "radius", 0.04, **between).value
    )
    rules = [Radius(RADIUS), Fixed(0.5), RobustMixture(0.2)]
    yield Eager(
        "compare three rules", lambda: design.compare(trial(), rules, **between, **truth).to_numpy()
    )
    yield Eager(
        "optimize radius, threshold and allocation",
        lambda: design.optimize(trial(), cap=0.04, **between, **truth).power,
    )
    study = Path(__file__).parents[1] / "examples" / "hybrid_control.toml"
    yield Eager(
        "the hybrid-control study", partial(run_study, study), command=["design", str(study)]
    )
    past, now = np.linspace(10, 900, 100)[:, None], np.linspace(10, 400, 100)

    def by_size():
        a, b = 1 + 0.3 * now + 0 * past, 1 + 0.7 * now + 0 * past
        return 1 - peers.beta_weight(a, b, 77 / 183 * past, 106 / 183 * past, RADIUS)

    yield Eager(
        "η at 10,000 pairs of sizes",
        lambda n: design.eta_by_size(Binomial(), OTHER_HISTORY, HISTORY, n, now, Radius(RADIUS)),
        (past,),
        [Peer("SciPy bisection", by_size)],
        tenfold=(np.linspace(10, 900, 1000)[:, None],),
    )


def run_study(path):
    from jaxpost.cli.study_file import read_study
    from jaxpost.cli.study_steps import exact_steps

    return exact_steps(read_study(path), lambda step: None)[0].threshold


def simulation(name, trial, trials, truth, peer, read=lambda result: result.power.value, **rest):
    """Any difference from the peer is mostly Monte Carlo error."""
    return Eager(
        f"{trials:,} {name}",
        lambda count: read(simulate(trial(), count, **truth)),
        (trials,),
        [peer],
        **{"tenfold": (10 * trials,)} | rest,
    )


def conjugate_simulations() -> Iterator[Job]:
    for trials in (2000, 100_000):
        yield simulation(
            "two-arm binary trials",
            partial(binary, HISTORY, 300, 300),
            trials,
            {"control": 0.3, "treatment": 0.4},
            Peer(
                "NumPy draws", partial(peers.binary_trials, HISTORY, RADIUS, 300, 0.3, 0.4, trials)
            ),
        )
    yield simulation(
        "pairs of binary studies",
        lambda: design.TwoStudies(Binomial(), 183, 90, Radius(RADIUS)),
        20_000,
        {"historical": 0.4, "current": 0.33},
        Peer("NumPy draws", partial(peers.two_binary_studies, 183, 90, 0.4, 0.33, RADIUS, 20_000)),
        lambda result: np.array([result.eta.value, result.coverage.value]),
    )
    own = design.Custom(
        lambda key, effect: effect + jax.random.normal(key, (25,)),
        lambda y: 5 * y.mean() > 2 * y.std(ddof=1),
    )
    peer = Peer("NumPy", partial(peers.t_tests, 25, 0.5, 100_000))
    yield simulation("custom trials", lambda: own, 100_000, {"effect": 0.5}, peer)


def regression_simulations() -> Iterator[Job]:
    rng, truth = np.random.default_rng(0), {"coefficients": TRUTH}
    past = np.column_stack([np.ones(SUBJECTS), np.zeros(SUBJECTS), rng.normal(size=(SUBJECTS, 3))])
    y = 1.0 * (rng.random(SUBJECTS) < special.expit(past @ BETA))

    def trial(response, family, outcomes, rule, n=SUBJECTS // 2, **options):
        model = Regression(f"{response} ~ treat + a + b + c", family)
        history = dict(zip("abc", past.T[2:], strict=True)) | outcomes
        return partial(design.RegressionTrial, model, history, rule, n, n, **options)

    def beside_nuts(name, make, trials, truth, energy, outcomes, **rest):
        """The difference is in the first trial's posterior probability."""
        true = {"coefficients": dict(zip(TRUTH, truth, strict=True))}

        @cache
        def first_trial():
            job, key = make()._jobs(true)[()], jax.random.fold_in(jax.random.key(0), 0)
            ends = np.array([SUBJECTS / 2, SUBJECTS])
            rows = job.population.draw(jax.random.split(key)[1], truth, ends, SUBJECTS)[0]
            a0 = 1 - simulate(make(), 1, **true)["eta"][0]
            return (rows.x, (rows.y, rows.event)), (past, outcomes), a0

        chain = Peer(
            "NUTS, 10,000 draws", lambda: peers.nuts(energy, *first_trial(), truth), trials
        )
        return simulation(name, make, trials, true, chain, lambda x: x["probability"][0], **rest)

    # Four steps in float32 and one in float64, over the 800 distinct rows.
    for n, trials, rest in [
        (200, 20_000, {"aim": 10, "exponentials": 4000 * 20_000}),
        (37, 1000, {}),
    ]:
        loop = partial(peers.wald_trials, past, y, 0.5, 2 * n, BETA, 1000)
        yield simulation(
            f"logistic trials of {2 * n}, fixed a0, mode plus Wald",
            trial("y", "binomial", {"y": y}, Fixed(0.5), n, decision="wald"),
            trials,
            truth,
            Peer("a NumPy Newton loop", loop, trials / 1000),
            **rest,
        )
    rare = BETA - [2.2, 0, 0, 0, 0]
    few = 1.0 * (rng.random(SUBJECTS) < special.expit(past @ rare))
    # An exp and a log for each of 800 rows, at 1,920 nodes.
    headline = {"aim": 100, "exponentials": 64 * 2 * 800 * 1920}
    for name, coefficients, outcomes, rest in [
        (f"logistic trials of {SUBJECTS}, radius, real posterior", BETA, y, headline),
        ("such trials with 5% events", rare, few, {"tenfold": ()}),
    ]:
        make = trial("y", "binomial", {"y": outcomes}, Radius(RADIUS))
        energy = peers.logistic_energy
        yield beside_nuts(name, make, 64, coefficients, energy, (outcomes, None), **rest)
    time = rng.exponential(np.exp(-past @ BETA))
    outcomes = {"time": np.minimum(time, 2.0), "event": 1.0 * (time < 2)}
    yield beside_nuts(
        "exponential survival trials, fixed a0, real posterior",
        trial("Surv(time, event)", "exponential", outcomes, Fixed(0.5), follow_up=2.0),
        256,
        BETA,
        peers.exponential_energy,
        tuple(outcomes.values()),
        tenfold=(),
    )
    level = past @ BETA + rng.normal(size=SUBJECTS)
    yield simulation(
        "linear trials of 120, fixed a0",
        trial("y", "gaussian", {"y": level}, Fixed(0.5), 60),
        4000,
        {"coefficients": TRUTH | {"sigma": 1.0}},
        Peer("batched NumPy", partial(peers.linear_trials, past, level, 0.5, 120, BETA, 4000)),
    )


def jobs() -> Iterator[Job]:
    yield from exact_jobs()
    yield from choosing_jobs()
    yield from conjugate_simulations()
    yield from regression_simulations()
