"""What every rule does, and what it declares so that the rest of jaxpost can use it."""

import abc
import dataclasses
import functools
import inspect
import math
import re
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxpost.densities.inputs import DensityLike
from jaxpost.densities.student import NormalGammaKernel
from jaxpost.densities.term import Term
from jaxpost.engines.accuracy import Accuracy
from jaxpost.engines.combine import cost_of, suits_host
from jaxpost.errors import JaxpostError
from jaxpost.limits import Limit
from jaxpost.rules.choice import Choice
from jaxpost.rules.dial import Dial, proportions
from jaxpost.rules.settings import Scale, Setting, settings_of
from jaxpost.rules.studies import Studies
from jaxpost.rules.walk import Walk
from jaxpost.runtime.arrays import xp
from jaxpost.runtime.batching import Shape, map_batch
from jaxpost.runtime.boundary import host_entry, real
from jaxpost.runtime.declarations import withdraw_stale_claims
from jaxpost.runtime.module import Module
from jaxpost.status import Status, first, unless, void

_OF_DESIGNS, _OF_FITS = ("threshold", "allocation"), ("a0", "r", "eta")
KNOWN: dict[str, type["Rule"]] = {}
"""Every rule that has been defined, by the name that the command and study files use."""


class Need(NamedTuple):
    """A density that a rule cannot do without."""

    name: str
    present: np.ndarray
    """Which studies it rests on, the current one first."""
    is_end: bool = False
    """Whether it is the end of a path, along which radii are measured."""


