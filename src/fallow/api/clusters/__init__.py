"""Add, reach and watch clusters."""
