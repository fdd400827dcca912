"""Nodes that the adaptive engine has placed, and how far sums over them can be trusted."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxpost.densities.spectral import Bins
from jaxpost.engines.accuracy import Plan
from jaxpost.engines.nodes import Nodes
from jaxpost.numerics.laplace import Peak
from jaxpost.runtime.arrays import cond, xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.module import static
from jaxpost.status import Status, first, unless

# The rim is 15% of the reach on a log scale, so an integral that diverges slowest puts that there.
_DIVERGENT_SHARE = 0.1
# Past this, no affordable number of random points settles an sd.
_MAX_KURTOSIS = 60.0
_LEVELS = np.array([0.001, 0.025, 0.2, 0.5, 0.8, 0.975, 0.999])
_STANDARD_ERRORS = 2.5
# The parts of a scatter cancel one another's errors, and so overstate those of the whole: always
# for moments, and in a few dimensions for all but the far tails.
_OF_MOMENTS, _OF_LEVELS = 0.7, np.array([1.1, 0.7, 0.7, 0.7, 0.7, 0.7, 1.1])
SLACK = 1.5
"""Nodes grow until their bounds meet the tolerance at some weights, and then serve those between.
The bounds overstate a typical error several times, so only a larger excess is a failure.
"""


class Audit(NamedTuple):
    """What was found when the nodes stopped growing, so that each sum need not find it again."""

    shortfall: Array
    """The worst ratio of an error to its tolerance."""
    moment_error: Array
    heavy: Array
    """Whether some coordinate's tails were too heavy to settle its sd."""

    @classmethod
    def clean(cls) -> "Audit":
        return cls(xp.zeros(()), xp.zeros(()), xp.array(False))

    def needing(self, shortfall: Array) -> "Audit":
        return self._replace(shortfall=xp.maximum(self.shortfall, shortfall))


