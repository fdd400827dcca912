"""Plan a trial that borrows: power, type I error and sample size, exactly or by simulation."""

from jaxpost.design.exact import OneArm, TwoArm
from jaxpost.design.calibration import calibrate
from jaxpost.design.comparison import compare
from jaxpost.design.sizing import sample_size
from jaxpost.design.tuning import optimize
from jaxpost.design.custom import Custom
from jaxpost.design.regression import RegressionTrial
from jaxpost.design.simulation import simulate
