"""A rule without weights, written as a user would."""

from jax import Array

from jaxpost.rules import Choice, Rule, setting


class Inflated(Rule):
    """It adds τ² to the variance of each historical estimate."""

    tau: Array = setting("the sd of history's bias", low=0, borrows="less")

    runs_on_host = True

    def choose(self, studies, accuracy):
        wider = [
            study.replace(precision=study.precision / (1 + study.precision * self.tau**2))
            for study in studies.historical
        ]
        return Choice.of_terms([studies.prior, studies.current, *wider], accuracy)
