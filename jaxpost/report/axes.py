"""What the plots share: colors, labels that stay text, and the axis along a path."""

from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np

from jaxpost.borrowing.fit import Fit
from jaxpost.borrowing.tipping import TippingPoint
from jaxpost.report.section import number, printable

BLUE, RED, GREY = "#1f5fa8", "#c0392b", "#5f6b7a"
_ROOT = (lambda x: np.sign(x) * np.abs(x) ** 0.5, lambda x: x * np.abs(x))


def literal(text: object) -> str:
    """A label that Matplotlib does not take for mathematics."""
    return printable(text).replace("$", r"\$")


def prepared(ax: Any) -> Any:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def shades(count: int) -> Any:
    return mpl.colormaps["viridis"](np.linspace(0.85, 0, count))


def legend(ax: Any) -> Any:
    ax.legend(edgecolor="none", framealpha=0.92, fontsize="small", loc="best")
    return ax


class PathAxis:
    """The radius, on a square-root scale, along which a posterior moves at an even pace.

    Where a path has no radii, it is a0. Otherwise a0 is marked along the top.
    """

    def __init__(self, fit: Fit) -> None:
        sweep = fit._route.sweep
        r = np.maximum(np.ravel(sweep.r), 0)
        self.a0 = sweep.choice.a0.reshape(len(r), -1).mean(1)
        self.has_radii = not fit._route.lack and np.nanmax(r) > 1e-12
        self.x = np.where(np.isfinite(r), r, np.nan) if self.has_radii else self.a0
        self.end = np.nanmax(self.x)
        chosen = np.ravel(fit.r) if fit.solution and self.has_radii else np.zeros(0)
        self.chosen = chosen[(chosen > 0) & (chosen < self.end * (1 - 1e-6))]

    def spaced(self, count: int) -> list[int]:
        """The positions of so many points of the sweep, from end to end."""
        goals = np.linspace(np.nanmin(self.x) ** 0.5, self.end**0.5, count)[1:-1]
        return [0, *(int(np.nanargmin(np.abs(self.x**0.5 - goal))) for goal in goals), -1]

    def mark(self, ax: Any, points: Sequence[TippingPoint]) -> None:
        for point in points:
            a0 = float(np.mean(point.a0))
            label = f"claim {'gained' if point.gained else 'lost'} at a0 = {number(a0, 3)}"
            style = "--" if point.gained else ":"
            ax.axvline(point.r if self.has_radii else a0, color=RED, lw=1.2, ls=style, label=label)

    def finish(self, ax: Any, curve: np.ndarray) -> Any:
        if 0 < len(self.chosen) <= 5:
            heights = np.interp(self.chosen, self.x, curve)
            ax.plot(self.chosen, heights, "o", color=BLUE, label="chosen radius")
        ax.set_xscale("function", functions=_ROOT)
        ax.set_xlim(np.nanmin(self.x), self.end)
        round_numbers = np.outer(10.0 ** np.arange(-14, 14), [1, 2, 5]).ravel()
        ticks = self._apart({x: x for x in (0, *round_numbers[::-1])})
        ax.set_xticks(list(ticks), list(ticks.values()))
        ax.set_xlabel("radius r" if self.has_radii else "history's weight a0")
        if self.has_radii and np.nanmax(self.a0) > np.nanmin(self.a0):
            order = np.argsort(self.a0)
            weights = [
                x
                for x in (0, *round_numbers[::-1])
                if np.nanmin(self.a0) <= x <= np.nanmax(self.a0)
            ]
            ticks = self._apart({np.interp(x, self.a0[order], self.x[order]): x for x in weights})
            # A secondary axis would not follow the square-root scale, but minor ticks do.
            ax.xaxis.remove_overlapping_locs = False
            ax.set_xticks(list(ticks), list(ticks.values()), minor=True)
            sides = {"top": True, "labeltop": True, "bottom": False, "labelbottom": False}
            ax.tick_params("x", which="minor", length=3.5, **sides)
            ax.spines["top"].set_visible(True)
            ax.set_title("history's weight a0", fontsize="medium")
        return legend(ax)

    def _apart(self, values: dict[float, float]) -> dict[float, str]:
        """The earliest of these ticks that fit on the axis without touching."""
        ticks: dict[float, str] = {}
        for x, value in values.items():
            clear = all(abs(x**0.5 - other**0.5) > 0.08 * self.end**0.5 for other in ticks)
            if clear and np.nanmin(self.x) <= x <= self.end:
                ticks[x] = f"{value:g}"
        return ticks
