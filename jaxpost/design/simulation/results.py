"""Simulated trials, and what they estimate."""

import dataclasses
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from jaxpost.errors import JaxpostError

if TYPE_CHECKING:
    import pandas as pd


Records: TypeAlias = dict[str, np.ndarray]
"""Each result by name, with the trials along a last axis."""


class Estimate(NamedTuple):
    """A summary of simulated trials.

    Attributes:
        value: one for each scenario.
        se: its Monte Carlo standard error.
    """

    value: np.ndarray
    se: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Simulation:
    """Simulated trials. Every summary has the shape of the scenarios.

    Attributes:
        values: each trial's results, with the trials along the last axis. A trial has failed if
            its `"status"` is not 0. Then it makes no claim, and its other values are NaN.
            From an unfinished store these are masked arrays, and no summary counts a masked trial.
        seed: that of the random numbers.

    Example:
        >>> found = jp.design.Simulation({"status": np.zeros(4), "size": np.arange(4.0)}, seed=0)
        >>> print(found.mean("size").value, found.quantile("size", 0.5).value)
        1.5 1.5
        >>> found.summary().columns.tolist()
        ['trials', 'failed', 'size', 'size_se']
    """

    values: Records
    seed: int

    @property
    def trials(self) -> int:
        """How many trials were asked for, in each scenario."""
        return self.values["status"].shape[-1]

    @property
    def finished(self) -> np.ndarray:
        """How many of them there are. That is all, unless they are from an unfinished store."""
        return np.count_nonzero(~np.ma.getmaskarray(self.values["status"]), -1)

    @property
    def failed(self) -> np.ndarray:
        """How many trials failed."""
        return np.count_nonzero(np.ma.filled(self.values["status"], 0), -1)

    @property
    def power(self) -> Estimate:
        """The share of all finished trials, failed ones included, that made the claim."""
        return self.mean("claim")

    @property
    def power_if_failures_claimed(self) -> Estimate:
        """The power if every failed trial had made the claim."""
        return _mean(self["claim"] | (self.values["status"] != 0))

    @property
    def bias(self) -> Estimate:
        """The mean error of the estimate."""
        return self.mean("error")

    @property
    def mse(self) -> Estimate:
        """Its mean squared error."""
        return _mean(self["error"] ** 2)

    @property
    def coverage(self) -> Estimate:
        """The share of intervals that hold the true value."""
        return self.mean("covered")

    @property
    def borrowed(self) -> Estimate:
        """The mean number of subjects borrowed."""
        return self.mean("borrowed")

    @property
    def eta(self) -> Estimate:
        """The mean of η."""
        return self.mean("eta")

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.values:
            raise JaxpostError(f"These trials have no {name!r}, only {', '.join(self.values)}.")
        return self.values[name]

    def mean(self, name: str) -> Estimate:
        """The mean of a result, over the trials that have it.

        Args:
            name: one of the keys of `values`.

        Returns:
            The mean in each scenario, with its standard error.
        """
        return _mean(self[name])

    def quantile(self, name: str, q: float) -> Estimate:
        """A quantile of a result, over the trials that have it.

        Args:
            name: one of the keys of `values`.
            q: the share of trials below the quantile.

        Returns:
            The quantile in each scenario. Its error is half the distance between the quantiles one
            binomial sd to either side.
        """
        if not (np.ndim(q) == 0 and 0 < q < 1):
            raise JaxpostError(f"q must be one number above 0 and below 1, not {q!r:.60}.")

        def three(values: np.ndarray) -> np.ndarray:
            known = values[~np.isnan(values)]
            step = np.sqrt(q * (1 - q) / max(len(known), 1))
            levels = np.clip([q - step, q, q + step], 0, 1)
            return np.quantile(known, levels) if len(known) else np.full(3, np.nan)

        values = np.ma.filled(1.0 * self[name], np.nan)
        low, middle, high = np.moveaxis(np.apply_along_axis(three, -1, values), -1, 0)
        return Estimate(middle, (high - low) / 2)

    def summary(self) -> "pd.DataFrame":
        """All the estimates at once.

        Returns:
            A row for each scenario, in C order, with each estimate beside its standard error.
        """
        import pandas as pd

        derived = {
            "claim": ("power", "power_if_failures_claimed"),
            "error": ("bias", "mse"),
            "covered": ("coverage",),
        }
        estimates = {
            label: getattr(self, label)
            for name, labels in derived.items()
            for label in labels * (name in self.values)
        }
        others = sorted(self.values.keys() - {"status", "probability", *derived})
        columns = {"trials": np.ravel(self.finished), "failed": np.ravel(self.failed)}
        for label, (value, se) in (estimates | {name: self.mean(name) for name in others}).items():
            columns |= {label: np.ravel(value), f"{label}_se": np.ravel(se)}
        return pd.DataFrame(columns)

    def __repr__(self) -> str:
        power = ", power={} ± {}".format(*np.round(self.power, 4)) if "claim" in self.values else ""
        finished = f", finished={self.finished}" if np.any(self.finished < self.trials) else ""
        return f"Simulation(trials={self.trials}{finished}, failed={self.failed}{power})"


def _mean(values: np.ndarray) -> Estimate:
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(1.0 * values, np.nan)
    known = ~np.isnan(values)
    count = known.sum(-1)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = values.sum(-1, where=known) / count
        squares = ((values - mean[..., None]) ** 2).sum(-1, where=known)
        return Estimate(mean, np.sqrt(squares / np.maximum(count - 1, 0) / count))
