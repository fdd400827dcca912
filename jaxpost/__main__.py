"""`python -m jaxpost`."""

from jaxpost.cli import main

main()
