"""A parsed formula, applied to the studies: its variables, its outcome and its design matrix."""
