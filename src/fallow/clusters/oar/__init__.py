"""OAR 2 and 3."""
