"""What the plots share: colors, labels that stay text, and the axis along a rule's setting."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import matplotlib as mpl
import numpy as np
from jax.typing import ArrayLike

from jaxpost.borrowing.diagnosed_fit import DiagnosedFit
from jaxpost.borrowing.sweep import read
from jaxpost.borrowing.tipping import TippingPoint
from jaxpost.report.section import number, printable
from jaxpost.report.tables import share

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, RED, GREY = "#1f5fa8", "#c0392b", "#5f6b7a"
ROOT = (lambda x: np.sign(x) * np.abs(x) ** 0.5, lambda x: x * np.abs(x))
"""A square-root scale, and its inverse."""
_ROUND_NUMBERS = np.outer(10.0 ** np.arange(-14, 14), [1, 2, 5]).ravel()[::-1]


def literal(text: object) -> str:
    """A label that Matplotlib does not take for mathematics."""
    return printable(text).replace("$", r"\$")


def prepared(ax: "Axes | None") -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def shades(count: int) -> np.ndarray:
    return mpl.colormaps["viridis"](np.linspace(0.85, 0, count))


def legend(ax: "Axes") -> "Axes":
    ax.legend(edgecolor="none", framealpha=0.92, fontsize="small", loc="best")
    return ax


class SettingAxis:
    """A rule's own setting. A path gets a square-root scale, on which posteriors move evenly.

    A radius has a0 marked along the top. If its path has no length, a0 takes its place.
    A setting without an upper bound is drawn as a share of its range, so that infinity has a place.
    """

    def __init__(self, fit: DiagnosedFit, points: Sequence[TippingPoint] = ()) -> None:
        self.sweep = sweep = fit._sweep
        self.points, positions = points, sweep.through([point.value for point in points])
        self.fits = sweep.fits_at(positions)
        r = np.maximum(sweep.radii(self.fits), 0)
        self.a0 = read(self.fits, lambda fit: fit._each_a0).mean(1)
        self.has_radii = fit.solution is not None and np.nanmax(r) > 1e-12
        self.is_unbounded = sweep.path is None and np.isinf(sweep.dial.scale.high)
        if self.has_radii:
            self.label, self.x = "radius r", np.where(np.isfinite(r), r, np.nan)
            chosen = np.ravel(fit.r)
        elif fit.solution is not None:
            self.label, self.x, chosen = "a0", self.a0, np.zeros(0)
        else:
            self.label, chosen = sweep.dial.label, self._place(sweep.dial.chosen)
            self.x = self._place(sweep.values_at(positions, self.fits))
        self.end = np.nanmax(self.x)
        start = np.nanmin(self.x)
        self.chosen = chosen[(chosen > start) & (chosen < self.end - 1e-6 * (self.end - start))]

    def _place(self, values: ArrayLike) -> np.ndarray:
        """Where these values of the setting lie on the axis."""
        values = np.asarray(values, float)
        return self.sweep.dial.scale.share(values) if self.is_unbounded else values

    def spaced(self, count: int) -> np.ndarray:
        """So many of the sweep's positions, from end to end, between which it moves evenly."""
        positions = self.sweep.positions
        if len(positions) < 10 * count:  # So few are spaced by how the posterior moves already.
            return positions[
                np.unique(np.linspace(0, len(positions) - 1, count).round()).astype(int)
            ]
        pace = self.x**0.5 if self.sweep.path else positions
        goals = np.linspace(np.nanmin(pace), np.nanmax(pace), count)[1:-1]
        return positions[[0, *(int(np.nanargmin(np.abs(pace - goal))) for goal in goals), -1]]

    def _mark(self, ax: "Axes") -> None:
        for point in self.points:
            at, label = f"{self.label} = {share(point.value)}", "gained" if point.gained else "lost"
            if self.sweep.fit.solution is None:
                x = float(self._place(point.value))
            else:
                x = point.r if self.has_radii else float(np.mean(point.a0))
                at = f"r = {number(point.r, 3)}, a0 = {number(np.mean(point.a0), 3)}"
            style = "--" if point.gained else ":"
            ax.axvline(x, color=RED, lw=1.2, ls=style, label=f"claim {label} at {at}")

    def finish(self, ax: "Axes", curve: np.ndarray) -> "Axes":
        self._mark(ax)
        if 0 < len(self.chosen) <= 5:
            order = np.argsort(self.x)
            heights = np.interp(self.chosen, self.x[order], curve[order])
            ax.plot(self.chosen, heights, "o", color=BLUE, label="chosen")
        ax.set_xlabel("history's weight a0" if self.label == "a0" else literal(self.label))
        if self.sweep.path is None:
            self._along_dial(ax)
        else:
            self._along_path(ax)
        return legend(ax)

    def _along_dial(self, ax: "Axes") -> None:
        if self.is_unbounded:
            low, _, unit, _ = self.sweep.dial.scale
            steps = _ROUND_NUMBERS[np.abs(np.log10(_ROUND_NUMBERS / unit)) < 2]
            values = np.array([low, np.inf, *(low + steps)])
            ticks = self._apart(dict(zip(self._place(values), values, strict=True)))
            ax.set_xticks(list(ticks), list(ticks.values()))
        # Borrowing grows to the right, as on a path. Much can happen at the very ends.
        first, last = self.x[np.isfinite(self.x)][[0, -1]]
        ax.set_xlim(first - 0.02 * (last - first), last + 0.02 * (last - first))

    def _along_path(self, ax: "Axes") -> None:
        ax.set_xscale("function", functions=ROOT)
        ax.set_xlim(np.nanmin(self.x), self.end)
        ticks = self._apart({x: x for x in (0, *_ROUND_NUMBERS)})
        ax.set_xticks(list(ticks), list(ticks.values()))
        if self.has_radii and np.nanmax(self.a0) > np.nanmin(self.a0):
            order, low, high = np.argsort(self.a0), np.nanmin(self.a0), np.nanmax(self.a0)
            weights = [x for x in (0, *_ROUND_NUMBERS) if low <= x <= high]
            ticks = self._apart({np.interp(x, self.a0[order], self.x[order]): x for x in weights})
            # A secondary axis would not follow the square-root scale, but minor ticks do.
            ax.xaxis.remove_overlapping_locs = False
            ax.set_xticks(list(ticks), list(ticks.values()), minor=True)
            sides = {"top": True, "labeltop": True, "bottom": False, "labelbottom": False}
            ax.tick_params("x", which="minor", length=3.5, **sides)
            ax.spines["top"].set_visible(True)
            ax.set_title("history's weight a0", fontsize="medium")

    def _apart(self, values: dict[float, float]) -> dict[float, str]:
        """The earliest of these ticks, by their places, that fit on the axis without touching."""
        ticks: dict[float, str] = {}
        power = 1 if self.sweep.path is None else 0.5
        for x, value in values.items():
            clear = all(abs(x**power - other**power) > 0.08 * self.end**power for other in ticks)
            if clear and np.nanmin(self.x) <= x <= self.end:
                ticks[x] = f"{value:g}".replace("inf", "∞")
        return ticks
