"""Frozen dataclasses that are pytrees."""

import dataclasses
import inspect
from collections.abc import Iterable
from typing import Any, ClassVar, Self, dataclass_transform

import jax


def static(**options: Any) -> Any:
    """Declare a field that is part of the compiled program and not one of its inputs."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Module:
    """Base class. A subclass may define `__init__`, which JAX then bypasses when it rebuilds."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[object]]]
    _field_names: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # A subclass that adds no field keeps its parent's `__init__`, with its defaults and checks.
        init = "__init__" not in vars(cls) and bool(inspect.get_annotations(cls))
        dataclasses.dataclass(cls, frozen=True, eq=False, init=init, repr=False)
        fields = dataclasses.fields(cls)
        fixed = [field.name for field in fields if field.metadata.get("static")]
        leaves = [field.name for field in fields if field.name not in fixed]
        names, cls._field_names = fixed + leaves, tuple(field.name for field in fields)

        def flatten(module: Module) -> tuple[list[object], tuple[object, ...]]:
            values = module.__dict__
            return [values[name] for name in leaves], tuple([values[name] for name in fixed])

        def unflatten(constants: tuple[object, ...], children: Iterable[object]) -> Module:
            module = object.__new__(cls)
            module.__dict__.update(zip(names, (*constants, *children)))  # noqa: B905
            return module

        jax.tree_util.register_pytree_node(cls, flatten, unflatten)

    def _set(self, **values: object) -> None:
        vars(self).update(values)

    def _fields(self) -> dict[str, object]:
        values = vars(self)
        return {name: values[name] for name in self._field_names}

    def __getstate__(self) -> dict[str, object]:
        """Without the results of lazy properties, which may hold compiled functions."""
        return self._fields()

    def replace(self, **changes: object) -> Self:
        """A copy with some fields changed."""
        copy = object.__new__(type(self))
        vars(copy).update(self._fields(), **changes)
        return copy

    def __repr__(self) -> str:
        shown = (f"{name}={value}" for name, value in self._fields().items())
        return f"{type(self).__name__}({', '.join(shown)})"
