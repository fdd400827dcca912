"""What a column's cells mean: numbers or categories, which are missing, and which are controls."""

from jaxpost.tables.columns.reading import Column, read_column

__all__ = ["Column", "read_column"]
