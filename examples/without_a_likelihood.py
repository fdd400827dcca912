"""Estimate and forecast a market share without choosing a likelihood.

The data are a packaged food's monthly sales: 16 earlier months, and the 20 that followed.
"""

import numpy as np

import jaxpost as jp
from jaxpost import zellner

earlier, later = jp.datasets.market_share()

print("1. Regression from moments alone, beside Bayes' rule with normal errors")
fit = zellner.bmom("share ~ price + discount + promotion", earlier)
print(fit.summary().round(3))
lower, upper = fit.forecast(later).interval(0.9)
covered = np.sum((lower <= later["share"]) & (later["share"] <= upper))
print(f"The 90% forecast intervals cover {covered} of the {len(later)} later months.")
print(f"Predictive odds of BMOM against Bayes: {np.exp(fit.log_predictive_odds(later)):.2f}")

print("\n2. A month's share, from four sample moments and the bounds 0% and 100%")
shares = np.concatenate([earlier["share"], later["share"]])
center = shares.mean()
moments = [np.mean((shares - center) ** k) for k in (1, 2, 3, 4)]
month = zellner.maxent(moments, support=(0, 100), about=center)
print(f"P(share > 3%) = {1 - month.posterior.cdf(3.0):.3f}; it was so in {np.mean(shares > 3):.3f}")
loss = zellner.balance(month, jp.Normal(center, shares.std())).delta
print(f"A normal density in its place has an information gap of {loss:.3f} nats.")

print("\n3. The effect of a discount, with the earlier period's information tempered")
effect = fit.names.index("discount")
fits = fit, zellner.bmom("share ~ price + discount + promotion", later)
old, new = (jp.Normal(f.posterior.mean[effect], f.posterior.sd[effect]) for f in fits)
qualities = np.array([0, 0.5, 1])
tempered = zellner.update(old, new, weights=(qualities, 1))
bayes = zellner.update(old, new).posterior
gaps = zellner.balance(tempered, bayes).delta
for w, mean, sd, gap in zip(
    qualities, tempered.posterior.mean, tempered.posterior.sd, gaps, strict=True
):
    print(f"quality {w:.1f}: {mean:.3f} ± {sd:.3f}; the gap of Bayes' posterior is {abs(gap):.3f}")

print("\n4. Moments that no density has")
try:
    zellner.maxent([0, -0.1, 0, 0.02], support=(0, 100), about=center)
except jp.JaxpostError as error:
    print(error)
