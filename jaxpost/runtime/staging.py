"""Turn a user's function into a pytree: a hashable program and the values that it captured.

`jit` caches on a function's identity, so it recompiles for every new closure and goes stale when
an old closure's variables change. Tracing afresh and caching on the program does neither.
"""

import functools
import math
import os
import pickle
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core, linear_util
from jax.tree_util import PyTreeDef

from jaxpost.errors import JaxpostError
from jaxpost.runtime.boundary import Values, has_tracers, namespace
from jaxpost.runtime.jaxprs import Atom, all_equations, fingerprint, outline, retrace
from jaxpost.runtime.module import Module, static

_Source = tuple[Callable[[Array], object], int]
"""The arguments of `stage`."""

_JAX_SOURCE = os.path.dirname(jax.__file__) + os.sep


class _Computation:
    """A jaxpr without captured values, equal to any other that computes the same thing."""

    def __init__(self, jaxpr: core.Jaxpr, outputs: PyTreeDef, source: _Source | None) -> None:
        self.jaxpr, self.outputs, self.source = jaxpr, outputs, source
        self.outline = (outline(jaxpr), outputs, self._rules() if _has_own_rules(jaxpr) else None)
        self.hash = hash(self.outline)

    def _inputs(self) -> list[jax.ShapeDtypeStruct]:
        return [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in self.jaxpr.invars]  # type: ignore[attr-defined]

    def _rules(self) -> Hashable:
        """A custom rule is Python code, which shows what it computes only once it is traced."""

        def orders(*inputs: Array) -> object:
            def total(outputs: object) -> Array | float:
                return sum((y.sum() for y in jax.tree.leaves(outputs) if _is_real(y)), 0.0)

            def value(reals: dict[int, Array]) -> Array | float:
                return total(self(*(reals.get(k, x) for k, x in enumerate(inputs))))

            reals = {k: x for k, x in enumerate(inputs) if _is_real(x)}
            return jax.value_and_grad(lambda reals: total(jax.grad(value)(reals)))(reals)

        try:
            return outline(retrace(orders, *self._inputs()).jaxpr)
        except (TypeError, ValueError, NotImplementedError):  # It has no reverse derivative.
            return object()

    @functools.cached_property
    def key(self) -> str:
        """Its `fingerprint`. A program that calls back into Python is like no other."""
        if any("callback" in eqn.primitive.name for eqn in all_equations(self.jaxpr)):
            return str(id(self))
        return fingerprint(self, *self._inputs())

    def __call__(self, *inputs: object) -> object:
        return self.outputs.unflatten(jax.core.eval_jaxpr(self.jaxpr, [], *inputs))

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Computation) and self.outline == other.outline

    def __reduce__(self) -> tuple[object, ...]:
        """A jaxpr cannot be pickled, so its function is, and is traced again."""
        if self.source is None:
            raise pickle.PicklingError("A function that was staged under a trace has no pickle.")
        return _restage, self.source


def _restage(fn: Callable[[Array], object], size: int) -> _Computation:
    return stage(fn, size).program


def _is_real(x: Array) -> bool:
    return jnp.issubdtype(x.dtype, jnp.floating)


def _has_own_rules(jaxpr: core.Jaxpr) -> bool:
    """Whether it has a custom derivative from outside JAX, which may close over anything."""
    return any(
        isinstance(x, linear_util.WrappedFun) and _JAX_SOURCE not in x.debug_info.func_src_info
        for eqn in all_equations(jaxpr)
        for x in eqn.params.values()
    )


class Staged(Module):
    """A function of one float64 vector, as it behaved when it was staged."""

    captured: list[Values]
    program: _Computation = static()
    cost: int = static()
    """The size of the largest array that one evaluation makes: about the rows of data."""

    def __call__(self, x: Array) -> Any:
        return self.program(*self.captured, x)


def traced(fn: Callable[..., object], example: object) -> tuple[core.ClosedJaxpr, PyTreeDef]:
    """A user's function as it behaves now: its closed jaxpr, and the structure of its result."""
    try:
        with jax.enable_x64(True):
            closed, shapes = jax.make_jaxpr(lambda x: fn(x), return_shape=True)(example)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise JaxpostError(
            "JAX cannot trace the function. Write it with jax.numpy and jax.scipy, and with "
            "jnp.where in place of `if`."
        ) from error
    return closed, jax.tree.structure(shapes)


def stage(fn: Callable[[Array], object], size: int) -> Staged:
    with jax.enable_x64(True):
        closed, outputs = traced(fn, jax.ShapeDtypeStruct((size,), jnp.float64))
        jaxpr = closed.jaxpr
        names = list(jaxpr.constvars)
        values = [c if isinstance(c, jax.Array) else np.array(c) for c in closed.consts]

        def lift(atom: Atom) -> Atom:
            if not isinstance(atom, core.Literal) or atom.aval.dtype != np.float64:  # type: ignore[attr-defined]
                return atom
            names.append(core.Var(atom.aval))
            values.append(namespace(atom.val).asarray(atom.val, np.float64))
            return names[-1]

        # A captured Python number is a literal. Constant exponents stay, as XLA simplifies them.
        equations = [
            eqn if eqn.primitive.name == "pow" else eqn.replace(invars=list(map(lift, eqn.invars)))
            for eqn in jaxpr.eqns
        ]
        lifted = jaxpr.replace(constvars=[], invars=names + list(jaxpr.invars), eqns=equations)
        source = None if has_tracers(values) else (fn, size)  # A cache must not keep tracers.
        return Staged(values, _Computation(lifted, outputs, source), _largest(jaxpr))


def _largest(jaxpr: core.Jaxpr) -> int:
    made = (variable.aval for eqn in all_equations(jaxpr) for variable in eqn.outvars)
    return max([1, *(math.prod(getattr(aval, "shape", ())) for aval in made)])
