"""NumPyro distributions and frozen `scipy.stats` ones. Neither library is imported here."""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.densities.beta import Beta, Dirichlet
from jaxpost.densities.custom import Density, log_one
from jaxpost.densities.distribution import Distribution
from jaxpost.densities.gamma import Gamma
from jaxpost.densities.multivariate_normal import MultivariateNormal
from jaxpost.densities.normal import Normal
from jaxpost.densities.student import StudentT
from jaxpost.densities.term import Term
from jaxpost.errors import JaxpostError
from jaxpost.numerics.bounds import Box
from jaxpost.runtime.boundary import Values, broadcast_reals
from jaxpost.runtime.module import static

_DISCRETE = (
    "A discrete distribution must be given on its values k: "
    "Grid(k, log_probabilities, weights=np.ones(len(k)))."
)


def translate(density: object) -> Any:
    """The jaxpost equivalent of another library's distribution; anything else as it is."""
    libraries = {cls.__module__.partition(".")[0] for cls in type(density).__mro__}
    if "numpyro" in libraries:
        with jax.enable_x64(True):
            return _from_numpyro(density)
    return _from_scipy(density) if "scipy" in libraries else density


def _numpyro_bounds(support: Any) -> tuple[ArrayLike, ArrayLike]:
    """The (low, high) of a NumPyro constraint."""
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    if support.is_discrete:
        raise JaxpostError(f"The distribution is discrete. {_DISCRETE}")
    if support.event_dim > 0:
        raise JaxpostError(
            f"The distribution has the support {support}, which is not a box. Rewrite it in terms "
            "of parameters that each have their own bounds."
        )
    return getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)


def _from_numpyro(d: Any) -> Distribution | Density | Term:
    closed_forms: dict[str, Callable[[], Distribution]] = {
        "Normal": lambda: Normal(d.loc, d.scale),
        "Beta": lambda: Beta(d.concentration1, d.concentration0),
        "Gamma": lambda: Gamma(d.concentration, d.rate),
        "Exponential": lambda: Gamma(1.0, d.rate),
        "Dirichlet": lambda: Dirichlet(d.concentration),
        "MultivariateNormal": lambda: MultivariateNormal(d.loc, d.scale_tril @ d.scale_tril.mT),
    }
    if type(d).__name__ in closed_forms:
        return closed_forms[type(d).__name__]()
    support = _numpyro_bounds(d.support)
    arguments = set(inspect.signature(type(d)).parameters) - {"validate_args"}
    if d.event_shape == () and arguments == set(d.arg_constraints):
        # Rebuilt from its parameters, which may be batched and may have float32 copies inside.
        return _NumPyroTerm(
            broadcast_reals(**{name: getattr(d, name) for name in arguments}), type(d)
        )
    if d.batch_shape:
        raise JaxpostError(
            f"This {type(d).__name__} has batch shape {d.batch_shape}. Use `.to_event(1)` for one "
            "vector, or `jax.vmap` over its parameters for a batch."
        )
    if type(d).__name__ == "ImproperUniform":
        return Density(log_one, d.support.feasible_like(jnp.zeros(d.event_shape)), support)
    draws = jax.lax.stop_gradient(d.sample(jax.random.key(0), (15,)))
    return Density(d.log_prob, jnp.median(draws, 0), support)


class _NumPyroTerm(Term):
    parameters: dict[str, Array]
    kind: type = static()

    @property
    def _distribution(self) -> Any:
        return self.kind(**self.parameters, validate_args=False)

    def log_value(self, x: Array) -> Array:
        return jnp.where(self.box.contains(x[0]), self._distribution.log_prob(x[0]), -jnp.inf)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return jnp.shape(next(iter(self.parameters.values())))

    @property
    def bounded(self) -> bool:
        return True

    @property
    def box(self) -> Box:
        return Box(*_numpyro_bounds(self._distribution.support))

    @property
    def starts(self) -> Array:
        return jnp.asarray(self.parameters.get("loc", 1.0))[None, None]

    def is_valid(self) -> Array:
        constraints = self.kind.arg_constraints  # type: ignore[attr-defined]
        checks = [
            constraints[name](value)
            for name, value in self.parameters.items()
            if not type(constraints[name]).__name__.endswith("Dependent")
        ]
        return jnp.all(jnp.array([True, *checks]))


