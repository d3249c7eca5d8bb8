"""The experiments of the publications that fallow implements: one module for each, named for its first author."""
