"""Frozen dataclasses that are pytrees."""

import dataclasses
from typing import Any, Self, dataclass_transform

import jax


def static(**options: Any) -> Any:
    """Declare a field that is part of the compiled program and not one of its inputs."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Module:
    """Base class. A subclass may define `__init__`, which JAX then bypasses when it rebuilds."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(
            cls, frozen=True, eq=False, init="__init__" not in vars(cls), repr=False
        )
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        fixed = [field.name for field in fields if field.metadata.get("static")]
        leaves = [field.name for field in fields if field.name not in fixed]
        names = fixed + leaves

        def flatten(module: Module) -> tuple[list[Any], tuple[Any, ...]]:
            values = module.__dict__
            return [values[name] for name in leaves], tuple([values[name] for name in fixed])

        def unflatten(constants: tuple[Any, ...], children: Any) -> Module:
            module = object.__new__(cls)
            module.__dict__.update(zip(names, (*constants, *children)))  # noqa: B905
            return module

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    def _set(self, **values: Any) -> None:
        vars(self).update(values)

    def _fields(self) -> dict[str, Any]:
        return {field.name: vars(self)[field.name] for field in dataclasses.fields(self)}  # type: ignore[arg-type]

    def __getstate__(self) -> dict[str, Any]:
        """Without the results of lazy properties, which may hold compiled functions."""
        return self._fields()

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        copy = object.__new__(type(self))
        copy._set(**self._fields() | changes)
        return copy

    def __repr__(self) -> str:
        shown = (f"{name}={value}" for name, value in self._fields().items())
        return f"{type(self).__name__}({', '.join(shown)})"
