"""Start, steer and watch campaigns."""
