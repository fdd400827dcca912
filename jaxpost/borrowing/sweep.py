"""A fit at every value of its rule's own setting, for tipping points and plots."""

import abc
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from jax.typing import ArrayLike

from jaxpost.borrowing.base_fit import BaseFit
from jaxpost.borrowing.sensitivity_path import (
    ETAS,
    SensitivityPath,
    SensitivityPaths,
    require_one_data_set,
)
from jaxpost.engines.combine import is_closed_form
from jaxpost.rules import Fixed
from jaxpost.rules.dial import Dial, DiscountDial, DistanceDial, ShareDial
from jaxpost.rules.rule import Rule

# How many fits stand for a whole dial, in closed form and by quadrature.
_MANY_FITS, _FEW_FITS = 24, 7
_STRIDE = 10.0


class Sweep(abc.ABC):
    """Positions run from 0 to 1: from center to target, or else from least borrowing to most."""

    path: SensitivityPath | None = None
    """The path that it follows, if it follows one."""

    def __init__(self, paths: SensitivityPaths, dial: Dial[Rule]) -> None:
        self.paths, self.fit, self.dial = paths, paths.fit, dial

    @property
    @abc.abstractmethod
    def positions(self) -> np.ndarray:
        """Close enough that the posterior does little between two."""

    @abc.abstractmethod
    def fits_at(self, positions: np.ndarray) -> list[BaseFit]:
        """Their first batch axes, end to end, are the positions."""

    @abc.abstractmethod
    def values_at(self, positions: np.ndarray, fits: list[BaseFit]) -> np.ndarray:
        """Those of the setting."""

    @functools.cached_property
    def fits(self) -> list[BaseFit]:
        """If no value has a posterior, the fit's own failure stands for them."""
        return self.fits_at(self.positions) if len(self.positions) else [self.fit]

    @property
    def values(self) -> np.ndarray:
        return self.values_at(self.positions, self.fits)

    @property
    def start(self) -> BaseFit:
        """Its first member is at the first position."""
        return self.fits[0]

    @property
    def span(self) -> np.ndarray:
        """The first and the last value."""
        return self.values[[0, -1]]

    def through(self, values: Sequence[float]) -> np.ndarray:
        """Positions fine enough that a line drawn between them is right at these values."""
        return self.positions

    def radii(self, fits: list[BaseFit]) -> np.ndarray:
        """NaN unless there is a path with a center to measure them from."""
        known = self.path is not None and self.path.lack is None
        return read(fits, lambda fit: fit.r if known else fit.status * np.nan)

    def may_cross(self, holds: Callable[[BaseFit], np.ndarray]) -> bool:
        """False if a claim is known to hold everywhere or nowhere, without a look at `fits`."""
        return True


def sweep_of(paths: SensitivityPaths) -> Sweep:
    fit = paths.fit
    require_one_data_set(fit)
    dial = fit.rule.dial(fit.studies, fit.choice)
    if dial is None:
        known = fit.choice.a0 is not None
        stand_in = "those it chose" if known else "it"
        dial = dataclasses.replace(
            Fixed(fit.a0 if known else 0.0).dial(fit.studies, fit.choice),
            note=f"The rule has no setting to turn, so fixed weights stand in for {stand_in}.",
        )
    kinds = {DistanceDial: _ByDistance, DiscountDial: _ByDiscount, ShareDial: _ByShare}
    return kinds.get(type(dial), _ByRefitting)(paths, dial)


def read(fits: list[BaseFit], summary: Callable[[BaseFit], ArrayLike]) -> np.ndarray:
    """A row for each position. Where other settings are swept too, it is of their first values."""

    def rows(fit: BaseFit) -> np.ndarray:
        values, batch = np.asarray(summary(fit)), np.shape(fit.status)
        return values.reshape(*batch[:1] or (1,), -1, *values.shape[len(batch) :])[:, 0]

    return np.concatenate([rows(fit) for fit in fits])


class _AlongPath(Sweep):
    path: SensitivityPath
    positions = 1 - ETAS

    def fits_at(self, positions: np.ndarray) -> list[BaseFit]:
        whole = positions is self.positions  # The path keeps that, for other rules' sweeps too.
        return [self.path.sweep if whole else self.path.at(1 - positions)]


class _ByDistance(_AlongPath):
    dial: DistanceDial[Rule]

    def __init__(self, paths: SensitivityPaths, dial: DistanceDial[Rule]) -> None:
        super().__init__(paths, dial)
        self.path = paths.own

    def values_at(self, positions: np.ndarray, fits: list[BaseFit]) -> np.ndarray:
        return self.dial.of_radius(self.radii(fits))


