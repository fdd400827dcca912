"""Plan a trial that borrows: power, type I error and sample size, exactly or by simulation."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from jaxpost.design.calibration import Calibration, calibrate
    from jaxpost.design.comparison import compare
    from jaxpost.design.custom import Custom
    from jaxpost.design.exact import OneArm, TwoArm
    from jaxpost.design.paper import eta_by_size
    from jaxpost.design.regression import RegressionTrial
    from jaxpost.design.results import Estimate, Simulation
    from jaxpost.design.simulation import simulate
    from jaxpost.design.sizing import SampleSize, sample_size
    from jaxpost.design.store import load
    from jaxpost.design.trial import Characteristics, Worst
    from jaxpost.design.tuning import Optimum, optimize
    from jaxpost.design.two_studies import TwoStudies
else:
    # Names load on first use, so that `load` does not wait for JAX.
    __getattr__, __dir__, _ = lazy_loader.attach(
        __name__,
        submod_attrs={
            "calibration": ["Calibration", "calibrate"],
            "comparison": ["compare"],
            "custom": ["Custom"],
            "exact": ["OneArm", "TwoArm"],
            "paper": ["eta_by_size"],
            "regression": ["RegressionTrial"],
            "results": ["Estimate", "Simulation"],
            "simulation": ["simulate"],
            "sizing": ["SampleSize", "sample_size"],
            "store": ["load"],
            "trial": ["Characteristics", "Worst"],
            "tuning": ["Optimum", "optimize"],
            "two_studies": ["TwoStudies"],
        },
    )

__all__ = [
    "Calibration",
    "Characteristics",
    "Custom",
    "Estimate",
    "OneArm",
    "Optimum",
    "RegressionTrial",
    "SampleSize",
    "Simulation",
    "TwoArm",
    "TwoStudies",
    "Worst",
    "calibrate",
    "compare",
    "eta_by_size",
    "load",
    "optimize",
    "sample_size",
    "simulate",
]
