"""Sensors of a file server. Each works in a thread or a process of its own, so that none can block the driver."""
