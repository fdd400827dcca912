"""The one exception that jaxpost raises for bad input."""


class JaxpostError(ValueError):
    """Bad input, or a problem that has no answer. The message names the cause and the fix."""
