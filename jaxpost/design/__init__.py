"""Plan a trial that borrows: power, type I error and sample size, exactly or by simulation."""

from jaxpost.design.calibration import Calibration, calibrate
from jaxpost.design.comparison import compare
from jaxpost.design.custom import Custom
from jaxpost.design.exact import OneArm, TwoArm
from jaxpost.design.paper import eta_by_size
from jaxpost.design.regression import RegressionTrial
from jaxpost.design.results import Estimate, Simulation
from jaxpost.design.simulation import simulate
from jaxpost.design.sizing import SampleSize, sample_size
from jaxpost.design.trial import Characteristics, Worst
from jaxpost.design.tuning import Optimum, optimize
from jaxpost.design.two_studies import TwoStudies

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
    "optimize",
    "sample_size",
    "simulate",
]
