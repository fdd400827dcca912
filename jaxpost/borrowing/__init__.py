"""`borrow`, and the fit that it returns."""
