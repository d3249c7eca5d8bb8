"""Real runs against simulated ones, in figures and on a page."""
