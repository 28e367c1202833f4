"""A Slurm in memory, behind the same gateway as the real one. The contract test holds the two alike."""
