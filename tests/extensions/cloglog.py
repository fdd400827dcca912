"""A user's complementary log-log link, written as a change to the logistic family."""

import jax.numpy as jnp

import jaxpost as jp


class Gompit(jp.families.Logit):
    ratio = "hazard ratio"
    is_concave = is_linear = True

    def log_likelihood(self, rows, eta, shape):
        hazard = jnp.exp(eta)
        return rows.y * jnp.log(-jnp.expm1(-hazard)) - (rows.trials - rows.y) * hazard
