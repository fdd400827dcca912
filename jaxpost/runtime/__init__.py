"""How code runs: on the host or compiled, in batches, on devices."""
