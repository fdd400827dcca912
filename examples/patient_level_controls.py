"""Add the controls of two earlier studies to a trial, with propensity weights.

The patients are simulated. With the three tables saved as files, this is one command:

    jaxpost fit registry.csv earlier.csv trial.csv --formula 'died ~ arm + stage' \\
        --family binomial --weights weight --a0 0.25,0.5 --hypothesis 'arm < 0' \\
        --draws draws.nc --report report.html
"""

import jax
import numpy as np
import pandas as pd

import jaxpost as jp

random = np.random.default_rng(3)


def patients(n: int, advanced: float, treated: float = 0.0) -> pd.DataFrame:
    late, drug = random.random((2, n)) < [[advanced], [treated]]
    died = random.logistic(size=n) < -0.8 + 1.0 * late - 0.9 * drug
    stage, arm = np.where(late, "late", "early"), np.where(drug, "drug", "placebo")
    return pd.DataFrame({"died": np.where(died, "yes", "no"), "stage": stage, "arm": arm})


def controls(n: int, advanced: float) -> pd.DataFrame:
    """They have no arm, and are weighted to the trial's even mix of stages."""
    table = patients(n, advanced).drop(columns="arm")
    return table.assign(weight=0.5 / table["stage"].map(table["stage"].value_counts() / n))


trial = patients(180, advanced=0.5, treated=2 / 3)
registry, earlier = controls(400, advanced=0.7), controls(150, advanced=0.4)
earlier["stage"] = earlier["stage"].str.upper()  # Studies seldom spell their labels alike.

model = jp.models.Regression("died ~ arm + stage", "binomial", weights="weight")
none_chosen_full = jp.rules.Fixed([[0, 0], [0.25, 0.5], [1, 1]])
fit = jp.borrow(model, [registry, earlier], trial, none_chosen_full)
print(fit)
print("\nP(the drug lowers the odds):", fit.probability("arm < 0").round(4))
print(f"Conflict between the studies: p = {fit.conflict.p_value:.2f}")
print(fit.to_datatree(jax.random.key(0), draws=1000))
