"""Reach a cluster through the user's own ssh."""
