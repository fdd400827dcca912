"""How much should earlier data count? Exact, differentiable borrowing on JAX."""

import lazy_loader

# Names load on first use, so that `jaxpost --help` does not wait for JAX. See `__init__.pyi`.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
