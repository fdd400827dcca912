"""Write the reference posteriors of `regressions`, by a method that shares no code with jaxpost.

It is importance sampling on scrambled Sobol points. Standard errors come from the spread of
independent scramblings: that of a mean is in sds, that of an sd is relative, and that of a
quantile is the standard error of the probability below it.
"""

import argparse
import json
import re
import zlib
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from scipy import optimize, special
from scipy.stats import qmc

from benchmarks.accuracy.regressions import CASES, LEVELS, REFERENCES, Case, Table

WIDTH = 2.5
INTERVALS = 5
SHAPES = {"negative_binomial": "dispersion", "gamma": "shape", "weibull": "shape"}
SHAPES |= {"gaussian": "sigma"}
SCRAMBLINGS, BLOCK, BINS = 32, 512, 8192
_SCORES = np.linspace(-5, 5, 201)


class Posterior:
    """Points are the coefficients, then the log of any shape.

    A Weibull's intercept is that for times in units of their geometric mean, which straightens
    its ridge. `parameters` undoes both changes.
    """

    def __init__(self, case: Case) -> None:
        self.case, self.family = case, case.family
        studies = case.current, case.historical
        data = {key: np.concatenate([study[key] for study in studies]) for key in case.current}
        is_current = np.arange(len(data["treat"])) < len(case.current["treat"])
        columns = _columns(data, case.predictors)
        x = np.column_stack(list(columns.values()))
        y = data["event" if "time" in data else "y"]
        exposure = data.get("time", data.get("exposure", np.ones(len(y))))
        self.names, self.baselines = list(columns), 1
        if self.family == "piecewise_exponential":
            times = exposure[is_current & (y == 1)]
            cuts = np.quantile(times, np.arange(1, INTERVALS) / INTERVALS, method="lower")
            starts, ends = np.append(0, cuts), np.append(cuts, np.inf)
            subject, interval = np.nonzero(exposure[:, None] > starts)
            x = np.column_stack([np.eye(INTERVALS)[interval], x[subject, 1:]])
            y = y[subject] * (exposure[subject] <= ends[interval])
            exposure = np.minimum(exposure[subject], ends[interval]) - starts[interval]
            is_current, self.baselines = is_current[subject], INTERVALS
            self.names[:1] = [
                f"log hazard({a:g}, {b:g}]" for a, b in zip(starts, ends, strict=True)
            ]
        self.width = x.shape[1]
        self.names += [SHAPES[self.family]] if self.family in SHAPES else []
        self.slope_means = x[is_current, self.baselines :].mean(0)
        self.slope_sds = x[is_current, self.baselines :].std(0)
        if self.family in ("binomial", "probit", "gaussian"):
            self.level = 0.0
        elif self.family == "gamma":
            self.level = np.log(y[is_current]).mean()
        else:
            self.level = np.log((y[is_current].sum() + 0.5) / exposure[is_current].sum())
        self.log_unit = np.log(exposure).mean() if self.family == "weibull" else 0.0
        rows, index = np.unique(np.column_stack([x, y, exposure]), axis=0, return_inverse=True)
        self.x, self.y, self.log_exposure = rows[:, :-2], rows[:, -2], np.log(rows[:, -1])
        self.weight = np.bincount(index.ravel(), np.where(is_current, 1.0, case.a0))

    def parameters(self, points: np.ndarray) -> np.ndarray:
        values = points.copy()
        if self.family in SHAPES:
            values[:, -1] = np.exp(points[:, -1])
            values[:, 0] -= values[:, -1] * self.log_unit
        return values

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """Up to a constant. Overflow happens only where the density is 0."""
        with np.errstate(all="ignore"):
            values = self._log_prior(points) + self._log_likelihoods(points) @ self.weight
        return np.where(np.isfinite(values), values, -np.inf)

    def _log_prior(self, points: np.ndarray) -> np.ndarray:
        scores = np.zeros((len(points), 0))
        if self.case.prior == "weak":
            baselines, slopes = np.split(points[:, : self.width], [self.baselines], 1)
            levels = baselines + (slopes @ self.slope_means)[:, None] - self.level
            scores = np.hstack([levels, slopes * self.slope_sds]) / WIDTH
        elif self.case.prior != "flat":
            scores = points[:, : self.width] / self.case.prior
        # The prior of log σ is flat, and that of any other log shape is normal.
        has_shape = self.family in SHAPES and self.family != "gaussian"
        return -((scores**2).sum(1) + has_shape * (points[:, -1] / WIDTH) ** 2) / 2

    def _log_likelihoods(self, points: np.ndarray) -> np.ndarray:
        y, eta, log_shape = self.y, points[:, : self.width] @ self.x.T, points[:, -1:]
        shape = np.exp(log_shape)
        match self.family:
            case "binomial":
                return -np.log1p(np.exp((1 - 2 * y) * eta))
            case "probit":
                return special.log_ndtr((2 * y - 1) * eta)
            case "poisson" | "exponential" | "piecewise_exponential":
                return y * eta - np.exp(eta + self.log_exposure)
            case "weibull":
                log_cumulative = eta + shape * (self.log_exposure - self.log_unit)
                return y * (log_cumulative + log_shape) - np.exp(log_cumulative)
            case "negative_binomial":
                # Γ(y + 1/α) α^y / Γ(1/α) is the product of 1 + kα over k < y.
                factors = np.log1p(shape * np.arange(y.max()))
                rising = factors @ (np.arange(y.max())[:, None] < y)
                return rising + y * eta - (y + 1 / shape) * np.log1p(shape * np.exp(eta))
            case "gamma":
                log_ratio = np.log(y) - eta
                return shape * (log_shape + log_ratio - np.exp(log_ratio)) - special.gammaln(shape)
            case "gaussian":
                return -log_shape - ((y - eta) / shape) ** 2 / 2
        raise ValueError(self.family)

    def directions(self) -> np.ndarray:
        """Columns that span the points. Each of the first moves only one category's rows."""
        identity = np.eye(len(self.names))
        is_level = np.array(["[T." in name for name in self.names])
        if not is_level.any():
            return identity
        return np.vstack([identity[is_level], identity[0] - is_level, identity[~is_level][1:]]).T


