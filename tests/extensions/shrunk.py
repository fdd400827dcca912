"""A rule with a setting for each study, written as a user would."""

import jax.numpy as jnp
from jax import Array

from jaxpost.rules import Fixed, Rule, setting


class Shrunk(Rule):
    """Each historical study counts for at most so many subjects."""

    most: Array = setting(
        "the subjects that a study may lend", low=0, per_study=True, borrows="more"
    )

    def choose(self, studies, accuracy):
        a0 = jnp.minimum(self.most / jnp.stack(studies.sizes), 1.0)
        return Fixed(a0).choose(studies, accuracy)
