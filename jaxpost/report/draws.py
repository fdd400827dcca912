"""Posterior draws in the form that ArviZ opens."""

from typing import TYPE_CHECKING

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpost.borrowing.diagnosed_fit import DiagnosedFit
from jaxpost.errors import JaxpostError
from jaxpost.report.members import has_weights, members_of

if TYPE_CHECKING:
    import xarray as xr

_NEEDS_EXTRA = "Exporting draws needs an extra: pip install 'jaxpost[arviz]'."


def datatree(fit: DiagnosedFit, key: Array, draws: int) -> "xr.DataTree":
    """A variable for each parameter. A batch adds the dimension `member`."""
    try:
        import xarray as xr
    except ImportError:
        raise JaxpostError(_NEEDS_EXTRA) from None

    if not isinstance(draws, int) or draws < 1:
        raise JaxpostError(f"draws must be a whole number, 1 or more, not {draws!r}.")
    f, count = fit.posterior, np.size(fit.status)
    values = f.layout.ravel(f.sample(key, draws)).reshape(1, draws, count, -1)
    settings = _coordinates(fit)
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


def _coordinates(fit: DiagnosedFit) -> dict[str, ArrayLike]:
    """Each member's radius and weights, and the settings that it alone has."""
    (members,) = members_of([fit])
    found: dict[str, ArrayLike] = {} if fit.solution is None else {"r": fit.r}
    columns = {"a0": np.asarray(fit.a0)} if has_weights(fit) else {}
    for name in members[0].differs_in:
        own = np.array([x.settings[name] for x in members])
        columns[f"rule {name}" if name in found | columns else name] = own
    for name, values in columns.items():
        rows = values.reshape(len(members), -1)
        each = fit.studies.listed and (name == "a0" or values.ndim > 1)
        found |= {f"{name}[{k}]" if each else name: x for k, x in enumerate(rows.T, 1)}
    return found


def netcdf(fit: DiagnosedFit, seed: int, skip: int) -> bytes:
    """A file of draws for the members after the first `skip`. A lone one has no such dimension."""
    posterior = datatree(fit, jax.random.key(seed), 4000)["posterior"]
    if "member" in posterior.dims:
        kept = posterior.to_dataset().isel(member=slice(skip, None))
        posterior.dataset = kept.squeeze("member") if kept.sizes["member"] == 1 else kept
    try:
        return bytes(posterior.root.to_netcdf(engine="h5netcdf"))
    except ImportError:
        raise JaxpostError(_NEEDS_EXTRA) from None
