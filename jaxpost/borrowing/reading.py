"""From the studies as a user gives them to a model's terms."""

from jaxpost.errors import JaxpostError
from jaxpost.models.model import Description, Model
from jaxpost.rules.studies import Studies


def read(model: Model, historical: object, current: object) -> tuple[Studies, Description]:
    """The model's terms for these data."""
    if not isinstance(model, Model):
        raise JaxpostError(
            f"model must come from jaxpost.models, as Binomial() does, not {model!r:.60}."
        )
    several = model.split(historical)
    if several:
        labelled = {f"historical study {k}": study for k, study in enumerate(several, 1)}
    else:
        labelled = {"historical data": historical if several is None else None}
    studies, description = model.read({"current data": current} | labelled)
    return studies.replace(listed=bool(several)), description
