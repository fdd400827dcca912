"""Try harder, from the host, on what a cheaper method left unsolved."""

from collections.abc import Callable, Iterable
from typing import TypeVar

Result = TypeVar("Result")
Effort = TypeVar("Effort")


def refine(
    result: Result,
    efforts: Iterable[Effort],
    *,
    retry: Callable[[Result, Effort], Result],
    unsolved: Callable[[Result], bool],
) -> Result:
    """`retry` with each of the efforts in turn, for as long as the result is `unsolved`."""
    remaining = iter(efforts)
    while unsolved(result) and (effort := next(remaining, None)) is not None:
        result = retry(result, effort)
    return result
