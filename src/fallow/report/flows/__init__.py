"""Figures, pictures and pages on workflows."""
