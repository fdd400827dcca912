"""Regression by the Bayesian method of moments (BMOM)."""
