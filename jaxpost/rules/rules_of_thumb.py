"""Ways to pick a radius, from Bhattacharya (2009) and McCulloch (1989)."""

from jax import Array
from jax.typing import ArrayLike

from jaxpost.runtime.boundary import checked, namespace


def fraction_by_size(n_historical: ArrayLike, n_current: ArrayLike, p: ArrayLike = 1.0) -> Array:
    """The first rule of thumb: r / r* = p n_current / (n_historical + n_current).

    A larger radius borrows more, so this borrows more as the current study grows.

    Args:
        n_historical: the subjects in history.
        n_current: the subjects in the current study.
        p: a further factor, from 0 to 1.

    Returns:
        A `fraction` for `Radius`.

    Example:
        >>> print(jp.rules.fraction_by_size(75, 25))
        0.25
    """
    return _share(checked(n_current, "n_current", 0), checked(n_historical, "n_historical", 0), p)


def fraction_by_variance(historical: ArrayLike, current: ArrayLike, p: ArrayLike = 1.0) -> Array:
    """The second rule of thumb: r / r* = p historical / (historical + current), of variances.

    A larger radius borrows more, so this borrows more as the historical data get noisier.

    Args:
        historical: the variance of the historical data.
        current: the variance of the current data.
        p: a further factor, from 0 to 1.

    Returns:
        A `fraction` for `Radius`.

    Example:
        >>> print(jp.rules.fraction_by_variance(1.0, 3.0))
        0.25
    """
    return _share(checked(historical, "A variance", 0), checked(current, "A variance", 0), p)


def mcculloch_bias(r: ArrayLike) -> Array:
    """The chance of heads of a coin whose divergence from a fair one is r.

    Args:
        r: a radius.

    Returns:
        A chance from 0.5 to 1.

    Example:
        >>> print(jp.rules.mcculloch_bias(0.1).round(3))
        0.713
    """
    radius = checked(r, "r", 0)
    xp = namespace(radius)
    return (1 + xp.sqrt(-xp.expm1(-2 * radius))) / 2


def mcculloch_radius(bias: ArrayLike) -> Array:
    """The inverse of `mcculloch_bias`.

    Args:
        bias: a coin's chance of heads.

    Returns:
        The radius that tells this coin from a fair one.

    Example:
        >>> print(jp.rules.mcculloch_radius(0.6).round(4))
        0.0204
    """
    heads = checked(bias, "bias", 0, 1)
    return -namespace(heads).log1p(-((2 * heads - 1) ** 2)) / 2


def _share(part: Array, rest: Array, p: ArrayLike) -> Array:
    """Two amounts that are both 0, or both infinite, count as equal."""
    xp = namespace(part, rest)
    endless = xp.isinf(part) | xp.isinf(rest)
    part, rest = (xp.where(endless, xp.isinf(x), x) for x in (part, rest))
    nothing = part + rest == 0
    return checked(p, "p", 0, 1) * (part + nothing) / (part + rest + 2 * nothing)
