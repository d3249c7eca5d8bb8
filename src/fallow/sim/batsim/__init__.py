"""Jobs that share hosts and links as in Batsim, and schedulers that speak its protocol."""
