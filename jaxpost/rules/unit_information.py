"""The default vague prior of a robust mixture: as much information as one subject holds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array

from jaxpost.densities.beta import BetaKernel
from jaxpost.densities.gamma import GammaKernel
from jaxpost.densities.multivariate_normal import GaussianKernel
from jaxpost.densities.normal import NormalKernel
from jaxpost.densities.student import NormalGammaKernel
from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.adaptive.engine import Adaptive
from jaxpost.engines.adaptive.landscape import Coordinates
from jaxpost.engines.combine import is_adaptive
from jaxpost.errors import JaxpostError
from jaxpost.numerics.bounds import Box
from jaxpost.numerics.laplace import polish
from jaxpost.numerics.layout import Layout
from jaxpost.runtime.arrays import inverse, xp
from jaxpost.runtime.module import static


def unit_information(
    accuracy: Accuracy, sizes: Array, current: Any, prior: Term, pin: Any, *history: Any
) -> tuple[Term, Array | float]:
    """A term for one member, and the weight that the initial prior keeps beside it."""
    share, zero = 1 / xp.where(sizes.sum(-1) > 0, sizes.sum(-1), 1.0), xp.zeros(())
    match history[0]:
        case BetaKernel(shapes=shapes, event=event):
            return BetaKernel(zero, (zero + 1,) * len(shapes), event), 0.0
        case GammaKernel():
            # One event, at the historical rate. Half an event keeps that rate above 0.
            pooled = GammaKernel.product(history, [zero + 1] * len(history))
            rate = xp.where(pooled.rate > 0, pooled.rate / (pooled.shape - 0.5), 1.0)
            return GammaKernel(zero, zero + 1, rate), 0.0
        case NormalKernel():
            return _one_subject(sizes, current, history), 1.0
        case GaussianKernel():
            return _average(history, share), 1.0
        case NormalGammaKernel(event=event):
            # Each coefficient that needs integrating out takes up one power of σ.
            taken = (
                prior.power - 1 + pin.power if isinstance(prior, NormalGammaKernel) else event.size
            )
            power = 1 + xp.maximum(event.size - taken, 0.0)
            return NormalGammaKernel(
                zero, _average([k.gaussian for k in history], share), power, event
            ), 1.0
    if not is_adaptive([prior, pin, *history]):
        raise JaxpostError("This model has no unit-information prior here. Give `vague=`.")
    return _at_mode(Adaptive.of([prior, pin, *history], accuracy), share), 1.0


def _one_subject(sizes: Array, current: NormalKernel, history: Sequence[NormalKernel]) -> Term:
    """A normal at the historical mean. A study that gives no size says nothing of a subject."""
    pooled = NormalKernel.product(history, [xp.ones(())] * len(history))
    precisions = xp.stack(xp.broadcast_arrays(*(study.precision for study in history)), -1)
    subjects, information = (xp.where(sizes != 1, x, 0.0).sum(-1) for x in (sizes, precisions))
    # Failing any size, it must still be vague beside both history and the current study.
    least = xp.minimum(pooled.precision, xp.where(current.precision > 0, current.precision, np.inf))
    precision = xp.where(subjects > 0, information / (subjects + (subjects == 0)), least / 100)
    return NormalKernel(xp.zeros(()), pooled.mean, precision)


def _average(kernels: Sequence[GaussianKernel], share: Array) -> GaussianKernel:
    rows = xp.concatenate([kernel.rows for kernel in kernels]) * xp.sqrt(share)
    targets = xp.concatenate([kernel.targets for kernel in kernels]) * xp.sqrt(share)
    return GaussianKernel(share * sum(kernel.log_scale for kernel in kernels), rows, targets)


def _at_mode(family: Adaptive, share: Array) -> Term:
    """A normal factor in released coordinates, with one subject's share of history's curvature."""
    ones = xp.ones(len(family.terms))
    landscape, peak = family.landscape(ones), family.laplace(ones)
    center = polish(landscape.surface(ones), peak)[0]
    history = landscape.surface(1.0 * (xp.arange(len(ones)) >= 2), jacobian=False)
    precision = share * history.expand(center[None], peak.scale[None])[1][0]
    return _Curvature(center, inverse(peak.scale), precision, landscape.coordinates, family.layout)


class _Curvature(Term):
    center: Array
    whitener: Array
    precision: Array
    coordinates: Coordinates
    event: Layout = static()

    def log_value(self, x: Array) -> Array:
        u = self.whitener @ (self.coordinates.release(x) - self.center)
        return -u @ self.precision @ u / 2

    @property
    def layout(self) -> Layout:
        return self.event

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.center.shape[:-1]

    @property
    def box(self) -> Box | None:
        return self.coordinates.box

    @property
    def smooth(self) -> bool:
        return True
