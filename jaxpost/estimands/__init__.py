"""What is estimated, and what is claimed of it. Analyses and designs share these."""
