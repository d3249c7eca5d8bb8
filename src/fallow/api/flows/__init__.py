"""Run, describe and simulate workflows."""
