"""A trial that is generated and decided by the user's own functions."""

import dataclasses
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.design.arguments import single, whole
from jaxpost.design.simulation.jobs import Job, Record, TrueValue, as_truth, realize, scenarios
from jaxpost.errors import JaxpostError
from jaxpost.runtime.jaxprs import fingerprint
from jaxpost.runtime.module import static
from jaxpost.status import Status, first, unless


@dataclasses.dataclass(frozen=True)
class Custom:
    """Both functions see one trial, and must be traceable by JAX. They run in float64.

    Args:
        generate: `generate(key, **truth)` gives a trial's data.
        decide: `decide(data)` gives the claim, or a mapping of scalars with any of the keys
            `"claim"`, `"error"`, `"covered"` and `"borrowed"`, and others of your own. The trial
            has failed if its `"status"` is not 0, its `"failed"` is true, or any value is NaN.
        width: how many trials to `vmap` at once. Lower it if one trial needs much memory.

    Example:
        >>> trial = jp.design.Custom(lambda key, p: jax.random.uniform(key) < p, lambda hit: hit)
        >>> print(jp.design.simulate(trial, 100, p=[0.0, 1.0]).power.value)
        [0. 1.]
    """

    generate: Callable[..., object]
    decide: Callable[..., ArrayLike | Mapping[str, ArrayLike]]
    width: int = 256

    def _jobs(self, truth: Mapping[str, object]) -> np.ndarray:
        if not (callable(self.generate) and callable(self.decide)):
            raise JaxpostError("generate and decide must be functions.")
        single(whole(self.width, "width", 1, 2**16), "width")
        jobs = scenarios(as_truth(truth, ""), {}, lambda _, __, own: _Own(own, _Code("", self)))
        code = _Code(_digest(jobs.flat[0]), self)
        return np.vectorize(lambda job: job.replace(code=code), [object])(jobs)


@dataclasses.dataclass(frozen=True)
class _Code:
    """Equal to any other that computes the same, in this process or in a worker."""

    digest: str
    source: Custom = dataclasses.field(compare=False, repr=False)


class _Own(Job):
    truth: TrueValue
    code: _Code = static()

    @property
    def width(self) -> int:
        return int(self.code.source.width)

    def trial(self, key: Array) -> Record:
        truth_key, key = jax.random.split(key)
        source = self.code.source
        result = source.decide(source.generate(key, **realize(self.truth, truth_key)))
        given = result if isinstance(result, Mapping) else {"claim": result}
        values = {name: jnp.asarray(value) for name, value in given.items()}
        if not values or any(jnp.ndim(value) for value in values.values()):
            raise JaxpostError("decide must give one trial's claim, or a mapping of scalars.")
        if jnp.result_type(values.get("claim", True)) != jnp.bool:
            raise JaxpostError("A claim must be true or false, as `probability > 0.975` is.")
        status, failed = (
            values.pop("status", Status.OK),
            jnp.asarray(values.pop("failed", False), bool),
        )
        for value in values.values():
            failed |= jnp.isnan(value)
        return values | {"status": first(status, unless(~failed, Status.INVALID_DENSITY))}


def _digest(job: _Own) -> str:
    """Of the traced program and what it captures, so that a changed closure is a new study."""

    def trial(truth: TrueValue, key: Array) -> Record:
        return job.replace(truth=truth).trial(key)

    return f"{fingerprint(trial, job.truth, jax.random.key(0))} {job.width}"
