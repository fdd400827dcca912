"""Every public feature beside its fastest fair peer. Run `python -m benchmarks --help`."""
