"""`eaco-sbatch`. Every submission waits for these modules to load, so they import little."""
