"""The information in a density: its log height, and the balance of a rule."""
