"""A fast path rests on what a class declares of its own methods, and so is not inherited."""

from collections.abc import Iterable


def withdraw_stale_claims(
    cls: type, base: type, *, about: Iterable[str], claims: Iterable[str]
) -> None:
    """Reset each claim to the base's default if it was made before a method that it is about.

    A subclass that overrides a likelihood, say, must not keep its parent's quick sum of it.
    Call this from the base's `__init_subclass__`.
    """

    def depth(name: str) -> int:
        return next(k for k, owner in enumerate(cls.__mro__) if name in vars(owner))

    newest = min(map(depth, about))
    for claim in claims:
        if depth(claim) > newest:
            setattr(cls, claim, vars(base)[claim])
