"""Posterior draws in the form that ArviZ opens."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from jaxpost.borrowing.diagnosed_fit import DiagnosedFit
from jaxpost.errors import JaxpostError

if TYPE_CHECKING:
    import xarray as xr

_NEEDS_EXTRA = "Exporting draws needs an extra: pip install 'jaxpost[arviz]'."


def datatree(fit: DiagnosedFit, key: Array, draws: int) -> "xr.DataTree":
    """A variable for each parameter. A batch adds the dimension `member`, with each one's a0."""
    try:
        import xarray as xr
    except ImportError:
        raise JaxpostError(_NEEDS_EXTRA) from None

    if not isinstance(draws, int) or draws < 1:
        raise JaxpostError(f"draws must be a whole number, 1 or more, not {draws!r}.")
    f, count = fit.posterior, np.size(fit.status)
    values = f.layout.ravel(f.sample(key, draws)).reshape(1, draws, count, -1)
    settings: dict[str, Any] = {} if fit.solution is None else {"r": fit.r}
    for k, a0 in enumerate(np.reshape(fit._each_a0, (count, -1)).T, 1):
        settings[f"a0[{k}]" if fit.studies.listed else "a0"] = a0
    dims, taken = ("chain", "draw", "member"), {"chain", "draw", "member", *settings}
    variables = {}
    for column, name in enumerate(fit.names):
        name = name.replace("/", "∕")  # In a tree, a slash divides a path.
        while name in taken or name in variables:
            name += "_"
        variables[name] = dims, values[..., column]
    coordinates = {name: ("member", np.ravel(x)) for name, x in settings.items()}
    indexes = dict(zip(dims, map(np.arange, values.shape), strict=False))
    posterior = xr.Dataset(variables, indexes | coordinates, {"inference_library": "jaxpost"})
    if np.ndim(fit.status) == 0:
        posterior = posterior.isel(member=0).drop_vars("member")
    return xr.DataTree.from_dict({"posterior": posterior})


def netcdf(fit: DiagnosedFit, seed: int, skip: int) -> bytes:
    """A file of draws for the members after the first `skip`. A lone one has no such dimension."""
    posterior = fit.to_datatree(jax.random.key(seed))["posterior"]
    if "member" in posterior.dims:
        kept = posterior.to_dataset().isel(member=slice(skip, None))
        posterior.dataset = kept.squeeze("member") if kept.sizes["member"] == 1 else kept
    try:
        return bytes(posterior.root.to_netcdf(engine="h5netcdf"))
    except ImportError:
        raise JaxpostError(_NEEDS_EXTRA) from None