def _from_scipy(d: Any) -> Distribution | Term:
    kind = type(d).__name__
    if kind == "multivariate_normal_frozen":
        return MultivariateNormal(d.mean, d.cov)
    if kind == "dirichlet_frozen":
        return Dirichlet(d.alpha)
    if kind == "multivariate_t_frozen":
        t = MultivariateNormal(d.loc, d.shape)
        return StudentT(Gamma(d.df / 2, d.df / 2), t, t.layout)
    if kind == "rv_discrete_frozen":
        raise JaxpostError(_DISCRETE)
    if kind != "rv_continuous_frozen":
        raise JaxpostError(
            f"SciPy's {kind} is not supported. Freeze a continuous distribution, as in "
            "scipy.stats.t(4), or write the log density in JAX and use `Density`."
        )
    names = [*(d.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = {"loc": 0.0, "scale": 1.0} | dict(zip(names, d.args, strict=False)) | d.kwds
    p = broadcast_reals(**{name: given[name] for name in names})
    if d.dist.name == "norm":
        return Normal(p["loc"], p["scale"])
    if d.dist.name in ("gamma", "expon") and np.all(p["loc"] == 0):
        return Gamma(p.get("a", 1.0), 1 / p["scale"])
    if d.dist.name == "beta" and np.all((p["loc"] == 0) & (p["scale"] == 1)):
        return Beta(p["a"], p["b"])
    (low, high), spread = d.support(), d.ppf(0.75) - d.ppf(0.25)
    low, high, median, spread = broadcast_reals(
        low=low, high=high, median=d.median(), spread=spread
    ).values()
    # Freezing copies the generator. The original lets equal families share a compiled program.
    generator = getattr(sys.modules["scipy.stats"], d.dist.name, d.dist)
    generator = generator if type(generator) is type(d.dist) else d.dist
    return _SciPyTerm(np.stack(list(p.values()), -1), Box(low, high), median, spread, generator)


class _SciPyTerm(Term):
    """Calls SciPy from compiled code. Its slope only places nodes, so it is a finite difference."""

    parameters: Values
    support: Box
    median: Array
    spread: Array
    generator: Any = static()

    def log_value(self, x: Array) -> Array:
        return _log_pdf(jax.lax.stop_gradient(self), x[0])

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return jnp.shape(self.median)

    @property
    def box(self) -> Box:
        return self.support

    @property
    def starts(self) -> Array:
        return self.median[None, None]

    def is_valid(self) -> Array:
        return jnp.isfinite(self.median)


def _call_scipy(generator: Any, words: np.ndarray) -> np.ndarray:
    values = np.ascontiguousarray(words).view(np.float64)[..., 0]
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        log_pdf = generator.logpdf(*np.moveaxis(values, -1, 0))
    return np.ascontiguousarray(log_pdf, np.float64).reshape(*values.shape[:-1], 1).view(np.uint32)


@jax.custom_jvp
def _log_pdf(term: _SciPyTerm, x: Array) -> Array:
    # Sent as pairs of words: callbacks run on a thread where JAX would round to float32.
    words = jax.lax.bitcast_convert_type(jnp.append(x, term.parameters), jnp.uint32)
    shape = jax.ShapeDtypeStruct((2,), jnp.uint32)
    call = functools.partial(_call_scipy, term.generator)
    result = jax.pure_callback(call, shape, words, vmap_method="expand_dims")
    return jax.lax.bitcast_convert_type(result, jnp.float64)


@_log_pdf.defjvp
def _log_pdf_jvp(
    primals: tuple[_SciPyTerm, Array], tangents: tuple[object, Array]
) -> tuple[Array, Array]:
    term, x = primals
    room = jnp.minimum(x - term.support.low, term.support.high - x)
    step = jax.lax.stop_gradient(1e-4 * jnp.minimum(term.spread + jnp.abs(x - term.median), room))
    values = jax.vmap(_log_pdf, (None, 0))(term, x + step * np.array([-1.0, 0.0, 1.0]))
    slope = (values[2] - values[0]) / (2 * step)
    return values[1], jnp.where(jnp.isfinite(slope), slope, 0.0) * tangents[1]
