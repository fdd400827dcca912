"""Show the arguments in the library's advice as the user of the command would type them.

A message marks an argument as `name` or `name=value` in back quotes, or as a bare name=. The option
may follow in brackets, as in: dropna=True (--dropna).
"""

import re
from collections.abc import Collection

_TEXT = r"""(?: '[^'\n]*' | "[^"\n]*" )"""
_ARGUMENT = re.compile(
    rf"""
    (?<!\w) {_TEXT} (?!\w)  # What is in quotes is the user's own.
    | (?<!\S)
      (?: `(?P<word>\w+)`
        | `?(?P<name>\w+)= (?P<value> True | {_TEXT} | \{{[^}}]*\}} | \S+(?=[ ]\(--) )?
          (?![^\s`.,;:)]) `? )
      (?: [ ]\( (?P<option>--(?:[^()]|\([^()]*\))*) \) )?
    """,
    re.VERBOSE,
)


def with_options(message: str, names: Collection[str]) -> str:
    """The message for a command that has an option for each of these arguments."""

    def spell(found: re.Match[str]) -> str:
        name, value = found["word"] or found["name"], found["value"] or ""
        if name not in names:
            return found[0]
        typed = "" if value == "True" else re.sub(r"""[{}'"]""", "", value).replace(": ", "=")
        return found["option"] or f"--{name.replace('_', '-')} {typed}".rstrip()

    return _ARGUMENT.sub(spell, message)


def with_keys(message: str) -> str:
    """The message for a study file, whose keys are the arguments."""

    def spell(found: re.Match[str]) -> str:
        name, value = found["word"] or found["name"], found["value"]
        if name is None:
            return found[0]
        typed = value and value.replace("True", "true").replace(": ", " = ")
        return f"`{name} = {typed}`" if typed else f"`{name}`"

    return _ARGUMENT.sub(spell, message)
