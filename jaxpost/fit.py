"""`borrow`, and the `Fit` that it returns: posteriors, with their diagnostics and their reports."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from jax import Array

from jaxpost.borrowing.diagnosed_fit import DiagnosedFit
from jaxpost.borrowing.reading import read
from jaxpost.engines.accuracy import Accuracy
from jaxpost.models.model import Model
from jaxpost.rules.radius import Radius
from jaxpost.rules.rule import Rule
from jaxpost.runtime.boundary import has_tracers

# Reports load slowly, and so only once they are asked for.
if TYPE_CHECKING:
    import xarray as xr

    from jaxpost.report.fit import Report


class _Printer(Protocol):
    def text(self, text: str) -> None: ...


class Fit(DiagnosedFit):
    """A batch of posteriors: one for each of the rule's settings, broadcast against the data's.

    Attributes:
        model: the model, with anything that the data settled filled in.
        rule: the rule.
        studies: the prior and each study's likelihood, as terms.
        choice: what the rule gave back.
        description: what the model says of its parameters and its data.
        accuracy: what was asked of the quadrature.

    Example:
        >>> old, new = {"estimate": -0.4, "se": 0.15, "n": 300}, {"estimate": -0.3, "se": 0.2}
        >>> fit = jp.borrow(jp.models.Estimate(), old, new, jp.rules.Radius(0.1))
        >>> print(fit.summary().round(2))
                     r   eta    a0  mean    sd  lower  upper
        parameter
        effect     0.1  0.54  0.46 -0.35  0.15  -0.64  -0.05
        >>> print(fit.wald_summary()["mode"].round(2).item())
        -0.35
        >>> print(fit.probability("effect < 0").round(3), fit.guarantee("effect < 0").round(3))
        0.99 0.872
        >>> print(round(fit.tipping_points("effect < 0")[0].a0, 2))
        0.23
        >>> print(fit.refit(jp.rules.Fixed(0.5)).borrowed)
        150.0
        >>> print(fit.log_predictive({"estimate": 0.0, "se": 0.3}).round(2))
        -0.36
        >>> fit.sample_predictive(jax.random.key(0), {"se": 0.3}, 4).shape
        (4,)
        >>> fit.report("effect < 0").save("fit.json")
        >>> fit.to_datatree(jax.random.key(0), 4).posterior["effect"].shape
        (1, 4)
    """

    def report(
        self,
        hypothesis: str | None = None,
        *,
        threshold: float = 0.975,
        level: float = 0.95,
        compare: Sequence[Rule] = (),
    ) -> "Report":
        """This fit between no and full borrowing, with its diagnostics.

        Args:
            hypothesis: a claim, for its probability, guarantee and tipping points.
            threshold: the probability above which the claim is made.
            level: of the intervals.
            compare: other rules to show beside this one.

        Returns:
            A report to print, or to `save` as HTML, CSV or JSON.
        """
        from jaxpost.report.fit import Report, Request

        request = Request.of(self.names, hypothesis, threshold, level)
        others = (self._under(rule)._checked(can_keep=False) for rule in compare)
        return Report([self, *others], request)

    def to_datatree(self, key: Array, draws: int = 4000) -> "xr.DataTree":
        """Independent draws as one chain, for ArviZ. It needs `jaxpost[arviz]`.

        Args:
            key: a JAX random key.
            draws: how many.

        Returns:
            A tree whose `posterior` has a variable for each parameter.
        """
        from jaxpost.report.draws import datatree

        return datatree(self, key, draws)

    def __str__(self) -> str:
        from jaxpost.report import fit, terminal

        return repr(self) if has_tracers(self) else terminal.as_text(fit.overview(self))

    def _repr_pretty_(self, printer: _Printer, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        from jaxpost.report import fit, page

        return page.fragment(fit.overview(self))


def borrow(
    model: Model,
    historical: object,
    current: object,
    rule: Rule | None = None,
    *,
    tol: float | None = None,
    level: int | None = None,
    throw: bool = True,
) -> Fit:
    """The posterior prior × L_current × L_historical^a0, with a0 chosen by the rule.

    Args:
        model: from `jaxpost.models`.
        historical: one study's data, a list of several, or `None`.
        current: the current study's data.
        rule: from `jaxpost.rules`. There is no default radius: without a rule, the fit holds
            eleven points along the whole path from no borrowing to pooling.
        tol: the numerical error that is allowed, as for `jaxpost.path`.
        level: the amount of quadrature, as for `jaxpost.path`. By default it refines itself.
        throw: whether a member that fails is an error. Otherwise it is NaN, with a `status`.

    Returns:
        A `Fit`, whose batch is that of the rule's settings broadcast against the data's.

    Example:
        >>> old, new = {"events": 36, "n": 70}, {"events": 6, "n": 20}
        >>> fit = jp.borrow(jp.models.Binomial(), old, new, jp.rules.Fixed(0.5))
        >>> print(fit.posterior.mean.round(3))
        0.439
    """
    studies, description = read(model, historical, current)
    rule = Radius() if rule is None else rule
    fit = Fit._of(model, studies, description, rule, Accuracy.of(tol, level))
    return fit._checked(can_keep=True) if throw else fit
