"""Searches over designs: for a size, a threshold or a rule's setting."""
