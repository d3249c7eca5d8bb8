"""`fallow validate`: the simulator against real runs, and against a site's log."""
