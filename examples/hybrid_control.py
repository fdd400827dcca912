"""Size a non-inferiority trial whose control arm borrows from two earlier ones.

`jaxpost design examples/hybrid_control.toml` runs the same study.
"""

import numpy as np

import jaxpost as jp
from jaxpost import design

history = [{"events": 62, "n": 100}, {"events": 88, "n": 150}]
priors = {"control": jp.Beta(150, 100), "treatment": jp.Beta(140, 60)}
drift, cap = (-0.15, 0.15), 0.05
trial = design.TwoArm(
    jp.models.Binomial(), history, jp.rules.Radius(0.1), n_control=70, n_treatment=140, margin=-0.1
)

size = design.sample_size(trial, 0.8, cap=cap, drift=drift, **priors)
trial = size.trial
print(f"Assurance reaches 80% with {size.first} treated, and stays there from {size.stable}.")
# Over so wide a range of drift, the higher threshold costs more subjects than history supplies.
print(f"That is {size.total} in all. Under this cap, no borrowing needs {size.total + size.saved}.")
worst = trial.worst_type_one_error(drift=drift)
print(f"The threshold is {trial.threshold:.6f}, and the worst type I error {worst.error:.4f}.\n")

print(trial.against_drift(np.arange(-25, 26, 5) / 100, effect=0.1).round(4).to_string(index=False))
rules = {"radius": trial.rule, "half weight": jp.rules.Fixed(0.5)}
table = design.compare(trial, rules, control=0.6, treatment=0.7, drift=drift)
print("\n", table[["worst_type_one_error", "power", "matched_power", "borrowed"]].round(4))
