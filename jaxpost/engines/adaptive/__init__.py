"""The engine that places its own nodes. See `docs/architecture.md`."""