def _columns(data: Table, predictors: list[str]) -> Table:
    columns = {"Intercept": np.ones(len(data["treat"]))}
    for name in predictors:
        values = data[name]
        if values.dtype.kind == "U":
            columns |= {f"{name}[T.{x}]": 1.0 * (values == x) for x in np.unique(values)[1:]}
        else:
            columns[name] = values
    return columns


class Proposal:
    """A multivariate t, bent along each axis into the shape of the posterior's slice there.

    Weights use its exact density, so a poor fit costs precision but adds no bias.
    """

    def __init__(self, posterior: Posterior, rng: Generator) -> None:
        self.posterior, self.rng, self.size = posterior, rng, len(posterior.names)
        self.df = 2 * self.size + 2
        self.center, hessian = self._mode()
        directions = posterior.directions()
        self.axes = np.linalg.solve(
            np.linalg.cholesky(directions.T @ hessian @ directions), directions.T
        )
        self.shift, self.root = np.zeros(self.size), np.eye(self.size)
        for _ in range(3):
            self.knots = np.array([self._slice(axis) for axis in self.axes])
            for _ in range(2):
                scores, points, weights = self.pilot()
                self.shift = weights @ scores
                self.root = np.linalg.cholesky(np.cov(scores.T, aweights=weights)).T
            last, self.center = self.center, weights @ points
        self.center = last

    def _mode(self) -> tuple[np.ndarray, np.ndarray]:
        posterior, size = self.posterior, self.size
        units = np.ones(size)
        units[: posterior.width] = 1 / np.sqrt((posterior.x**2).mean(0))
        start = posterior.level * (np.arange(size) < posterior.baselines)
        start[0] += posterior.log_unit
        found = optimize.minimize(lambda z: -posterior.log_density(z[None] * units)[0], start)
        mode, steps = found.x * units, 1e-3 * np.diag(units)
        differences = sum(
            -a
            * b
            * posterior.log_density((mode + a * steps[:, None] + b * steps).reshape(-1, size))
            for a in (-1, 1)
            for b in (-1, 1)
        )
        return mode, differences.reshape(size, size) / np.outer(2e-3 * units, 2e-3 * units)

    def _slice(self, axis: np.ndarray) -> np.ndarray:
        """The quantiles of the density along a line, at the normal scores `_SCORES`."""
        steps = np.sinh(np.linspace(-6, 6, 4001))
        values = self.posterior.log_density(self.center + steps[:, None] * axis)
        density = np.exp(values - values.max())
        cumulative = np.append(0, np.cumsum((density[1:] + density[:-1]) * np.diff(steps)))
        return np.interp(special.ndtr(_SCORES), cumulative / cumulative[-1], steps)

    def blocks(self, count: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Scores, points and log weights, from one new scrambling."""
        uniform = qmc.Sobol(self.size + 1, rng=self.rng).random(count) + 2.0**-31
        each = np.arange(self.size)
        for block in np.split(uniform, count // BLOCK):
            scale = np.sqrt(self.df / 2 / special.gammaincinv(self.df / 2, block[:, :1]))
            t = special.ndtri(block[:, 1:]) * scale
            log_t = -(self.df + self.size) / 2 * np.log1p((t**2).sum(1) / self.df)
            scores = self.shift + t @ self.root
            # The bend is linear between knots, and beyond the last.
            place = (scores - _SCORES[0]) / (_SCORES[1] - _SCORES[0])
            cell = np.clip(place, 0, len(_SCORES) - 2).astype(int)
            left = self.knots[each, cell]
            slope = self.knots[each, cell + 1] - left
            points = self.center + (left + slope * (place - cell)) @ self.axes
            yield scores, points, self.posterior.log_density(points) - log_t + np.log(slope).sum(1)

    def sample(self, count: int) -> tuple[np.ndarray, ...]:
        return tuple(map(np.concatenate, zip(*self.blocks(count), strict=True)))

    def pilot(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        scores, points, log_weights = self.sample(2**15)
        return scores, points, special.softmax(log_weights)


def summarize(case: Case, rng: Generator, count: int) -> dict:
    """From `count` points in each scrambling."""
    posterior = Posterior(case)
    proposal = Proposal(posterior, rng)
    _, points, log_weights = proposal.sample(2**15)
    top, weights = log_weights.max(), special.softmax(log_weights)
    center = weights @ points
    spread = np.sqrt(weights @ (points - center) ** 2)
    # Quantiles come from fine histograms: of the coefficients, and of the log of any shape.
    if case.family == "weibull":
        intercepts = posterior.parameters(points)[weights > 0, 0]
        center[0] = weights[weights > 0] @ intercepts
        spread[0] = np.sqrt(weights[weights > 0] @ (intercepts - center[0]) ** 2)
    edges = center + spread * np.linspace(-16, 16, BINS + 1)[:, None]
    sums, below, squares, largest = [], [], 0.0, 0.0
    for _ in range(SCRAMBLINGS):
        _, points, log_weights = proposal.sample(count)
        weights = np.exp(log_weights - top)
        points, weights = points[weights > 0], weights[weights > 0]
        values = posterior.parameters(points)
        sums.append([weights @ values**k for k in range(3)])
        points[:, 0] = values[:, 0]
        bins = np.clip(np.ceil((points - edges[0]) / (edges[1] - edges[0])), 0, BINS).astype(int)
        below.append([np.bincount(column, weights, BINS + 1).cumsum() for column in bins.T])
        squares, largest = squares + weights @ weights, max(largest, weights.max())
    (total, first, second), below = np.swapaxes(sums, 0, 1), np.array(below)
    mean = first.sum(0) / total.sum(0)
    sd = np.sqrt(second.sum(0) / total.sum(0) - mean**2)
    quantiles, cdfs = np.empty((len(LEVELS), len(mean))), []
    for k, edge in enumerate(edges.T):
        quantiles[:, k] = np.interp(LEVELS, below[:, k].sum(0) / total[:, k].sum(), edge)
        cdfs.append([np.interp(quantiles[:, k], edge, row / row[-1]) for row in below[:, k]])
    if case.family in SHAPES:
        quantiles[:, -1] = np.exp(quantiles[:, -1])
    return {
        "checksum": case.checksum,
        "names": posterior.names,
        "points": SCRAMBLINGS * count,
        "effective_points": round(total[:, 0].sum() ** 2 / squares),
        "largest_weight": _rounded(largest / total[:, 0].sum(), 2),
        "mean": _rounded(mean, 6),
        "sd": _rounded(sd, 6),
        "quantiles": _rounded(quantiles, 6),
        "mean_se": _standard_error(first / total / sd),
        "sd_se": _standard_error(np.sqrt(second / total - (first / total) ** 2) / sd),
        "cdf_se": _standard_error(np.moveaxis(cdfs, 0, -1)),
    }


def _standard_error(replicates: np.ndarray) -> list:
    return _rounded(replicates.std(0, ddof=1) / np.sqrt(len(replicates)), 2)


def _rounded(values: np.ndarray, digits: int) -> list:
    return np.vectorize(lambda x: float(f"{x:.{digits}g}"))(values).tolist()


def _write(references: dict) -> None:
    """One line for each field."""
    entries = []
    for name in filter(references.__contains__, CASES):
        fields = (f'  "{key}": {json.dumps(value)}' for key, value in references[name].items())
        entries.append(f' "{name}": {{\n' + ",\n".join(fields) + "\n }")
    REFERENCES.write_text("{\n" + ",\n".join(entries) + "\n}\n", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.accuracy.reference", description=__doc__
    )
    parser.add_argument("-k", default="", metavar="PATTERN", help="only cases that match")
    parser.add_argument("--power", type=int, default=17, help="of 2 points in each scrambling")
    options = parser.parse_args()
    references = json.loads(REFERENCES.read_text("utf-8")) if REFERENCES.exists() else {}
    print("| case | effective points | se: mean, in sds | sd | probability | tail mass |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in filter(re.compile(options.k).search, CASES):
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        references[name] = found = summarize(CASES[name], rng, 2**options.power)
        cdf = np.array(found["cdf_se"])
        worst = (f"{np.max(x):.0e}" for x in (found["mean_se"], found["sd_se"], cdf, cdf[[0, -1]]))
        print(f"| {name} | {found['effective_points']:,} | {' | '.join(worst)} |", flush=True)
        _write(references)


if __name__ == "__main__":
    main()
