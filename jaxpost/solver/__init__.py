"""The path from h to g, and the point on it at a given radius."""
