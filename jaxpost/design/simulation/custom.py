"""A trial that is generated and decided by the user's own functions."""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxpost.design.arguments import single, whole
from jaxpost.design.simulation.jobs import Job, Values, as_truth, realize, scenarios
from jaxpost.errors import JaxpostError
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
    """

    generate: Callable[..., Any]
    decide: Callable[[Any], Any]
    width: int = 256

    def jobs(self, truth: Mapping[str, Any]) -> np.ndarray:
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
    truth: Any
    code: _Code = static()

    @property
    def width(self) -> int:
        return int(self.code.source.width)

    def trial(self, key: Array) -> Values:
        truth_key, key = jax.random.split(key)
        source = self.code.source
        result = source.decide(source.generate(key, **realize(self.truth, truth_key)))
        values = dict(result) if isinstance(result, Mapping) else {"claim": result}
        if not values or any(jnp.ndim(value) for value in values.values()):
            raise JaxpostError("decide must give one trial's claim, or a mapping of scalars.")
        if jnp.result_type(values.get("claim", True)) != jnp.bool:
            raise JaxpostError("A claim must be true or false, as `probability > 0.975` is.")
        status, failed = values.pop("status", 0), jnp.asarray(values.pop("failed", False), bool)
        for value in values.values():
            failed |= jnp.isnan(value)
        return values | {"status": first(status, unless(~failed, Status.INVALID_DENSITY))}


def _digest(job: _Own) -> str:
    """Of the traced program and what it captures, so that a changed closure is a new study."""
    with jax.enable_x64(True):
        traced = jax.jit(lambda truth, key: job.replace(truth=truth).trial(key)).trace(
            job.truth, jax.random.key(0)
        )
        digest = hashlib.sha256(traced.lower().as_text().encode())
    for constant in traced.jaxpr.consts:
        if not jnp.issubdtype(constant.dtype, jax.dtypes.prng_key):
            digest.update(np.asarray(constant).tobytes())
    return f"{digest.hexdigest()} {job.width}"
