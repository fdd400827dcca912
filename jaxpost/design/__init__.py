"""Plan a trial that borrows: power, type I error and sample size, exactly or by simulation."""

import lazy_loader

# Names load on first use, so that `load` does not wait for JAX. See `__init__.pyi`.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
