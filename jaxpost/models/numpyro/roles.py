"""Which of a model's observed sites and factors are likelihood, and which belong to the prior.

NumPyro adds them all alike. Here a likelihood counts once for each study and a prior once in all,
so each is told by whether it depends on the study.
"""

import functools
from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np
from jax import Array

from jaxpost.errors import JaxpostError
from jaxpost.models.model import StudyData
from jaxpost.models.numpyro.sites import Dependence, Run, Site, is_factor
from jaxpost.runtime.boundary import namespace

ROLES = ("prior", "likelihood")


def prior_factors(
    run: Run,
    sites: Mapping[str, Site],
    studies: Sequence[Mapping[str, Dependence]],
    theta: Mapping[str, Array],
    given: Mapping[str, str],
) -> list[str]:
    """The observed sites that are prior. `run` and `sites` are of the first of the studies."""
    observed = [name for name, site in sites.items() if site["is_observed"]]

    def same(name: str, other: Mapping[str, Dependence]) -> bool:
        own = studies[0][name].log_density
        return name in other and other[name].log_density.outline == own.outline

    @functools.cache
    def changed(change: Callable[[StudyData], StudyData]) -> Mapping[str, Dependence] | None:
        try:
            return run._replace(study=change(run.study)).dependence(theta)
        except Exception:  # The model is the user's, and may refuse such data in any way.
            return None

    def reads(name: str, change: Callable[[StudyData], StudyData]) -> bool | None:
        other = changed(change)
        return None if other is None else not same(name, other)

    # Studies can agree by chance, as in their sizes, so these are tried on other data too.
    alike = [name for name in observed if all(same(name, other) for other in studies[1:])]
    only_factors = all(is_factor(sites[name]) for name in observed)

    def role(name: str) -> str:
        if name in given or name not in alike:
            return given.get(name, "likelihood")
        rows = reads(name, _twice_the_rows)
        if rows is False and reads(name, _other_numbers) is False:
            return "prior"
        if not is_factor(sites[name]) or (alike == observed and (rows or only_factors)):
            return "likelihood"
        raise JaxpostError(
            f"The factor {name!r} may read the model's arguments, yet is the same in every study. "
            "As a prior it counts once, and as a likelihood once for each study. Say which, with "
            f"NumPyro(model, factors={{{name!r}: 'prior'}}) or 'likelihood'."
        )

    return [name for name in observed if role(name) == "prior"]


def _twice_the_rows(study: StudyData) -> StudyData:
    lengths = {len(x) for x in jax.tree.leaves(study) if np.ndim(x)}

    def double(x: Array) -> Array:
        if np.ndim(x):
            return namespace(x).concatenate([x, x])
        return 2 * x if _is_length(x, lengths) else x

    return jax.tree.map(double, study)


def _other_numbers(study: StudyData) -> StudyData:
    lengths = {len(x) for x in jax.tree.leaves(study) if np.ndim(x)}

    def other(x: Array) -> Array:
        numeric = isinstance(x, int | float) or hasattr(x, "dtype")
        # A switch such as `censored=True` chooses among sites, and is no datum.
        if np.ndim(x) or not numeric or np.result_type(getattr(x, "dtype", x)).kind not in "iuf":
            return x
        return x if _is_length(x, lengths) else x + 1

    return jax.tree.map(other, study)


def _is_length(x: object, lengths: set[int]) -> bool:
    return (
        isinstance(x, int | np.ndarray) and np.asarray(x).dtype.kind in "iu" and int(x) in lengths
    )
