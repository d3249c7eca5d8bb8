"""What Slurm's accounting commands print."""
