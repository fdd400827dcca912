"""The sizes past which jaxpost refuses at once, in place of running out of memory later."""

from typing import NamedTuple

from jaxpost.errors import JaxpostError


class Limit(NamedTuple):
    most: int
    unit: str
    fix: str

    def check(self, count: int, subject: str) -> None:
        if count > self.most:
            raise JaxpostError(
                f"{subject} has {count:,} {self.unit}, and the limit is {self.most:,}. {self.fix}"
            )


NUMBERS = Limit(10**9, "numbers", "Split it, and make a call for each part.")
MEMBERS = Limit(
    250_000_000, "members", "Check that the shapes broadcast as you meant, or split the batch."
)
NODES = Limit(20_000_000, "nodes", "Use fewer, or give the density as a function with `Density`.")
DRAWS = Limit(20_000_000, "draws", "Thin them.")
COORDINATES = Limit(
    200, "coordinates to integrate over", "Use fewer, or give MCMC output as `Draws`."
)
ROWS = Limit(50_000_000, "rows", "Merge equal rows, and give their counts as `weights`.")
COLUMNS = Limit(
    2000, "columns", "Look for an identifier, a date or a number that is read as a category."
)
CELLS = Limit(10**9, "cells", "Use fewer columns, or merge equal rows and give `weights`.")
