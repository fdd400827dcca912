"""Compiled programs, kept between runs of the command.

JAX's own cache finds a program by its lowered text, so each run would trace it again, and that
takes longer than the rest of a fit. The command runs only jaxpost's code, so a signature will do.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import platform
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from jax.experimental import serialize_executable

import jaxpost
from jaxpost.numerics.devices import devices
from jaxpost.numerics.program import Program
from jaxpost.tables.atomic import replace_whole

MAX_BYTES = 2**30


class Shelf:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __call__(self, program: Program, buffers: list[Any]) -> Callable[..., Any]:
        """The program's executable: from the shelf, or compiled and put there."""
        try:
            fn = program.fn
            identity = fn.__module__, fn.__code__.co_firstlineno, fn.__closure__, program.signature
            name = hashlib.sha256(pickle.dumps((_setting(), identity))).hexdigest()
        except (pickle.PicklingError, AttributeError, TypeError):  # It holds a closure.
            return program.run
        path = self.folder / name
        with contextlib.suppress(Exception):  # Whatever is absent or damaged is compiled again.
            (code, inputs, outputs), count, program.outputs = pickle.loads(path.read_bytes())
            _load_lapack()
            loaded = serialize_executable.deserialize_and_load(
                code, inputs, outputs, execution_devices=devices()[:count]
            )
            path.touch()
            return loaded
        compiled = program.run.lower(*buffers).compile()
        with contextlib.suppress(Exception):  # A full disk only makes later runs slower.
            count = max([1, *(s.num_devices for s in jax.tree.leaves(compiled.output_shardings))])
            data = pickle.dumps((serialize_executable.serialize(compiled), count, program.outputs))
            replace_whole(path, data, path.with_suffix(f".{uuid.uuid4().hex}"))
            self._trim()
        return compiled

    def _trim(self) -> None:
        """Drop the programs that have gone unused for longest."""
        total = 0
        for path in sorted(self.folder.iterdir(), key=os.path.getmtime, reverse=True):
            total += path.stat().st_size
            if total > MAX_BYTES:
                path.unlink()


@functools.cache
def _setting() -> str:
    """All else that compiled code depends on."""
    sources = sorted(Path(jaxpost.__file__).parent.rglob("*.py"))
    code = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    flags = sorted(item for item in os.environ.items() if item[0].startswith(("JAX_", "XLA_")))
    versions = jax.__version__, jaxlib.__version__, np.__version__, platform.python_version()
    hardware = platform.node(), os.cpu_count(), [device.device_kind for device in devices()]
    return repr((code, flags, versions, hardware))


@functools.cache
def _load_lapack() -> None:
    """JAX links LAPACK when it first lowers a call to it, and a loaded program lowers nothing."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2))
