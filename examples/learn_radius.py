"""Learn one radius for thousands of segments, from held-out loss, with optax."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxpost as jp

jax.config.update("jax_enable_x64", True)

# Each segment has 200 old observations and 10 new ones. In a fifth of them the mean has moved.
SEGMENTS = 5000
rng = np.random.default_rng(0)
truth = rng.normal(size=SEGMENTS)
drift = rng.normal(size=SEGMENTS) * (rng.random(SEGMENTS) < 0.2)
old_mean = rng.normal(truth + drift, 200**-0.5)
new_mean, held_out = rng.normal(truth, 10**-0.5, (2, SEGMENTS))


def segment_loss(r, old, new, held_out):
    """The negative log predictive density of the mean of 10 held-out observations."""
    model, rule = jp.models.Normal(sigma=1), jp.rules.Radius(r)
    fit = jp.borrow(model, {"n": 200, "mean": old}, {"n": 10, "mean": new}, rule)
    return -fit.log_predictive({"n": 10, "mean": held_out})


@jax.jit
def loss(log_r):
    each = jax.vmap(segment_loss, (None, 0, 0, 0))
    return each(jnp.exp(log_r), old_mean, new_mean, held_out).mean()


optimizer = optax.adam(0.2)


@jax.jit
def step(log_r, state):
    updates, state = optimizer.update(jax.grad(loss)(log_r), state)
    return optax.apply_updates(log_r, updates), state


log_r = jnp.log(jnp.float64(0.01))
state = optimizer.init(log_r)
for _ in range(150):
    log_r, state = step(log_r, state)

print(f"learned radius: {jnp.exp(log_r):.3f}")
for label, value in (("no borrowing", -np.inf), ("learned", log_r), ("pooled", np.inf)):
    print(f"held-out loss, {label}: {loss(jnp.float64(value)):.4f}")
