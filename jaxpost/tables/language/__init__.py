"""The formula language: R's grammar, its algebra of terms, and the functions that it can call."""
