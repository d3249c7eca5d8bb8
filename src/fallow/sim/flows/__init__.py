"""The simulator of workflows."""
