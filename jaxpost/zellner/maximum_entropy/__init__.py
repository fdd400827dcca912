"""The density of most entropy that has given moments."""
