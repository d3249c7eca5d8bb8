"""Run a program so that it ends at its deadline."""
