"""Read a traced program, and tell whether two of them compute the same thing."""

import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core, linear_util

Atom = core.Var | core.Literal


def all_equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """With those inside its loops, branches and calls."""
    yield from jaxpr.eqns
    for inner in core.subjaxprs(jaxpr):
        yield from all_equations(inner)


def retrace(fn: Callable[..., object], *inputs: object) -> jax.stages.Traced:
    """`fn` in float64, past JAX's cache of functions that it has seen."""
    with jax.enable_x64(True):
        return jax.jit(lambda *xs: fn(*xs), keep_unused=True).trace(*inputs)


def fingerprint(fn: Callable[..., object], *inputs: object) -> str:
    """A digest of what `fn` computes from inputs of these shapes, and of the values it captures.

    It is the same in every process. It cannot see which Python function a callback calls.
    """
    traced = retrace(fn, *inputs)
    with jax.enable_x64(True):
        digest = hashlib.sha256(traced.lower().as_text().encode())
    for constant in traced.jaxpr.consts:
        if not jnp.issubdtype(constant.dtype, jax.dtypes.prng_key):
            digest.update(np.asarray(constant).tobytes())
    return digest.hexdigest()


def outline(part: object) -> Hashable:
    """What a jaxpr, or a parameter of one of its equations, computes.

    It is ten times as quick to make as a `fingerprint`, but means nothing to another process.
    """
    if isinstance(part, core.Jaxpr | core.ClosedJaxpr):
        jaxpr, consts = getattr(part, "jaxpr", part), getattr(part, "consts", ())
        inputs = [*jaxpr.constvars, *jaxpr.invars]
        return outline_steps(inputs, jaxpr.eqns, jaxpr.outvars), outline(consts)
    if isinstance(part, str | int | None):
        return part
    if isinstance(part, tuple | list):
        return tuple(map(outline, part))
    if isinstance(part, linear_util.WrappedFun):  # A custom derivative, known only by its source.
        return part.debug_info.func_src_info
    if hasattr(part, "__array__") and not isinstance(part, jax.core.Tracer | type):
        array = np.asarray(part)
        return array.dtype, array.shape, array.tobytes()
    try:
        hash(part)
    except TypeError:  # What cannot be compared is taken to differ.
        return object()
    return part


def outline_steps(
    inputs: Sequence[core.Var], equations: Sequence[core.JaxprEqn], outputs: Sequence[Atom]
) -> Hashable:
    """The `outline` of some equations, with their variables numbered in order."""
    made = [*inputs, *(variable for eqn in equations for variable in eqn.outvars)]
    numbers = {variable: number for number, variable in enumerate(made)}

    def atoms(given: Sequence[Atom]) -> Hashable:
        return tuple(
            outline(np.array(a.val)) if isinstance(a, core.Literal) else numbers[a] for a in given
        )

    def parameters(eqn: core.JaxprEqn) -> Hashable:
        # A `custom_vjp` makes its `out_trees` afresh, and they follow from the rest.
        return outline([item for item in sorted(eqn.params.items()) if item[0] != "out_trees"])

    steps = tuple((eqn.primitive, atoms(eqn.invars), parameters(eqn)) for eqn in equations)
    return steps, tuple(variable.aval for variable in made), atoms(outputs)
