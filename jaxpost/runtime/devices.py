"""Which devices a program uses, and how much each takes on at a time."""

import contextlib
import functools
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxpost.runtime.jaxprs import all_equations

X = TypeVar("X")
Y = TypeVar("Y")

# Large enough for XLA to use every core, small enough to stay far below a gibibyte.
_CPU_BLOCK = 2**21
# A block's cost is a rough count, and its derivatives need several times as much.
_BYTES_FOR_AN_ELEMENT = 512

_may_spread = jax.make_user_context(default_value=False)
"""Set in eager calls only, since a caller's own `jit` may be tied to other devices."""

# Before 0.12, two threads or CPU devices that both wait for batched LAPACK calls can use up XLA's
# threads, and hang.
_LAPACK_HANGS = jax.__version_info__ < (0, 12)
_LAPACK = {"cholesky", "eigh", "geqrf", "lu", "qr", "svd", "triangular_solve"}

one_at_a_time: contextlib.AbstractContextManager[object] = (
    threading.RLock() if _LAPACK_HANGS else contextlib.nullcontext()
)


def devices() -> list[jax.Device]:
    """All of this process's devices, unless `jax.default_device` names one."""
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def block_elements() -> int:
    """How many numbers one block of a batch may make."""
    return _block_elements(devices()[0])


@functools.cache
def _block_elements(device: jax.Device) -> int:
    memory = (device.memory_stats() or {}).get("bytes_limit", 0)
    return max(memory // _BYTES_FOR_AN_ELEMENT, _CPU_BLOCK)


def spreading(fn: Callable[[], Y]) -> Y:
    """`fn()`, with its large batches shared among the devices."""
    first, *others = devices()
    risky = others and _LAPACK_HANGS and first.platform == "cpu"
    with _may_spread(bool(others) and not (risky and _calls_lapack(fn))):
        return fn()


def _calls_lapack(fn: Callable[[], object]) -> bool:
    return any(eqn.primitive.name in _LAPACK for eqn in all_equations(jax.make_jaxpr(fn)().jaxpr))


def spread_count() -> int:
    """Among how many devices a batch may be shared."""
    return len(devices()) if _may_spread.value else 1


def spread(fn: Callable[[X], Y], xs: X) -> Y:
    """`fn` on each device's equal share of a batch."""
    mesh, shares = Mesh(np.array(devices()), "batch"), PartitionSpec("batch")
    with _may_spread(False):
        return jax.shard_map(fn, mesh=mesh, in_specs=shares, out_specs=shares, check_vma=False)(xs)


def sharded_by_compiler(fn: Callable[..., Y], args: Sequence[object]) -> Y:
    """`fn(*args)`, whose code need not state shardings even if the caller's arrays have them."""
    leaves, tree = jax.tree.flatten(args)
    traced = {k: leaf for k, leaf in enumerate(leaves) if isinstance(leaf, jax.core.Tracer)}
    meshes = (jax.typeof(leaf).sharding.mesh for leaf in traced.values())
    if (mesh := next((mesh for mesh in meshes if mesh.explicit_axes), None)) is None:
        return fn(*args)

    def call(traced: dict[int, jax.core.Tracer]) -> Y:
        return fn(*jax.tree.unflatten(tree, [traced.get(k, x) for k, x in enumerate(leaves)]))

    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(call, out_sharding=PartitionSpec())(traced)
