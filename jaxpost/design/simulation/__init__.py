"""Designs whose operating characteristics are simulated."""
