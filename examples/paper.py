"""Table 1, Figure 1 and the two worked examples of Bhattacharya (2009), recomputed."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit

import jaxpost as jp
from jaxpost.models import Exponential, Normal, Regression
from jaxpost.rules import Radius

# The paper walks from the current posterior toward the historical one.
old, new = {"n": 20, "mean": 20}, {"n": 10, "mean": 10}
fit = jp.borrow(Normal(sigma=1), old, new, Radius(np.arange(0, 501, 100), target="historical"))
table = {"r": fit.r, "lambda": fit.solution.lam, "eta": fit.eta}
table |= {"mean": fit.posterior.mean, "variance": fit.posterior.cov}
print(f"Table 1: r* = {fit.r_star[0]:.6f}\n{pd.DataFrame(table).round(4).to_string(index=False)}")

model = Regression("share ~ price + discount + promotion", sigma="plug-in")
fit = jp.borrow(model, *jp.datasets.market_share(), Radius([2, 4], target="historical"))
print(f"\nExample 1: r* = {fit.r_star[0]:.6f}\n{fit.summary().round(4)}")

model = Regression("accident ~ distance", family="binomial")
fit = jp.borrow(model, *jp.datasets.train_accidents(), Radius([0.3, 0.5], target="historical"))
print(f"\nExample 2: r* = {fit.r_star[0]:.6f}\n{fit.summary().round(4)}")
print("\nThe mode and the Wald interval, as the paper reports:")
print(fit.wald_summary().round(4).to_string())

# The paper's logistic data are random and unpublished, so these are drawn by its recipe.
rng = np.random.default_rng(3)
covariates = rng.normal(0, 0.5, 20), rng.normal(0, 1, 10)
logistic = [{"x": x, "y": rng.random(len(x)) < expit(1 - x)} for x in covariates]
curves = {
    "normal": (Normal(sigma=1), old, new),
    "exponential": (
        Exponential(),
        {"events": 20, "exposure": 400},
        {"events": 10, "exposure": 100},
    ),
    "logistic": (Regression("y ~ x", family="binomial"), *logistic),
}
fraction = np.linspace(0, 1, 201) ** 2
figure, axes = plt.subplots(figsize=(5, 4), layout="constrained")
for label, problem in curves.items():
    axes.plot(
        fraction,
        jp.borrow(*problem, Radius(fraction=fraction, target="historical")).eta,
        label=label,
    )
axes.set(xlabel="r / r*", ylabel="η, the exponent of the current posterior", title="Figure 1")
axes.legend()
figure.savefig("figure_1.png", dpi=150)
