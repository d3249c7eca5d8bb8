"""Power policies on a real cluster."""
