"""A model from its keys, for `jaxpost fit` and for study files."""

import inspect
from collections.abc import Callable, Mapping

from jaxpost import models
from jaxpost.cli import values
from jaxpost.cli.options import ModelKeys
from jaxpost.errors import JaxpostError
from jaxpost.tables.spelling import fold


def model_of(name: str, keys: ModelKeys, spell: Callable[[str], str]) -> models.Model:
    """The model of this kind. `spell` gives a key as the user typed it."""
    kind, given = getattr(models, name.title()), keys.given(but="kind")
    if not keys.dropna:
        del given["dropna"]
    check_arguments(kind, given, f"the {name} model", spell)
    # A model whose default prior is a word takes others too.
    takes_words = isinstance(inspect.signature(kind).parameters["prior"].default, str)
    for key in given.keys() & {"prior", "precision_prior"}:
        is_word = key == "prior" and takes_words and fold(given[key]) in ("flat", "weak")
        given[key] = fold(given[key]) if is_word else values.density(given[key], spell(key))
    model = kind(**given)
    if "breaks" in given and "breaks" not in inspect.signature(type(model.glm)).parameters:
        raise JaxpostError(f"{spell('breaks')} needs the piecewise-exponential family.")
    return model


def check_arguments(
    kind: type, given: Mapping[str, object], what: str, spell: Callable[[str], str]
) -> None:
    """Refuse keys that the class does not take, and the lack of any that it needs."""
    parameters = inspect.signature(kind).parameters
    for key in given:
        if key not in parameters:
            raise JaxpostError(f"{spell(key)} does not apply to {what}. Leave it out.")
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in given:
            raise JaxpostError(f"{spell(key)} is missing, and {what} needs it.")
