"""`jaxpost demo`."""

from typing import TYPE_CHECKING

from jaxpost.cli.running import progress
from jaxpost.report.section import Section, measured, number

if TYPE_CHECKING:
    from jaxpost.datasets import Dataset
    from jaxpost.models import Regression

RADII = 10_000


def demo() -> None:
    """Sweep 10,000 radii on each of the two bundled data sets."""
    from jaxpost import datasets, models
    from jaxpost.report.terminal import show

    share = models.Regression("share ~ price + discount + promotion", sigma="plug-in")
    accident = models.Regression("accident ~ distance", "binomial")
    with progress(f"Sweeping {RADII:,} radii on each data set"):
        sections = [
            _sweep("Market share", share, datasets.market_share(), "price"),
            _sweep("Train accidents", accident, datasets.train_accidents(), "distance"),
        ]
    reading = (
        "r is the most that history may move the posterior, as a Kullback-Leibler divergence.",
        "a0 is the weight that this leaves to each historical row, and η is 1 - a0.",
        "For your own data, see: jaxpost fit --help",
    )
    show([*sections, Section("How to read this", notes=reading)])


def _sweep(title: str, model: "Regression", data: "Dataset", name: str) -> Section:
    import numpy as np

    from jaxpost import borrow, rules

    fit = borrow(
        model, data.historical, data.current, rules.Radius(fraction=np.linspace(0, 1, RADII) ** 2)
    )
    column = fit.names.index(name)
    mean, sd, lower, upper = (
        x[:, column] for x in (fit.posterior.mean, fit.posterior.sd, *fit.posterior.interval())
    )
    shown = np.linspace(0, RADII - 1, 11).round().astype(int)
    estimates = {f"{name}: mean": mean, "sd": sd, "2.5%": lower, "97.5%": upper}
    table = {
        "r": [measured(r, 0.05) for r in fit.r[shown]],
        "η": [measured(eta, 0.05) for eta in fit.eta[shown]],
        "a0": [measured(a0, 0.05) for a0 in fit.a0[shown]],
        "borrowed": [f"{n:.1f}" for n in fit.borrowed[shown]],
    } | {key: [measured(x, sd.min()) for x in values[shown]] for key, values in estimates.items()}
    excludes = (lower > 0) | (upper < 0)
    changes = [f"r = {number(r, 3)}" for r in fit.r[1:][np.diff(excludes)]]
    verdict = f"The 95% interval of {name} {'excludes' if excludes[0] else 'includes'} 0"
    notes = (
        f"{len(shown)} of {RADII:,} radii, from no borrowing to pooling at "
        f"r* = {number(fit.r_star[0], 7)}.",
        f"{verdict} without borrowing. That changes at {' and at '.join(changes)}."
        if changes
        else f"{verdict} at every radius.",
    )
    sizes = f"{len(data.historical)} historical and {len(data.current)} current rows"
    return Section(f"{title}: {model.formula} ({model.family}; {sizes})", table, notes)
