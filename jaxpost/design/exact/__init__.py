"""Designs whose operating characteristics are sums or integrals."""
