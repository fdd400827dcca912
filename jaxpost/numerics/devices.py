"""Which devices a program uses, and how much each takes on at a time."""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

# Large enough for XLA to use every core, small enough to stay far below a gibibyte.
_CPU_BLOCK = 2**21
# A block's cost is a rough count, and its derivatives need several times as much.
_BYTES_FOR_AN_ELEMENT = 512

may_spread = jax.make_user_context(default_value=False)
"""Set in eager calls only, since a caller's own `jit` may be tied to other devices."""

# Before 0.12, two programs that both wait for batched LAPACK calls can use up XLA's threads.
one_at_a_time: contextlib.AbstractContextManager[Any] = (
    threading.RLock() if jax.__version_info__ < (0, 12) else contextlib.nullcontext()
)


def devices() -> list[Any]:
    """All of this process's devices, unless `jax.default_device` names one."""
    chosen = jax.default_device.value
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)
    return [chosen]


def block_elements() -> int:
    """How many numbers one block of a batch may make."""
    return _block_elements(devices()[0])


@functools.cache
def _block_elements(device: Any) -> int:
    memory = (device.memory_stats() or {}).get("bytes_limit", 0)
    return max(memory // _BYTES_FOR_AN_ELEMENT, _CPU_BLOCK)


def spread_count() -> int:
    """Among how many devices a batch may be shared."""
    return len(devices()) if may_spread.value else 1


def spread(fn: Callable[[Any], Any], xs: Any) -> Any:
    """`fn` on each device's equal share of a batch."""
    mesh, shares = Mesh(np.array(devices()), "batch"), PartitionSpec("batch")
    with may_spread(False):
        return jax.shard_map(fn, mesh=mesh, in_specs=shares, out_specs=shares, check_vma=False)(xs)
