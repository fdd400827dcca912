"""Standard streams that are closed, full or no longer read."""

import io
import os
import sys

from jaxpost.errors import JaxpostError


class _Results(io.TextIOWrapper):
    """Raises where the text is written. Typer and rich would end a broken pipe without a word."""

    def write(self, text: str) -> int:
        try:
            count = super().write(text)
            self.flush()
        except OSError as error:
            # Python flushes again at exit, and would then fail once more.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            raise JaxpostError(f"Standard output cannot be written: {error.strerror}.") from None
        return count


def guard_streams() -> None:
    if sys.stderr is None:
        sys.stderr = io.StringIO()
    if sys.stdout is None:
        raise JaxpostError(f"Standard output is closed. To discard it, send it to {os.devnull}.")
    # Its own buffer, since an unbuffered stream would pass over a write that was cut short.
    buffer = open(sys.stdout.fileno(), "wb", closefd=False)  # noqa: SIM115
    # Not every console or pipe can encode η, or the user's own labels.
    sys.stdout = _Results(buffer, sys.stdout.encoding, "backslashreplace")
