"""NumPyro models. NumPyro itself is imported only once one is read."""
