"""From tables and formulas to arrays. Nothing here uses JAX."""