class Rule(Module, abc.ABC):
    """The base of rules. Declare each field with `setting`, and implement `choose`.

    See `docs/extending.md`. What a rule claims of its `choose`, to be run more quickly, is
    withdrawn in a subclass that has another.
    """

    name: ClassVar[str]
    """In the command and in study files. The default is the class's, as in `robust-mixture`."""
    label: ClassVar[str]
    """In reports. The default is the name, with spaces."""
    settings: ClassVar[dict[str, Setting]]
    max_studies: ClassVar[int] = 500
    """Each study is compiled on its own, and some rules search or integrate over all of them."""

    runs_on_host: ClassVar[bool] = False
    """Whether `choose` runs on NumPy arrays too, and so need not be compiled."""
    batched: ClassVar[bool] = False
    """Whether `choose` takes whole batches, and gives settings out of range their own status."""
    elementwise: ClassVar[bool] = False
    """Whether the host can take a whole batch of `Kernel.elementwise` studies at once."""
    continuous: ClassVar[bool] = False
    """Whether the posterior has no jumps as the data change, such as a test would make."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.settings = settings_of(cls)
        if taken := [x.name for x in cls.settings.values() if x.borrows and x.name in _OF_DESIGNS]:
            raise JaxpostError(
                f"A design has its own {taken[0]} to tune. Give this rule's setting another name."
            )
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", cls.__name__).lower()
        cls.name = vars(cls).get("name", words)
        cls.label = vars(cls).get("label", cls.name.replace("-", " "))
        flags = ("runs_on_host", "batched", "elementwise", "continuous")
        methods = ("fixed_weights", "walk", "dial", "describe", "needs")
        withdraw_stale_claims(cls, Rule, about=["choose"], claims=flags + methods)
        # A later class takes an earlier one's name, as in a notebook, unless that is jaxpost's.
        holder = KNOWN.get(cls.name, cls).__module__
        if holder.startswith("jaxpost.") and holder != cls.__module__:
            raise JaxpostError(
                f"jaxpost has a rule named {cls.name!r} already. Give this one another `name`."
            )
        KNOWN[cls.name] = cls

    def __post_init__(self) -> None:
        self._settle(**{name: getattr(self, name) for name in self.settings})

    def _settle(self, **values: object) -> None:
        """Set fields, with numbers as float64 arrays."""
        for name, value in values.items():
            is_number = self.settings[name].kind == "number" and value is not None
            self._set(**{name: real(value, name) if is_number else value})

    @abc.abstractmethod
    def choose(self, studies: Studies, accuracy: Accuracy) -> Choice:
        """The posterior of one data set under one value of each setting. It may be traced.

        A `per_study` setting has a value for each of `studies.historical`.
        """

    def describe(self) -> str | None:
        """For a report: what the rule does, with any settings that its tables do not show."""
        what = inspect.cleandoc(type(self).__doc__ or "").split("\n\n")[0].replace("\n", " ")
        values = (f"{x.label} = {getattr(self, x.name)}" for x in self.settings.values())
        given = f" has {', '.join(values)}" if self.settings else " has no settings"
        # A dataclass without a docstring gets its signature as one.
        what *= not what.startswith(f"{type(self).__name__}(")
        return f"The {self.label} rule{given}. {what}".rstrip()

    def fixed_weights(self, studies: Studies) -> Array | None:
        """The weights of `studies.terms`, if they are the whole rule and no data change them."""
        return None

    @property
    def walk(self) -> Walk | None:
        """The way along a path between two power priors, if that is the whole rule."""
        return None

    def check_studies(self, studies: Studies) -> None:
        """Raise a `JaxpostError` for studies that it cannot serve."""

    def prepare(self, studies: Studies, as_prior: Callable[[DensityLike], Term]) -> Self:
        """The rule as `choose` needs it, with its priors as terms."""
        self.check_studies(studies)
        priors = {name: as_prior(value) for name, value in self._priors().items()}
        return self.replace(**priors) if priors else self

    def _priors(self) -> dict[str, Any]:
        """As users gave them, or as terms once the rule is prepared."""
        values = {
            x.name: getattr(self, x.name) for x in self.settings.values() if x.kind == "prior"
        }
        return {name: value for name, value in values.items() if value is not None}

    def terms(self, studies: Studies) -> tuple[Term, ...]:
        """The terms that decide which engine a prepared rule needs."""
        return *studies.terms, *self._priors().values()

    def check(self) -> None:
        """Refuse settings that are out of range."""
        for name, setting in self.settings.items():
            setting.check(getattr(self, name))

    def needs(self, studies: Studies) -> list[Need]:
        """What must be proper, for the message of one member's failure."""
        order = np.arange(1 + len(studies.historical))
        return [Need("The posterior", order >= 0), Need("The prior from history", order > 0)]

    def blame(self, cause: Status) -> str | None:
        """The message of one member's failure, if the rule's own settings explain it."""
        try:
            self.check()
        except JaxpostError as error:
            return str(error)
        return None

    def dials(self) -> dict[str, Dial[Self]]:
        """The settings that can be tuned, by name. All studies get the same value of each."""
        tunable = (x for x in self.settings.values() if x.borrows)
        return {x.name: self._dial_of(x) for x in tunable if getattr(self, x.name) is not None}

    def _dial_of(self, setting: Setting) -> Dial[Self]:
        chosen = np.unique(getattr(self, setting.name))
        above = [x - setting.low for x in chosen.tolist() if setting.low < x < math.inf]
        scale = Scale(setting.low, setting.high, max(above, default=1.0), setting.borrows == "more")
        return Dial(
            name=setting.name,
            label=f"{self.label} {setting.label}" if setting.label in _OF_FITS else setting.label,
            chosen=chosen,
            rule_at=lambda value: self.replace(**{setting.name: np.asarray(value, float)}),
            scale=scale,
        )

    def dial(self, studies: Studies, choice: Choice) -> Dial["Rule"] | None:
        """What tipping points and plots vary, for one data set: the first of `dials`."""
        batch = np.shape(choice.status)
        own = self.member(studies, batch, (0,) * len(batch))
        if (dial := next(iter(own.dials().values()), None)) is None:
            return None
        values, low = getattr(self, dial.name), dial.scale.low
        others = self.batch_shapes(studies).items()
        swept = any(math.prod(shape) > 1 for name, shape in others if name != dial.name)
        notes = ["Its other settings stay at their first values."] * swept
        dial = dataclasses.replace(dial, chosen=np.unique(values))
        if self.settings[dial.name].per_study:
            each = studies.per_study(values, dial.name) - low
            shares, largest = proportions(each, len(studies.historical))
            if np.ptp(shares) > 0:
                notes.append("The studies' values keep their proportions.")
                dial = dataclasses.replace(
                    dial,
                    label=f"largest {dial.label}",
                    chosen=largest + low,
                    rule_at=functools.partial(_in_proportion, dial.rule_at, low, shares),
                )
        return dataclasses.replace(dial, note=" ".join(notes) or None)

    def batch_shapes(self, studies: Studies) -> dict[str, Shape]:
        """The batch shape of each setting that has a value, by name."""
        values = ((x, getattr(self, name)) for name, x in self.settings.items())
        return {x.name: x.batch_shape(value, studies) for x, value in values if value is not None}

    def member(self, studies: Studies, batch: Shape, index: Shape) -> Self:
        """The rule with the settings of one member of a batch."""
        settings = self.settings.items()
        own = {name: x.member(getattr(self, name), studies, batch, index) for name, x in settings}
        return self.replace(**own)

    def apply(self, studies: Studies, accuracy: Accuracy) -> Choice:
        """`evaluate`, as an eager call or a traced one."""
        limit = Limit(self.max_studies, "historical studies", "Pool those that are alike.")
        limit.check(len(studies.historical), f"This {type(self).__name__} fit")
        return _evaluate(self, studies, accuracy.for_batch(_shapes(self, studies)[0]))

    def evaluate(self, studies: Studies, accuracy: Accuracy) -> Choice:
        """`choose` for each member of the batch that the settings and the studies make."""
        if self.batched:
            return self.choose(studies, accuracy).vetted(studies, walks=self.walk is not None)
        shapes, count = self.batch_shapes(studies), len(studies.historical)
        values = {name: getattr(self, name) for name in shapes}
        for name in (name for name in values if self.settings[name].per_study):
            values[name] = jax.tree.map(functools.partial(studies.for_each, name), values[name])
        parts, rebuild = studies.parts()

        def one(*members: object) -> Choice:
            rule = self.replace(**dict(zip(values, members, strict=False)))
            return _choose_one(rule, rebuild(members[len(values) :]).replace(listed=True), accuracy)

        trees = [*values.values(), *(part for part, _ in parts)]
        cost = cost_of(self.terms(studies), accuracy) or count
        return map_batch(one, trees, [*shapes.values(), *(shape for _, shape in parts)], cost)


