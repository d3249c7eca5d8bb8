"""What a controller of `fallow deadline` is written against. Its entry point group has this module's name."""

from fallow.model.deadline import RateLaw, RateObservation, Stretch

__all__ = ["RateLaw", "RateObservation", "Stretch"]
