"""Tables, plots, pages and exports."""
