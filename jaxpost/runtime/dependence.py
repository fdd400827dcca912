"""What each output of a function is computed from, read from its trace without compiling it."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import jax
from jax.extend import core

from jaxpost.runtime.jaxprs import Atom, outline, outline_steps
from jaxpost.runtime.staging import traced


class TracedOutput:
    """The steps behind one output."""

    def __init__(self, closed: core.ClosedJaxpr, output: Atom, names: list[str]) -> None:
        needed = dict.fromkeys(_variables([output]))
        self._equations: list[core.JaxprEqn] = []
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
        captured = [id(x) if isinstance(x, jax.core.Tracer) else x for x in used.values()]
        steps = outline_steps([*used, *jaxpr.invars], self._equations[::-1], [self._output])
        return steps, outline(captured)


def outputs_of(fn: Callable[..., object], example: Mapping[str, object]) -> Any:
    """The result of `fn`, a function of named arrays, with an `TracedOutput` for each leaf."""
    closed, structure = traced(fn, dict(example))
    return structure.unflatten(
        TracedOutput(closed, x, sorted(example)) for x in closed.jaxpr.outvars
    )


def _variables(atoms: Sequence[Atom]) -> list[core.Var]:
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]
