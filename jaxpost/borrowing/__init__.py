"""The posteriors that a rule chose, and their diagnostics."""
