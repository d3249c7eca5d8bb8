"""Simulations: one, a sweep of them, and the estimates that rest on them."""
