"""Turn a user's function into a pytree: a hashable program and the values that it captured.

`jit` caches on a function's identity, so it recompiles for every new closure and goes stale when
an old closure's variables change. Tracing afresh and caching on the program does neither.
"""

import functools
import hashlib
import math
import os
import pickle
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core, linear_util

from jaxpost.errors import JaxpostError
from jaxpost.runtime.boundary import has_tracers, namespace
from jaxpost.runtime.module import Module, static

_JAX_SOURCE = os.path.dirname(jax.__file__) + os.sep


class _Program:
    """A jaxpr without captured values, equal to any other that computes the same thing."""

    def __init__(self, jaxpr: core.Jaxpr, outputs: Any, source: tuple[Any, int] | None) -> None:
        self.jaxpr, self.outputs, self.source = jaxpr, outputs, source
        self.outline = (_outline(jaxpr), outputs, self._rules() if _has_own_rules(jaxpr) else None)
        self.hash = hash(self.outline)

    def _trace(self, fn: Callable[..., Any]) -> Any:
        inputs = [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in self.jaxpr.invars]  # type: ignore[attr-defined]
        with jax.enable_x64(True):
            return jax.jit(lambda *xs: fn(*xs), keep_unused=True).trace(*inputs)

    def _rules(self) -> Hashable:
        """A custom rule is Python code, which shows what it computes only once it is traced."""

        def orders(*inputs: Any) -> Any:
            def total(outputs: Any) -> Any:
                return sum((y.sum() for y in jax.tree.leaves(outputs) if _is_real(y)), 0.0)

            def value(reals: dict[int, Any]) -> Any:
                return total(self(*(reals.get(k, x) for k, x in enumerate(inputs))))

            reals = {k: x for k, x in enumerate(inputs) if _is_real(x)}
            return jax.value_and_grad(lambda reals: total(jax.grad(value)(reals)))(reals)

        try:
            return _outline(self._trace(orders).jaxpr)
        except (TypeError, ValueError, NotImplementedError):  # It has no reverse derivative.
            return object()

    @functools.cached_property
    def key(self) -> tuple[Any]:
        """Like `outline`, but the same in every process, and ten times as slow to make."""
        text = self._trace(self).lower().as_text()
        # The text does not say which Python function a callback calls.
        return (id(self) if "callback" in text else hashlib.sha256(text.encode()).digest(),)

    def __call__(self, *inputs: Any) -> Any:
        return self.outputs.unflatten(jax.core.eval_jaxpr(self.jaxpr, [], *inputs))

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Program) and self.outline == other.outline

    def __reduce__(self) -> tuple[Any, ...]:
        """A jaxpr cannot be pickled, so its function is, and is traced again."""
        if self.source is None:
            raise pickle.PicklingError("A function that was staged under a trace has no pickle.")
        return _restage, self.source


def _restage(fn: Callable[[jax.Array], Any], size: int) -> _Program:
    return stage(fn, size).program


def _is_real(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jnp.floating)


def _has_own_rules(jaxpr: core.Jaxpr) -> bool:
    """Whether it has a custom derivative from outside JAX, which may close over anything."""
    rules = (x for eqn in jaxpr.eqns for x in eqn.params.values())
    return any(
        isinstance(x, linear_util.WrappedFun) and _JAX_SOURCE not in x.debug_info.func_src_info
        for x in rules
    ) or any(map(_has_own_rules, core.subjaxprs(jaxpr)))


def _outline(part: Any) -> Hashable:
    """What a jaxpr, or a parameter of one of its equations, computes."""
    if isinstance(part, core.Jaxpr | core.ClosedJaxpr):
        return outline_jaxpr(part)
    if isinstance(part, str | int | None):
        return part
    if isinstance(part, tuple | list):
        return tuple(map(_outline, part))
    if isinstance(part, linear_util.WrappedFun):  # A custom derivative. See `_Program._rules`.
        return part.debug_info.func_src_info
    if hasattr(part, "__array__") and not isinstance(part, jax.core.Tracer | type):
        array = np.asarray(part)
        return array.dtype, array.shape, array.tobytes()
    try:
        hash(part)
    except TypeError:  # What cannot be compared is taken to differ.
        return object()
    return part


def outline_jaxpr(given: Any) -> Hashable:
    jaxpr, consts = getattr(given, "jaxpr", given), getattr(given, "consts", ())
    made = [*jaxpr.constvars, *jaxpr.invars, *(v for eqn in jaxpr.eqns for v in eqn.outvars)]
    numbers = {variable: number for number, variable in enumerate(made)}

    def atoms(given: Any) -> Hashable:
        return tuple(
            _outline(np.array(a.val)) if isinstance(a, core.Literal) else numbers[a] for a in given
        )

    def parameters(eqn: Any) -> Hashable:
        # A `custom_vjp` makes its `out_trees` afresh, and they follow from the rest.
        return _outline([item for item in sorted(eqn.params.items()) if item[0] != "out_trees"])

    equations = tuple((eqn.primitive, atoms(eqn.invars), parameters(eqn)) for eqn in jaxpr.eqns)
    return equations, tuple(v.aval for v in made), atoms(jaxpr.outvars), _outline(consts)


class Staged(Module):
    """A function of one float64 vector, as it behaved when it was staged."""

    captured: list[Any]
    program: _Program = static()
    cost: int = static()
    """The size of the largest array that one evaluation makes: about the rows of data."""

    def __call__(self, x: jax.Array) -> Any:
        return self.program(*self.captured, x)


def traced(fn: Callable[[Any], Any], example: Any) -> tuple[Any, Any]:
    """A user's function as it behaves now: its closed jaxpr, and the shapes of its result."""
    try:
        with jax.enable_x64(True):
            return jax.make_jaxpr(lambda x: fn(x), return_shape=True)(example)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise JaxpostError(
            "JAX cannot trace the function. Write it with jax.numpy and jax.scipy, and with "
            "jnp.where in place of `if`."
        ) from error


def stage(fn: Callable[[jax.Array], Any], size: int) -> Staged:
    with jax.enable_x64(True):
        closed, shapes = traced(fn, jax.ShapeDtypeStruct((size,), jnp.float64))
        jaxpr = closed.jaxpr
        names = list(jaxpr.constvars)
        values = [c if isinstance(c, jax.Array) else np.array(c) for c in closed.consts]

        def lift(atom: Any) -> Any:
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
        return Staged(values, _Program(lifted, jax.tree.structure(shapes), source), _largest(jaxpr))


def _largest(jaxpr: core.Jaxpr) -> int:
    sizes = [math.prod(getattr(v.aval, "shape", ())) for eqn in jaxpr.eqns for v in eqn.outvars]
    return max([1, *sizes, *map(_largest, core.subjaxprs(jaxpr))])
