"""How much should earlier data count? Exact, differentiable borrowing on JAX."""
