"""The experiments of `fallow identify`, and the models and gains that they give."""
