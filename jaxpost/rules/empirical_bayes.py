"""The weights under which the current data are most probable."""

from jax import Array

from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.closed_form import ClosedForm
from jaxpost.engines.family import PowerFamily
from jaxpost.errors import JaxpostError
from jaxpost.rules.best_weights import best_weight, best_weights
from jaxpost.rules.choice import Choice, PowerPrior
from jaxpost.rules.evidence import Evidence
from jaxpost.rules.rule import Rule
from jaxpost.rules.studies import Studies
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import map_batch
from jaxpost.runtime.elementwise import ELEMENT_COST
from jaxpost.status import void


class EmpiricalBayes(Rule):
    """Choose each study's a0 to maximize the marginal likelihood of the current data.

    Example:
        >>> old, new = {"events": 36, "n": 70}, {"events": 6, "n": 20}
        >>> print(jp.borrow(jp.models.Binomial(), old, new, jp.rules.EmpiricalBayes()).a0.round(1))
        0.1
    """

    label = "empirical Bayes"
    runs_on_host = batched = continuous = True
    max_studies = 100

    def describe(self) -> str:
        return "Empirical Bayes takes the a0 under which the current data are most probable."

    def check_studies(self, studies: Studies) -> None:
        if studies.unrelated:
            raise JaxpostError(
                "EmpiricalBayes cannot choose a weight: the current study and history inform "
                "different coefficients, as when there are no current controls, so every weight "
                "fits equally well. Use Fixed(a0) (--a0), with a weight agreed beforehand."
            )

    def choose(self, studies: Studies, accuracy: Accuracy) -> Choice:
        evidence, count = Evidence.of(studies, accuracy), len(studies.historical)
        lone = count == 1 and isinstance(evidence.posterior, ClosedForm)

        def choose_one(
            evidence: Evidence, extents: Array
        ) -> tuple[PowerFamily, Array, Array, Array]:
            if lone:
                a0, status, error = best_weight(evidence, studies)
            else:
                evidence, a0, status, error = best_weights(evidence, studies)
            a0 = xp.where(extents > 0, a0, 0.0)
            a0 = xp.where((a0 < 1e-15) | (a0 > 1 - 1e-15), xp.round(a0), a0)
            return evidence.posterior, void(studies.weights(a0), status), status, error

        family, weights, status, error = map_batch(
            choose_one,
            [evidence, studies.extent],
            [evidence.batch_shape, studies.extent.shape[:-1]],
            evidence.cost or ELEMENT_COST * count**2,
        )
        return PowerPrior(family.posterior(weights), status, error, studies.terms, weights)
