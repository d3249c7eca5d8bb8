"""Power states in the simulator."""
