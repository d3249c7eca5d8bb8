"""Batsim's and SimGrid's files."""
