"""The optional way to Slurm, through pyslurm."""