class _ByDiscount(_AlongPath):
    def __init__(self, paths: SensitivityPaths, dial: DiscountDial[Rule]) -> None:
        super().__init__(paths, dial)
        alike = np.all(dial.weights == 1)
        self.path = (
            paths.to_pooling if alike else SensitivityPath.to_pooling(self.fit, dial.weights)
        )

    def values_at(self, positions: np.ndarray, fits: list[BaseFit]) -> np.ndarray:
        return read(fits, lambda fit: fit._each_a0).max(-1)


class _ByShare(Sweep):
    dial: ShareDial[Rule]

    @functools.cached_property
    def positions(self) -> np.ndarray:
        """A part that the fit all but ruled out may be too rough to stand alone."""
        shares = 1 - ETAS
        return shares[read(self.fits_at(shares), lambda fit: fit.ok)]

    def fits_at(self, positions: np.ndarray) -> list[BaseFit]:
        return [self.fit.replace(choice=self.dial.remix(positions))]

    def values_at(self, positions: np.ndarray, fits: list[BaseFit]) -> np.ndarray:
        return self.dial.of_share(positions)


class _ByRefitting(Sweep):
    @functools.cached_property
    def _fit_at(self) -> Callable[[float], BaseFit]:
        return functools.cache(
            lambda x: self.fit._under(self.dial.rule_at(float(self._values(np.array(x)))))
        )

    def _values(self, positions: np.ndarray) -> np.ndarray:
        return self.dial.scale.value(self.dial.scale.by_borrowing(positions))

    def _positions(self, values: Sequence[float] | np.ndarray) -> np.ndarray:
        return self.dial.scale.by_borrowing(self.dial.scale.share(np.asarray(values, float)))

    @functools.cached_property
    def positions(self) -> np.ndarray:
        """Fits are dear, so each goes into the gap across which the posterior moves most."""
        tried = sorted({0.0, *self._positions(self.dial.chosen[:1]).tolist(), 1.0})
        while len(tried) < (_MANY_FITS if is_closed_form(self.fit.studies.terms) else _FEW_FITS):
            low, high = max(itertools.pairwise(tried), key=lambda gap: self._movement(*gap))
            tried = sorted([*tried, _between(low, high)])
        return np.array([x for x in tried if self._fit_at(x).ok.all()])

    @functools.cached_property
    def _ends(self) -> np.ndarray:
        ends = np.array([0.0, 1.0])
        return ends if all(fit.ok for fit in self.fits_at(ends)) else self.positions[[0, -1]]

    @property
    def span(self) -> np.ndarray:
        return self._values(self._ends)

    @property
    def start(self) -> BaseFit:
        return self._fit_at(float(self._ends[0]))

    def through(self, values: Sequence[float]) -> np.ndarray:
        return np.union1d(self.positions, self._positions(values))

    def _movement(self, *gap: float) -> float:
        """In widths of the posterior. An end that has none is neared until another fit fails."""
        failed, width = {x for x in gap if not self._fit_at(x).ok.all()}, gap[1] - gap[0]
        if failed or width < 1e-12:
            return 0.5 if failed <= {0, 1} and width > 0.01 else 1e-3 * width
        means, sds = read(self.fits_at(np.array(gap)), _mean_and_sd).transpose(2, 0, 1)
        with np.errstate(invalid="ignore"):
            moved = np.hypot(means[1] - means[0], sds[1] - sds[0]) / sds.min(0)
        return float(np.nan_to_num(moved, posinf=0).max())

    def fits_at(self, positions: np.ndarray) -> list[BaseFit]:
        return [self._fit_at(float(x)) for x in positions]

    def values_at(self, positions: np.ndarray, fits: list[BaseFit]) -> np.ndarray:
        return self._values(positions)

    def may_cross(self, holds: Callable[[BaseFit], np.ndarray]) -> bool:
        """An average of probabilities that are all on one side of a threshold is there too."""
        if not (self.dial.averages_weights and len(self.fit.studies.historical) == 1):
            return True
        path = self.paths.to_pooling
        return bool(path.lack or not path.sweep.ok.all() or np.diff(holds(path.sweep)).any())


def _mean_and_sd(fit: BaseFit) -> np.ndarray:
    f = fit.posterior
    return np.stack([f.layout.ravel(f.mean), f.layout.ravel(f.sd)], -1)


def _between(low: float, high: float) -> float:
    """Halfway in the log odds, or a stride toward an end."""
    if (low, high) == (0, 1):
        odds = 1.0
    elif low == 0:
        odds = high / (1 - high) / _STRIDE
    elif high == 1:
        odds = low / (1 - low) * _STRIDE
    else:
        odds = (low / (1 - low) * high / (1 - high)) ** 0.5
    return odds / (1 + odds)
