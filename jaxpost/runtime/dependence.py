"""What each output of a function is computed from, read from its trace without compiling it."""

import functools
import types
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax
from jax.extend import core

from jaxpost.runtime.staging import outline_jaxpr, traced


class Output:
    """The steps behind one output."""

    def __init__(self, closed: Any, output: Any, names: list[str]) -> None:
        needed = dict.fromkeys(_variables([output]))
        self._equations: list[Any] = []
        for equation in reversed(closed.jaxpr.eqns):
            if any(variable in needed for variable in equation.outvars):
                self._equations.append(equation)
                needed |= dict.fromkeys(_variables(equation.invars))
        self._closed, self._output, self._needed = closed, output, needed
        arguments = zip(names, closed.jaxpr.invars, strict=True)
        self.inputs = tuple(name for name, variable in arguments if variable in needed)

    @functools.cached_property
    def outline(self) -> Hashable:
        """Equal for outputs that are the same function, down to the values that they capture."""
        jaxpr = self._closed.jaxpr
        values = dict(zip(jaxpr.constvars, self._closed.consts, strict=True))
        used = {variable: values[variable] for variable in self._needed if variable in values}
        part = types.SimpleNamespace(
            constvars=list(used),
            consts=[id(x) if isinstance(x, jax.core.Tracer) else x for x in used.values()],
            invars=jaxpr.invars,
            eqns=self._equations[::-1],
            outvars=[self._output],
        )
        return outline_jaxpr(part)


def outputs_of(fn: Callable[[Any], Any], example: Mapping[str, Any]) -> Any:
    """The result of `fn`, a function of named arrays, with an `Output` for each leaf."""
    closed, shapes = traced(fn, dict(example))
    outputs = [Output(closed, output, sorted(example)) for output in closed.jaxpr.outvars]
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _variables(atoms: Any) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]