class AdaptiveNodes(Nodes):
    released: Array
    """The points, in coordinates without bounds."""
    peaks: Peak
    contrasts: Array
    """A row for each run of consecutive nodes. See `Extensible.contrasts`."""
    rim: Array | None
    """Which nodes of a lattice are outermost. Scattered nodes have none."""
    bins: Bins
    audit: Audit | None
    status: Array
    """That of the search for a place to put them."""
    plan: Plan = static()
    smooth: bool = static()
    """Whether the terms are. If so, `terms` has a very low number in place of -inf."""
    pooled: bool = static(default=False)
    corrects_moments: bool = static(default=False)
    """Whether a control variate corrects the moments, as well as the marginals."""
    separate: bool = static(default=False)
    """Whether each chart is a whole rule, so that a member takes the one that suits it best."""

    @property
    def sd_slack(self) -> float:
        return super().sd_slack if self.rim is None else 2.0

    @property
    def reaches_far(self) -> bool:
        return self.rim is not None

    def missed(self, mass: Array, known: tuple[Array, Array] | None) -> tuple[Array, Array]:
        if not self.corrects_moments:
            return super().missed(mass, known)
        if known:
            return known
        control, own = self.bins.control(mass)
        return control.missed(self.bins.points, own)

    def statistic(self, weights: Array) -> Array:
        return weights @ self.terms if self.smooth else super().statistic(weights)

    def log_mass(self, weights: Array) -> Array:
        if self.smooth:
            log_mass = self.statistic(weights) + self.log_weights
        else:
            log_mass = super().log_mass(weights)
        return self._in_best_chart(log_mass) if self.separate else log_mass

    def _in_best_chart(self, log_mass: Array) -> Array:
        charts, runs = self.bins.charts, log_mass.reshape(len(self.contrasts), -1)
        own = charts == np.arange(len(self.bins.axes.center))[:, None]
        sums = own * xp.exp(xp.maximum(hold(runs - runs.max()), -200.0)).sum(1)
        errors = xp.linalg.norm(sums @ self.contrasts, axis=1) / sums.sum(1)
        best = xp.argmin(xp.where(sums.sum(1) > 1e-60, errors, np.inf))
        return xp.where((charts == best)[:, None], runs, -np.inf).ravel()

    def error(self, contributions: Array) -> Array:
        runs = contributions.reshape(*contributions.shape[:-1], len(self.contrasts), -1)
        error = xp.linalg.norm(runs @ xp.ones(runs.shape[-1]) @ self.contrasts, axis=-1)
        if self.rim is None:
            return error
        # On an analytic integrand, halving the trapezoid's step squares the coarse rule's error.
        return (0.05 if self.smooth else 1.0) * error + xp.abs(contributions) @ self.rim

    def diverges(self, contributions: Array) -> Array:
        if self.rim is None:
            return super().diverges(contributions)
        sizes = xp.abs(contributions)
        return sizes @ self.rim > _DIVERGENT_SHARE * sizes.sum(-1)

    def judge(self, level: Array, mass: Array, error: Array) -> Array:
        return first(self.status, super().judge(level, mass, error))

    def check(self, mass: Array, error: Array) -> Array:
        # Only a rule that reaches very far can tell an improper density from a heavy-tailed one.
        improper = self.diverges(mass) & (self.points.shape[-1] <= 2)
        accurate = error <= self.plan.tolerance * (1 if self.audit is None else SLACK)
        return first(unless(~improper, Status.IMPROPER), unless(accurate, Status.INACCURATE))

    def moment_error(self, mass: Array) -> Array:
        if self.audit is None:
            return self.examine(mass).moment_error
        return xp.maximum(self.audit.moment_error, self._total_error(mass))

    def _total_error(self, mass: Array) -> Array:
        """Summaries divide a scatter's total out, and its parts overstate that error most."""
        return self.error(mass) / (4 if self.rim is None else 2)

    def out_of_reach(self, mass: Array) -> Array:
        heavy = self.rim is None and (self.audit is None or self.audit.heavy)
        none = super().out_of_reach(mass)
        return cond(heavy, lambda: self._settle(mass, None)[1], lambda: none)

    def _settle(self, mass: Array, rest: Array | None) -> tuple[Array, Array]:
        """Each coordinate's error, and whether its tails are too heavy for that to count."""
        rest = rest if self.corrects_moments and rest is not None else mass
        errors, fourth_moments = self.moment_errors(mass, rest)
        unsettled = errors > self.plan.tolerance
        if self.rim is not None:
            return errors, unsettled & False
        return errors, cond(
            unsettled.any(),
            lambda: unsettled & (fourth_moments() > _MAX_KURTOSIS),
            lambda: unsettled,
        )

    def examine(self, mass: Array, rest: Array | None = None) -> Audit:
        """Audit the total mass, the means and the sds."""
        errors, heavy = self._settle(mass, rest)
        own, tolerance = self._total_error(mass), self.plan.tolerance
        error = xp.where(heavy, 0.0, errors).max()
        # A heavy tail that is nearly settled is worth more nodes. No number mends a divergence.
        wanted = xp.maximum(xp.where(errors < 4 * tolerance, errors, 0.0).max(), error)
        wanted = xp.maximum(wanted * (_OF_MOMENTS if self.rim is None else 1.0), own)
        error = xp.maximum(error, own)
        return Audit(xp.where(self.diverges(mass), 0.0, wanted / tolerance), error, heavy.any())

    def examine_all(self, mass: Array) -> Audit:
        """Audit the probabilities too. On a lattice, they are as good as the means."""
        if self.rim is not None:
            return self.examine(mass)
        control, own = self.bins.control(mass)
        rest = mass - own
        audit = self.examine(mass, rest)
        ratios = self.bins.errors(control, rest, _LEVELS) / self.plan.allowed(_LEVELS)[:, None]
        size = ratios.shape[1]
        # Each estimate is too rough for their maximum to mean much, so they are pooled.
        squares = (ratios * _OF_LEVELS[:, None] if size <= 6 else ratios) ** 2
        of_coordinate = _STANDARD_ERRORS * xp.sqrt(squares.mean(0).max())
        # The largest of many errors is several of their sds.
        largest = (size > 6) * np.sqrt(2 * np.log(2 * size)) + (size > 12) * 0.6
        of_level = largest * xp.sqrt(squares.mean(1).max())
        return audit.needing(xp.maximum(of_coordinate, of_level))

    def examine_total(self, mass: Array) -> Audit:
        """Audit the log-normalizer alone."""
        error = self.error(mass) / 2
        shortfall = xp.where(self.diverges(mass), 0.0, error / self.plan.tolerance)
        return Audit(shortfall, error, xp.array(True))


Examiner = Callable[[AdaptiveNodes, Array], Audit]
"""Audits some nodes for the member at some weights."""


def examine_all(nodes: AdaptiveNodes, weights: Array) -> Audit:
    return nodes.examine_all(nodes.normalize(weights)[1])


def examine_total(nodes: AdaptiveNodes, weights: Array) -> Audit:
    """For a caller that needs only the log-normalizer."""
    return nodes.examine_total(nodes.normalize(weights)[1])
