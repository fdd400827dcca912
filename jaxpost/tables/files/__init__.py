"""Read an analyst's file into a data frame whose index holds the file's own row numbers."""

from jaxpost.tables.files.formats import read_table
from jaxpost.tables.files.split import split_studies

__all__ = ["read_table", "split_studies"]
