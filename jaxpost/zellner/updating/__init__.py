"""Rules that have a likelihood, and the odds between them."""
