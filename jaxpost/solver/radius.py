"""Find the points of one path where its divergence first equals given radii."""

from jax import Array

from jaxpost.engines.family import Ends, FamilyPath
from jaxpost.engines.tabulation import is_worth_a_table
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.autodiff import hold
from jaxpost.runtime.batching import blocked_map
from jaxpost.solver.lookup import Crests, look_up
from jaxpost.solver.search import ROUNDING, Point, search
from jaxpost.status import Status, first, unless

# The temporaries of one closed-form search. In blocks they are reused, and not paged in afresh.
CLOSED_FORM_COST = 30


def locate(path: FamilyPath, radii: Array) -> Point:
    """The points at a vector of radii. Those that fail hold harmless values."""
    ends = path.ends
    excess = radii - ends.r_min
    status = first(
        unless(radii >= 0, Status.INVALID_RADIUS),
        ends.status,
        unless(excess >= -1e-12 * ends.r_min, Status.INFEASIBLE),
    )
    climb = None if path.monotone else Crests.of(path)
    at_target = excess >= (climb.highest if climb else ends.span) * (1 - ROUNDING)
    inside = (status == 0) & (excess > 0) & ~at_target
    goal = xp.sqrt(xp.where(inside, excess, 1.0))
    if climb:
        found = climb.first_crossings(goal, inside)
    elif is_worth_a_table(path, len(radii)):
        found = look_up(path, goal, inside)
    else:
        found = blocked_map(
            lambda pair: search(path, *pair),
            (goal, inside),
            path.cost or CLOSED_FORM_COST,
            wide=path.wide,
        )
    # A failed member stays tied to the densities, so that its NaN reaches their gradients.
    free = inside | (status != 0)
    return Point(
        xp.where(free, found.t, at_target),
        xp.where(free, found.eta, ~at_target),
        xp.where(
            inside,
            xp.minimum(found.error, 1.0),
            xp.where(at_target, _doubt(*hold((ends, excess))), 0.0),
        ),
        first(status, xp.where(inside, found.status, xp.where(at_target, ends.far_status, 0))),
    )


def _doubt(ends: Ends, excess: Array) -> Array:
    """How far η may be above 0 at a radius past the end of the path, which is itself estimated."""
    doubt = ends.doubt - (excess - ends.span * (1 + 4 * ROUNDING)) / xp.abs(ends.far_slope)
    return xp.where(doubt > 0, xp.minimum(doubt, 1.0), 0.0)