def _choose_one(rule: Rule, studies: Studies, accuracy: Accuracy) -> Choice:
    """Settings out of range become NaN, as all that follows from them then does."""
    numbers = [x for x in rule.settings.values() if x.kind == "number"]
    values = {x: value for x in numbers if (value := getattr(rule, x.name)) is not None}
    inside = [xp.all((value >= x.low) & (value <= x.high)) for x, value in values.items()]
    status = unless(xp.all(xp.asarray([True, *inside])), Status.INVALID_WEIGHT)
    rule = rule.replace(**{x.name: void(value, status) for x, value in values.items()})
    choice = _checked_choice(rule, studies, accuracy)
    choice = choice.vetted(studies, walks=rule.walk is not None)
    return choice.replace(status=first(status, choice.status))


def _checked_choice(rule: Rule, studies: Studies, accuracy: Accuracy) -> Choice:
    method = f"{type(rule).__name__}.choose"
    try:
        choice = rule.choose(studies, accuracy)
    except jax.errors.ConcretizationTypeError as error:
        raise JaxpostError(
            f"{method} is traced by JAX here, so it cannot branch on a number or convert one. Use "
            "`jax.numpy.where` in place of `if`."
        ) from error
    if not isinstance(choice, Choice) or choice.posterior.batch_shape:
        raise JaxpostError(
            f"{method} must return the `Choice` of one posterior. For a sweep, or a value for each "
            "study, declare the field with `jaxpost.rules.setting`."
        )
    # A closed form may integrate σ out.
    size, sigma = studies.current.layout.size, isinstance(studies.current, NormalGammaKernel)
    if choice.posterior.layout.size not in (size, size - sigma):
        raise JaxpostError(
            f"{method} gave a posterior of {choice.posterior.layout.size} parameters, but the "
            f"model has {size - sigma}."
        )
    return choice


def _in_proportion(
    rule_at: Callable[[np.ndarray], Rule], low: float, shares: np.ndarray, value: float
) -> Rule:
    return rule_at(low + np.where(shares > 0, value - low, 0.0) * shares)


def _shapes(rule: Rule, studies: Studies) -> tuple[Shape, Shape]:
    """Those of the batch of families, and of their members."""
    own = rule.batch_shapes(studies)
    apart = (
        shape for name, shape in own.items() if not rule.batched or not rule.settings[name].swept
    )
    problems = np.broadcast_shapes(*(term.batch_shape for term in studies.terms), *apart)
    return problems, np.broadcast_shapes(problems, *own.values())


def _suits_host(rule: Rule, studies: Studies, _: Accuracy) -> bool:
    return rule.runs_on_host and suits_host(rule.terms(studies), *_shapes(rule, studies))


@host_entry(_suits_host)
def _evaluate(rule: Rule, studies: Studies, accuracy: Accuracy) -> Choice:
    return rule.evaluate(studies, accuracy)


def require_rule(rule: object) -> Rule:
    if not isinstance(rule, Rule):
        raise JaxpostError(
            f"rule must come from jaxpost.rules, as Radius(0.1) does, not {rule!r:.60}."
        )
    return rule
