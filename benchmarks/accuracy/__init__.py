"""Random problems against independent answers: how many are right, refused, or silently wrong."""
