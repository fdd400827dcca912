"""How η depends on the sizes of the two studies: Section 4 of Bhattacharya (2009)."""

import numpy as np
from jax.typing import ArrayLike

from jaxpost import models
from jaxpost.borrowing.reading import read
from jaxpost.design.arguments import check_rule, finite
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.combine import suits_host
from jaxpost.engines.family import WeightLine
from jaxpost.errors import JaxpostError
from jaxpost.rules import Radius, fraction_by_size
from jaxpost.rules.rule import Rule, require_rule
from jaxpost.rules.studies import Studies
from jaxpost.rules.walk import WHOLE_WAY, Walk, paths
from jaxpost.runtime.boundary import common_shape, host_entry
from jaxpost.solver.solution import Solution
from jaxpost.status import raise_on_failure


def eta_by_size(
    model: models.Model,
    historical: object,
    current: object,
    n_historical: ArrayLike,
    n_current: ArrayLike,
    rule: Rule | None = None,
) -> np.ndarray:
    """η if the studies had these sizes and the same summaries: means, rates or rows' shares.

    Each likelihood is raised to the ratio of the new size to its own, which suits any model.

    Args:
        model: from `jaxpost.models`.
        historical: its data, as for `borrow`.
        current: the current study's.
        n_historical: the sizes to give history.
        n_current: the sizes to give the current study, which broadcast against those.
        rule: a `Radius`. The default is the paper's, with the current posterior as center, the
            historical one as target, and `r / r* = n_current / (n_historical + n_current)`.

    Returns:
        η for each pair of sizes.

    Example:
        >>> old, new = {"events": 36, "n": 70}, {"events": 6, "n": 20}
        >>> print(jp.design.eta_by_size(jp.models.Binomial(), old, new, 70, [20, 200]).round(2))
        [0.79 0.06]
    """
    sizes = finite(n_current, "n_current", 1e-9), finite(n_historical, "n_historical", 1e-9)
    common_shape(n_current=sizes[0].shape, n_historical=sizes[1].shape)
    rule = papers_rule(n_historical, n_current) if rule is None else rule
    if (walk := require_rule(rule).walk) is None:
        raise JaxpostError(f"Only a Radius rule has an η, not {rule!r:.60}.")
    studies = read(model, historical, current)[0]
    own = read(model, current, current)[0].sizes[0], sum(studies.sizes)
    if not all(np.all(size > 0) for size in own):
        raise JaxpostError("Both studies need subjects, whose summaries are then scaled.")
    shapes = check_rule(rule, model, studies)[1]
    common_shape(n_current=sizes[0].shape, n_historical=sizes[1].shape, **shapes)
    ratios = [1.0, sizes[0] / own[0]] + [sizes[1] / own[1]] * len(studies.historical)
    found = _solve(walk, studies, np.stack(np.broadcast_arrays(*ratios), -1))
    raise_on_failure(found.status)
    return np.asarray(found.eta)


def _suits_host(walk: Walk, studies: Studies, ratios: np.ndarray) -> bool:
    shapes = [end.shape[:-1] for end in (ratios, *walk.line(studies))]
    shapes += [walk.length.shape, *(term.batch_shape for term in studies.terms)]
    return suits_host(studies.terms, np.broadcast_shapes(*shapes))


@host_entry(_suits_host)
def _solve(walk: Walk, studies: Studies, ratios: np.ndarray) -> Solution:
    line = WeightLine(*(end * ratios for end in walk.line(studies)))
    return walk.along(paths(studies.terms, Accuracy(), line, WHOLE_WAY))


def papers_rule(n_historical: ArrayLike, n_current: ArrayLike) -> Radius:
    return Radius(fraction=fraction_by_size(n_historical, n_current), target="historical")
