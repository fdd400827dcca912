"""Figure 2 of Bhattacharya (2009): η against the two sample sizes. It writes sample_sizes.png."""

import numpy as np
from matplotlib.figure import Figure

import jaxpost as jp
from jaxpost import design

model = jp.models.Normal(sigma=1.0)
historical, current = {"n": 20, "mean": 20.0}, {"n": 10, "mean": 10.0}
n = np.arange(10, 156, 5)
curves = {
    "n₀ = n₁": (n, n),
    "n₁ = 10": (n, 10),
    "n₁ = 100": (n, 100),
    "n₀ = 10": (10, n),
    "n₀ = 100": (100, n),
}

figure = Figure(layout="constrained")
ax = figure.subplots()
for name, sizes in curves.items():
    eta = design.eta_by_size(model, historical, current, *np.broadcast_arrays(*sizes))
    ax.plot(n, eta, label=name)
    print(f"{name:9} η goes from {eta[0]:.4f} to {eta[-1]:.4f}")
ax.set(xlabel="the sample size that varies", ylabel="η")
ax.legend()
figure.savefig("sample_sizes.png", dpi=150)

# The paper holds the means fixed. With means that are close, sampling error moves η too.
study = design.TwoStudies(model, n_historical=100, n_current=[10, 40, 155])
result = design.simulate(study, 5000, historical=10.3, current=10.0)
print("\nTrue means 10.3 and 10, with n₀ = 100 and n₁ = 10, 40 and 155:")
print(result.summary().round(4).to_string(index=False))
print("5% and 95% points of η:", *(result.quantile("eta", q).value.round(3) for q in (0.05, 0.95)))
